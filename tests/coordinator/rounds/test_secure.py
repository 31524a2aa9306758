import pytest

from coordinator.rounds import actions, events
from coordinator.rounds.closing import step_closes_at
from coordinator.rounds.state import Assignment, Job, Rules, Worker
from coordinator.states import JobState, Outcome
from potluck.job.spec import RoundSpec
from tests.coordinator.rounds.stage import Stage

SECURE = {"secure": True, "min_updates": 3}


def test_one_that_drops_out_of_the_sum_is_lost_and_the_round_commits():
    stage = Stage("abcd", rules=SECURE, quorum=1.0)
    gone = stage.work("d").id
    stage.deliver("abcd")
    stage.commit(dropped=frozenset([gone]))
    assert stage.outcomes() == [("d", Outcome.LOST)] and len(stage.seen(actions.Commit)[0].settled) == 3


def test_sums_that_are_given_up_are_tried_again_ever_later_and_then_pause_the_job():
    stage = Stage("abc", rules=SECURE)
    for wait in (0, 1, 3, 7, 15):
        stage.deliver("abc")
        stage.commit(stepped=False, given_up="2 remained")
        assert bool(stage.work("a")) == (not wait)
        stage.wait(wait)
    stage.deliver("abc")
    stage.commit(stepped=False, given_up="2 remained")
    assert stage.job.state == JobState.PAUSED and "6 times in a row (2 remained)" in stage.job.reason


def test_a_pause_frees_the_devices_that_wait_for_the_sum():
    stage = Stage("abc", rules=SECURE)
    stage.deliver("a")
    stage.send(events.JobPaused("job"))
    assert stage.outcomes() == [(name, Outcome.CANCELLED) for name in "abc"]


def test_the_last_score_takes_three_and_is_not_waited_for_for_ever():
    stage = Stage("abc", rounds=1, rules={**SECURE, "holdout": True})
    stage.deliver("abc")
    stage.send(events.DeviceOffline("c"))
    stage.commit()
    stage.wait(299)
    assert stage.job.state.active and not stage.work("a")
    stage.wait(1)
    assert stage.job.state == JobState.FINISHED


def test_one_that_is_ready_counts_only_while_it_is_online():
    stage = Stage("abcd", rules=SECURE)
    stage.deliver("a")
    stage.send(events.DeviceOffline("a"))
    stage.deliver("bc")
    stage.wait(600)
    assert not stage.job.aggregating and stage.work("d")
    stage.deliver("d")
    assert stage.job.aggregating


@pytest.mark.parametrize("restarted", [False, True])
def test_one_that_comes_back_trains_again_alone_if_it_has_lost_its_values(restarted):
    stage = Stage("abc", rules=SECURE, min_devices=3)
    number = stage.work("a").id
    stage.deliver("a")
    stage.send(events.DeviceOffline("a"))
    stage.deliver("bc")
    assert "waiting for 1 more device" in stage.job.reason
    stage.online("a", held=[] if restarted else [number])
    stage.deliver("a" * restarted)
    assert sorted(stage.commit()) == list("abc") and stage.outcomes() == [("a", Outcome.LOST)] * restarted


def test_one_that_takes_its_values_back_is_not_counted():
    stage = Stage("abc", rules=SECURE, min_devices=3)
    number = stage.work("a").id
    stage.deliver("a")
    stage.send(events.DeviceResting("a", "in use"))
    stage.send(events.AssignmentFailed(number, Outcome.CANCELLED, "it rests"))
    stage.deliver("bc")
    assert not stage.job.aggregating and "resting (in use)" in stage.job.reason


def test_after_a_restart_the_sum_waits_for_those_that_were_ready():
    stage = Stage()
    stage.send(events.JobCancelled("job"))
    stage.send(events.Restarted(frozenset("abcd")))
    stage.job = job = Job("job", "job", Rules(RoundSpec(min_devices=3), **SECURE), 10, 10)
    for number, name in enumerate("abcd", 100):
        job.assignments[number] = Assignment(
            number, "job", 1, Worker(name, 0), 0, received=True, restored=True
        )
    stage.send(events.JobAdded(job))
    for number, name in enumerate("abcd", 100):
        assert not job.aggregating
        stage.online(name, held=[number])
    assert stage.commit() == "abcd"


@pytest.mark.parametrize("rules", [SECURE, {"min_updates": 3, "equal_work": True}], ids=str)
def test_a_round_that_is_short_of_a_device_leaves_the_others_to_other_jobs(rules):
    stage = Stage("abc", rules=rules, min_devices=3)
    stage.deliver("ab")
    stage.send(events.DeviceOffline("c"))
    stage.add("other")
    assert [stage.work(name).job for name in "ab"] == ["other"] * 2
    stage.online("c")
    stage.deliver("c")
    assert sorted(stage.commit()) == list("abc")


def test_values_are_not_held_for_ever():
    stage = Stage("abc", rules=SECURE, min_devices=3, deadline=60)
    stage.deliver("ab")
    stage.send(events.DeviceOffline("c"))
    stage.wait(1800)
    assert stage.outcomes() == [("a", Outcome.CANCELLED), ("b", Outcome.CANCELLED), ("c", Outcome.EXPIRED)]
    assert stage.job.state.active and not stage.job.assignments


def test_a_step_waits_for_a_slow_link_that_it_needs_and_only_a_minute_for_one_that_it_does_not():
    assert step_closes_at(0, 500, None, 0) == 515
    assert step_closes_at(0, 55, 2, 0) == 62
