"""Runs the coordinator, and appends every message that a device sends it to a file.

python -m tests.eavesdropping FILE serve ...
"""

import functools
import sys

import grpc

from coordinator.__main__ import main


def noting(make_handler, file):
    def make(behaviour, request_deserializer, response_serializer):
        def deserialise(content):
            file.write(content + b"\n")
            return request_deserializer(content)

        return make_handler(behaviour, deserialise, response_serializer)

    return functools.wraps(make_handler)(make)


if __name__ == "__main__":
    with open(sys.argv.pop(1), "ab", buffering=0) as heard:
        for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            name = f"{kind}_rpc_method_handler"
            setattr(grpc, name, noting(getattr(grpc, name), heard))
        main()
