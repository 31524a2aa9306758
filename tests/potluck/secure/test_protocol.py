import itertools
import random

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from potluck.errors import MalformedError
from potluck.secure import shamir
from potluck.secure.cohort import Cohort
from potluck.secure.collector import Collector, TooFewError
from potluck.secure.keys import public_key, signed_keys
from potluck.secure.member import Member, RefusedSumError
from potluck.secure.vectors import Part, dump_vector, form_of, load_vector
from protos.v1.device_pb2 import SumQuestion, SumSurvivors
from tests.sums import Exchange

NEVER = 4


def vectors_for(devices, magnitudes, seed=0, length=11):
    """Each part starts with the two values that would wrap around first."""
    draw = random.Random(seed)

    def part(magnitude):
        most = 2**magnitude - 1
        values = [most, -most, *(draw.randint(-most, most) for _ in range(length - 2))]
        return Part(magnitude, np.array(values, object if magnitude > 62 else np.int64))

    return [{f"part {n}": part(m) for n, m in enumerate(magnitudes)} for _ in range(devices)]


def assert_is_sum(total, vectors, places):
    for name, part in total.items():
        columns = zip(*(vectors[place][name].values.tolist() for place in places), strict=True)
        assert part.values.tolist() == [sum(column) for column in columns]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(st.sampled_from([0, 1, 2, 3, NEVER, NEVER, NEVER, NEVER, NEVER]), min_size=3, max_size=9),
    st.lists(st.integers(1, 70) | st.just(250), min_size=1, max_size=3),
)
def test_whoever_drops_out_at_whichever_step_the_sum_is_exact_or_is_given_up(leaving, magnitudes):
    vectors = vectors_for(len(leaving), magnitudes)
    keyed, _, sent, last = (sum(first > step for first in leaving) for step in range(4))
    if sent >= 3 and 2 * last > keyed:
        total, included = Exchange(vectors).run(dict(enumerate(leaving)))
        assert included == [place for place, first in enumerate(leaving) if first > 2]
        assert len(total) == len(magnitudes)
        assert_is_sum(total, vectors, included)
    else:
        with pytest.raises(TooFewError):
            Exchange(vectors).run(dict(enumerate(leaving)))


@pytest.mark.slow
@pytest.mark.parametrize("steps", [(1,), (2,), (3,), (0, 1, 2, 3)])
def test_a_hundred_complete_with_thirty_gone(steps):
    vectors, leaving = vectors_for(100, [4, 152]), dict(zip(range(30), itertools.cycle(steps)))
    total, included = (exchange := Exchange(vectors)).run(leaving)
    assert exchange.collector.cohort.circle_size < 70
    assert included == [place for place in range(100) if leaving.get(place, NEVER) > 2]
    assert_is_sum(total, vectors, included)


@pytest.mark.parametrize("size", [3, 8, 57, 58, 100, 1000])
def test_neighbours_are_mutual_and_no_two_parts_of_a_circle_reach_the_threshold(size):
    cohort = Cohort(size)
    assert all(0 in cohort.circle(peer) for peer in cohort.circle(0))
    assert len(set(cohort.circle(size - 1))) == cohort.circle_size < min(2 * cohort.threshold, 100)


def test_a_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    shares = shamir.split(secret := b"\xff" * 32, range(5), 3)
    for number, joins in ((3, True), (2, False)):
        for holders in itertools.combinations(shares, number):
            assert (shamir.join({holder: shares[holder] for holder in holders}) == secret) == joins


@pytest.mark.parametrize("value", [0, 15, -3])
def test_what_one_member_sends_is_uniform_whatever_its_values(value):
    exchange = Exchange([{"x": Part(4, np.full(60_000, value))}] * 3)
    for _ in range(3):
        exchange.step()
    for sent in exchange.answers.values():
        counts = np.bincount(np.frombuffer(sent, np.uint8), minlength=256)
        # Chi-squared with 255 degrees of freedom, which is outside this less than once in 10 ** 12.
        assert 120 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 460


def question_at(step, devices=5):
    """The first member, and what it is about to be asked."""
    exchange = Exchange(vectors_for(devices, [7]))
    for _ in range(step):
        exchange.step()
    return exchange.members[exchange.names[0]], exchange.collector.questions()[exchange.names[0]]


def refused(member, question, cause):
    with pytest.raises(RefusedSumError, match=cause):
        member.answer(question)


