"""A script in its own process."""

import pytest
import torch

from potluck.errors import Code, PotluckError
from potluck.own_code.outlines import require_same
from potluck.transport.failures import failure_of
from tests.own_code import ROOMY, Running, write


def test_weights_go_in_place_and_a_score_is_of_the_published_model(tmp_path):
    body = """
    model = {"full": model, "half": torch.nn.Linear(4, 2).bfloat16().requires_grad_(False)}
    model["half"].bias.requires_grad_(True)
    weight = model["full"].weight
    for round in potluck.rounds(model):
        round.score(samples=5, seen=weight.sum(), wanted=round.config["x"])
        start = float(weight.sum())
        weight.data += 1
        while round.number == 3 and not round.should_stop:
            pass
        round.report(samples=len(round.indices(640)), train_loss=start)
    """
    (data := tmp_path / "data.bin").write_text("x")
    tables = {"code": {"config": {"x": 2}}, "data": {"train": str(data)}}
    with Running(tmp_path, write(tmp_path, body), **tables) as running:
        assert list(running.script.layout.entries) == ["full.weight", "full.bias", "half.bias"]
        weights = {name: torch.full_like(t, 1.001) for name, t in running.script.first_weights.items()}
        residual = {name: torch.full_like(t, 0.25) for name, t in weights.items()}
        for number in (1, 2):
            report, changes, *_ = running.round(number, weights, residual, shards=range(32))
            assert dict(report.holdout.metrics) == pytest.approx({"seen": 8 * 1.001, "wanted": 2})
            assert (report.samples, report.completed, report.train_loss) == (160, 1, pytest.approx(8 * 1.251))
            # bfloat16 cannot hold 1.001, and that is not taken for a change.
            torch.testing.assert_close(changes, {**residual, "full.weight": residual["full.weight"] + 1})
        assert running.round(3, weights, go_on=lambda *_: False).report.completed < 1
        assert running.round(4, weights, evaluate_only=True).report.holdout.samples == 5
        assert not running.process.running

    job = running.script.outline
    require_same(job, job)
    other = job.model_copy(update={"frozen": {name: [9.0] * 8 for name in job.frozen}})
    with pytest.raises(PotluckError, match=r'frozen tensor "half.weight"'):
        require_same(job, other)
    with pytest.raises(PotluckError, match=r'"full.weight" is absent here, and \[2, 4\] there'):
        require_same(job, job.model_copy(update={"tensors": {}}))


def in_a_round(line):
    return f"for round in potluck.rounds(model):\n    {line}\n"


FAULTS = {
    "raises": (
        in_a_round("int('Private Person')"),
        {},
        Code.SCRIPT_RAISED,
        "raised ValueError at train.py:4$",
    ),
    "exits": ("", {}, Code.SCRIPT_EXITED, "exited before it reached potluck.rounds"),
    "breaks": (in_a_round("os._exit(3)"), {}, Code.SCRIPT_EXITED, "status 3 before the job's rounds"),
    "never reports": (in_a_round("pass"), {}, Code.SCRIPT_NO_REPORT, "no round.report"),
    "is killed": (in_a_round("os.kill(os.getpid(), 9)"), {}, Code.SCRIPT_KILLED, "killed"),
    "hangs": ("time.sleep(999)", {}, Code.SCRIPT_HUNG, "did nothing for 2"),
    "loops": ("while True: pass", {"seconds": 3}, Code.SCRIPT_HUNG, "timeout"),
    "fills its memory": (
        "a = bytearray(b'x') * 10**9; time.sleep(999)",
        {"memory": 8 * 10**8},
        Code.SCRIPT_MEMORY,
        "800 MB",
    ),
    "fills its scratch": (
        "open('/'.join([os.environ['TMPDIR'], 'a']), 'wb').write(bytes(2 * 10**6)); time.sleep(999)",
        {"scratch": 10**6},
        Code.SCRIPT_SCRATCH,
        "1",
    ),
}


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=[pytest.mark.slow] * (name != "raises")) for name in FAULTS]
)
def test_a_script_that_goes_wrong_stops_with_the_cause_and_none_of_its_text(tmp_path, monkeypatch, fault):
    monkeypatch.setattr("potluck.own_code.watchdog._IDLE_SECONDS", 2 if fault == "hangs" else 120)
    body, limits, code, words = FAULTS[fault]
    with Running(tmp_path, write(tmp_path, body), limits=ROOMY._replace(**limits)) as running:
        with pytest.raises(PotluckError, match=words) as caught:
            running.round()
        assert not running.process.running
    assert caught.value.code == code and "Private" not in f"{caught.value} {failure_of(caught.value)}"
    assert ("Private Person" in running.output) == (fault == "raises")


@pytest.mark.slow
def test_a_script_whose_work_is_no_longer_wanted_is_ended(tmp_path):
    with Running(tmp_path, write(tmp_path, in_a_round("while True: pass"))) as running:
        running.abandoned = bool(running.script)
        with pytest.raises(PotluckError, match="no longer wanted"):
            running.round()
