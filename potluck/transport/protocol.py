"""What both ends of the device protocol agree on, beyond the .proto files."""

from __future__ import annotations

import base64
import hashlib

# Of potluck.v1. Both ends must speak the same one, since they must also prepare data in the same way.
REVISION = 3

CREDENTIAL = "potluck-credential"
# In a call's trailing metadata: its details are the coordinator's words for the volunteer, not gRPC's.
REFUSAL = "potluck-refusal"
CHUNK_BYTES = 128 * 1024
MESSAGE_BYTES = 1024 * 1024
# Heartbeats are ordinary messages. They keep routers awake, and there are no gRPC keepalive
# settings for the two ends to disagree about.
HEARTBEAT_SECONDS = 3.0
SILENT_BEATS = 4  # so many without a word, and a connection counts as closed
SILENCE_SECONDS = SILENT_BEATS * HEARTBEAT_SECONDS
SLOWEST_HEARTBEAT = 30.0  # some routers forget a connection after a minute
MAX_SLOTS = 16
LONGEST_NAME = 64  # of a device

DIALLING = (
    ("grpc.enable_http_proxy", 0),  # the certificate was fetched directly, so go the same way
    ("grpc.use_local_subchannel_pool", 1),  # a new channel is a new socket, with no backoff of its own
    ("grpc.service_config_disable_resolution", 1),
)
MESSAGE_LIMITS = (
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.max_send_message_length", MESSAGE_BYTES),
)


def signed_text(nonce: bytes, pin: bytes) -> bytes:
    return b"potluck sign-in 1\0" + pin + nonce


def release_text(pin: bytes) -> bytes:
    """What a member signs to get the agent's wheel. Only that coordinator ever sees the signature."""
    return b"potluck release 1\0" + pin


def device_id(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()[:16]


def pairing_code(pin: bytes, public_key: bytes) -> str:
    """80 bits of both keys. If both screens show the same code, nobody stands between them."""
    code = base64.b32encode(hashlib.sha256(b"potluck pairing 1\0" + pin + public_key).digest()[:10]).decode()
    return "-".join(code[start : start + 4] for start in range(0, 16, 4))


def mismatch(agent: int, coordinator: int) -> str | None:
    """Which side to upgrade, if their revisions differ."""
    if agent < coordinator:
        return (
            f"this agent speaks protocol {agent}, and the coordinator needs {coordinator}. "
            "Upgrade the agent, with `edge-agent upgrade`."
        )
    if coordinator < agent:
        return (
            f"this agent needs protocol {agent}, and the coordinator speaks {coordinator}. "
            "Ask the owner to upgrade the coordinator, or take its version with `edge-agent upgrade`."
        )
    return None