def test_a_member_never_gives_both_kinds_of_share_of_one_peer():
    member, honest = question_at(3)
    both = SumQuestion(sum=honest.sum, survivors=SumSurvivors(present=range(5), dropped=[2]))
    refused(member, both, "both kinds")
    refused(member, honest, "out of turn")

    member, honest = question_at(3)
    assert member.answer(honest)
    for peer in range(5):
        others = SumSurvivors(present=set(range(5)) - {peer}, dropped=[peer])
        refused(member, SumQuestion(sum=honest.sum, survivors=others), "twice")


def test_after_a_restart_a_member_has_no_share_to_give():
    refused(Member(Ed25519PrivateKey.generate(), vectors_for(1, [7])[0]), question_at(3)[1], "out of turn")


def test_a_member_is_not_left_alone_in_a_sum():
    for kept in ([0], [1], [0, 1], [1, 2], [2, 3], [3, 4]):
        member, honest = question_at(3)
        few = SumSurvivors(present=kept, dropped=set(range(5)) - set(kept))
        refused(member, SumQuestion(sum=honest.sum, survivors=few), "too few|other machines")
    member, question = question_at(2)
    for peer in list(question.envelopes.by_place)[1:]:
        del question.envelopes.by_place[peer]
    refused(member, question, "too few")
    member, question = question_at(1)
    question.roster.size, question.roster.place = 2, 0
    refused(member, question, "3 machines")


@pytest.mark.parametrize("field", ["channel", "mask", "identity"])
@pytest.mark.parametrize("whose", [0, 1])
def test_a_member_refuses_a_key_that_was_changed(field, whose):
    member, question = question_at(1)
    setattr(question.roster.keys[(question.roster.place + whose) % 5], field, public_key(b"\1" * 32))
    refused(member, question, "not the one that its device signed")


def test_a_member_refuses_keys_of_another_sum_a_peer_named_twice_and_a_changed_envelope():
    member, question = question_at(1)
    other = signed_keys(Ed25519PrivateKey.generate(), b"\0" * 16, b"\1" * 32, b"\2" * 32)
    question.roster.keys[question.roster.place - 1].CopyFrom(other)
    refused(member, question, "signed")
    member, question = question_at(1)
    question.roster.keys[question.roster.place - 1].CopyFrom(question.roster.keys[question.roster.place - 2])
    refused(member, question, "twice")
    member, question = question_at(2)
    one, two, *_ = envelopes = question.envelopes.by_place
    envelopes[one] = envelopes[two]
    refused(member, question, "changed on the way")


@pytest.mark.parametrize("step", range(4))
def test_a_member_that_answers_nonsense_only_drops_out(step):
    exchange = Exchange(vectors := vectors_for(5, [7]))
    for number in range(4):
        exchange.step(gone=[0] * (number >= step))
        if number == step:
            with pytest.raises(MalformedError):
                exchange.collector.take(exchange.names[0], b"nonsense")
    assert_is_sum(exchange.collector.finish(), vectors, range(step < 3, 5))


def test_a_vector_comes_back_from_its_file():
    (vector,) = vectors_for(1, [1, 4, 15, 28, 44, 152])
    assert_is_sum(load_vector(dump_vector(vector))[0], [vector], [0])


def test_a_part_that_only_some_have_is_not_unmasked_once_too_few_of_those_remain():
    vectors = [*vectors_for(3, [7, 9]), *vectors_for(3, [7])]
    for leaving, completes in (({5: 2}, True), ({0: 2}, False)):
        exchange = Exchange(vectors)
        exchange.collector = Collector(
            form_of(vectors[0]), dict.fromkeys(exchange.names, 1), "", exchange.names[:3]
        )
        if completes:
            assert_is_sum({"part 1": exchange.run(leaving)[0]["part 1"]}, vectors, range(3))
        else:
            with pytest.raises(TooFewError):
                exchange.run(leaving)


@pytest.mark.parametrize("step", range(3))
def test_no_mask_comes_off_a_sum_of_fewer_than_the_job_asks_for(step):
    vectors = vectors_for(7, [8])
    assert Exchange(vectors, fewest=5).run({0: step, 1: step})[1] == [2, 3, 4, 5, 6]
    with pytest.raises(TooFewError, match="it takes 5 machines"):
        Exchange(vectors, fewest=5).run({0: step, 1: step, 2: step})
