import hashlib
import itertools
import json
import os
import sqlite3
import time
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import dashboard
from benchmarks.rig.history import write_history
from coordinator.dashboard_setup import Setup
from coordinator.registry import Registry
from dashboard.markup import private
from potluck.coordinator_home import CoordinatorHome
from potluck.units import format_number, format_share

PAGES = ("job", "fleet", "device", "compare", "contributors")
NAMES = ["<b>x</b>", "![](x)", "plain", "plain"]
APP = {"run": "pyproject.toml"}
FIRST = f"{0:016x}"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Setup(home_path=tmp_path / "50% odd? #home").install()
    return CoordinatorHome(tmp_path / "50% odd? #home")


@pytest.fixture
def job(home):
    return write_history(home, NAMES, rounds=700, cohort=4)


def visit(page, **query):
    app = AppTest.from_string(f"from dashboard.views.{page} import page; page()", default_timeout=120)
    app.query_params.update(query)
    return checked(app.run())


def checked(app):
    assert not app.exception, app.exception
    return app


def text(app):
    return "".join(element.proto.body for element in app.get("html"))


@pytest.mark.parametrize("page", PAGES)
def test_an_empty_page_names_the_next_command(home, page):
    assert "<code>coordinator serve</code>" in text(visit(page)) and not home.path.exists()
    home.path.mkdir()
    Registry(home.registry).heartbeat.beat({}, {})
    shown = text(visit(page))
    assert "<code>coordinator " in shown and "is down" not in shown


def test_pages_keep_names_as_text_hide_addresses_and_write_nothing(home, job):
    before, everything = hashlib.sha256(home.registry.read_bytes()).digest(), ""
    for page in PAGES:
        app = visit(page, id=FIRST)
        everything += text(app)
        assert "The coordinator is down." in text(app) and not app.markdown
        assert ("&lt;b&gt;x&lt;/b&gt;" in text(app)) == (
            page in ("fleet", "device", "contributors")
        ) or page == "job"
    assert not any(secret in everything for secret in ("<b>x", "192.0.2.7", "files.test"))
    assert "could not reach [hidden]" in everything
    assert hashlib.sha256(home.registry.read_bytes()).digest() == before


def test_the_job_page_says_how_it_learns_and_what_it_waits_for(home, job):
    news = {"reason": "waiting for 2 more devices", "committed": 700, "left_out": ["a is resting"]}
    Registry(home.registry).heartbeat.beat({job: news}, {})
    app = checked(
        AppTest.from_file(str(Path(dashboard.__file__).with_name("app.py")), default_timeout=120).run()
    )
    for words in (
        "Waiting for 2 more devices",
        "a is resting",
        "700 / 710",
        "82.00%",
        "10 min",
        "116 MB",
        "4 MB data",
        "125x",
        "round 17</a> (9 min)",
    ):
        assert words in text(app)
    assert len(app.get("vega_lite_chart")) == 3
    Registry(home.registry).heartbeat.beat({job: {**news, "committed": 699}}, {})
    assert "Round 701 is next" in text(checked(app.run())) and "Waiting for 2" not in text(app)


def test_a_choice_goes_into_the_url_and_comes_back_from_it(home, job):
    app = visit("job", round="12", x="bytes")
    assert "Round 12<" in text(app) and "MB of traffic" in app.get("vega_lite_chart")[0].proto.spec
    checked(app.selectbox[0].select("b" * 8).run())
    assert app.query_params["job"] in ("b" * 8, ["b" * 8]) and "round" not in app.query_params
    assert ">diverged<" in text(visit("job", job="b" * 8)) and ">long<" in text(
        visit("job", job=job, round="-", x="?")
    )


def test_an_unknown_job_is_not_replaced_by_another(home, job):
    assert "no such job" in text(visit("job", job="0123abcd"))


def change(home, statement, *values):
    with sqlite3.connect(home.registry) as database:
        database.execute(statement, values)


