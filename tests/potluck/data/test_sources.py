import functools
import gzip
import http.server
import struct
import threading

import numpy as np
import pytest

from potluck.data import fashion_mnist
from potluck.data.dataset import Dataset
from potluck.data.shards import cut_shards, read_shard
from potluck.data.sources import locate, read_dataset
from potluck.errors import PotluckError

X, Y = np.arange(24, dtype=np.uint8).reshape(4, 2, 3), np.array([0, 2, 1, 2], np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def read(path):
    return read_dataset(locate(path.name, path.parent)[0])


@pytest.mark.parametrize(("suffix", "wrap"), [("", bytes), (".gz", gzip.compress)])
def test_idx_finds_its_labels(tmp_path, suffix, wrap):
    (images := tmp_path / f"t-images-idx3-ubyte{suffix}").write_bytes(wrap(idx(X)))
    with pytest.raises(PotluckError, match="Put t-labels-idx1-ubyte"):
        read(images)
    (tmp_path / "t-labels-idx1-ubyte").write_bytes(idx(Y))
    data = read(images)
    assert np.array_equal(data.x, X) and data.y.tolist() == [0, 2, 1, 2] and data.classes == 3
    images.write_bytes(wrap(idx(X))[:-3])
    with pytest.raises(PotluckError, match="again"):
        read(images)


def test_npz_takes_what_numpy_users_save(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.asfortranarray(X * 10.0), Y=Y.astype(float)[:, None])
    data = read(tmp_path / "a.npz")
    assert data.x.dtype == np.float32 and np.array_equal(data.x, X * 10) and data.y.tolist() == [0, 2, 1, 2]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": X, "labels": Y}, "holds images, labels, not x and y"),
        ({"x": X, "y": Y[:3]}, "3 labels"),
        ({"x": X[:0], "y": Y[:0]}, "no samples"),
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, r"x\[1\] holds NaN"),
        ({"x": X, "y": [0, 1, -1, 1]}, r"y\[2\] is -1"),
        ({"x": X, "y": [0, 0.5, 1, 1]}, r"y\[1\] is 0.5"),
        ({"x": X, "y": np.eye(4)}, "one class number"),
        ({"x": X, "y": np.array([{}, {}, {}, {}])}, "pickled"),
    ],
)
def test_bad_data_is_refused_with_the_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(PotluckError, match=cause):
        read(tmp_path / "a.npz")


def test_a_truncated_archive_is_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=X, y=Y)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(PotluckError, match="cut short"):
        read(path)


def test_shards_hold_every_sample_once_with_its_label(tmp_path):
    data = Dataset.checked(np.arange(100.0), np.arange(100))
    parts = []
    for content, samples in cut_shards(data, seed=0, at_least=7):
        (tmp_path / "shard").write_bytes(content)
        parts.append(read_shard(tmp_path / "shard"))
        assert len(parts[-1]) == samples
    joined = Dataset.joined(parts)
    assert len(parts) == 7 and np.array_equal(joined.x[:, 0], joined.y)
    assert sorted(joined.y) == list(range(100)) != joined.y.tolist()


@pytest.fixture
def origin(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "origin").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_with_the_wrong_hash_is_not_kept(tmp_path, origin):
    (origin[0] / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X)))
    with pytest.raises(PotluckError, match="hash"):
        fashion_mnist.download("test", origin[1], tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.skipif(not fashion_mnist.DEBIAN.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_files_pass_the_hash_check(tmp_path, origin):
    for path in fashion_mnist.DEBIAN.iterdir():
        (origin[0] / path.name).symlink_to(path)
    sizes = [
        len(read_dataset(fashion_mnist.download(s, origin[1], tmp_path / "cache"))) for s in ("train", "test")
    ]
    assert sizes == [60_000, 10_000]
