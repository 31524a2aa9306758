from coordinator.rounds import actions, events
from coordinator.states import Outcome
from tests.coordinator.rounds.stage import Stage


def test_it_says_what_it_is_waiting_for():
    stage = Stage("a", min_devices=3)
    stage.send(events.PendingDevices(1))
    assert stage.job.reason.startswith("waiting for 2 more devices: 1 online, 1 awaiting approval")
    stage.online("b")
    stage.online("c")
    stage.deliver("b")
    assert stage.job.reason == "round 1: updates in: 1 of 3; waiting for a, c"


def test_it_says_why_a_device_cannot_take_part():
    stage = Stage("a", rules={"local": "photos"})
    assert "1 of them not offering the data with `--data photos=PATH`" in stage.job.reason
    assert "--data photos=PATH" in stage.scheduler.view.idle_reason("a", 0)[0]
    stage.online("a", offers=frozenset({"photos"}))
    stage.send(events.AssignmentFailed(stage.work("a").id, Outcome.DECLINED, "wrong shape"))
    stage.wait(1000)
    assert "unable to run it (wrong shape)" in stage.job.reason


def test_the_order_of_arrival_does_not_change_the_order_of_summing():
    stage = Stage("cab", quorum=1.0)
    stage.deliver("bca")
    assert stage.commit() == "abc"


def test_a_quorum_starts_a_short_grace_on_a_timer():
    stage = Stage("abcd", quorum=0.75)
    stage.wait(100)
    stage.deliver("abc")
    stage.wait(19)
    assert not stage.seen(actions.Hurry)
    stage.wait(2)
    assert [hurry.assignment.worker.device for hurry in stage.seen(actions.Hurry)] == ["d"]
    assert not stage.job.aggregating
    stage.wait(20)
    assert stage.commit() == "abc"


def test_a_full_quorum_waits_for_all_until_the_deadline():
    stage = Stage("ab", quorum=1.0, deadline=50)
    stage.deliver("a")
    stage.wait(49)
    assert not stage.job.aggregating
    stage.wait(1)
    assert stage.commit() == "a"


def test_a_deadline_with_no_update_commits_nothing_and_asks_others():
    stage = Stage("ab", max_devices=1, deadline=10)
    other = "b" if stage.work("a") else "a"
    stage.wait(11)
    stage.deliver(other)
    assert stage.commit() == other


def test_repeated_upload_counts_once():
    stage = Stage("ab", quorum=1.0)
    event = events.UpdateArrived(stage.work("a").id)
    assert len(stage.send(event)) == 1 and stage.send(event) == []
    stage.deliver("b")
    assert stage.commit() == "ab" and stage.send(event) == []


def test_a_job_pauses_at_its_target_and_finishes_only_when_evaluated():
    stage = Stage(rounds=2, rules={"evaluate_every": 5})
    stage.send(events.JobPaused("job"))
    stage.send(events.JobResumed("job", more_rounds=1))
    stage.online("a")
    for number, state in ((1, "paused"), (2, "finished")):
        stage.deliver("a")
        stage.commit()
        assert (stage.job.state, stage.job.reason) == ("running", f"evaluating round {number}")
        stage.send(events.Evaluated("job", number))
        assert stage.job.state == state
        stage.send(events.JobResumed("job"))


def test_training_does_not_run_far_ahead_of_evaluation():
    stage = Stage("a", rules={"evaluate_every": 1})
    while stage.work("a"):
        stage.deliver("a")
        stage.commit()
    assert (stage.job.committed, stage.job.reason) == (8, "evaluating round 1")


def test_a_pause_keeps_updates_and_commits_nothing():
    stage = Stage("a")
    stage.send(events.JobPaused("job"))
    stage.deliver("a")
    stage.wait(10_000)
    assert not stage.job.aggregating
    stage.send(events.JobResumed("job"))
    assert stage.commit() == "a"


def test_a_job_cancelled_while_combining_commits_nothing():
    stage = Stage("a")
    stage.deliver("a")
    stage.send(events.JobCancelled("job"))
    assert stage.send(events.Aggregated("job")) == []
    assert stage.outcomes() == [("a", "cancelled")]


def test_a_later_job_queues_unless_the_earlier_cannot_start():
    stage = Stage("a", rounds=1)
    stage.add("needs two", min_devices=2)
    third = stage.add("third")
    assert third.state == "queued" and 'busy with the job "job"' in third.reason
    stage.deliver("a")
    stage.commit()
    assert stage.work("a").job == "third"


def play(stage, seconds, rounds):
    """One device's rounds, each as long as its job's take. Gives whose they were."""
    order = []
    for _ in range(rounds):
        order.append(job := stage.work("a").job)
        stage.wait(seconds[job])
        stage.deliver("a")
        stage.send(events.Aggregated(job))
    return order


def test_jobs_get_equal_time_and_a_newcomer_has_no_credit():
    stage, seconds = Stage("a"), {"job": 30, "quick": 10}
    play(stage, seconds, 20)
    stage.add("quick")
    order = play(stage, seconds, 40)
    assert order.count("job") in (10, 11) and "job" in order[1:6]


def test_a_job_leaves_the_devices_that_it_does_not_need_to_others():
    stage = Stage("abcd", max_devices=1)
    stage.add("other")
    assert sorted(stage.work(device).job for device in "abcd") == ["job", "other", "other", "other"]


def test_small_jobs_do_not_starve_one_that_needs_every_device():
    stage = Stage("ab", max_devices=1)
    stage.add("small", max_devices=1)
    large = stage.add("large", min_devices=2)
    for device in "ab":
        job = stage.work(device).job
        stage.wait(5)
        stage.deliver(device)
        stage.send(events.Aggregated(job))
    assert len(large.working) == 2


