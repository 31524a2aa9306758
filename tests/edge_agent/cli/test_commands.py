"""The volunteer stays in charge."""

import datetime
import json

import pytest

from benchmarks.rig.process import until
from tests import samples
from tests.samples import one_error


def findings(result):
    return {finding["check"]: finding["result"] for finding in json.loads(result.stdout)}


@pytest.mark.slow
def test_status_pause_resume_doctor_and_leave(served):
    own = samples.local_data(served.folder, 0, 10)
    agent = served.join("mine", "--data", f"clothes={own}", "--cache-size", "100kB")
    agent.expect("idle: the owner has no job running")
    assert "the owner has no job running" in served.agent_cli("mine", "status").stdout

    too_big = served.submit(samples.job())
    until(lambda: "--cache-size" in served.status(too_big)["reason"])
    until(lambda: "--cache-size" in served.agent_status("mine")["reason"])
    assert "note: mine is unable to run it" in served.cli("status").stdout

    served.agent_cli("mine", "pause").check_returncode()
    until(lambda: served.devices()["mine"]["reason"] == "paused by its volunteer")
    job = served.submit(samples.job(1, "clothes"))
    assert "resting (paused by its volunteer)" in served.status(job)["reason"]
    status = served.agent_status("mine")
    assert status["state"] == "resting" and "edge-agent resume" in status["reason"]
    served.agent_cli("mine", "resume").check_returncode()
    assert served.finish(job)["state"] == "finished"

    checked = findings(served.agent_cli("mine", "doctor", "--json"))
    assert {check for check, result in checked.items() if result != "ok"} <= {"GPU", "sandbox"}
    assert {"libraries", "steps", "replicas", "disk", "enrolment"} < checked.keys()
    assert served.devices()["mine"]["connections"] == 1  # the check did not push the agent out

    served.agent_cli("mine", "leave").check_returncode()
    assert agent.wait() == 0 and own.exists()
    assert {path.name for path in (served.folder / "mine").iterdir()} <= {"home.json", "lock"}
    assert served.devices()["mine"]["state"] == "left"
    one_error(served.agent_cli("mine", "status"), "no device has joined")


def test_outside_its_hours_a_device_gets_no_work_and_says_when_it_will(served):
    start = datetime.datetime.now() + datetime.timedelta(hours=3)
    agent = served.join("owl", "--hours", f"{start:%H}:00-{start:%H}:30")
    agent.expect(f"outside its hours; work starts at {start:%H}:00")
    agent.expect("online at")
    job = served.submit(samples.job())
    assert "resting (outside its hours)" in served.status(job)["reason"] and agent.stop() == 0
    assert served.agent_status("owl")["state"] == "stopped"


def test_an_offer_stays_until_it_is_withdrawn(served):
    def offers(*options):
        agent = served.join("giver", *options)
        agent.expect("online at")
        assert agent.stop() == 0
        return set(served.devices()["giver"]["data"])

    own = samples.local_data(served.folder, 0, 10)
    assert offers(f"--data=a={own}", f"--data=b={own}") == {"a", "b"}
    assert offers(f"--data=c={own}", "--data=b=none") == {"a", "c"}


@pytest.mark.slow
def test_doctor_stops_at_the_first_broken_link(served):
    result = served.agent_cli(
        "nobody", "doctor", "--json", "--coordinator", served.client.url.removeprefix("http://")
    )
    assert [findings(result)[check] for check in ("TCP", "TLS", "enrolment")] == ["ok", "failed", "skipped"]
    assert result.returncode == 1
