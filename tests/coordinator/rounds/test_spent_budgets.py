import pytest

from coordinator.rounds import actions, events
from coordinator.states import JobCode, JobState, Outcome
from tests.coordinator.rounds.stage import Stage


def after_a_round(devices, **settings):
    stage = Stage(devices, quorum=1.0, **settings)
    stage.deliver(devices)
    stage.commit()
    return stage


def spend(stage, devices):
    for device in devices:
        stage.send(events.AssignmentFailed(stage.work(device).id, Outcome.DECLINED, "spent", spent=True))


@pytest.mark.parametrize("settings", [{}, {"min_devices": 2}, {"mode": "async", "buffer": 2}])
def test_a_job_finishes_once_every_device_has_spent_its_budget(settings):
    spend(stage := after_a_round("ab", **settings), "ab")
    assert (stage.job.state, stage.job.code) == (JobState.FINISHED, JobCode.BUDGET_SPENT)
    assert stage.job.reason == "1 of 100 rounds done; the privacy budget is spent on every device"


def test_the_round_that_turns_out_to_be_the_last_is_scored_before_the_job_ends():
    spend(stage := after_a_round("a", rules={"evaluate_every": 5}), "a")
    assert stage.job.state.active and stage.seen(actions.Evaluate) == [actions.Evaluate("job", 1)]
    stage.send(events.Evaluated("job", 1))
    assert stage.job.code == JobCode.BUDGET_SPENT and len(stage.seen(actions.Evaluate)) == 1


def test_the_others_go_on_until_too_few_remain():
    spend(stage := after_a_round("abcd", min_devices=3, rules={"min_updates": 3}), "a")
    stage.deliver("bcd")
    assert stage.commit() == "bcd"
    spend(stage, "b")
    stage.deliver("cd")
    assert stage.job.state == JobState.FINISHED and "2 devices, and too few remain" in stage.job.reason


def test_a_device_that_is_away_gets_some_minutes_to_come_back():
    stage = after_a_round("ab")
    stage.send(events.DeviceOffline("b"))
    spend(stage, "a")
    stage.wait(200)
    assert stage.job.state == JobState.RUNNING
    stage.wait(101)
    assert stage.job.code == JobCode.BUDGET_SPENT


def test_a_job_that_has_not_begun_waits_for_other_devices():
    spend(stage := Stage("a"), "a")
    stage.wait(1000)
    assert stage.job.state.active and "unable to run it (spent)" in stage.job.reason


def test_a_script_that_diverges_under_noise_gets_advice_that_suits_it():
    stage = after_a_round("a", rules={"own_code": True, "noisy": True})
    stage.send(events.AssignmentFailed(stage.work("a").id, Outcome.DIVERGED, "its loss is not finite"))
    assert stage.job.code == JobCode.DIVERGED and "coordinator set" not in stage.job.reason
    assert "the script's learning rate" in stage.job.reason and "noise" in stage.job.reason
