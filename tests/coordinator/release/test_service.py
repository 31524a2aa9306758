"""Who gets the agent's wheel, from a real coordinator."""

import json
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.rig.federation import AGENT, run
from edge_agent.home import AgentHome
from edge_agent.install.release import Release, as_member
from potluck.errors import PotluckError
from potluck.files import hash_file
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from protos.v1.release_pb2 import Caller
from tests.samples import one_error

pytestmark = pytest.mark.slow


def with_invite(served, invite):
    token = Token.parse("invite", invite)
    return Release(Address.parse(served.address), token.pin, Caller(invite_secret=token.secret))


def test_an_installer_is_private_and_has_the_hash_of_the_wheel_that_its_invite_gets(served, tmp_path):
    made = json.loads(served.cli("invite", "--installer", tmp_path / "join.sh", "--json").stdout)
    assert made["installer"] == str(tmp_path / "join.sh")
    assert (tmp_path / "join.sh").stat().st_mode & 0o777 == 0o600
    release = with_invite(served, made["invite"])
    assert f"wheel_sha256={hash_file(release.download(tmp_path))}\n" in (tmp_path / "join.sh").read_text()

    release.wheel.sha256 = bytes(32)
    with pytest.raises(PotluckError, match="Ask the owner for a new file"):
        release.download(tmp_path)


def test_an_invite_that_is_revoked_or_expired_or_made_up_gets_nothing(served):
    revoked = served.client.post("invites")
    served.client.post(f"invites/{revoked['id']}/revoke")
    made_up = Token.new("invite", Token.parse("invite", revoked["invite"]).pin).reveal()
    invites = {"revoked": revoked["invite"], "expired": served.invite(expires=1e-9), "not one": made_up}
    for words, invite in invites.items():
        with pytest.raises(PotluckError, match=words):
            with_invite(served, invite)


def test_a_member_gets_it_by_its_signature_until_it_is_revoked(served, tmp_path):
    invite, home, address = served.invite(), AgentHome(tmp_path / "agent"), Address.parse(served.address)
    options = "--coordinator", address, "--invite", invite, "--name", "member", "--home", home.path
    run(*AGENT, "join", *options, "--no-work").check_returncode()
    assert "used up" in with_invite(served, invite).wheel.invite_refusal
    pin = home.settings().pinned_key
    assert Release(address, pin, as_member(home.key(), pin)).download(tmp_path).exists()

    with pytest.raises(PotluckError, match="signature is wrong"):
        Release(address, pin, as_member(home.key(), bytes(32)))
    with pytest.raises(PotluckError, match="not in the federation"):
        Release(address, pin, as_member(Ed25519PrivateKey.generate(), pin))
    served.client.post("devices/member/revoke")
    with pytest.raises(PotluckError, match="not in the federation"):
        Release(address, pin, as_member(home.key(), pin))


def test_an_installer_tells_another_coordinator_nothing(served, tmp_path):
    text = served.client.post("invites", installer="sh")["installer"]
    (program := tmp_path / "fetch.py").write_text(text.split("END_OF_PYTHON")[1].lstrip("'"))
    variables = {"POTLUCK_COORDINATOR": served.address, "_POTLUCK_WHEEL": f"a.whl 00 {'0' * 64} 00"}
    done = subprocess.run([sys.executable, program], env=variables, capture_output=True, text=True)
    one_error(done, "is not the coordinator that made this file")
