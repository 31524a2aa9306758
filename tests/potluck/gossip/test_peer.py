import contextlib
import copy
import math
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from benchmarks.rig.gossip import Group
from benchmarks.rig.process import until
from potluck import PotluckError
from potluck.gossip import GossipPeer
from tests.conftest import no_tracebacks


def net(value=None, width=8):
    model = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 4))
    return model if value is None else fill(model, value)


def fill(model, value):
    for tensor in model.state_dict().values():
        tensor.fill_(value)
    return model


def values(model):
    return {v for t in model.state_dict().values() if t.is_floating_point() for v in t.flatten().tolist()}


def exchange(peer, loss=1.0):
    peer.update_send(loss)
    return peer.update_wait(loss)


@pytest.fixture
def group(tmp_path):
    with (
        Group(tmp_path, "abcd", proxied=True, timeout_ms=600_000) as made,
        contextlib.ExitStack() as stack,
    ):
        made.member = lambda name, model, knows, **settings: stack.enter_context(
            GossipPeer(model, name, made.peers_file(name, knows, **settings))
        )
        yield made
    no_tracebacks(made)


def pair(group, first, second, **settings):
    """The second only serves."""
    return group.member("a", first, "b", **settings), group.member(
        "b", second, "a", **{**settings, "fetch_probability": 0}
    )


def test_weights_buffers_and_the_clock_are_mixed_by_the_same_share(group):
    ours, theirs = net(1), net(5)
    a, b = pair(group, ours, theirs, interpolation="clock")
    assert not any(exchange(b) for _ in range(3))
    assert exchange(a)
    assert (values(ours), a.clock, int(ours[1].num_batches_tracked)) == ({4.0}, 2.5, 1)
    assert (values(theirs), b.clock) == ({5.0}, 3)


@pytest.mark.parametrize("step_first", [False, True])
def test_the_whole_of_a_step_is_kept_in_either_order(group, step_first):
    a, b = pair(group, ours := net(0), net(8))
    exchange(b)
    a.update_send(1.0)
    ours[0].bias.data += step_first
    assert a.update_wait(1.0)
    ours[0].bias.data += not step_first
    assert set(ours[0].bias.tolist()) == {5.0}


def test_a_short_secret_is_refused(group):
    with pytest.raises(PotluckError, match="under 16 characters"):
        group.member("a", net(), "b", secret="fifteen letters")


def test_a_peer_is_served_as_it_was_between_batches_with_its_loss(group):
    ours, theirs = net(0), net(8)
    a, b = pair(group, ours, theirs, interpolation="loss")
    b.update_send(torch.tensor(3.0, requires_grad=True))
    fill(theirs, 100)  # stands for a step that is half done
    assert exchange(a, 1.0) and values(ours) == {2.0}


def test_half_precision_tied_weights_and_masks_keep_their_nature(group):
    def odd(value):
        model = fill(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), value).bfloat16()
        model[1].weight = model[0].weight
        model.register_buffer("mask", torch.tensor([-math.inf]))
        return model

    a, _ = pair(group, ours := odd(1), odd(3))
    assert exchange(a) and values(ours) == {2.0, -math.inf}
    assert ours[1].weight is ours[0].weight and ours[0].weight.dtype == torch.bfloat16


def test_later_exchanges_are_small_and_what_they_drop_is_made_up(group):
    torch.manual_seed(0)
    ours, theirs = (nn.Linear(300, 300) for _ in range(2))
    a, b = pair(group, ours, theirs, constant={"value": 1})
    assert exchange(a) and torch.equal(ours.weight, theirs.weight)
    whole = group.bytes_moved
    theirs.weight.data += 0.01 * torch.randn(300, 300)
    exchange(b)
    assert exchange(a) and 0 < group.bytes_moved - whole < whole / 10
    for _ in range(12):
        exchange(a)
    torch.testing.assert_close(ours.weight, theirs.weight, rtol=0, atol=1e-4)


def test_a_newcomer_needs_one_address_and_starts_from_that_members_weights(group):
    def partly_frozen(value):
        (model := net(value))[0].requires_grad_(False)
        return model

    a, b = pair(group, drifting := partly_frozen(3), partly_frozen(3))
    for _ in range(5):
        exchange(a)
    drifting[0].bias.data.fill_(4)  # as an EMA's would
    c = group.member("c", model := partly_frozen(9), "a")
    assert (values(model), c.clock) == ({3.0, 4.0}, pytest.approx(a.clock, abs=1.01))
    assert (set(c.scores), set(a.scores), set(b.scores)) == ({"a", "b"}, {"b", "c"}, {"a", "c"})
    assert exchange(c)


def test_a_checkpoint_with_its_clock_is_what_a_fresh_group_goes_on_from(group):
    exchange(a := group.member("a", fresh := net(1), "b"))
    with GossipPeer(saved := net(7), "b", group.peers_file("b", "a"), clock=500):
        assert exchange(a) and (values(fresh), values(saved), a.clock) == ({7.0}, {7.0}, 500)


def test_waiting_for_peers_ends_when_they_come_or_the_time_is_up(group):
    a = group.member("a", net(), "b")
    assert not a.wait_for_peers(timeout=0)
    with ThreadPoolExecutor(1) as thread:
        waited = thread.submit(a.wait_for_peers)
        group.member("b", net(), "a")
        assert waited.result()


