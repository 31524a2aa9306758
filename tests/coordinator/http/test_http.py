import contextlib
import http.client
import select

import httpx
import pytest

from potluck.client.http import Client
from potluck.errors import PotluckError
from potluck.transport.tokens import Token
from tests import samples


def call(federation, path, method="GET", token=None, **more):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.request(
        method,
        federation.client.url + path,
        headers={**headers, **more.pop("headers", {})},
        trust_env=False,
        **more,
    )


def owner_token(federation):
    return (federation.home / "identity" / "owner.token").read_text()


def test_only_the_owners_token_opens_the_api(served):
    assert call(served, "/healthz").status_code == 200
    assert "/v1/jobs" in call(served, "/v1/openapi.json").json()["paths"]
    assert [
        call(served, "/v1/jobs", token=t).status_code for t in (None, served.invite(), owner_token(served))
    ] == [401, 401, 200]


def test_url_and_token_stand_in_for_the_home(served, tmp_path):
    assert Client.find(tmp_path, served.client.url, owner_token(served)).get("jobs") == served.client.get(
        "jobs"
    )
    with pytest.raises(PotluckError, match="token is missing or wrong"):
        Client.find(tmp_path, served.client.url, Token.new("owner", bytes(32)).reveal()).get("jobs")
    with pytest.raises(PotluckError, match="unencrypted"):
        Client("http://lab.example.org:7451", owner_token(served))


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"settings": {}},
        {"settings": samples.job()},  # it names paths on the server, and no uploads
        {"settings": samples.job(local="x"), "files": {"test": [{"name": "../a.npz", "sha256": "0" * 64}]}},
        {"settings": samples.job(local="x"), "files": {"test": [{"name": "a.npz", "sha256": "0" * 64}]}},
    ],
)
def test_a_bad_submission_is_a_client_error_and_makes_no_job(served, body):
    response = call(served, "/v1/jobs", "POST", owner_token(served), json=body)
    assert response.status_code in (400, 404, 422) and isinstance(response.json()["detail"], str)
    assert served.client.get("jobs") == []


@pytest.mark.slow
def test_an_idle_connection_stays_open_for_longer_than_a_client_reuses_it(served):
    url = httpx.URL(served.client.url)
    with contextlib.closing(http.client.HTTPConnection(url.host, url.port)) as connection:
        connection.request("GET", "/healthz")
        assert connection.getresponse().read()
        closed, _, _ = select.select([connection.sock], [], [], httpx.Limits().keepalive_expiry + 2)
        assert not closed


def test_without_a_token_foreign_pages_are_refused(federation):
    federation.serve("--no-http-auth")
    assert call(federation, "/v1/jobs").status_code == 200
    for headers in ({"Host": "evil.example"}, {"Origin": "https://evil.example"}, {"Origin": "null"}):
        assert call(federation, "/v1/jobs", headers=headers).status_code == 403
