import dataclasses

import pytest

from coordinator.apps.journal import Journal
from coordinator.rounds import actions, events
from coordinator.rounds.state import Message
from coordinator.states import JobState, Outcome
from potluck.errors import PotluckError
from tests.coordinator.rounds.stage import Stage

MESSAGE = Message(1, 1, "train", "", 100.0, 0, 1, "print", [("blob", 1)], 1, True)


def message(**changes):
    return dataclasses.replace(MESSAGE, **changes)


class App(Stage):
    def __init__(self, devices, **rules):
        super().__init__(devices, rules={"app": True}, **rules)

    def push(self, devices, **changes):
        self.send(events.MessagesSent(self.job.id, tuple((d, message(**changes)) for d in devices)))
        return [assignment.id for assignment in self.seen(actions.Enqueue)[-1].assignments]

    @property
    def sent(self):
        return [action.assignment.id for action in self.seen(actions.Send)]

    @property
    def ends(self):
        return {action.assignment.id: action.outcome for action in self.seen(actions.Settle)}


def test_a_device_gets_one_message_at_a_time_in_their_order():
    app = App("ab")
    first, second, other = app.push("aab")
    assert app.sent == [first, other]
    app.send(events.UpdateArrived(first))
    assert app.sent == [first, other, second] and app.ends == {first: Outcome.ACCEPTED}


def test_a_device_that_has_gone_costs_a_second_and_one_that_is_back_nothing():
    app = App("ab")
    gone, back = app.push("ab")
    for device in "ab":
        app.send(events.DeviceOffline(device))
    app.wait(0.5)
    app.online("b", held=frozenset({back}))
    app.wait(0.6)
    assert app.ends == {gone: Outcome.LOST}


def test_a_time_to_live_counts_neither_a_start_nor_a_pause():
    app = App("a")
    (number,) = app.push("a")
    app.wait(90)
    app.send(events.AppStarting(app.job.id, number))
    app.wait(90)
    app.send(events.JobPaused(app.job.id))
    app.wait(1000)
    app.send(events.JobResumed(app.job.id))
    app.wait(99)
    assert not app.ends
    app.wait(2)
    assert app.ends == {number: Outcome.EXPIRED}


def test_an_app_is_told_of_no_nodes_while_some_are_missing():
    app = App("a", min_devices=2)
    assert app.scheduler.view.nodes(app.job) is None and "waiting for 1 more device" in app.job.reason
    app.online("b")
    assert app.scheduler.view.nodes(app.job) == ["a", "b"]
    app.send(events.Restarted(frozenset("c")))
    assert app.scheduler.view.nodes(app.job) is None


def test_an_app_whose_every_train_message_raises_does_not_finish():
    app = App("a")
    job = app.job
    app.send(events.AssignmentFailed(app.push("a")[0], Outcome.FAILED, "it raised KeyError", True))
    app.send(events.UpdateArrived(app.push("a", type="evaluate")[0]))
    app.send(events.AppEnded(job.id, 1))
    assert job.state == JobState.FAILED and "it raised KeyError" in job.reason


def test_a_journal_gives_the_answers_again_as_often_as_they_were_given():
    first = Journal([])
    for nodes in ([1], [1], [1, 2]):
        first.note("nodes", nodes)
    again = Journal([(7, MESSAGE, first.take_fresh())])
    assert [again.recall("nodes") for _ in range(4)] == [[1], [1], [1, 2], None]
    assert again.replaying and again.match([MESSAGE], True) == [7]
    assert not again.replaying and again.match([MESSAGE], True) is None


@pytest.mark.parametrize("change", [{"node": 2}, {"type": "query"}, {"fingerprint": "other"}])
def test_a_message_that_differs_gets_no_old_reply(change):
    with pytest.raises(PotluckError, match="does not repeat itself"):
        Journal([(7, MESSAGE, None)]).match([message(**change)], True)


def test_threads_may_send_in_another_order():
    journal = Journal([(7, MESSAGE, None), (8, message(node=2), None)])
    assert [journal.match([message(node=node)], False) for node in (3, 2, 1)] == [None, [8], [7]]