def test_a_link_may_give_the_start_of_an_id_or_a_jobs_name(home, job):
    assert "<h1>grid-1<" in text(visit("job", job="aaa")) and "<h1>grid-2<" in text(
        visit("job", job="grid-2")
    )
    assert "No update has been accepted" in text(visit("contributors", job="grid-2"))
    assert ">long<" in (shown := text(visit("compare", jobs="ccc"))) and ">grid-1<" not in shown
    assert "no such job" in text(visit("contributors", job="f")) and "no such job" in text(
        visit("compare", jobs="f")
    )
    assert "Several devices" in text(visit("device", id="0000"))
    change(home, "update devices set id = 'abcdef0123456789' where id = ?", FIRST)
    assert "abcdef01 · Orin (8 GB) · 8 GB RAM" in text(visit("device", id="ABCD"))


def test_a_job_with_a_score_of_its_own_has_a_best_round_and_a_curve_of_it(home, job):
    change(home, "update jobs set settings = json_set(settings, '$.evaluate.metric', 'rmse')")
    change(
        home,
        "update checkpoints set version = 5 where version = 696",
    )
    change(
        home,
        "update rounds set test_accuracy = null, merit = -1e5 * number, "
        "metrics = json_object('rmse', 1e5 * number)",
    )
    shown = text(app := visit("job"))
    assert (
        'Best round</span><b>5</b><div class="faint">rmse 500,000<' in shown and "<b>70,000,000</b>" in shown
    )
    assert sum('"rmse' in chart.proto.spec for chart in app.get("vega_lite_chart")) == 1


@pytest.mark.parametrize(
    ("key", "values", "cells"),
    [
        ("rounds", (33, 44), ("33", "44")),
        ("data.train", ("/srv/data/a/x.csv", "/srv/data/b/x.csv"), ("a/x.csv", "b/x.csv")),
        ("model.weights", ("one.pt", "two.pt"), ("one.pt", "two.pt")),
        ("train.lr", (1e-5, 1.0000001e-5), ("0.00001", "0.000010000001")),
    ],
)
def test_a_sweep_shows_every_key_that_differs(home, key, values, cells):
    write_history(home, NAMES, rounds=20, cohort=4)
    for name, value in zip(("grid-1", "grid-2"), values, strict=True):
        change(
            home,
            "update jobs set settings = json_set(settings, ?, json(?)) where name = ?",
            f"$.{key}",
            json.dumps(value),
            name,
        )
    shown = text(visit("compare"))
    assert all(f">{cell}<" in shown for cell in (key, *cells)) and ">long<" not in shown


def test_a_flower_app_that_gives_only_a_score_of_its_own_is_shown_and_compared(home, job):
    change(home, "delete from checkpoints")
    change(home, "update jobs set settings = json_set(settings, '$.code', json(?))", json.dumps(APP))
    change(home, "update rounds set test_accuracy = null, test_loss = null, train_loss = null")
    change(
        home,
        "update rounds set merit = number / 1e3, metrics = json_object('dice', number / 1e3), "
        "scored_devices = 4",
    )
    change(
        home,
        "update assignments set evaluate_only = 1, holdout_samples = 9, holdout_metrics = ?",
        '{"dice": 0.123}',
    )
    shown = text(visit("job"))
    assert all(
        words in shown for words in ("a Flower app", "Test dice</span><b>0.7<", "By device", ">0.123<")
    )
    assert ">Test dice<" in text(app := visit("compare")) and len(app.get("vega_lite_chart")) == 1


def test_what_looks_private_is_blanked_out_of_a_reason():
    for secret in ("/home/a b/my data/x.csv", r"C:\Users\a b\x.csv", "2001:db8::1", "lab.example.org:7451"):
        assert private(f"cannot use {secret}, at 1/2 of 3 s") == "cannot use [hidden], at 1/2 of 3 s"


def test_a_sweep_is_ranked_with_its_diverged_job_last(home, job):
    shown = text(visit("compare", sweep="grid"))
    assert shown.index(">grid-1<") < shown.index(">grid-2<") < shown.index(">diverged<")
    assert "train.lr" in shown and ">long<" not in shown
    assert ">grid-1<" not in text(visit("compare", jobs=job[:8]))


