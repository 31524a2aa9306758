import os

from edge_agent.data.cache import Cache
from protos.v1.device_pb2 import Blob


def test_what_was_unused_for_longest_goes_first_and_what_is_in_use_stays(tmp_path):
    cache = Cache(tmp_path, limit=350)
    paths = [cache.path(Blob(sha256=bytes([n]) * 32)) for n in range(3)]
    folder = cache.job_folder("a" * 64, 0)
    for path in (*paths, folder / "replica-1"):
        path.write_bytes(bytes(100))
    for age, path in enumerate([paths[0], folder, paths[1], paths[2]]):
        os.utime(path, (age, age))
    with cache.using([paths[0]]):
        cache.make_room(coming=100)
    assert [path.exists() for path in (*paths, folder)] == [True, False, True, False]
