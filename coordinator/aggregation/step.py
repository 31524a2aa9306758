"""A job's model in memory, and the step that a round takes it."""

import hashlib
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator.aggregation import messages
from coordinator.aggregation.arrival import measure, norms
from coordinator.aggregation.buffers import mean_buffers
from coordinator.aggregation.messages import Reply, Stepped
from coordinator.aggregation.reading import add_updates
from coordinator.aggregation.screening import Reference, screen
from coordinator.aggregation.strategies import is_own, is_plain_mean
from coordinator.aggregation.unmasked import decode_sum
from coordinator.aggregation.update import Update
from coordinator.aggregation.weighting import coefficients, shares
from potluck.codecs.replica import Replica
from potluck.errors import DivergedError, MalformedError
from potluck.files import naming
from potluck.models.layout import Weights
from potluck.models.weights import load_weights, weight_pieces

if TYPE_CHECKING:
    from coordinator.aggregation.combine import Combiner


class ModelState:
    """After an error it is half changed, and must be loaded again."""

    def __init__(self, job: messages.Open) -> None:
        self._job, self.layout = job, job.layout
        self.version = 0
        self.master: Weights = {}
        self._strategy_state: Weights = {}
        self.published: Replica | None = None

    def change(self, settings: messages.Settings) -> None:
        self._job = self._job.model_copy(update=dict(settings))

    def load(self, whole: messages.Load) -> None:
        self.master, self._strategy_state, self.published = {}, {}, None  # to make room
        self.version, self.master = whole.version, load_weights(whole.master)
        if whole.strategy_state:
            self._strategy_state = load_weights(whole.strategy_state)
        if whole.published:
            self.published = Replica(self.layout, load_weights(whole.published), whole.version)

    def replay(self, logged: messages.Replay) -> None:
        self._combine(logged.updates, logged.coefficients)
        if self.published and logged.delta:
            with logged.delta.open("rb") as delta:
                self.published.apply(delta, self.version)
        else:
            self.published = None

    def device_config(self, asked: messages.Configure) -> dict[str, float]:
        """Flower's own strategies need no model for this."""
        return self._combiner(asked.round, is_own(self._job.spec)).device_config(asked.devices)

    def unmask(self, asked: messages.Unmask) -> Reply:
        """It changes nothing."""
        assert self.published
        try:
            files = decode_sum(asked, self.layout, self._job.recipe, self.published.weights, self.version)
            written = {name: _write(asked.folder / name, [content]) for name, content in files.items()}
            return Reply(norms=measure(self.layout, asked.folder / "update", self.version), written=written)
        except (MalformedError, DivergedError) as error:
            return Reply(absurd=str(error))

    def step(self, asked: messages.Step) -> Reply:
        assert self.published
        spec, recipe = self._job.spec, self._job.recipe
        reference = Reference(*norms(self.layout, self.master.items()), asked.update_norm, asked.peak_norm)
        # Clipping bounds a private job's updates. Judging them by each other would tell on them.
        rejected = {} if spec.noise_level == "device" else screen(asked.updates, reference, recipe)
        updates = [update for update in asked.updates if update.assignment not in rejected]
        if len(updates) < asked.min_updates:
            return Reply(rejected=rejected)
        if not self._combine(updates, weights := coefficients(updates, recipe, self.version)):
            return Reply(rejected=rejected)
        codec = recipe.compression
        delta = self.published.follow(self.master, self.version, codec.codec, codec.ratio)
        stepped = Stepped(
            coefficients=weights,
            published_hash=self.published.hash().hex(),
            update_norm=statistics.median_high(update.norm for update in updates),
            train_loss=statistics.fmean(
                [update.loss for update in updates], shares([u.samples for u in updates], recipe)
            ),
        )
        return Reply(
            rejected=rejected, stepped=stepped, written={"delta": _write(asked.folder / "delta", [delta])}
        )

    def write(self, asked: messages.Write) -> dict[str, str]:
        parts = {"master": self.master}
        if asked.whole:
            assert self.published
            parts.update(published=self.published.weights, strategy_state=self._strategy_state)
        return {
            name: _write(asked.folder / name, weight_pieces(part)) for name, part in parts.items() if part
        }

    def _combine(self, updates: Sequence[Update], weights: Sequence[float]) -> bool:
        """False if the strategy gives no result."""
        if is_plain_mean(self._job.spec):
            add_updates(self.master, updates, weights, self.layout)
            self.master.update(mean_buffers(self.layout, self.master, updates, weights))
        elif combined := self._combiner(self.version + 1, True).combine(updates, weights):
            self.master, self._strategy_state = combined
        else:
            return False
        self.version += 1
        return True

    def _combiner(self, number: int, with_model: bool) -> "Combiner":
        from coordinator.aggregation.combine import Combiner  # Flower takes a second to load

        master, state = (self.master, self._strategy_state) if with_model else ({}, {})
        # An owner's strategy may change its arrays in place even while it only configures a round.
        state = {key: tensor.clone() for key, tensor in state.items()} if is_own(self._job.spec) else state
        return Combiner(self._job.spec, self.layout, number, master, state, self._job.scratch)


def _write(path: Path, pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    with naming(path), path.open("wb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
    return digest.hexdigest()
