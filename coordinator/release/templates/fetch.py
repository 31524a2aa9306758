"""Gets the agent's wheel from the coordinator, checks it, and lets it install itself."""

import hashlib
import os
import runpy
import socket
import ssl
import sys
from pathlib import Path
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from google.protobuf.wrappers_pb2 import BytesValue  # it has the one field that a reply has

address = os.environ["POTLUCK_COORDINATOR"]
name, digest, pin, request = os.environ.pop("_POTLUCK_WHEEL").split()
host, _, port = address.rpartition(":")
socket.setdefaulttimeout(30)
try:
    certificate = ssl.get_server_certificate((host.strip("[]"), int(port))).encode()
except OSError as error:
    sys.exit(f"error: cannot reach {address}: {error}. Ask the owner whether the coordinator is running.")
key = x509.load_pem_x509_certificate(certificate).public_key()
if hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest() != pin:
    sys.exit(f"error: {address} is not the coordinator that made this file. Ask the owner for a new file.")

options = [("grpc.ssl_target_name_override", "potluck"), ("grpc.enable_http_proxy", 0)]
with grpc.secure_channel(f"dns:///{address}", grpc.ssl_channel_credentials(certificate), options) as channel:
    download: Any = channel.unary_stream("/potluck.v1.Release/DownloadWheel")
    replies = download(bytes.fromhex(request), timeout=900)
    try:
        content = b"".join(BytesValue.FromString(reply).value for reply in replies)
    except grpc.RpcError:
        sys.exit(f"error: {address} did not send the agent: {replies.details()}")
if hashlib.sha256(content).hexdigest() != digest:
    sys.exit("error: the agent that came does not have the hash in this file. Ask the owner for a new file.")

wheel = Path(__file__).with_name(name)
wheel.write_bytes(content)
sys.path.insert(0, str(wheel))
sys.argv.insert(1, str(wheel))
runpy.run_module("edge_agent.install.first_stage", run_name="__main__")
