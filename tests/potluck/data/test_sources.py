import gzip
import ssl
import struct

import numpy as np
import pytest

from potluck.data import fashion_mnist
from potluck.data.blocks import Blocks
from potluck.data.dataset import BLOCK_BYTES, Dataset
from potluck.data.locating import locate
from potluck.data.shards import cut_shards, read_shard
from potluck.data.spool import hold_out
from potluck.data.web import trusted_roots
from potluck.errors import PotluckError
from tests.jobs import Job

X, Y = np.arange(24, dtype=np.uint8).reshape(4, 2, 3), np.array([0, 2, 1, 2], np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def read(path):
    return Job(locate(path.name, path.parent), task="classification").data


@pytest.mark.parametrize(("suffix", "wrap"), [("", bytes), (".gz", gzip.compress)])
def test_idx_finds_its_labels(tmp_path, suffix, wrap):
    (images := tmp_path / f"t-images-idx3-ubyte{suffix}").write_bytes(wrap(idx(X)))
    with pytest.raises(PotluckError, match="Put t-labels-idx1-ubyte"):
        read(images)
    (tmp_path / "t-labels-idx1-ubyte").write_bytes(idx(Y))
    data = read(images)
    assert np.array_equal(data.x, X) and data.y.tolist() == [0, 2, 1, 2]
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
        ({"a": X, "b": Y}, "holds a, b, not x and y"),
        ({"x": X, "y": Y[:3]}, "3 labels"),
        ({"x": X[:0], "y": Y[:0]}, "no samples"),
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, r"x\[1\] holds NaN"),
        ({"x": X, "y": ["a", "b", "nan", "a"]}, r"y\[2\] has no label"),
        ({"x": X, "y": [0, 0.5, 1, 1]}, r"y\[1\] has the label 0.5"),
        ({"x": X, "y": np.eye(4)}, "one class for each"),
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
    data = Dataset(np.arange(100, dtype=np.float32)[:, None], np.arange(100))
    parts = []
    for content, samples in cut_shards(data, seed=0, at_least=7):
        (tmp_path / "shard").write_bytes(content)
        parts.append(read_shard(tmp_path / "shard"))
        assert len(parts[-1]) == samples
    joined = Dataset(np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts]))
    assert len(parts) == 7 and np.array_equal(joined.x[:, 0], joined.y)
    assert sorted(joined.y) == list(range(100)) != joined.y.tolist()


def test_a_download_with_the_wrong_hash_is_not_kept(tmp_path, origin):
    (origin[0] / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X)))
    with pytest.raises(PotluckError, match="hash"):
        fashion_mnist.download("test", origin[1], tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.skipif(not fashion_mnist.DEBIAN.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_files_pass_the_hash_check(tmp_path, origin):
    for path in fashion_mnist.DEBIAN.iterdir():
        (origin[0] / path.name).symlink_to(path)
    sizes = [len(read(fashion_mnist.download(s, origin[1], tmp_path / "cache"))) for s in ("train", "test")]
    assert sizes == [60_000, 10_000]


def test_npy_finds_its_labels_on_disk_and_on_the_web(tmp_path, origin):
    folder, url = origin
    np.save(folder / "X_train.npy", X)
    with pytest.raises(PotluckError, match=r"Put y_train\.npy"):
        read(folder / "X_train.npy")
    np.save(folder / "y_train.npy", np.array(["b", "a", "b", "c"]))
    for source in (folder / "X_train.npy", folder, folder / "*.npy", f"{url}/X_train.npy?key=secret"):
        data = Job(locate(str(source), folder, tmp_path))
        assert np.array_equal(data.x, X) and data.y.tolist() == [1, 0, 1, 2]
        assert data.classes == ["a", "b", "c"]
    with pytest.raises(PotluckError, match=r"nothing at http://127\.0\.0\.1:\d+/gone\.npz\. "):
        locate(f"{url}/gone.npz?key=secret", folder, tmp_path)


def test_labels_that_repeat_in_a_cycle_spread_over_the_shards(tmp_path):
    data = Dataset(np.zeros((4000, 1), np.float32), np.arange(4000) % 10)
    for content, _ in cut_shards(data, seed=0, at_least=10):
        (tmp_path / "shard").write_bytes(content)
        assert len(set(read_shard(tmp_path / "shard").y)) == 10


def test_data_larger_than_a_block_is_gone_through_in_mixed_blocks(tmp_path):
    rows = BLOCK_BYTES // 400 + 999
    np.savez(
        tmp_path / "a.npz",
        x=np.repeat(np.arange(rows, dtype=np.float32), 100).reshape(rows, 100),
        y=np.arange(rows) * 2 // rows,
    )
    data = read(tmp_path / "a.npz")
    paths, sizes = [], []
    for content, samples in cut_shards(data, seed=0):
        paths.append(tmp_path / f"shard-{len(paths)}")
        paths[-1].write_bytes(content)
        sizes.append(samples)
    for blocks in (Blocks.of(data), Blocks.of_shards(paths, sizes)):
        parts = [blocks.block(number) for number in range(len(blocks.sizes))]
        assert [len(part) for part in parts] == blocks.sizes and len(parts) == 2
        assert np.array_equal(np.sort(np.concatenate([part.x[:, 0] for part in parts])), np.arange(rows))
        assert all(0.45 < part.y.mean() < 0.55 for part in parts)


def test_a_sample_stays_held_out_wherever_new_ones_are_put():
    x = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32)
    few, many = (hold_out(Dataset(part, np.zeros(len(part), int)), 0.2, seed=1)[1] for part in (x[::2], x))
    assert set(few.x[:, 0]) == set(many.x[:, 0]) & set(x[::2, 0]) and 340 < len(many) < 460


@pytest.mark.parametrize(
    ("x", "y"), [("x_train", "y_train"), ("train_images", "train_labels"), ("data", "target")]
)
def test_arrays_may_have_other_tools_names(tmp_path, x, y):
    others = {x.replace("train", "test"): X[:1], y.replace("train", "test"): Y[:1]}
    np.savez(tmp_path / "a.npz", **{**others, x: X, y: Y})
    assert read(tmp_path / "a.npz").y.tolist() == [0, 2, 1, 2]


def test_negative_labels_are_names(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=[1, -1, -1, 1])
    job = Job(tmp_path / "a.npz")
    assert (job.classes, job.y.tolist()) == (["-1", "1"], [1, 0, 0, 1])


def test_targets_that_are_pixels_are_scaled_as_the_inputs_are(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=X)
    assert np.allclose(Job(tmp_path / "a.npz", task="regression").y, X.reshape(4, -1) / 255)


def test_https_has_roots_where_python_finds_none(monkeypatch, tmp_path):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    assert not ssl.create_default_context().get_ca_certs() and trusted_roots().get_ca_certs()
