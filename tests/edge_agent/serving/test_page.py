"""The page in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from benchmarks.rig.browser import CHROMIUM, browser_page
from tests import exports
from tests.serving import Server

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium")]
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def page():
    with browser_page() as opened:
        yield opened


def test_a_row_is_tried_behind_a_token_and_names_stay_text(page, tmp_path):
    job, _, _ = exports.classification(tmp_path)
    (expected,) = job.load().predict([{"size": 40, "colour": "red"}])
    with Server(job.export(), token="t" * 16) as server:
        page.goto(server.url)
        for token in ("wrong", "t" * 16):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_role("alert", include_hidden=True)).to_have_text(
                "That is not the server's token." * (token == "wrong")
            )
        page.get_by_label("size").fill("forty")
        page.get_by_label("colour").fill("red")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("alert")).to_contain_text('"forty" is not a number')
        page.get_by_label("size").fill("40")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#answer strong")).to_have_text(expected["label"])
        chance = expected["probabilities"]["<i>big</i>"]
        expect(page.get_by_role("row").filter(has_text="<i>big</i>")).to_contain_text(f"{chance:.1%}")


def test_a_photo_is_tried(page, tmp_path):
    job, _, (path, *_) = exports.photos(tmp_path)
    with Server(job.export()) as server:
        page.goto(server.url)
        page.get_by_label("Image", exact=True).set_input_files(path)
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#answer strong")).to_have_text(job.load().predict([path])[0]["label"])


def test_a_forecast_is_tried(page, tmp_path):
    job, _, (window, *_) = exports.forecast(tmp_path)
    with Server(job.export()) as server:
        page.goto(server.url)
        page.get_by_label("The last 4 rows").fill(json.dumps(window))
        page.get_by_role("button", name="Send").click()
        shown = [float(value) for value in page.locator("#answer strong").inner_text().split(",")]
        assert shown == pytest.approx(job.load().predict([window])[0]["value"])


def test_a_conversation_is_streamed(page, tmp_path, hub):
    with Server(exports.chat(tmp_path)[0].export()) as server:
        page.goto(server.url)
        page.get_by_label("Message").fill("a b")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".model")).to_have_text("c d e f")
        page.get_by_role("button", name="New conversation").click()
        expect(page.locator(".model")).to_have_count(0)
