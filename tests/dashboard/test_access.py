"""What a visitor gets who is not the owner."""

import sqlite3

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from benchmarks.rig.federation import Federation
from benchmarks.rig.history import write_history
from coordinator.identity import Identity
from coordinator.registry.tables import DeviceRow
from dashboard.public import display_name
from potluck.coordinator_home import CoordinatorHome
from tests import samples
from tests.conftest import no_tracebacks

NAMES = ["<b>anna</b>", "ip-10-1-2-3", "gpu.lab.example.org", "192.0.2.9", "rude-name", "stranger"]
PATHS = (
    "",
    "fleet",
    "device",
    "download?job=long",
    "media/x",
    "_stcore/host-config",
    "_stcore/metrics",
    "static/x",
)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("access")) as made:
        write_history(home := CoordinatorHome(made.home), NAMES, rounds=30, cohort=6)
        Identity.open(home.identity)
        yield made
    no_tracebacks(made)


def opens_socket(url, **headers):
    try:
        with connect(f"ws{url[4:]}/_stcore/stream", additional_headers=headers, proxy=None):
            return True
    except InvalidStatus:
        return False


def test_off_loopback_nothing_is_reached_without_the_password(stored):
    url, password = (
        stored.dashboard("--host", "0.0.0.0"),
        stored.cli("dashboard", "--show-password").stdout.strip(),
    )
    with httpx.Client(base_url=url, trust_env=False) as visitor:
        for path in (*PATHS, "_stcore/health/../../download?job=long", "_stcore/upload_file/a/b"):
            for method in ("GET", "PUT", "POST"):
                reply = visitor.request(method, path, data={"password": "é"})
                assert reply.status_code == 401 and "Sign in" in reply.text and not visitor.cookies
        token = (stored.home / "identity/owner.token").read_text()
        for wrong in ("", password[:-1], token, password + " " * 2000):
            assert visitor.post("", data={"password": wrong}).status_code == 401
        assert not opens_socket(url)
        assert visitor.get("_stcore/health").text == "ok"

        reply = visitor.post(
            "fleet?find=x", data={"password": f" {password.upper()} "}, follow_redirects=True
        )
        assert (reply.status_code, reply.url) == (200, f"{url}/fleet?find=x") and "Sign in" not in reply.text
        assert "HttpOnly" in reply.history[0].headers["set-cookie"] and reply.headers["x-frame-options"]
        cookie = reply.history[0].headers["set-cookie"].partition(";")[0]
        assert not opens_socket(url, Cookie=cookie.replace("=owner", "=other"))
        assert opens_socket(url, Cookie=cookie, Origin=url)
        assert not opens_socket(url, Cookie=cookie, Origin="http://localhost:1")
        assert visitor.get("sign-out", follow_redirects=True).status_code == 401
    assert stored.processes[-1].stop() == 0 and password not in stored.processes[-1].output


def test_on_loopback_other_sites_are_refused(stored):
    url = stored.dashboard()
    assert opens_socket(url, Origin=url) and not opens_socket(url, Origin="http://127.0.0.1:1")
    assert (
        httpx.get(f"{url}/download?job=long", headers={"Host": "rebound.test"}, trust_env=False).status_code
        == 403
    )


def test_with_no_token_it_does_not_start_off_loopback(federation):
    samples.one_error(federation.cli("dashboard", "--host", "0.0.0.0", "--port", 0), "password", "--token")


def test_the_public_page_has_progress_and_credit_and_nothing_private(stored):
    with sqlite3.connect(stored.home / "registry.db") as database:
        database.executescript("""
            update devices set offers = '{"planted-offer": {}}', reason = 'planted-reason',
                hardware = '{"system": "planted-system", "accelerators": [{"name": "planted-gpu"}]}';
            update devices set admission = 'revoked' where name = 'rude-name';
            update devices set admission = 'pending' where name = 'stranger';
            delete from assignments where device_id = (select id from devices where name = 'stranger');
            update jobs set reason = 'planted-error', choices = 'planted-choice', sweep = 'planted-sweep',
                settings = json_set(settings, '$.data.local', 'planted-data');
            update jobs set settings = json_set(settings, '$.evaluate.metric', 'planted-metric')
                where name = 'grid-1';
            update rounds set details = '{"classes": {"planted-class": {}}}',
                metrics = '{"planted-metric": 1}';
            update connections set end_reason = 'planted-ending';
        """)
    url = stored.dashboard("--public")
    with httpx.Client(base_url=url, trust_env=False) as visitor:
        page = visitor.get("").text
        assert all(
            words in page for words in (">long<", "30 / 40", "accuracy 30.46%", "&lt;b&gt;anna", ">gpu<")
        )
        private = (
            "planted",
            "files.test",
            "192.0.2",
            "10-1-2",
            "example.org",
            "rude",
            "stranger",
            "<b>anna",
            "href",
            "0" * 8,
            "c" * 8,
        )
        assert [word for word in private if word in page] == []
        assert "1 of 5 devices" in visitor.get("", params={"find": "ANNA"}).text
        for hidden in ("example.org", "rude", '"><b>'):
            found = visitor.get("", params={"find": hidden}).text
            assert "0 of 5 devices" in found and '"><b>"' not in found
        assert {visitor.get(path).status_code for path in PATHS[1:]} == {404} and not opens_socket(url)


def test_a_name_that_is_an_address_is_cut_short_in_public():
    shown = {
        **dict.fromkeys(("annas-pc.local", "annas-pc.lab.example.org", "annas-pc@example.com"), "annas-pc"),
        **dict.fromkeys(("fe80::1", "2001:db8::abcd", "10.0.0.1"), "[hidden]"),
        "pc192.168.1.7": "pc[hidden]",
        "ip-10-0-0-1.ec2.internal": "ip-[hidden]",
        **{name: name for name in ("J.R.Tolkien", "Dr. Who's Orin 2.0", "rig: attic")},
    }
    assert {name: display_name(DeviceRow(name=name, admission="approved")) for name in shown} == shown
