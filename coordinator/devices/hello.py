"""Checks a device's first message."""

from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf.json_format import MessageToDict
from grpc import StatusCode

from coordinator.devices.links import Refusal
from coordinator.jobs.offers import is_usable
from coordinator.registry.tables import DeviceRow
from potluck.text import printable
from potluck.transport import protocol
from protos.v1.device_pb2 import Hello

_HELLO_BYTES = 256 * 1024


def verified_device(hello: Hello, nonce: bytes, pin: bytes) -> DeviceRow:
    if advice := protocol.mismatch(hello.protocol, protocol.REVISION):
        raise Refusal(StatusCode.FAILED_PRECONDITION, advice)
    least = hello.purpose == Hello.PURPOSE_WORK
    if hello.ByteSize() > _HELLO_BYTES or not least <= len(hello.hardware.accelerators) <= protocol.MAX_SLOTS:
        limits = f"{_HELLO_BYTES} bytes and 1 to {protocol.MAX_SLOTS} accelerators"
        raise Refusal(StatusCode.INVALID_ARGUMENT, f"a device may describe itself with {limits}.")
    try:
        Ed25519PublicKey.from_public_bytes(hello.public_key).verify(
            hello.signature, protocol.signed_text(nonce, pin)
        )
    except (InvalidSignature, ValueError):
        raise Refusal(StatusCode.PERMISSION_DENIED, "the device's signature is wrong.") from None
    device_id = protocol.device_id(hello.public_key)
    hardware = _cleaned(MessageToDict(hello.hardware, always_print_fields_with_no_presence=True))
    hardware["memory"] = hello.hardware.memory  # protobuf's JSON gives 64-bit numbers as text
    for described, accelerator in zip(hardware["accelerators"], hello.hardware.accelerators, strict=True):
        described["memory"] = accelerator.memory
    return DeviceRow(
        id=device_id,
        public_key=hello.public_key,
        name=_shortened(printable(hello.name)) or device_id,
        hardware=hardware,
        ephemeral=hello.ephemeral,
        offers={
            printable(offer.name, 64): {
                "samples": offer.samples,
                "shape": list(offer.shape),
                "kind": offer.kind or "arrays",
            }
            for offer in filter(is_usable, hello.offers)
        },
    )


def _shortened(name: str) -> str:
    return name if len(name) <= protocol.LONGEST_NAME else f"{name[: protocol.LONGEST_NAME - 1]}\u2026"


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return printable(value, 100) if isinstance(value, str) else value
