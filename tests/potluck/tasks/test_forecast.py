import datetime

import numpy as np
import pytest

from potluck.errors import PotluckError
from tests.jobs import Job, table

SETTINGS = {"label": "load", "time": "when", "series": "site"}


def log(path, rows):
    """Each row is a site, an hour and a value."""
    sites, hours, values = zip(*rows, strict=True)
    times = [datetime.datetime(2024, 1, 13) + datetime.timedelta(hours=hour) for hour in hours]
    return table(path, site=sites, when=[time.strftime("%d/%m/%Y %H:%M") for time in times], load=values)


def test_no_window_crosses_a_series_a_gap_an_empty_cell_or_the_holdout(tmp_path):
    rows = [("a", h, h) for h in range(40) if h != 12] + [
        ("b", h, h if h != 50 else "") for h in range(40, 80)
    ]
    shuffled = [rows[place] for place in np.random.default_rng(0).permutation(len(rows))]
    job = Job(log(tmp_path / "a.csv", shuffled), holdout=0.25, window=3, horizon=2, scale=False, **SETTINGS)
    rest, held = (np.concatenate([data.x[..., 0], data.y], axis=1) for data in (job.data, job.held_out))
    assert (np.diff(rest) == 1).all() and (np.diff(held) == 1).all() and not set(rest.flat) & set(held.flat)
    assert sorted(rest[:, 0]) == [*range(8), *range(13, 26), *range(40, 46), *range(51, 66)]
    assert sorted(held[:, 0]) == [*range(30, 36), *range(70, 76)]


def test_a_forecast_goes_on_from_the_end_of_each_series(tmp_path):
    def wave(hour):
        return 500 + 100 * np.sin(hour / 2)

    rows = [
        (site, hour, round(wave(hour), 2))
        for site, hours in (("a", 300), ("b", 303))
        for hour in range(hours)
    ]
    job = Job(log(tmp_path / "a.csv", rows), window=6, horizon=2, **SETTINGS).train(40)
    assert job.spec.task == "forecast" and job.score().metrics["rmse"] < 5
    found = job.load().predict([[wave(hour) for hour in range(end - 6, end)] for end in (300, 303)])
    assert np.allclose(
        [one["value"] for one in found], [[wave(300), wave(301)], [wave(303), wave(304)]], atol=12
    )


def test_series_that_are_not_told_apart_are_refused(tmp_path):
    path = log(tmp_path / "a.csv", [(site, hour, 1) for site in "ab" for hour in range(9)])
    with pytest.raises(PotluckError, match=r"same time.*\[data\] series"):
        Job(path, label="load", time="when", window=2, horizon=1)


def test_the_end_of_a_month_is_no_gap(tmp_path):
    path = table(tmp_path / "a.csv", day=[20240130, 20240131, 20240201, 20240202], load=[1, 2, 3, 4])
    assert len(Job(path, label="load", time="day", window=2, horizon=1).data) == 2
