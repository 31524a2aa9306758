"""The home that the first release wrote, for tests that need one with a history and no server."""

import json
import tarfile
from pathlib import Path

FIRST = Path(__file__).with_name("release-1.tar.gz")


def unpack(folder, archive=FIRST):
    """Gives what it is expected to hold."""
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-2] ^= 1
    path.write_bytes(content)
