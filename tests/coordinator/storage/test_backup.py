"""A backup replaces nothing but an older backup of the same coordinator, and only if it is whole."""

import contextlib
import sys
import tarfile
from pathlib import Path

import pytest

from coordinator.cli.backups import backup, restore
from coordinator.identity import Identity
from coordinator.listening import Places
from coordinator.storage.backends import opened
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from tests import samples
from tests.homes.released import flip_a_bit, unpack


@pytest.fixture
def home(tmp_path):
    unpack(tmp_path)
    return CoordinatorHome(tmp_path / "coordinator")


@contextlib.contextmanager
def half_done(home):
    with opened(home, Places()) as (registry, _):
        job = registry.jobs.find("half done")
        yield registry, job, registry.rounds.checkpoint(job.id, job.committed)


def test_no_other_file_is_replaced(home, tmp_path):
    with tarfile.open(photos := tmp_path / "photos.tar", "w") as tar:
        tar.add(tmp_path / "expected.json")
    Identity.open(stranger := tmp_path / "stranger")
    backup(other := tmp_path / "other.tar", home.path, identity=stranger)
    for file, cause in ((photos, "is not a backup"), (other, "of another coordinator")):
        before = file.read_bytes()
        with pytest.raises(PotluckError, match=cause):
            backup(file, home.path)
        assert file.read_bytes() == before
    older = (tmp_path / "backup.tar").read_bytes()
    backup(tmp_path / "backup.tar", home.path)
    assert (tmp_path / "backup.tar").read_bytes() != older and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("spoil", [flip_a_bit, Path.unlink])
def test_a_lost_blob_is_named_and_holds_up_backups_only_until_its_job_is_cancelled(home, tmp_path, spoil):
    backup(file := tmp_path / "new.tar", home.path)
    good = file.read_bytes()
    with half_done(home) as (_, _, last):
        spoil(home.blobs / last.master)
    with pytest.raises(PotluckError, match=f'the model of round 2 of the job "half done".*{last.master}'):
        backup(file, home.path)
    assert file.read_bytes() == good
    restore(tmp_path / "new.partial.tar", tmp_path / "partial")

    with half_done(home) as (registry, job, _):
        registry.jobs.save(job.id, "cancelled", "", "", job.target, job.rounds)
    backup(file, home.path)
    restore(file, tmp_path / "restored")
    assert file.read_bytes() != good == (tmp_path / "new.1.tar").read_bytes()


def test_a_backup_whose_registry_is_damaged_is_refused(home, tmp_path):
    backup(file := tmp_path / "new.tar", home.path)
    file.write_bytes(file.read_bytes().replace(b"half done", b"half gone"))
    with pytest.raises(PotluckError, match=r"registry\.db is missing or damaged"):
        restore(file, tmp_path / "restored")


def test_a_restore_that_was_cut_off_is_not_served_and_can_be_run_again(home, tmp_path, monkeypatch):
    new, rename = CoordinatorHome(tmp_path / "new"), Path.rename
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "rename", lambda old, to: sys.exit() if to == new.blobs else rename(old, to))
        restore(tmp_path / "backup.tar", new.path)
    with pytest.raises(PotluckError, match="restore` again"), half_done(new):
        pass
    restore(tmp_path / "backup.tar", new.path)
    with half_done(new) as (_, _, last):
        assert (new.blobs / last.master).exists()


@pytest.mark.slow
def test_a_coordinator_does_not_start_with_a_key_that_its_devices_do_not_trust(home, federation):
    def serve(*options):
        return federation.cli("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *options)

    elsewhere = "--identity", federation.folder / "elsewhere"
    samples.one_error(serve(*elsewhere), "the key that devices trust is not in")
    assert not elsewhere[1].exists()
    federation.serve().server.stop()
    Identity.open(elsewhere[1])
    samples.one_error(serve(*elsewhere), "--replace-key")
    assert federation.serve(*elsewhere, "--replace-key").server.stop() == 0
