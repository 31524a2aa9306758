"""What every store must do, and then what a bucket adds."""

import hashlib
import itertools
import tempfile
from pathlib import Path

import pytest

from coordinator.storage.blobs import LostBlobError, Store
from coordinator.storage.bucket import Bucket
from potluck.errors import PotluckError


@pytest.fixture(params=["folder", "s3"])
def reopen(request, tmp_path):
    """A bucket is opened as on a new machine each time."""
    if request.param == "folder":
        return lambda: Store(tmp_path / "blobs")
    url, machines = request.getfixturevalue("s3").new_store(), itertools.count()
    return lambda: Store(tmp_path / str(next(machines)), Bucket(url))


def test_a_blob_lives_while_it_is_held_or_in_use(reopen):
    store = reopen()
    with store.holding() as outer:
        with store.holding() as inner:
            used, _, shared = inner.put(b"used"), inner.put(b"unused"), inner.put(b"shared")
            assert outer.put(b"shared") == shared
        store.sweep(lambda: {used.digest})
        assert reopen().digests() == {used.digest, shared.digest}
    store.sweep(lambda: {used.digest})
    assert reopen().digests() == {used.digest}
    assert [path.read_bytes() for path in store.folder.iterdir()] == [b"used"]


def test_what_was_put_or_adopted_is_there_for_the_next_coordinator(reopen, tmp_path):
    (file := tmp_path / "file").write_bytes(content := bytes(range(256)) * 10_000)
    with reopen().holding() as hold:
        blobs = hold.put(b"in ", memoryview(b"pieces")), hold.adopt(file, hashlib.sha256(content).hexdigest())
    later = reopen()
    assert [later.path(blob.digest).read_bytes() for blob in blobs] == [b"in pieces", content]
    assert later.blob(blobs[1].digest) == blobs[1] and not file.exists()
    with pytest.raises(LostBlobError):
        later.blob("0" * 64)


def test_a_damaged_blob_is_fetched_again_or_refused_and_writing_it_again_mends_it(reopen):
    with (store := reopen()).holding() as hold:
        store.path(digest := hold.put(b"whole").digest).write_bytes(b"wrong")
        assert store.lost([digest]) == (set() if isinstance(store.shelf, Bucket) else {digest})
        hold.put(b"whole")
    assert store.path(digest).read_bytes() == b"whole"


def test_a_blob_can_come_back_after_it_was_swept(reopen):
    store = reopen()
    for _ in range(2):
        store.sweep(set)
        with store.holding() as hold:
            blob = hold.put(b"again")
    assert reopen().path(blob.digest).read_bytes() == b"again"


def test_the_label_lasts_and_is_no_blob(reopen):
    store = reopen()
    assert store.label() is None
    store.set_label("ours")
    store.sweep(set)
    assert (reopen().label(), reopen().digests()) == ("ours", set())


def test_a_bucket_gives_no_damaged_blob_and_keeps_what_is_not_its_own(s3, tmp_path):
    url, client = s3.new_store(), s3.client()
    others = [f"{url}/notes.txt", f"{url}/deeper/{'1' * 64}", f"{url}-next-door/{'1' * 64}"]
    for key in (f"{url}/{'0' * 64}", *others):
        client.pipe_file(key, b"something else")
    store = Store(tmp_path, Bucket(url))
    assert store.lost(["0" * 64]) and not list(tmp_path.iterdir())
    store.sweep(set)
    assert all(map(client.exists, others)) and not client.exists(f"{url}/{'0' * 64}")


@pytest.mark.parametrize(
    ("url", "variables", "words"),
    [
        ("s3://absent/x", {}, 'no bucket "absent"'),
        ("s3://potluck", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "refuses the keys"),
        ("s3://potluck", {"AWS_ACCESS_KEY_ID": "wrong"}, "refuses the keys"),
        ("s3://key:secret@potluck", {}, "^s3://potluck is not of the form"),
    ],
)
def test_a_bucket_that_cannot_be_used_says_why(s3, monkeypatch, url, variables, words):
    s3.new_store()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(PotluckError, match=words):
        Bucket(url)


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs a second file system, at /dev/shm")
def test_a_file_is_adopted_from_another_disk(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, Store(Path(folder)).holding() as hold:
        (file := tmp_path / "file").write_bytes(b"far")
        blob = hold.adopt(file, hashlib.sha256(b"far").hexdigest())
        assert hold.store.path(blob.digest).read_bytes() == b"far" and not file.exists()
