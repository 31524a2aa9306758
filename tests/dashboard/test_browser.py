"""The pages in Chromium: on a made-up history, and steering a real coordinator."""

import contextlib
import re
import sqlite3

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import potluck
from benchmarks.rig.browser import CHROMIUM, browser_page
from benchmarks.rig.federation import AGENT, COORDINATOR, Federation, run
from benchmarks.rig.history import HELD_UP, write_history
from benchmarks.rig.process import until
from coordinator.registry import Registry
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from tests import samples
from tests.conftest import no_tracebacks

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium")]
expect.set_options(timeout=90_000)
FIRST = f"{0:016x}"


@pytest.fixture(scope="module")
def _page():
    with browser_page() as page:
        yield page


@pytest.fixture
def page(_page):
    fresh = _page.context.browser.new_page(viewport={"width": 1400, "height": 1000})
    fresh.set_default_timeout(90_000)
    yield fresh
    assert not fresh.get_by_test_id("stException").count()
    fresh.close()


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("history")) as made:
        names = ["constructor", "__proto__", *(f"device-{number:03}" for number in range(118))]
        write_history(CoordinatorHome(made.home), names, rounds=100, cohort=120, connections=3)
        yield made, made.dashboard()
    no_tracebacks(made)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("steered")) as made:
        made.serve()
        rows = "".join(
            f"{n % 50},{'red' if n % 3 else 'blue'},{'**big**' if n % 50 > 24 else 'small'}\n"
            for n in range(900)
        )
        (table := made.folder / "sizes.csv").write_text("length,![](x),label\n" + rows)
        made.join("anna", "--data", f"sizes={table}")
        yield made, made.dashboard()
    no_tracebacks(made)


def change(federation, statement):
    with sqlite3.connect(federation.home / "registry.db") as database:
        database.execute(statement)


def confirm(page, label):
    page.get_by_role("button", name=label).first.click()
    page.get_by_role("button", name=f"Yes, {label.lower()}").click()


def test_a_slow_first_load_keeps_the_links_choices(federation, page):
    write_history(home := CoordinatorHome(federation.home), ["a", "b"], rounds=20, cohort=2)
    link = f"{federation.dashboard()}/?job=aaaaaaaa&x=bytes&round=3"
    with contextlib.closing(sqlite3.connect(home.registry)) as database:
        database.executescript("pragma locking_mode = exclusive; begin exclusive; commit")
        with page.expect_websocket() as opened:
            page.goto(link)
        for _ in range(2):  # by then it has asked for a refresh, with nothing drawn yet
            opened.value.wait_for_event("framesent")
    page.get_by_role("heading", name="grid-1").wait_for()
    for name in ("once", "twice"):  # a whole refresh lies between these
        change(federation, f"update jobs set name = '{name}' where id like 'a%'")
        page.get_by_role("heading", name=name).wait_for()
    page.get_by_text("of traffic").first.wait_for()
    assert page.url == link
    page.get_by_text("Round 3", exact=True).wait_for()
    page.get_by_role("button", name="Latest").click()
    page.get_by_text("Round 20", exact=True).wait_for()


def test_compare_opens_on_one_sweep_and_back_returns_to_the_choice(history, page):
    page.goto(f"{history[1]}/compare")
    expect(page.locator(".sheet a")).to_have_text(["grid-1", "grid-2"])
    page.get_by_role("link", name="grid-1").click()
    page.get_by_role("heading", name="grid-1").wait_for()
    page.go_back()
    expect(page.locator(".sheet a")).to_have_text(["grid-1", "grid-2"])
    page.get_by_role("combobox", name="Sweep").click()
    page.get_by_role("option", name="Any jobs").click()
    page.wait_for_url("**sweep=any*")
    page.get_by_role("link", name="long").click()
    page.get_by_label(f"Round {HELD_UP} took 9 min").first.wait_for(state="attached")
    page.go_back()
    expect(page.locator(".sheet a")).to_have_count(3)


def test_the_whole_fleet_is_listed_found_and_drawn(history, page):
    page.goto(f"{history[1]}/fleet")
    page.get_by_text("1 to 50 of 120").wait_for()
    for name in ("constructor", "__proto__"):
        page.get_by_test_id("stVegaLiteChart").last.get_by_text(name).wait_for()
    page.get_by_role("spinbutton", name="Page").fill("3")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="device-117").wait_for()
    page.get_by_label("Find by name").fill("DEVICE-05")
    page.keyboard.press("Enter")
    expect(page.locator(".sheet a")).to_have_count(10)
    page.wait_for_url("**/fleet?find=DEVICE-05")


def test_a_table_on_a_phone_stays_scrolled_and_shows_its_reasons(history, page):
    federation, url = history
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{url}/device?id={FIRST}")
    box = page.get_by_test_id("stElementContainer").filter(has=page.locator(".sheet")).first
    reason = box.locator(".remark div").first
    reason.wait_for()
    box.evaluate("box => box.scrollLeft = 120")
    change(
        federation,
        f"update assignments set reason = 'a new reason' where reason != '' and device_id = '{FIRST}'",
    )
    expect(reason).to_have_text("a new reason")
    assert box.evaluate("box => box.scrollLeft") == 120
    place = reason.bounding_box()
    assert 0 <= place["x"] <= place["x"] + place["width"] <= 390


