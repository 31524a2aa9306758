from collections import Counter

from coordinator.rounds import actions, events
from coordinator.states import Outcome
from tests.coordinator.rounds.stage import Stage

SERVED = {"shard_samples": (100,) * 62}


def play(stage, speeds):
    """One round, in which each device works at its speed."""
    work, start = {a.worker.device: a for a in stage.job.working}, stage.now
    for device in sorted(work, key=lambda device: len(work[device].shards) / speeds[device]):
        stage.wait(start + 100 * len(work[device].shards) / speeds[device] - stage.now)
        stage.deliver(device, trained=100 * len(work[device].shards))
    stage.commit()
    return {device: assignment.shards for device, assignment in work.items()}


def test_a_closed_connection_holds_no_round_and_its_work_counts_late():
    stage = Stage("ab", quorum=1.0)
    late = stage.work("b")
    stage.deliver("a")
    stage.send(events.DeviceOffline("b"))
    assert stage.commit() == "a"
    stage.online("b", held=[late.id])
    stage.deliver("ba")
    assert stage.commit() == "ba"


def test_an_update_past_the_staleness_limit_is_dropped():
    stage = Stage("ab", deadline=10, max_staleness=1)
    for _ in range(2):
        stage.deliver("a")
        stage.wait(10)
        stage.commit()
    stage.deliver("b")
    assert stage.outcomes() == [("b", "expired")]


def test_when_all_have_left_it_says_so_and_a_newcomer_gets_work():
    stage = Stage("a")
    stage.send(events.DeviceOffline("a"))
    assert "waiting for 1 device: 0 online" in stage.job.reason
    stage.online("a")
    assert stage.outcomes() == [("a", "lost")] and stage.work("a").round == 1


def test_shards_stay_where_they_are_and_move_when_a_device_leaves():
    stage, speeds = Stage("abc", rules=SERVED, quorum=1.0), {"a": 1000, "b": 1100, "c": 950}
    first = play(stage, speeds)
    stage.send(events.DeviceOffline("b"))
    stage.deliver("ac", trained=2000)
    assert {a.worker.device: a.shards for a in stage.job.assignments.values()} == first
    stage.commit()
    a, c = set(stage.work("a").shards), set(stage.work("c").shards)
    assert a | c == set(range(62)) and not a & c and a > set(first["a"]) and c > set(first["c"])


def test_shares_follow_speed_so_that_all_finish_together():
    stage, speeds = Stage("abcd", rules=SERVED, quorum=1.0), {"a": 1000, "b": 1000, "c": 1000, "d": 100}
    play(stage, speeds)
    second, third = play(stage, speeds), play(stage, speeds)
    assert [len(second[device]) for device in "abcd"] == [21, 20, 20, 1] and second["d"] != third["d"]


def test_the_deadline_is_learnt():
    stage = Stage("ab", quorum=1.0)
    stage.wait(100)
    stage.deliver("ab")
    stage.commit()
    stage.deliver("a")
    stage.wait(399)
    assert not stage.job.aggregating
    stage.wait(1)
    assert stage.commit() == "a"


def test_a_large_fleet_favours_the_useful_and_starves_nobody():
    stage, picks, last, longest = Stage("abcdefghij", rounds=999, max_devices=2), Counter(), {}, 0
    for number in range(300):
        for device in [assignment.worker.device for assignment in stage.job.working]:
            worth = {"a": 100, "b": 0.01}.get(device, 1)
            stage.deliver(device, trained=int(100 * worth), loss=worth)
            picks[device] += 1
            longest, last[device] = max(longest, number - last.get(device, 0)), number
        stage.commit()
    assert picks["a"] > 1.5 * picks["c"] > 2 * picks["b"] and longest <= 18


