import os
import socket

import numpy as np
import pytest
import s3fs

from benchmarks.rig.federation import free_port
from benchmarks.rig.process import until
from potluck.data.loading import load
from potluck.data.sources import locate
from potluck.errors import PotluckError

WEED = os.environ.get("SEAWEEDFS")


@pytest.mark.skipif(not WEED, reason="needs an S3 server: set SEAWEEDFS to its `weed` program")
def test_a_file_a_prefix_and_a_pattern_are_read_from_s3(federation, tmp_path, monkeypatch):
    port = free_port()
    keys = {"AWS_ACCESS_KEY_ID": "potluck", "AWS_SECRET_ACCESS_KEY": "for-this-test"}
    for name, value in {
        **keys,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    ports = [
        f"-{name}={free_port()}"
        for part in ("master", "volume", "filer")
        for name in (f"{part}.port", f"{part}.port.grpc")
    ]
    options = "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=8"
    s3 = "-s3", "-s3.port.iceberg=0", f"-s3.port={port}", f"-s3.port.grpc={free_port()}"
    (tmp_path / "store").mkdir()
    federation.start(WEED, "server", f"-dir={tmp_path / 'store'}", *options, *ports, *s3, variables=keys)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(listening)
    store = s3fs.S3FileSystem(skip_instance_cache=True)
    store.mkdir("data")
    for number in range(2):
        np.savez(tmp_path / "a.npz", x=np.ones((3, 2)), y=[number] * 3)
        store.put_file(str(tmp_path / "a.npz"), f"data/parts/{number}.npz")
    for number, (key, labels) in enumerate(
        (("parts/1.npz", [1] * 3), ("parts/", [0] * 3 + [1] * 3), ("parts/0*", [0] * 3))
    ):
        assert load(locate(f"s3://data/{key}", tmp_path, tmp_path / str(number)))[0].y.tolist() == labels
    with pytest.raises(PotluckError, match="nothing at s3://data/absent"):
        locate("s3://data/absent.npz", tmp_path, tmp_path)
