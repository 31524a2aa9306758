import asyncio
import shutil
import sys

import pytest

from edge_agent.budget import Ledger, Marks
from edge_agent.data.offers import LocalData
from edge_agent.disclosure import admit, told_openly
from edge_agent.home import AgentHome
from edge_agent.settings import parse_max_epsilon
from edge_agent.work.charges import Charges
from potluck.errors import Code, PotluckError
from potluck.job.spec import PrivacySpec
from potluck.privacy.accounting import Steps, epsilon_of
from protos.v1.device_pb2 import Assignment, Describe, Report, Score
from protos.v1.worker_pb2 import Trust
from tests import samples

ROUND, DRAWN = Steps.of_device(10, 1), Steps(noise=3.0, rate=0.1, count=10)
DATA = Marks(places=["/data/a.csv"], contents=["a"])


def recipe(local="own", most_updates=None, **privacy):
    terms = PrivacySpec(**privacy) if privacy else None
    return samples.recipe((4,), local=local, privacy=terms, most_updates=most_updates)


NOISY = recipe(noise_multiplier=10)


def code_of(attempt, *arguments):
    with pytest.raises(PotluckError) as caught:
        attempt(*arguments)
    return caught.value.code


def test_it_adds_up_across_jobs_levels_and_restarts_and_stops_short_of_the_limit(tmp_path):
    home = AgentHome(tmp_path)
    limit = epsilon_of([ROUND, ROUND, DRAWN], 1e-5) + 0.01
    Ledger(home.ledger, limit).charge("one", NOISY, DATA, ROUND)
    Ledger(home.ledger, limit).charge("two", recipe(level="sample", epsilon=8), DATA, DRAWN)
    home.forget()
    Ledger(home.ledger, limit).charge("three", NOISY, DATA, ROUND)
    ledger = Ledger(home.ledger, limit)
    for attempt in (ledger.check, ledger.charge):
        assert code_of(attempt, "four", NOISY, DATA, ROUND) == Code.OWN_BUDGET_SPENT
    assert ledger.spent(DATA) == limit - 0.01
    ledger.charge("four", NOISY, Marks(places=["/data/b.csv"], contents=["b"]), ROUND)
    ledger.charge("five", recipe(None, noise_multiplier=1), Marks(), Steps.of_device(1, 1))


def test_a_jobs_own_epsilon_holds_whatever_its_steps_become(tmp_path):
    ledger, job = Ledger(tmp_path / "ledger"), recipe(level="sample", epsilon=1)
    assert ledger.charge("job", job, DATA, DRAWN) == epsilon_of([DRAWN], 1e-5) < 1
    longer = DRAWN.model_copy(update={"count": 100})
    assert code_of(ledger.charge, "job", job, DATA, longer) == Code.BUDGET_SPENT


def test_rounds_are_counted_on_a_device_with_no_accountant(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    ledger, job = Ledger(tmp_path / "ledger"), recipe(most_updates=2, noise_multiplier=7.7, epsilon=1.5)
    for _ in range(2):
        ledger.charge("job", job, DATA, Steps.of_device(7.7, 1))
    assert code_of(ledger.charge, "job", job, DATA, Steps.of_device(7.7, 1)) == Code.BUDGET_SPENT
    assert code_of(parse_max_epsilon, "3") == Code.NO_PRIVACY_LIBRARY


def test_data_is_known_again_when_it_is_copied_edited_or_offered_with_its_folder(tmp_path):
    (folder := tmp_path / "data").mkdir()
    (file := folder / "a.csv").write_text("x,y\n1,2\n")
    (other := tmp_path / "other.csv").write_text("x,y\n3,4\n")
    (ledger := Ledger(tmp_path / "ledger")).charge("job", NOISY, Marks.of(str(file), [file]), ROUND)
    copy = shutil.copyfile(file, tmp_path / "copy.csv")
    file.write_text("x,y\n1,2\n5,6\n")
    spent = [ledger.spent(Marks.of(str(path), [path])) for path in (copy, file, folder, other)]
    assert spent == [epsilon_of([ROUND], 1e-5)] * 3 + [0]


@pytest.mark.parametrize("grows_first", [False, True])
def test_data_keeps_its_total_when_it_is_moved_and_grows_between_jobs(tmp_path, grows_first):
    ledger, path = Ledger(tmp_path / "ledger"), tmp_path / "0.csv"
    path.write_text("x,y\n1,2\n")
    for number in range(1, 5):
        ledger.charge(f"job {number}", NOISY, Marks.of(str(path), [path]), ROUND)
        if number % 2 == grows_first:
            path.write_text(path.read_text() + "3,4\n")
        else:
            path = path.rename(tmp_path / f"{number}.csv")
        assert ledger.spent(Marks.of(str(path), [path])) == epsilon_of([ROUND] * number, 1e-5)


@pytest.mark.parametrize(
    "content", [b"", b'{"format":1,"entr', b"{}", b"\xff\x00", b'{"format":2,"entries":[]}']
)
def test_a_damaged_ledger_lets_nothing_through_and_is_left_as_it_is(tmp_path, content):
    (path := tmp_path / "ledger").write_bytes(content)
    assert code_of(Ledger(path).charge, "job", NOISY, DATA, ROUND) == Code.LEDGER_DAMAGED
    assert path.read_bytes() == content


def test_a_residual_carries_over_only_from_a_round_that_was_paid_for(tmp_path):
    charges = Charges(Ledger(tmp_path / "ledger"), LocalData({"own": samples.TRAIN}, tmp_path / "fetched"))
    job, quote = recipe(level="sample", epsilon=8), DRAWN.model_dump_json()

    def carried(number, earlier):
        asyncio.run(
            charges.check(work := Assignment(id=number, job="job", residual_from=earlier), job, quote)
        )
        return work.residual_from

    asyncio.run(charges.pay(Assignment(id=1, job="job"), job, quote, Report()))
    assert [carried(2, 1), carried(3, 2), carried(1, 0), carried(4, 1)] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "privacy", [{}, {"secure_aggregation": True}, {"noise_multiplier": 0}, {"epsilon": 1, "delta": 0.01}]
)
def test_a_volunteers_limit_declines_less_for_her_own_data_alone(privacy):
    assert code_of(admit, recipe(**privacy), 1, Trust(max_epsilon=3)) == Code.NOT_PRIVATE
    admit(recipe(None, **privacy), 1, Trust(max_epsilon=3))
    admit(recipe(**privacy), 1, Trust())


def test_with_a_limit_the_data_is_not_described(tmp_path):
    data, question = (
        LocalData({"own": samples.TRAIN}, tmp_path),
        Describe(offer="own", options="{}", masked=True),
    )
    answer, survey = data.describe(question, Trust(max_epsilon=3))
    assert (answer.failure.code, answer.survey, survey) == (Code.NOT_PRIVATE, "", None)


def test_a_report_keeps_back_what_the_noise_does_not_cover():
    counts = {"samples": 9, "trained": 9, "steps": 1}
    report = Report(**counts, completed=1, train_loss=0.5, holdout=Score(samples=3, loss=0.2))
    assert told_openly(report, NOISY) == Report(completed=1)
    assert told_openly(report, recipe(level="sample", epsilon=1)) == Report(**counts, completed=1)
    assert told_openly(report, recipe(level="sample", epsilon=1, secure_aggregation=True)) == Report()


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "lots", ""])
def test_a_limit_that_is_no_positive_number_is_refused(text):
    with pytest.raises(PotluckError, match="above 0"):
        parse_max_epsilon(text)
