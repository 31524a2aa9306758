from datetime import time

import pytest

from edge_agent.machine.limits import Readings, Rest, parse_hours, read_sensors, rest_for
from edge_agent.machine.other_work import Activity
from edge_agent.settings import Settings
from potluck.errors import PotluckError


def reason(readings=(), now=time(12), before="", **settings):
    return rest_for(
        Settings(coordinator="", name="", **settings), False, Readings(*readings), now, Rest(before)
    ).reason


@pytest.mark.parametrize(
    ("hours", "working", "resting"),
    [
        ("22:00-07:00", [22, 0, 6], [7, 21]),
        ("9-17", [9, 16], [8, 17]),
        ("18:00-24:00", [23], [0]),
        ("0-24", [0, 12], []),
    ],
)
def test_hours(hours, working, resting):
    assert not any(reason(now=time(hour), hours=hours) for hour in working)
    assert all(reason(now=time(hour), hours=hours) == "outside its hours" for hour in resting)


@pytest.mark.parametrize("text", ["night", "25:00-07:00", "22:60-07:00", "22:00", ""])
def test_wrong_hours_are_refused(text):
    with pytest.raises(PotluckError, match="22:00-07:00"):
        parse_hours(text)


def test_a_hot_device_rests_until_it_has_cooled_well():
    assert [reason([89]), reason([91]), reason([85], before="too hot"), reason([79], before="too hot")] == [
        "",
        "too hot",
        "too hot",
        "",
    ]


def test_a_battery_is_spared_unless_the_volunteer_says_otherwise():
    assert [reason([None, True]), reason([None, True], on_battery=True)] == ["on battery", ""]


def test_a_jetsons_pmic_and_dead_zones_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for number, (kind, value) in enumerate(
        [("CPU-therm", "61500"), ("PMIC-Die", "100000"), ("cv0-thermal", ""), ("gpu", "-256000")]
    ):
        (zone := tmp_path / "class" / "thermal" / f"thermal_zone{number}").mkdir(parents=True)
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{value}\n")
    assert read_sensors(tmp_path).temperature == 61.5


def test_other_work_counts_once_it_lasts_and_until_the_machine_has_been_quiet():
    activity = Activity()
    loads = [0.1, 2.0, 2.0, 0.1, 1.0, 1.0, 1.0, *[0.1] * 61]
    used = [activity.in_use(tick / 2, cores, 0.0) for tick, cores in enumerate(loads)]
    assert used == [False] * 6 + [True] * 60 + [False] * 2
    assert [activity.in_use(100 + tick / 2, 0.0, 0.9) for tick in range(3)] == [False, False, True]