def test_more_are_asked_once_devices_have_dropped_out():
    stage = Stage("abcdefghijklmnop", max_devices=10)
    assert len(stage.job.working) == 10
    for assignment in stage.job.working:
        stage.send(events.AssignmentFailed(assignment.id, Outcome.FAILED, "crash"))
    stage.wait(2)
    stage.deliver([assignment.worker.device for assignment in stage.job.working])
    stage.commit()
    assert len(stage.job.working) == 11
    stage.deliver([assignment.worker.device for assignment in stage.job.working][:10])
    assert len(stage.commit()) == 10


def test_async_steps_when_the_buffer_is_full():
    stage = Stage("abcd", mode="async", buffer=2)
    for pair in ("ab", "ac", "bd"):
        stage.deliver(pair)
        assert sorted(stage.commit()) == sorted(pair)
    assert len(stage.job.working) == 4


def test_a_repeat_offender_is_quarantined_until_released():
    stage = Stage("ab", quorum=1.0)
    for _ in range(3):
        stage.send(events.AssignmentFailed(stage.work("b").id, Outcome.DIVERGED, "NaN"))
        stage.deliver("a")
        stage.commit()
    assert [q.worker.device for q in stage.seen(actions.Quarantine)] == ["b"] and not stage.work("b")
    assert stage.scheduler.view.left_out("job", stage.now) == ["b is quarantined"]
    stage.send(events.DeviceReleased("b"))
    stage.deliver("a")
    stage.commit()
    assert stage.work("b")


def test_one_device_alone_cannot_fail_a_job_that_others_have_trained():
    stage = Stage("ab", quorum=1.0)
    stage.deliver("ab")
    stage.commit()
    stage.send(events.DeviceOffline("b"))
    stage.send(events.AssignmentFailed(stage.work("a").id, Outcome.DIVERGED, "NaN"))
    stage.wait(5)
    stage.send(events.AssignmentFailed(stage.work("a").id, Outcome.DIVERGED, "NaN"))
    assert stage.job.state == "running" and "NaN" in stage.job.reason
    stage.online("b")
    stage.send(events.AssignmentFailed(stage.work("b").id, Outcome.DIVERGED, "NaN"))
    assert stage.job.state == "failed" and not stage.seen(actions.Quarantine)


def test_a_job_that_cannot_go_on_leaves_its_devices_to_the_next():
    stage = Stage("abc", min_devices=3)
    stage.add("later")
    for device in "abc":
        stage.send(events.DeviceOffline(device))
    stage.online("a")
    assert stage.work("a").job == "later"


def test_after_a_restart_the_first_device_back_does_not_get_everything():
    stage = Stage()
    stage.send(events.Restarted(frozenset("abc")))
    stage.online("a")
    stage.online("b")
    assert stage.job.reason == "waiting for 1 device to reconnect after a restart"
    stage.wait(20)
    assert len(stage.job.working) == 2


def test_a_long_storage_outage_expires_nothing():
    stage = Stage("ab", deadline=60)
    for _ in range(1000):
        stage.wait(10)
        stage.scheduler.excuse(stage.now)
    stage.deliver("ab")
    assert stage.commit() == "ab" and not stage.seen(actions.Hurry)
    assert stage.seen(actions.Commit)[0].seconds == 10_000


def test_a_device_that_declined_all_of_the_data_is_offered_half_when_another_joins():
    stage = Stage("a", rules=SERVED)
    stage.send(events.AssignmentFailed(stage.work("a").id, Outcome.DECLINED, "too large"))
    stage.wait(60)
    stage.online("b")
    assert len(stage.work("a").shards) == len(stage.work("b").shards) == 31


def test_a_fixed_cohort_is_exact_whoever_joins_or_leaves():
    stage = Stage("abcde", rules={"min_updates": 3, "max_updates": 3, "equal_work": True}, min_devices=3)
    gone, *others = [assignment.worker.device for assignment in stage.job.working]
    stage.deliver(others)
    stage.send(events.DeviceOffline(gone))
    assert len(others) == 2 and not stage.job.aggregating
    stage.deliver([next(a.worker.device for a in stage.job.working if a.worker.device != gone)])
    assert len(stage.commit()) == 3
