"""A real coordinator, as a browser and Prometheus see it."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

import potluck
from benchmarks.rig.browser import CHROMIUM, browser_page
from benchmarks.rig.federation import COORDINATOR, Federation, free_port, run
from benchmarks.rig.process import until
from potluck.errors import PotluckError
from tests import samples

ROOT = Path(potluck.__file__).parents[1]
needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Debian's prometheus")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("live")) as made:
        made.serve()
        agent = made.join("a", "--name", "<b>x</b> ![](x)", "--log-format", "json")
        made.finish(job := made.submit(samples.job(9), rounds=1))
        yield made, job, agent


def test_logs_can_be_json(running):
    running[2].expect("trained on")
    entries = [json.loads(line) for line in running[2].output.splitlines()]
    assert all(entry.keys() == {"time", "level", "logger", "message"} for entry in entries)
    failed = run(*COORDINATOR, "serve", "--log-format", "json", "--home", running[0].home)
    assert failed.returncode and json.loads(failed.stderr)["level"] == "error"


@needs_prometheus
def test_promtool_accepts_the_rules_and_they_fire_when_they_should():
    for command in (
        ("check", "config", ROOT / "deploy/prometheus/prometheus.yml"),
        ("test", "rules", ROOT / "tests/deploy/alerts_test.yml"),
    ):
        result = run("promtool", *command)
        assert result.returncode == 0, result.stdout + result.stderr


@needs_prometheus
def test_prometheus_scrapes_the_coordinator(running, tmp_path):
    federation, port = running[0], free_port()
    waiting = federation.submit(samples.job(round={"min_devices": 3}))
    config = shutil.copytree(ROOT / "deploy/prometheus", tmp_path / "config") / "prometheus.yml"
    config.write_text(
        config.read_text().replace("15s", "1s").replace("127.0.0.1:7451", federation.client.url[7:])
    )
    options = (
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    federation.start("prometheus", *options).expect("ready to receive web requests")

    def values(query):
        reply = httpx.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": query}, trust_env=False)
        return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

    assert until(lambda: values('potluck_devices{state="online"}'), pause=0.2) == [1]
    assert values('potluck_work_queued{data="served"}') == [3] and values("potluck_round_seconds_count") == [
        1
    ]
    assert values('potluck_bytes_total{kind="up"}') == [
        federation.status(running[1])["rounds"][0]["bytes_up"]
    ]
    page = httpx.get(f"{federation.client.url}/metrics", trust_env=False).text
    assert waiting[:8] in page and "<b>" not in page
    federation.client.post(f"jobs/{waiting}/cancel")


@pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium")
def test_a_new_round_appears_without_a_reload_and_the_selection_stays(running, tmp_path):
    federation, job, _ = running
    url = federation.dashboard()
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request))
        page.goto(f"{url}/?job={job[:8]}")
        page.get_by_text("1 / 9").wait_for()
        page.get_by_text("Wall time").click()
        page.wait_for_url("**x=seconds*")
        federation.client.post(f"jobs/{job}/set", keys={"train.lr": 0.02})
        federation.client.post(f"jobs/{job}/resume", rounds=1)
        page.get_by_text("2 / 9").wait_for()
        page.get_by_label("From round 2: train.lr = 0.02").first.wait_for(state="attached")
        assert "x=seconds" in page.url and sum(request.is_navigation_request() for request in requests) == 1
        with page.expect_download() as download:
            page.get_by_text("Download last, round 2").click()
        download.value.save_as(tmp_path / "model.safetensors")
        assert potluck.load(tmp_path / "model.safetensors").round == 2
        assert download.value.suggested_filename.endswith("-round-2.safetensors")
        page.get_by_role("link", name="Fleet").first.click()
        page.get_by_role("link", name="<b>x</b> ![](x)").click()
        page.get_by_role("heading", name="<b>x</b> ![](x)").wait_for()
        federation.server.stop()
        page.get_by_text("The coordinator is down.").wait_for()
        assert all(request.url.startswith((url, "blob:", "data:")) for request in requests)
        assert not any(request.url.endswith("/x") for request in requests)
        page.goto(f"{url}/?job={job[:8]}")
        with page.expect_download() as download:
            page.get_by_text("Download bare weights, round 2").click()
        download.value.save_as(bare := tmp_path / download.value.suggested_filename)
        assert bare.name.endswith("-round-2-bare-weights.safetensors")
        with pytest.raises(PotluckError, match="does not say what model it holds"):
            potluck.load(bare)
