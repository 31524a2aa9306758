import hashlib
import itertools
import sqlite3
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import dashboard
from benchmarks.rig.history import write_history
from coordinator.registry import Registry
from dashboard.markup import private
from potluck.coordinator_home import DASHBOARD_HOME, CoordinatorHome

PAGES = ("job", "fleet", "device", "compare", "contributors")
NAMES = ["<b>x</b>", "![](x)", "plain", "plain"]
FIRST = f"{0:016x}"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv(DASHBOARD_HOME, str(tmp_path / "50% odd? #home"))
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
    news = {"reason": "waiting for 2 more devices. See `coordinator invite`", "left_out": ["a is resting"]}
    Registry(home.registry).heartbeat.beat({job: news}, {})
    app = checked(
        AppTest.from_file(str(Path(dashboard.__file__).with_name("app.py")), default_timeout=120).run()
    )
    for words in ("Waiting for 2 more devices", "a is resting", "700 / 710", "82.00%", "10 min", "13.9 GB"):
        assert words in text(app)
    assert len(app.get("vega_lite_chart")) == 3


def test_a_choice_goes_into_the_url_and_comes_back_from_it(home, job):
    app = visit("job", round="12", x="bytes")
    assert "Round 12<" in text(app) and "MB up and down" in app.get("vega_lite_chart")[0].proto.spec
    checked(app.selectbox(key="job").select("b" * 8).run())
    assert app.query_params["job"] in ("b" * 8, ["b" * 8]) and "round" not in app.query_params
    assert ">diverged<" in text(visit("job", job="b" * 8)) and ">long<" in text(
        visit("job", job=job, round="-", x="?")
    )


def test_an_unknown_job_is_not_replaced_by_another(home, job):
    assert "no such job" in text(visit("job", job="0123abcd"))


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
