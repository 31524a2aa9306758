"""What the registry must do, on either database."""

import contextlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from benchmarks.rig.history import write_history
from coordinator.registry import Registry
from coordinator.registry.ephemeral import GONE, SAID_GOODBYE
from coordinator.registry.tables import CheckpointRow, DeviceRow, JobRow, LoggedUpdateRow, RoundRow, Table
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import NotFoundError, PotluckError


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/registry.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def registry(place):
    with contextlib.closing(Registry(place)) as opened:
        yield opened


def device(name, **more):
    return DeviceRow(id=name, public_key=b"", name="", hardware={}, offers={}, **more)


def assignment(number, job, device):
    return {
        "id": number,
        "job_id": job,
        "round": 1,
        "device_id": device,
        "slot": 0,
        "shards": [],
        "evaluate_only": False,
    }


def connect_one(registry, seen, invite, auto_approve):
    (result,) = registry.devices.connect([(seen, invite)], auto_approve)
    if isinstance(result, PotluckError):
        raise result
    return result


def add_job(registry, job="ab" * 32, name="job"):
    row = JobRow(id=job, name=name, state="running", settings={}, sources={}, rounds=99, target=99)
    registry.jobs.add(
        row, [], CheckpointRow(job_id=job, version=0, master="m0", published="p0", published_hash="")
    )
    return job


def commit(registry, job, number, logged=False):
    zeros = dict.fromkeys(
        ("samples", "train_loss", "bytes_up", "bytes_down", "bytes_data", "bytes_uncompressed", "seconds"), 0
    )
    blobs = {
        "master": f"m{number}",
        "published": f"p{number}",
        "strategy_state": f"s{number}",
        "delta": f"d{number}",
    }
    blobs = {"delta": blobs["delta"], "logged": True} if logged else blobs
    figures = {"place": 0, "base_version": number - 1, "samples": 1, "loss": 1.0, "coefficient": 1.0}
    log = [LoggedUpdateRow(job_id=job, version=number, blob=f"u{number}", **figures)] * logged
    checkpoint = CheckpointRow(job_id=job, version=number, published_hash="", delta_size=10, **blobs)
    registry.rounds.commit(
        RoundRow(job_id=job, number=number, devices=1, score_due=True, **zeros), checkpoint, log, [], 35
    )


def test_the_migrations_build_the_tables_that_the_code_expects(registry):
    with registry.database.backend.reader.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_a_registry_from_a_newer_version_is_left_alone(registry, place):
    with registry.database.backend.writer.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    registry.close()
    with pytest.raises(PotluckError, match="newer Potluck"):
        Registry(place)


def test_history_keeps_the_latest_the_best_the_unscored_and_useful_deltas(registry):
    job = add_job(registry)
    for number in range(1, 21):
        commit(registry, job, number)
        if number != 7:
            registry.rounds.score(job, number, {"test_loss": 1.0, "merit": 0.9 if number == 3 else 0.5})
    masters = {f"m{number}" for number in (3, 7, 16, 17, 18, 19, 20)}
    assert registry.jobs.blobs_in_use() == masters | {"p20", "s20", "d18", "d19", "d20"}


def test_the_log_is_kept_back_to_a_whole_state_for_each_round_that_can_be_exported(registry):
    job = add_job(registry)

    def whole(number):
        blobs = {"master": f"m{number}", "published": f"p{number}", "strategy_state": f"s{number}"}
        registry.rounds.add_blobs(job, number, blobs)

    for number in range(1, 21):
        commit(registry, job, number, logged=True)
        registry.rounds.score(job, number, {"test_loss": 1.0, "merit": 0.9 if number == 7 else 0.5})
        if number in (5, 10, 15):
            whole(number)
    for_the_best = {"m5", "s5", "u6", "u7"}
    for_the_rest = {"m15", "p15", "s15", *(f"{kind}{number}" for kind in "ud" for number in range(16, 21))}
    assert registry.jobs.blobs_in_use() == for_the_best | for_the_rest
    whole(20)
    for number in (7, 16, 17, 18, 19):
        registry.rounds.add_blobs(job, number, {"master": f"m{number}"})
    masters = {blob for blob in registry.jobs.blobs_in_use() if blob[0] != "d"}
    assert masters == {"m7", "m16", "m17", "m18", "m19", "m20", "p20", "s20"}
    assert not registry.rounds.jobs_with_logs() and registry.rounds.best(job).number == 7


@pytest.mark.parametrize(("remaining", "best"), [("abcd", 9), ("ab", 1)])
def test_the_best_round_follows_a_fleet_that_has_lost_only_a_few_devices(registry, remaining, best):
    job = add_job(registry)
    for number in range(1, 21):
        commit(registry, job, number)
        ids = list("abcde" if number == 1 else remaining)
        cover = {"scored_by": ids, "scored_devices": len(ids), "scored_samples": 10 * len(ids)}
        registry.rounds.score(job, number, {"test_loss": 1.0, "merit": 0.5 + (number == 9) / 4, **cover})
    assert registry.rounds.best(job).number == best


def test_a_job_is_found_by_name_or_by_the_start_of_its_id(registry):
    add_job(registry, "aa" * 32, "100%")
    newer = add_job(registry, "ab" * 32, "100%")
    assert registry.jobs.find("100%").id == registry.jobs.find("ab").id == newer
    with pytest.raises(PotluckError, match="several"):
        registry.jobs.find("a")
    with pytest.raises(NotFoundError):
        registry.jobs.find("%")


