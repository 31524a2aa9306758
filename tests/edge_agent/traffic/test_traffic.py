import os
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest

from edge_agent.home import AgentHome
from edge_agent.settings import Settings, parse_rate
from edge_agent.traffic.meter import Meter, this_month
from edge_agent.traffic.relay import relaying
from potluck.data.web import DownloadError, Web
from potluck.errors import PotluckError


def meter_in(folder, **limits):
    folder.mkdir(exist_ok=True)
    return Meter(AgentHome(folder), Settings(coordinator="", name="", **limits))


@pytest.mark.parametrize(
    ("rate", "spellings"),
    [
        (10**6, ["1MB", "1mb", "1 MB/s", "1MBps", "1000kB", "1000kb", "8Mbit", "8 Mbit/s", "8Mbps", "8mbps"]),
        (2**19, ["0.5MiB", "512KiB/s"]),
        (0, ["none", "None", "0"]),
    ],
)
def test_a_rate_is_read_in_bytes_or_in_bits(rate, spellings):
    assert {parse_rate(text, "--max-upload") for text in spellings} == {rate}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("8Mb", "bits or bytes"),
        ("8mb/s", "bits or"),
        ("500", "such as"),
        ("1,5MB", "such as"),
        ("1kB", "least"),
    ],
)
def test_a_rate_in_doubt_is_refused(text, cause):
    with pytest.raises(PotluckError, match=cause):
        parse_rate(text, "--max-upload")


def test_processes_share_one_rate_and_each_direction_has_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 5000.0)
    one, other = (meter_in(tmp_path, max_upload=1000, max_download=4000) for _ in range(2))
    assert [meter.wait_for("up", 500) for meter in (one, other, one)] == [0.5, 1.0, 1.5]
    assert other.wait_for("down", 1000) == 0.25
    monkeypatch.setattr("time.time", lambda: 6000.0)
    assert one.wait_for("up", 500) == 0.5  # idling has saved nothing up
    monkeypatch.setattr("time.time", lambda: 0.0)
    assert one.wait_for("up", 500) == 0.5


def test_a_month_adds_up_over_processes_and_restarts(tmp_path):
    one, other = (meter_in(tmp_path, monthly_traffic=1000) for _ in range(2))
    one.count("up", 400), other.count("down", 599)
    one.save(), other.save()
    later = meter_in(tmp_path, monthly_traffic=1000)
    assert later.usage == (this_month(), 400, 599) and not later.spent
    later.count("up", 1)
    assert later.spent


@pytest.mark.parametrize(("now", "spent"), [("2031-01", False), ("2030-11", False), ("1970-01", True)])
def test_another_month_starts_from_nothing_but_an_unset_clock_does_not(tmp_path, monkeypatch, now, spent):
    monkeypatch.setattr("edge_agent.traffic.meter.this_month", lambda: now)
    AgentHome(tmp_path).write_json("traffic.json", {"month": "2030-12", "up": 9000, "down": 0})
    assert meter_in(tmp_path, monthly_traffic=1000).spent == spent


@pytest.fixture
def published(origin, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    (origin[0] / "data").write_bytes(content := os.urandom(300_000))
    return f"{origin[1]}/data", content


def test_what_libraries_fetch_is_counted_also_through_a_proxy_of_the_volunteers(tmp_path, published):
    (url, content), outer, inner = published, meter_in(tmp_path / "a"), meter_in(tmp_path / "b")
    with relaying(outer), relaying(inner):
        assert b"".join(Web().chunks(url)) == content
    assert all(len(content) < meter.usage.down < len(content) + 1000 for meter in (outer, inner))
    assert "https_proxy" not in os.environ


def test_a_tunnel_carries_bytes_both_ways(tmp_path, published):
    (url, content), meter = published, meter_in(tmp_path)
    with relaying(meter):
        proxy = urlsplit(os.environ["https_proxy"])
        secret = urllib.request.base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        tunnel = urllib.request.http.client.HTTPConnection(proxy.hostname, proxy.port)
        tunnel.set_tunnel(urlsplit(url).netloc, headers={"Proxy-Authorization": f"Basic {secret}"})
        tunnel.request("GET", "/data")
        with tunnel.getresponse() as reply:
            assert reply.read() == content
    assert meter.usage.up and meter.usage.down > len(content)


def test_a_download_ends_with_the_months_traffic_and_strangers_get_none(tmp_path, published):
    (url, _), meter = published, meter_in(tmp_path, monthly_traffic=100_000)
    with relaying(meter):
        bare = urllib.request.ProxyHandler({"http": f"http://{os.environ['http_proxy'].partition('@')[2]}"})
        with pytest.raises(urllib.error.HTTPError, match="407"):
            urllib.request.build_opener(bare).open(url)
        for cause in ("cut short|reset", "monthly-traffic"):
            with pytest.raises(DownloadError, match=cause):
                b"".join(Web().chunks(url))
    assert meter.usage.down < 100_000 + 2**16
