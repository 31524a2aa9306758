"""A home holds only what we made, as far as we are concerned."""

import pytest

from edge_agent.data.cache import Cache
from edge_agent.data.offers import LocalData
from edge_agent.home import AgentHome
from edge_agent.work.outbox import Outbox
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from protos.v1.device_pb2 import Blob


def plant(folder, *names):
    for path in (paths := [folder / name for name in names]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return lambda: [path.read_text() for path in paths] == ["mine"] * len(paths)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(
            (AgentHome, name)
            for name in ("cache/a", "outbox/a", "settings.json", "stop", "lock", "device.key")
        ),
        *((CoordinatorHome, name) for name in ("blobs/incoming/a", "registry.db", "server.json", "lock")),
    ],
)
def test_a_folder_that_uses_one_of_our_names_is_not_taken_for_a_home(tmp_path, kind, name):
    intact = plant(tmp_path, name)
    assert not kind(tmp_path).in_use
    with pytest.raises(PotluckError, match="of its own"), kind(tmp_path).occupied():
        pass
    assert intact() and not (tmp_path / "home.json").exists()


def test_the_agent_deletes_only_what_it_made(tmp_path):
    with (home := AgentHome(tmp_path)).occupied():
        inside = ("", "blobs/", "jobs/", "fetched/")
        own = [f"cache/{part}{name}" for part in inside for name in ("thesis.tmp", "notes/a.txt")]
        intact = plant(tmp_path, *own, "outbox/letter.tmp", "outbox/site.header", "notes.txt")
        cache, outbox = Cache(home.cache, limit=0), Outbox(home.outbox)
        LocalData({}, home.cache / "fetched")
        cache.make_room()
        outbox.sweep()
        made = (
            cache.path(Blob(sha256=bytes(32))),
            cache.job_folder("a" * 64, 0) / "replica-1",
            outbox.update(1),
        )
        for path in made:
            path.touch()
        home.forget()
    assert intact() and not any(path.exists() for path in made)


def test_the_coordinator_keeps_the_files_of_a_folder_that_it_serves_in(federation):
    with CoordinatorHome(federation.home).occupied():
        intact = plant(federation.home, "scratch/thesis.txt", "blobs/.draft.tmp", "blobs/incoming/1-a.txt")
    assert federation.serve().server.stop() == 0 and intact()