def test_an_invite_is_spent_only_by_a_device_that_needs_it(registry):
    def connect(name):
        return connect_one(registry, device(name), b"secret", False)

    registry.invites.add(b"secret", uses=1, seconds=60)
    assert connect("a")[0].admission == connect("a")[0].admission == "approved"
    with pytest.raises(PotluckError, match="used up"):
        connect("b")
    assert [device.id for device in registry.devices.all()] == ["a"]


def test_pending_devices_are_limited_and_an_invite_still_admits(registry):
    def connect(name, invite=b""):
        return connect_one(registry, device(name), invite, False)

    for number in range(100):
        connect(str(number))
    with pytest.raises(PotluckError, match="100 devices already await approval"):
        connect("one more")
    registry.invites.add(b"secret", uses=1, seconds=60)
    assert connect("invited", b"secret")[0].admission == "approved"


def test_a_second_coordinator_is_kept_out_and_a_reader_is_not(registry, place):
    with pytest.raises(PotluckError, match="another coordinator is using"):
        Registry(place)
    job = add_job(registry)
    with contextlib.closing(Registry(place, read_only=True)) as reader:
        assert reader.jobs.find("job").id == job
    registry.close()
    Registry(place).close()


def test_a_write_whose_reply_was_lost_can_be_repeated(registry):
    job = add_job(registry)
    connect_one(registry, device("a"), b"", True)
    for _ in range(2):
        registry.assignments.add([assignment(2**40, job, "a")])
        commit(registry, job, 1)
    assert len(registry.assignments.open(job)) == len(registry.rounds.since(job, 0)) == 1


def test_any_text_can_be_stored_and_asked_for(registry):
    job = add_job(registry, name="'; -- \U0001f372")
    registry.jobs.save(job, "failed", "a\0b", "", 1, 1)
    assert registry.jobs.find("'; -- \U0001f372").reason == "a\ufffdb"
    with pytest.raises(NotFoundError):
        registry.jobs.find("\0")


def test_a_standing_invite_admits_many_and_stays_revoked(registry):
    registry.invites.add_standing(b"fleet")
    assert [connect_one(registry, device(n), b"fleet", False)[0].admission for n in "ab"] == ["approved"] * 2
    registry.invites.revoke("")
    registry.invites.add_standing(b"fleet")
    assert [(invite.state, invite.used) for invite in registry.invites.all()] == [("revoked", 2)]


def test_ephemeral_devices_that_are_gone_leave_their_work_behind(registry):
    job = add_job(registry)
    endings = {"stopped": SAID_GOODBYE, "silent": "silent", "just cut": "silent", "online": None}
    endings.update(dict.fromkeys(("busy", "lasting", "quarantined"), SAID_GOODBYE))
    for name, ending in endings.items():
        _, connection = connect_one(registry, device(name, ephemeral=name != "lasting"), b"", True)
        if ending:
            registry.devices.disconnect([(connection, ending, 1.0)])
    with registry.database.writing() as session:
        session.get(DeviceRow, "silent").last_seen -= 601
    registry.devices.admit("quarantined", "quarantined")
    registry.assignments.add([assignment(1, job, "stopped"), assignment(2, job, "silent")])
    for number in (1, 2):
        registry.assignments.change([{"id": number, "outcome": "accepted", "trained": 5}])
    assert sorted(registry.ephemeral.forget({"busy"})) == ["silent", "stopped"]
    assert registry.ephemeral.forget(()) == ["busy"]
    assert {row.id for row in registry.devices.all()} == {
        GONE,
        "just cut",
        "online",
        "lasting",
        "quarantined",
    }
    history = registry.devices.histories()[GONE]
    assert (history.samples, history.connections) == (10, 3)


def test_a_copy_gives_the_dashboard_the_same_answers_and_can_go_on(registry, tmp_path):
    job = write_history(home := CoordinatorHome(tmp_path / "home"), list("abcd"), rounds=700, cohort=4)
    original, first = Registry(home.registry), f"{0:016x}"
    start = original.churn.first_connection()

    def answers(of):
        end = start + 30_000
        rows = [
            *of.progress.curve(of.jobs.find(job)),
            of.progress.traffic(job),
            *sorted(of.progress.spread(job, [1, 5, 700])),
            [of.progress.compression(job), len(of.devices.starting_with("0", 3))],
            [row.number for row in of.progress.last_scored(job, 700, 3)],
            [row.number for row in of.progress.held_up(of.jobs.find(job), 3)],
            [row.id for row, _ in of.progress.timeline(job, 9) + of.progress.of_device(first, 9, ["lost"])],
            *of.churn.steps(start, end, 10),
            of.churn.lengths(start, end, [60, 2000]),
            *(span[1:] for span in of.churn.spans([first], start, end)),
            *(vars(history).values() for _, history in sorted(of.devices.histories(end, job).items())),
            [
                len(of.churn.online()),
                len(of.jobs.blobs_in_use()),
                len(of.devices.recover()),
                *of.rounds.since_best(job),
            ],
        ]
        return [value % 1e6 if value else value for row in rows for value in row]  # times are large

    assert registry.metadata.is_empty()
    registry.metadata.copy_from(original.database, "label")
    assert answers(registry) == pytest.approx(answers(original))
    assert registry.metadata.label() == "label" and not registry.metadata.is_empty()
    assert connect_one(registry, device("new"), b"", True)[1] == 81


def test_devices_that_come_together_use_up_an_invite_one_by_one(registry):
    registry.invites.add(b"pair", uses=2, seconds=60)
    first, second, third = registry.devices.connect([(device(name), b"pair") for name in "abc"], False)
    assert first[1] != second[1] and "the invite is" in str(third)
    assert {row.id for row in registry.devices.all()} == {"a", "b"}
