import numpy as np
import pytest

from potluck.data.locating import locate
from potluck.errors import PotluckError
from tests.jobs import Job


def test_a_file_a_prefix_and_a_pattern_are_read_from_s3(s3, tmp_path):
    store = s3.client()
    store.mkdir("data")
    for number in range(2):
        np.savez(tmp_path / "a.npz", x=np.ones((3, 2)), y=[number] * 3)
        store.put_file(str(tmp_path / "a.npz"), f"data/parts/{number}.npz")
    for number, (key, labels) in enumerate(
        (("parts/1.npz", [1] * 3), ("parts/", [0] * 3 + [1] * 3), ("parts/0*", [0] * 3))
    ):
        assert Job(locate(f"s3://data/{key}", tmp_path, tmp_path / str(number))).y.tolist() == labels
    with pytest.raises(PotluckError, match="nothing at s3://data/absent"):
        locate("s3://data/absent.npz", tmp_path, tmp_path)
