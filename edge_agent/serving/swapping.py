"""Takes up a model that has been replaced on disk. A request keeps the one that it began with."""

from __future__ import annotations

import gc
import logging
import time
from typing import Literal

from edge_agent.serving.model import Loader
from potluck.errors import PotluckError
from potluck.inference import weights_file

log = logging.getLogger(__name__)

_SETTLING_SECONDS = 0.2


class NewestModel:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._tried = self._stamp()
        self.model = loader.load()

    def refresh(self) -> Literal["taken", "refused"] | None:
        """Says what became of a replacement, if there was one."""
        if (stamp := self._stamp()) == self._tried:
            return None
        time.sleep(_SETTLING_SECONDS)  # a copy may still be under way
        if self._stamp() != stamp:
            return None
        self._tried = stamp
        gc.collect()  # a model has cycles, and there may be room for only two
        try:
            fresh = self._loader.load()
            if fresh.interface != self.model.interface:
                raise PotluckError(
                    f"{self._loader.path} now has other inputs, outputs or classes, which clients could "
                    "misread. Start this command again to use it."
                )
        except PotluckError as error:
            if self._stamp() != stamp:
                return None
            log.warning("keeping the model of round %d: %s", self.model.round, error)
            return "refused"
        # A file that was written over meanwhile may have been read as half of each. One that was renamed
        # over was not, and a job that trains fast must not outrun us for ever.
        if (now := self._stamp()) != stamp and now[:1] == stamp[:1]:
            return None
        self.model = fresh
        log.info("took up the model of round %d", fresh.round)
        return "taken"

    def _stamp(self) -> tuple[int, ...]:
        try:
            found = weights_file(self._loader.path).stat()
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
