import numpy as np

from tests.jobs import Job, table


def test_the_error_ranks_anomalies_first(tmp_path):
    cause = np.random.default_rng(0).normal(size=300)
    job = Job(
        table(tmp_path / "a.csv", heat=cause * 9 + 60, speed=cause * 400, noise=-cause), task="reconstruction"
    )
    usual, odd = job.train(3).load().predict([{"heat": 69, "speed": s, "noise": -1} for s in (400, -400)])
    assert odd["error"] > 20 * usual["error"] and job.score().metrics["r2"] > 0.95