def test_a_dead_peers_score_falls_and_it_returns_with_the_groups_weights(group):
    a, b = pair(group, ours := net(2), net(2))
    assert exchange(a)
    b.close()
    until(lambda: not exchange(a) and a.scores["b"] < 0.3)
    group.member("b", again := net(7), "a")
    assert exchange(a) and a.scores["b"] == 1 and values(again) == values(ours) == {2.0}


def test_a_partition_heals(group):
    models = {name: net(0) for name in "abcd"}
    peers = [group.member(name, model, "abcd".replace(name, "")) for name, model in models.items()]
    group.separate("ab")
    for name in "cd":
        fill(models[name], 8)
    for peer in peers * 10:
        exchange(peer)
    assert [values(model) for model in models.values()][:2] == [{0.0}] * 2 and peers[0].scores["c"] < 1

    def spread():
        for peer in peers:
            exchange(peer)
        found = set.union(*map(values, models.values()))
        return max(found) - min(found)

    assert spread() > 1
    group.separate(())
    until(lambda: spread() < 0.01)


SERVING = """
import atexit, sys, torch
from potluck.gossip import GossipPeer
peer = GossipPeer(torch.nn.Linear(4, 4), "b", sys.argv[1])
for _ in range(2):
    for batch in torch.utils.data.DataLoader(range(8), 4, num_workers=1):
        peer.update_send(1)
        peer.update_wait(1)
print("ready", flush=True)
sys.stdin.readline()
atexit.register(sys.stdin.readline)  # a pull that comes while Python exits must not hang it
atexit.register(print, "exiting", flush=True)
"""


def test_a_frozen_peer_is_not_waited_for_and_a_script_needs_no_close(group):
    a = group.member("a", nn.Linear(4, 4), "b", timeout_ms=200)
    (b := group.start(sys.executable, "-c", SERVING, group.peers_file("b", "a"))).expect("ready")
    until(lambda: exchange(a))
    b.popen.send_signal(signal.SIGSTOP)
    until(lambda: not sum(exchange(a) for _ in range(20)) and a.scores["b"] < 1)
    b.popen.send_signal(signal.SIGCONT)
    until(lambda: exchange(a))
    print(file=b.popen.stdin, flush=True)
    b.expect("exiting")
    until(lambda: not exchange(a) and a.scores["b"] < 1)
    b.popen.stdin.close()
    assert b.wait() == 0 and b.output == "ready\nexiting\n"


@pytest.mark.parametrize("compression", ["auto", "none"])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_model_that_is_not_finite_is_not_taken(group, caplog, compression, poison):
    a, b = pair(group, ours := net(1), theirs := net(1), compression=compression)
    assert exchange(a)
    theirs[1].running_var[0] = poison
    exchange(b)
    assert not exchange(a) and values(ours) == {1.0} and "has diverged" in caplog.text
    fill(theirs, 3)
    exchange(b)
    until(lambda: exchange(a))
    assert values(ours) == {2.0}


def test_a_peer_whose_loss_is_nan_is_not_averaged_with(group, caplog):
    a, b = pair(group, ours := net(1), net(3))
    exchange(b, math.nan)
    assert not exchange(a) and values(ours) == {1.0} and "its loss or its clock is NaN" in caplog.text


def test_a_joiner_is_told_what_does_not_match_and_changes_nothing(group, caplog):
    a, _ = pair(group, ours := net(1), net(1))
    with pytest.raises(PotluckError, match=r'cannot join "a": .*has another secret'):
        group.member("c", net(), "a", secret="another secret, and as long")
    with pytest.raises(PotluckError, match=r'another model: "0.weight" is a \[9, 4\] parameter here'):
        group.member("c", net(width=9), "a")
    with pytest.raises(PotluckError, match='Is "b" running already'):
        group.member("b", net(), "a")
    assert exchange(a) and values(ours) == {1.0} and "c" not in a.scores
    assert "c was turned away, since it has another model" in caplog.text


def test_finishing_gives_every_peer_the_same_mean(group):
    models = {name: net() for name in "abc"}
    before = copy.deepcopy(models)
    peers = [group.member(name, model, "abcd".replace(name, "")) for name, model in models.items()]
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(GossipPeer.finish, peers)) == [["a", "b", "c"]] * 3
    mean = sum(model[0].weight for model in before.values()) / 3
    assert all(torch.equal(model[0].weight, mean) for model in models.values())
    with pytest.raises(PotluckError, match="has finished"):
        exchange(peers[0])


def test_a_link_that_is_cut_while_finishing_leaves_nobody_out(group):
    peers = pair(group, ours := net(1), theirs := net(3))
    link = group.links["a", "b"]
    link.cut_at["up"] = link.bytes["up"] + 50
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(GossipPeer.finish, peers)) == [["a", "b"]] * 2
    assert link.cuts == 1 and values(ours) == values(theirs) == {2.0}


def test_closing_from_another_thread_ends_the_wait_to_finish(group):
    a, _ = pair(group, ours := net(1), net(3))
    link = group.links["a", "b"]
    before = link.bytes["up"]
    with ThreadPoolExecutor(1) as thread:
        finishing = thread.submit(a.finish)
        until(lambda: link.bytes["up"] > before + 500)
        a.close()
        with pytest.raises(PotluckError, match="been closed"):
            finishing.result()
    assert values(ours) == {1.0}


def test_finishing_does_not_outwait_its_timeout(group):
    a, _ = pair(group, ours := net(1), net(3))
    assert a.finish(timeout=0.2) == ["a"] and values(ours) == {1.0}
