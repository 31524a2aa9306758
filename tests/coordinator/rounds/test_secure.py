from coordinator.rounds import actions, events
from coordinator.rounds.closing import step_closes_at
from coordinator.states import JobState, Outcome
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


def test_a_step_waits_for_a_slow_link_that_it_needs_and_only_a_minute_for_one_that_it_does_not():
    assert step_closes_at(0, 500, None, 0) == 515
    assert step_closes_at(0, 55, 2, 0) == 62