def test_a_job_that_has_stopped_improving_finishes_with_what_is_committed():
    stage = Stage("a")
    play(stage, {"job": 1}, 3)
    stage.send(events.JobPlateaued("job", best=1))
    assert (stage.job.state, stage.job.rounds, stage.work("a")) == ("finished", 3, None)
    assert "none beat round 1" in stage.job.reason


def test_rounds_keep_their_distance():
    stage = Stage("a", every="6h")
    stage.deliver("a")
    stage.commit()
    stage.wait(6 * 3600 - 1)
    assert stage.work("a") is None
    stage.wait(1)
    assert stage.work("a").round == 2


def test_each_slot_gets_served_data_but_local_data_is_trained_once():
    served, local = Stage(rules={"shard_samples": (5,) * 4}), Stage(rules={"local": "x"})
    for stage in (served, local):
        stage.online("a", slots=2, offers=frozenset("x"))
    assert [(a.worker.slot, a.shards) for a in served.job.working] == [(0, (0, 1)), (1, (2, 3))]
    assert len(local.job.working) == 1


def test_a_strategy_that_counts_votes_gets_one_update_from_a_machine():
    stage = Stage(rules={"shard_samples": (5,) * 4, "equal_work": True, "min_updates": 2})
    stage.online("a", slots=4)
    assert "waiting for 1 more device" in stage.job.reason
    stage.online("b")
    assert sorted(a.worker.device for a in stage.job.working) == ["a", "b"]


def test_one_bad_round_on_many_gpus_is_one_strike():
    stage = Stage(rules={"shard_samples": (5,) * 4})
    stage.online("a", slots=4)
    for assignment in stage.job.working:
        stage.send(events.AssignmentFailed(assignment.id, Outcome.REJECTED, "bad"))
    assert not stage.seen(actions.Quarantine)


def test_sampling_follows_from_the_seed():
    def cohorts(devices, seed):
        stage = Stage(devices, rules={"seed": seed}, max_devices=2)
        for _ in range(5):
            stage.deliver([assignment.worker.device for assignment in stage.job.working])
            yield stage.commit()

    assert list(cohorts("abcdef", 1)) == list(cohorts("fedcba", 1)) != list(cohorts("abcdef", 2))


def test_a_scripts_first_model_comes_from_one_device_at_a_time():
    stage = Stage("abc", rounds=1, rules={"own_code": True, "holdout": True}, prepared=False, min_devices=2)
    assert [(a.worker.device, a.round) for a in stage.job.working] == [("a", 0)]
    stage.send(events.DeviceOffline("a"))
    stage.deliver("b")
    stage.send(events.JobUnprepared("job", "it is no first model"))
    stage.deliver("c")
    assert len(stage.seen(actions.Adopt)) == 2
    stage.send(events.JobPrepared("job", stage.job.rules))
    assert stage.outcomes() == [("a", Outcome.LOST), ("b", Outcome.DECLINED), ("c", Outcome.ACCEPTED)]
    stage.online("a")
    stage.deliver("ac", scored=False)
    stage.commit()
    assert stage.job.state == "finished"  # with no pass for scores that the script does not give


def test_a_script_fails_its_job_only_once_no_device_can_run_it():
    stage = Stage("abc", rules={"own_code": True})
    stage.deliver("c")
    for device in "ab":
        stage.send(events.AssignmentFailed(stage.work(device).id, Outcome.DECLINED, "it raised", True))
    stage.commit()
    stage.send(events.DeviceOffline("c"))
    stage.wait(100)
    assert stage.job.state == "running"
    stage.online("d", resting="it is hot")
    stage.online("c")
    for device in "abc":
        if work := stage.work(device):
            stage.send(events.AssignmentFailed(work.id, Outcome.DECLINED, "it raised", True))
    assert stage.job.state == "running"
    stage.send(events.DeviceResting("d", ""))
    stage.send(events.AssignmentFailed(stage.work("d").id, Outcome.DECLINED, "it raised", True))
    assert (stage.job.state, stage.job.code) == ("failed", "script_failed")


def test_scripts_on_local_data_each_get_every_device_even_one_that_is_slow_to_start():
    rules = {"own_code": True, "local": "x"}
    stage = Stage(rules=rules, prepared=False)
    other = stage.add("other", rules=rules, prepared=False)
    for device in "ab":
        stage.online(device, offers=frozenset("x"))
    stage.deliver("a")
    stage.send(events.JobPrepared("job", stage.job.rules))
    assert not stage.job.assignments
    stage.send(events.UpdateArrived(other.working[0].id))
    stage.send(events.JobPrepared("other", other.rules))
    stage.deliver("a")
    stage.wait(60)
    stage.deliver("b")
    assert stage.commit() == "ab" and len(other.working) == 2


def test_a_deadline_and_a_quorum_allow_for_a_volunteers_limit_on_traffic():
    for settings, closes_at in ({"quorum": 1.0, "deadline": 50}, 50), ({"quorum": 0.5}, 3):
        stage = Stage("ab", **settings)
        stage.deliver("a")
        stage.send(events.AssignmentSlowed(stage.work("b").id, 40))
        stage.wait(closes_at + 39)
        assert not stage.job.aggregating
        stage.wait(1)
        assert stage.commit() == "a"


def test_a_limit_that_would_stall_the_fleet_is_not_waited_for_and_does_not_expire():
    stage = Stage("ab", quorum=0.5)
    stage.deliver("a")
    stage.send(events.AssignmentSlowed(stage.work("b").id, 5000))
    stage.wait(3)
    assert stage.commit() == "a"
    slow = stage.work("b")
    stage.wait(6000)
    assert stage.work("b") is slow