@pytest.mark.parametrize(
    ("state", "devices", "first"),
    [
        ("finished", (None, None), "grid-1"),
        ("running", (None, None), "grid-1"),
        ("cancelled", (None, None), "long"),
        ("failed", (None, None), "long"),
        ("finished", (2, 3), "long"),
    ],
)
def test_the_best_score_of_a_sweep_leads_unless_it_dropped_out_or_is_narrow(home, state, devices, first):
    write_history(home, NAMES, rounds=5, cohort=4)
    with sqlite3.connect(home.registry) as database:
        database.execute("update jobs set state = ? where name = 'grid-1'", [state])
        database.execute("update jobs set state = 'finished', sweep = 'grid' where name = 'long'")
        database.executemany(
            "update rounds set scored_devices = ? where job_id = ?",
            zip(devices, ("a" * 64, "c" * 64), strict=True),
        )
    shown = text(visit("compare", sweep="grid"))
    assert min(("grid-1", "grid-2", "long"), key=lambda name: shown.index(f">{name}<")) == first


def test_contributors_get_credit_for_accepted_work_only(home, job):
    with sqlite3.connect(home.registry) as database:
        (accepted,) = database.execute(
            "select count(*) from assignments where outcome = 'accepted'"
        ).fetchone()
    assert accepted < 2800 and f"<b>{600 * accepted:,}</b>" in text(visit("contributors"))
    assert "No update has been accepted" in text(visit("contributors", job="b" * 8))
    change(home, "update assignments set evaluate_only = 1, outcome = 'accepted' where round = 700")
    with sqlite3.connect(home.registry) as database:
        (updates,) = database.execute(
            "select count(*) from assignments where outcome = 'accepted' and round < 700"
        ).fetchone()
    shown = text(visit("contributors"))
    assert (
        f"<b>{600 * updates:,}</b>" in shown
        and f'<b>{updates:,}</b><div class="faint">besides 4 for scoring' in shown
    )


def test_a_job_that_diverged_everywhere_is_not_held_against_a_device(home, job):
    devices = Registry(home.registry).devices
    change(home, "update assignments set outcome = 'diverged' where outcome != 'accepted'")
    assert devices.histories()[FIRST].rejected
    change(home, "update jobs set code = 'diverged'")
    assert (devices.histories()[FIRST].rejected, devices.histories()[FIRST].completion_rate) == (0, 1)


def test_a_pending_device_is_not_counted_as_available(home, job):
    registry = Registry(home.registry)
    registry.devices.admit(FIRST, "pending")
    start, end = registry.churn.first_connection(), time.time()
    assert len(registry.churn.online()) == registry.churn.steps(start, end, 2)[-1].online == 3
    assert (
        registry.churn.spans([FIRST], start, end) == []
        and sum(registry.churn.lengths(start, end, [60])) == 60
    )


def test_numbers_are_plain_and_only_all_is_100_percent():
    assert [format_share(share) for share in (299 / 300, 1, 0.5, 0.001, 0)] == [
        "99.7%",
        "100%",
        "50%",
        "0.1%",
        "0%",
    ]
    numbers = {
        123456.7: "123,457",
        0.00001234567: "0.00001235",
        -2.5: "-2.5",
        100.0: "100",
        0: "0",
        1e30: "1e+30",
    }
    assert {value: format_number(value) for value in numbers} == numbers


def test_the_fleet_is_offline_once_the_coordinator_is(home, job):
    registry = Registry(home.registry)
    registry.heartbeat.beat({}, {FIRST: "paused"})
    shown = text(visit("fleet"))
    assert (shown.count(">online<"), shown.count(">resting<"), shown.count("61 °C")) == (3, 1, 4)
    assert text(visit("fleet", find="PLAIN", sort="slowest")).count("device?id=") == 2
    registry.heartbeat.beat({}, {}, running=False)
    assert text(visit("fleet")).count(">offline<") == 4


def test_joins_and_leaves_add_up_to_who_is_online(home, job):
    churn = Registry(home.registry, read_only=True).churn
    start = churn.first_connection() + 9000
    for step, following in itertools.pairwise(churn.steps(start, start + 30_000, 10)):
        with sqlite3.connect(home.registry) as database:
            query = (
                "select count(*) from connections where started_at < ?1 and coalesce(ended_at, 1e99) >= ?1"
            )
            assert database.execute(query, [following.start]).fetchone() == (step.online,)
        assert following.online - step.online == following.joins - following.leaves


def test_an_older_registry_is_not_migrated_behind_the_owners_back(home, job):
    with sqlite3.connect(home.registry) as database:
        database.execute("update alembic_version set version_num = '0001'")
    assert "older Potluck" in text(visit("job"))
