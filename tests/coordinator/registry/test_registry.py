import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coordinator.registry import Registry
from coordinator.registry.tables import CheckpointRow, DeviceRow, JobRow, RoundRow, Table
from potluck.errors import NotFoundError, PotluckError


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "50% odd?.db")


def add_job(registry, job="ab" * 32, name="job"):
    row = JobRow(id=job, name=name, state="running", settings={}, sources={}, rounds=99, target=99)
    registry.jobs.add(
        row, [], CheckpointRow(job_id=job, version=0, master="m0", published="p0", published_hash="")
    )
    return job


def commit(registry, job, number):
    zeros = dict.fromkeys(
        ("samples", "train_loss", "bytes_up", "bytes_down", "bytes_data", "bytes_uncompressed", "seconds"), 0
    )
    blobs = {
        "master": f"m{number}",
        "published": f"p{number}",
        "strategy_state": f"s{number}",
        "delta": f"d{number}",
    }
    checkpoint = CheckpointRow(job_id=job, version=number, published_hash="", delta_size=10, **blobs)
    registry.rounds.commit(
        RoundRow(job_id=job, number=number, devices=1, score_due=True, **zeros), checkpoint, [], 35
    )


def test_the_migrations_build_the_tables_that_the_code_expects(registry):
    with registry.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_a_registry_from_a_newer_version_is_left_alone(registry, tmp_path):
    with registry.database.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(PotluckError, match="newer Potluck"):
        Registry(tmp_path / "50% odd?.db")


def test_history_keeps_the_latest_the_best_the_unscored_and_useful_deltas(registry):
    job = add_job(registry)
    for number in range(1, 21):
        commit(registry, job, number)
        if number != 7:
            registry.rounds.score(job, number, 1.0, 0.9 if number == 3 else 0.5)
    masters = {f"m{number}" for number in (3, 7, 16, 17, 18, 19, 20)}
    assert registry.jobs.blobs_in_use() == masters | {"p20", "s20", "d18", "d19", "d20"}


def test_a_job_is_found_by_name_or_by_the_start_of_its_id(registry):
    add_job(registry, "aa" * 32, "100%")
    newer = add_job(registry, "ab" * 32, "100%")
    assert registry.jobs.find("100%").id == registry.jobs.find("ab").id == newer
    with pytest.raises(PotluckError, match="several"):
        registry.jobs.find("a")
    with pytest.raises(NotFoundError):
        registry.jobs.find("%")


def test_an_invite_is_spent_only_by_a_device_that_needs_it(registry):
    def connect(device):
        return registry.devices.connect(
            DeviceRow(id=device, public_key=b"", name="", hardware={}, offers={}), b"secret", False
        )

    registry.invites.add(b"secret", uses=1, seconds=60)
    assert connect("a")[0].admission == connect("a")[0].admission == "approved"
    with pytest.raises(PotluckError, match="used up"):
        connect("b")
    assert [device.id for device in registry.devices.all()] == ["a"]


def test_pending_devices_are_limited_and_an_invite_still_admits(registry):
    def connect(device, invite=b""):
        return registry.devices.connect(
            DeviceRow(id=device, public_key=b"", name="", hardware={}, offers={}), invite, False
        )

    for number in range(100):
        connect(str(number))
    with pytest.raises(PotluckError, match="100 devices already await approval"):
        connect("one more")
    registry.invites.add(b"secret", uses=1, seconds=60)
    assert connect("invited", b"secret")[0].admission == "approved"
