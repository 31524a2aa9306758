"""Runs the coordinator, and appends every message that a device sends it to a file.

python -m tests.eavesdropping FILE serve ...
"""

import functools
import struct
import sys

import grpc

from coordinator.__main__ import main
from protos.v1 import device_pb2

HEAD = struct.Struct("<40sI")


def messages_in(content):
    while len(content) >= HEAD.size:
        kind, size = HEAD.unpack_from(content)
        yield getattr(device_pb2, kind.rstrip(b"\0").decode()).FromString(
            content[HEAD.size : HEAD.size + size]
        )
        content = content[HEAD.size + size :]


def noting(make_handler, file):
    def make(behaviour, request_deserializer, response_serializer):
        def deserialise(content):
            message = request_deserializer(content)
            file.write(HEAD.pack(type(message).__name__.encode(), len(content)) + content)
            return message

        return make_handler(behaviour, deserialise, response_serializer)

    return functools.wraps(make_handler)(make)


if __name__ == "__main__":
    with open(sys.argv.pop(1), "ab", buffering=0) as heard:
        for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            name = f"{kind}_rpc_method_handler"
            setattr(grpc, name, noting(getattr(grpc, name), heard))
        main()