def test_an_empty_page_names_a_command_that_works_and_its_job_is_tried_on_a_photo(live, page, tmp_path):
    federation, url = live
    page.goto(url)
    command = page.locator(".notice code").inner_text().split()
    run(*COORDINATOR, *command[1:]).check_returncode()
    page.get_by_role("heading", name="demo").wait_for()
    status = federation.finish("demo")
    page.get_by_text("Confusion matrix").wait_for()
    page.get_by_text(f"Scores of round {status['best_round']}").wait_for()
    with page.expect_download() as download:
        page.get_by_text(f"Download best, round {status['best_round']}").click()
    download.value.save_as(model := tmp_path / download.value.suggested_filename)
    assert model.name == f"demo-round-{status['best_round']}.safetensors"
    Image.fromarray(np.load(samples.TEST)["x"][0].squeeze()).save(photo := tmp_path / "my photo.png")
    (expected,) = potluck.load(model).predict([photo])
    page.locator("input[type=file]").set_input_files(photo)
    page.get_by_text("my photo.png").wait_for()
    page.get_by_role("button", name="Predict").click()
    page.get_by_role("cell", name=re.compile(rf"^{expected['label']} \(")).wait_for()
    with pytest.raises(PotluckError, match="Upload a file"):
        federation.client.post("jobs/demo/predict", samples=[str(photo)])


def test_a_tables_job_shows_scores_by_device_and_takes_a_row(live, page):
    federation, url = live
    job = federation.submit(
        {
            "rounds": 4,
            "model": {"name": "mlp"},
            "data": {"local": "sizes"},
            "evaluate": {"holdout": 0.2},
            "compression": {"codec": "none"},
        }
    )
    federation.finish(job)
    page.goto(f"{url}/?job={job[:6]}")
    page.get_by_text("each on its own held-out data").wait_for()
    expect(page.locator(".matrix tbody th")).to_have_text(["**big**", "small"])
    expect(page.locator(".tile", has_text="Traffic")).to_contain_text(re.compile(r"B up, .*B down"))
    page.get_by_text("![](x)").wait_for()
    page.get_by_label("Column 1").fill("many")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator(".notice.bad")).to_contain_text("length")
    page.get_by_label("Column 1").fill("48")
    page.get_by_label("Column 2").fill("red")
    page.get_by_role("button", name="Predict").click()
    page.get_by_role("cell", name=re.compile(r"^\*\*big\*\* \(")).wait_for()
    assert federation.devices()["anna"]["scoring_passes"] == 1


def test_signed_in_the_owner_steers_devices_and_jobs(live, page):
    federation, _ = live
    job = federation.submit(samples.job(local="absent"))
    page.goto(f"{federation.dashboard('--login')}/fleet")
    page.get_by_label("Password").fill(federation.cli("dashboard", "--show-password").stdout.strip())
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Invite").click()
    page.get_by_role("button", name="Make the invite").click()
    assert re.fullmatch(
        r"edge-agent join .* invite1-\w+", page.get_by_test_id("stCode").locator("code").inner_text()
    )
    page.keyboard.press("Escape")

    join = *AGENT, "join", "--coordinator", federation.address, "--home", federation.folder / "ben", "--name"
    samples.one_error(run(*join, "b" * 65), "65 characters", "64")
    federation.start(*join, "ben")
    ben = until(lambda: federation.devices().get("ben"))
    page.get_by_text(f"shows the code {ben['code']}").wait_for()
    confirm(page, "Approve")
    until(lambda: federation.devices()["ben"]["state"] == "online")
    page.get_by_role("link", name="ben").last.click()
    page.get_by_text("since it is not offering the data").wait_for()
    expect(page.get_by_text(ben["id"][:8])).to_contain_text(re.compile(r"CPU[^(]* · [\d.]+ GB RAM"))
    Registry(federation.home / "registry.db").devices.admit(ben["id"], "quarantined", "bad updates")
    page.get_by_text("edge-agent doctor").wait_for()
    page.get_by_role("button", name="Release").click()
    until(lambda: federation.devices()["ben"]["state"] == "online")
    confirm(page, "Revoke")
    until(lambda: federation.devices()["ben"]["state"] == "revoked")

    page.get_by_role("link", name="Job", exact=True).first.click()
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".headline .pill")).to_have_text("paused")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".headline .pill")).to_have_text(re.compile("queued|running"))
    confirm(page, "Cancel")
    expect(page.locator(".headline .pill")).to_have_text("cancelled")
    confirm(page, "Delete")
    page.get_by_text("is deleted, which frees").wait_for()
    assert job not in [one["id"] for one in federation.client.get("jobs")]
    page.get_by_role("link", name="Sign out").click()
    page.get_by_role("button", name="Sign in").wait_for()
