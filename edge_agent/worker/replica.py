"""This device's copy of the published model."""

from __future__ import annotations

import contextlib
import math
import time
from pathlib import Path

from potluck.codecs.delta import apply_delta, decode_delta
from potluck.errors import Code, MalformedError, PotluckError
from potluck.models.layout import Layout, Weights
from potluck.models.weights import cache_weights, hash_weights, load_weights
from protos.v1 import worker_pb2


class Replica:
    def __init__(self, layout: Layout, folder: Path) -> None:
        self._layout, self._folder = layout, folder
        self.weights: Weights = {}
        self.described = worker_pb2.Replica()
        self._unsaved, self._saved_at = False, -math.inf
        for path in folder.glob("replica-*"):
            with contextlib.suppress(MalformedError, ValueError):
                weights = load_weights(path)
                if layout.fits(weights):
                    self.described = worker_pb2.Replica(
                        version=int(path.name.split("-")[1]), hash=hash_weights(weights)
                    )
                    self.weights = weights

    def start_from(self, weights: Weights) -> None:
        """If these are not the job's first model after all, their hash shows it."""
        self.weights, self.described = weights, worker_pb2.Replica(version=0, hash=hash_weights(weights))

    def sync(self, request: worker_pb2.Sync) -> None:
        """Afterwards there is either the requested version, bit for bit, or no replica at all."""
        weights, version = self.weights, self.described.version
        self.weights, self.described = {}, worker_pb2.Replica()
        if request.snapshot:
            weights = load_weights(Path(request.snapshot))
            if not self._layout.fits(weights):
                raise PotluckError(
                    "the job's model differs from the one that this version builds. Upgrade Potluck.",
                    Code.NEEDS_UPGRADE,
                )
        try:
            for base, path in enumerate(request.deltas, start=version):
                with open(path, "rb") as file:
                    apply_delta(self._layout, weights, decode_delta(self._layout, file, base))
        except MalformedError:
            return
        if hash_weights(weights) != request.hash:
            return
        self.weights, self.described = weights, worker_pb2.Replica(version=request.version, hash=request.hash)
        self._unsaved = True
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
