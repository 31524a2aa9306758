"""This device's copy of the published model, and the file that it outlasts a restart in."""

from __future__ import annotations

import contextlib
import math
import time
from pathlib import Path
from typing import Callable

from potluck.codecs.replica import Replica
from potluck.errors import Code, MalformedError, PotluckError
from potluck.models.layout import Layout, Weights
from potluck.models.weights import cache_weights, load_weights
from protos.v1 import worker_pb2


class KeptReplica:
    def __init__(self, layout: Layout, folder: Path, first_weights: Callable[[], Weights]) -> None:
        """With none saved, it is the model as built here. Its hash shows whether that is the job's."""
        self._layout, self._folder = layout, folder
        self._unsaved, self._saved_at = False, -math.inf
        self._replica: Replica | None = None
        for path in folder.glob("replica-*"):
            with contextlib.suppress(MalformedError, ValueError):
                if layout.fits(weights := load_weights(path)):
                    self._replica = Replica(layout, weights, int(path.name.split("-")[1]))
        self._replica = self._replica or Replica(layout, first_weights())
        self.described = worker_pb2.Replica(version=self._replica.version, hash=self._replica.hash())

    @property
    def weights(self) -> Weights:
        return self._replica.weights if self._replica else {}

    def sync(self, request: worker_pb2.Sync) -> None:
        """Afterwards there is either the requested version, bit for bit, or no replica at all."""
        replica = None if request.snapshot else self._replica
        self._replica, self.described = None, worker_pb2.Replica()
        if request.snapshot:
            replica = Replica(self._layout, load_weights(Path(request.snapshot)), request.snapshot_version)
            if not self._layout.fits(replica.weights):
                raise PotluckError(
                    "the job's model differs from the one that this version builds. Upgrade Potluck.",
                    Code.NEEDS_UPGRADE,
                )
        if replica is None:
            return
        try:
            for path in request.deltas:
                with open(path, "rb") as file:
                    replica.apply(file, replica.version + 1)
        except MalformedError:
            return
        if (replica.version, replica.hash()) != (request.version, request.hash):
            return
        self._replica, self._unsaved = replica, True
        self.described = worker_pb2.Replica(version=request.version, hash=request.hash)
        if request.snapshot:
            self.save()

    def save(self, unless_within: float = 0.0) -> None:
        if not (self._unsaved and self.weights) or time.monotonic() - self._saved_at < unless_within:
            return
        saved = self._folder / f"replica-{self.described.version}"
        cache_weights(saved, self.weights)
        self._unsaved, self._saved_at = False, time.monotonic()
        for older in set(self._folder.glob("replica-*")) - {saved}:
            older.unlink()
