import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.rig.process import until
from benchmarks.rig.puppet import Puppet
from potluck.transport.address import Address
from potluck.transport.pinning import fetch_certificate
from potluck.transport.protocol import CREDENTIAL
from potluck.transport.tokens import Token
from protos.v1 import device_pb2 as pb
from tests import samples


def refusal(puppet):
    with puppet, pytest.raises(grpc.RpcError) as caught:
        puppet.next("assignment")
    return caught.value.details()


def test_an_invite_admits_as_many_as_it_says(served):
    invite = served.invite(uses=1)
    with Puppet(served.address, "first", invite) as first:
        first.next("welcome")
    assert "used up" in refusal(Puppet(served.address, "second", invite))
    with Puppet(served.address, "first", invite, first.key) as again:
        again.next("welcome")
    assert "second" not in served.devices()


def test_expired_revoked_and_made_up_invites_are_refused(served):
    expired, revoked = served.invite(expires=1e-9), served.client.post("invites")
    assert served.cli("invites", "revoke", revoked["id"][:6]).returncode == 0
    made_up = Token.new("invite", bytes(32)).reveal()
    for invite, cause in ((expired, "expired"), (revoked["invite"], "revoked"), (made_up, "not one that")):
        assert cause in refusal(Puppet(served.address, "x", invite))


def test_work_that_the_coordinator_has_no_record_of_is_called_off(served):
    """As after a restore. A device that waits for a secure sum would otherwise wait for ever."""
    with Puppet(served.address, "restored", served.invite(), held_assignments=[12345]) as puppet:
        ending = puppet.next("outcome")
    assert (ending.assignment, ending.outcome) == (12345, "cancelled")


def test_a_key_must_be_proved(served):
    with Puppet(served.address, "victim", served.invite()) as victim:
        victim.next("welcome")
        public = victim.key.public_key().public_bytes_raw()
        assert "signature" in refusal(
            Puppet(served.address, "x", None, Ed25519PrivateKey.generate(), public_key=public)
        )
        assert served.devices()["victim"]["state"] == "online"


def test_a_pending_device_gets_nothing_until_it_is_approved(served):
    job = served.submit(samples.job())
    with Puppet(served.address, "[red]\x1b[2J stranger", None) as stranger:
        stranger.next("pending")
        until(lambda: "1 awaiting approval" in served.status(job)["reason"])
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            stranger.stub.CatchUp(pb.CatchUpRequest(assignment=1), metadata=((CREDENTIAL, ""),))
        device, listing = served.devices()["[red] [2J stranger"], served.cli("devices").stdout
        assert device["state"] == "pending" and device["code"] in listing and "[red] [2J" in listing
        assert served.cli("devices", "approve", device["id"][:8]).returncode == 0
        assert stranger.next("assignment").job == job


def test_revocation_cuts_a_live_connection_and_its_credential(served):
    served.submit(samples.job())
    with Puppet(served.address, "revoked", served.invite()) as puppet:
        assignment = puppet.next("assignment")
        served.client.post("devices/revoked/revoke")
        with pytest.raises(grpc.RpcError, match="revoked"):
            puppet.next("assignment")
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            puppet.download(assignment, assignment.recipe.sha256)
    assert "revoked" in refusal(Puppet(served.address, "revoked", served.invite(), puppet.key))
    assert (
        until(lambda: served.client.get("devices/revoked/connections")[0]["end_reason"])
        == "revoked by the owner"
    )


def test_a_newer_connection_replaces_the_older(served):
    older = Puppet(served.address, "twice", served.invite())
    older.next("welcome")
    with Puppet(served.address, "twice", None, older.key) as newer:
        newer.next("welcome")
        assert "another agent" in refusal(older)
        served.submit(samples.job())
        assert newer.next("assignment").round == 1


def test_an_agent_of_another_protocol_is_told_which_side_to_upgrade(served):
    assert "Upgrade the agent" in refusal(Puppet(served.address, "x", None, protocol=0))
    assert "upgrade the coordinator" in refusal(Puppet(served.address, "x", None, protocol=99))


def test_the_certificate_suits_a_device_with_no_clock_and_health_is_served(served):
    certificate = x509.load_pem_x509_certificate(fetch_certificate(Address.parse(served.address), None).pem)
    assert (certificate.not_valid_before_utc.year, certificate.not_valid_after_utc.year) == (1970, 9999)
    with Puppet(served.address, "probe", served.invite()) as puppet:
        reply = health_pb2_grpc.HealthStub(puppet.channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING
