"""Real agents behind a real NGINX."""

import asyncio
import functools
import hashlib
import http.server
import re
import threading
from collections import Counter

import httpx
import pytest

from benchmarks.rig.process import until
from benchmarks.rig.proxy import Proxy
from edge_agent.data.site_cache import DataCache, parse_sums
from protos.v1.device_pb2 import Blob
from tests import samples
from tests.deploy.manifests import DEPLOY
from tests.services import Nginx

TEMPLATE = (DEPLOY / "cache/potluck.conf.template").read_text()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A web server, and how often it has sent each path."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "site").mkdir()
    sent = Counter()

    class Counting(http.server.SimpleHTTPRequestHandler):
        def log_request(self, code, *_):
            sent[self.path] += code == 200

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Counting, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, f"127.0.0.1:{server.server_port}", sent
        server.shutdown()


def publish_sums(folder):
    lines = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in folder.iterdir()]
    (folder / "SHA256SUMS").write_text("".join(lines))


@pytest.mark.deploy
def test_two_agents_cause_one_download_of_each_shard(federation, site):
    folder, host, sent = site
    for part in range(3):
        samples.local_data(folder, part, 3)
    publish_sums(folder)
    federation.serve("--share-shards")
    with (
        Proxy(federation.client.url.removeprefix("http://")) as link,
        Nginx(TEMPLATE, CACHE_ORIGINS=re.escape(host), CACHE_COORDINATOR=f"http://{link.address}") as cache,
    ):
        options = "--data-cache", cache.url, "--data", f"web=http://{host}/part-{{0..2}}-of-3.npz"
        agents = [federation.join(name, *options) for name in "ab"]
        assert federation.finish(federation.submit(samples.job(1, "web", round=samples.everyone(2))))[
            "rounds"
        ]
        assert sent == {"/SHA256SUMS": 2, **{f"/part-{part}-of-3.npz": 1 for part in range(3)}}

        # Each agent in turn trains on all of the served data.
        moved = []
        for resting in "ab":
            federation.agent_cli(resting, "pause").check_returncode()
            until(lambda: federation.devices()[resting]["reason"])  # noqa: B023
            (round_,) = federation.finish(federation.submit(samples.job(1)))["rounds"]
            assert round_["samples"] == 6000 and round_["bytes_data"] < 10_000  # the manifest and the recipe
            moved.append(link.bytes["down"])
            federation.agent_cli(resting, "resume").check_returncode()
        assert moved[0] == moved[1] > 2_000_000
        assert not any("data cache" in agent.output for agent in agents)


def test_a_wrong_copy_or_a_dead_cache_is_passed_by_and_no_other_host_is_reached(site, tmp_path, caplog):
    folder, host, sent = site
    blob, target = Blob(sha256=hashlib.sha256(b"right").digest(), size=5), tmp_path / "a.npz"
    (folder / "a.npz").write_bytes(b"old")
    with Nginx(TEMPLATE, CACHE_ORIGINS=re.escape(host), CACHE_COORDINATOR=f"http://{host}") as cache:
        assert not DataCache(cache.url).file(f"http://{host}/a.npz", target) and not target.exists()
        publish_sums(folder)
        assert DataCache(cache.url).file(f"http://{host}/a.npz", target)
        target.unlink()
        (folder / "a.npz").write_bytes(b"new")
        publish_sums(folder)
        assert not DataCache(cache.url).file(f"http://{host}/a.npz", target) and sent["/a.npz"] == 1
        (folder / "shards").mkdir()
        (folder / "shards" / blob.sha256.hex()).write_bytes(b"wrong")
        assert (
            not asyncio.run(DataCache(cache.url).shard(blob, target))
            and caplog.text.count("does not match") == 2
        )
        for other in (f"127.0.0.1:{cache.port}", f"{host}@127.0.0.1:{cache.port}"):
            assert httpx.get(f"{cache.url}/http/{other}/healthz").status_code == 403
    assert not asyncio.run(DataCache(cache.url).shard(blob, target)) and not target.exists()


@pytest.mark.slow
def test_shards_are_shared_only_if_the_owner_says_so(served):
    served.submit(samples.job())
    for blob in (served.home / "blobs").glob("?" * 64):
        assert httpx.get(f"{served.client.url}/shards/{blob.name}", trust_env=False).status_code == 404


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sums_are_read_as_each_system_writes_them(encoding):
    text = f"{'A' * 64} *a b.tar\r\n\n# note\n{'b' * 64}  ./\u00e9.tar"
    assert parse_sums(text.encode(encoding)) == {"a b.tar": "a" * 64, "\u00e9.tar": "b" * 64}
