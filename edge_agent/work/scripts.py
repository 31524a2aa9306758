"""Fetches what an owner's script needs, and says where it runs. The script itself fetches nothing."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Iterator

from edge_agent.code_records import Record, record_of
from edge_agent.data.cache import Cache
from edge_agent.data.offers import LocalData
from edge_agent.home import CONTENTS, AgentHome
from edge_agent.link.transfers import Transfers
from edge_agent.settings import paths_in
from potluck.errors import Code, PotluckError
from potluck.files import LEFTOVER, delete_named_like
from potluck.job.code import LARGEST_BUNDLE, Shipped
from potluck.job.flower_app import Config
from potluck.job.recipe import CodeRecipe
from potluck.units import format_size
from protos.v1.device_pb2 import Assignment, Blob
from protos.v1.worker_pb2 import Places


class Scripts:
    def __init__(self, home: AgentHome, cache: Cache, data: LocalData, node_config: Config) -> None:
        self._home, self._cache, self._data, self._node_config = home, cache, data, node_config
        self._running, self._environments = home.cache / "running", home.cache / "environments"
        with contextlib.suppress(OSError):  # on Windows, a script that has yet to end holds its folder
            delete_named_like(self._environments, LEFTOVER)
            delete_named_like(self._running, CONTENTS["cache/running"])

    @contextlib.contextmanager
    def using(self, recipe: CodeRecipe, folder: Path) -> Iterator[None]:
        with self._cache.using((self._cache.path(_blob(shipped)) for shipped in recipe.shipped), folder):
            yield

    def local_tensors(self, job: str) -> Path:
        return Record(self._home.own_code / job[:16]).local_tensors(0)

    async def fetch(
        self, recipe: CodeRecipe, assignment: Assignment, transfers: Transfers
    ) -> tuple[Path, Places]:
        """The code's archive, and the rest."""
        if recipe.bundle.size > 2 * LARGEST_BUNDLE:
            raise PotluckError("the job's code is past the limit. Upgrade Potluck.", Code.NEEDS_UPGRADE)
        bundle = await self._cache.fetch(_blob(recipe.bundle), transfers)
        names = [recipe.local] if recipe.local else self._data.sources if recipe.app else []
        offers = {name: self._data.named(name) for name in names}
        data = [path for paths in offers.values() for path in paths]
        data += paths_in(self._node_config).values() if recipe.app else ()
        if any(
            path.resolve() in (self._home.key_file.resolve(), *self._home.key_file.resolve().parents)
            for path in data
        ):
            raise PotluckError(
                "the data that is offered holds the agent's key, which no script may see. Offer less.",
                Code.UNREADABLE_DATA,
            )
        if recipe.data:
            if (size := 2 * recipe.data.size) > self._cache.limit:  # as it came, and unpacked
                raise PotluckError(
                    f"the job's data takes {format_size(size)}, "
                    f"and --cache-size is {format_size(self._cache.limit)}",
                    *(Code.CACHE_TOO_SMALL, size, self._cache.limit),
                )
            if not self._cache.path(_blob(recipe.data)).exists():
                self._cache.make_room(size)
            data.append(await self._cache.fetch(_blob(recipe.data), transfers, shard=True))
        record = record_of(self._home, assignment.job, assignment.job_name, recipe, bundle)
        return bundle, Places(
            data=map(str, data),
            running=str(self._running / f"{assignment.job[:16]}-{assignment.slot}"),
            environments=str(self._environments),
            record=str(record.folder),
            slot=assignment.slot,
            scratch_bytes=self._cache.limit // 2,
            rounds=assignment.rounds,
            linked={
                name.replace("--", "/"): str(paths[0]) for name, paths in offers.items() if not paths[1:]
            },
            node_config=json.dumps(self._node_config),
        )


def _blob(shipped: Shipped) -> Blob:
    return Blob(sha256=bytes.fromhex(shipped.sha256), size=shipped.size)
