"""FedAvg in one process, with the agents' own training and codecs, for runs that only ask about accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from benchmarks.rig.rival_codecs import PowerSgd, eight_bits
from potluck.codecs import guide
from potluck.codecs.delta import add_changes, apply_delta, encode_delta, frame_delta, read_delta, residual_of
from potluck.codecs.projection import Projection, half_of
from potluck.codecs.replica import Replica
from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.job.recipe import Recipe
from potluck.job.spec import CompressionSpec
from potluck.models.layout import Weights
from potluck.secure.vectors import Residues, form_of
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan
from potluck.training.memory import Fit
from potluck.training.scoring import merged_scores


class Codec(NamedTuple):
    name: str  # one of ours, "secure" (its codec, with no masks), "8-bit" or "PowerSGD"
    setting: int | None = None  # a ratio, or a rank

    def __str__(self) -> str:
        return f"{self.name} {self.setting or ''}".strip()


@dataclass
class Simulation:
    recipe: Recipe
    parts: Sequence[Dataset]
    test: Dataset
    rounds: int
    codec: Codec

    def __post_init__(self) -> None:
        self._engine = LocalEngine(self.recipe, torch.device("cpu"))
        self._layout, self._master = self._engine.layout, self._engine.first_weights()
        self._published = Replica(self._layout, self._engine.first_weights())
        self._shares = [len(part) / sum(map(len, self.parts)) for part in self.parts]
        self._residuals: list[Weights] = [{} for _ in self.parts]
        self._states: list[Weights] = [{} for _ in self.parts]
        self._buffers: list[Weights] = []
        self._guide = b""
        self._power, self._bytes = PowerSgd(self.codec.setting or 1), 0.0

    def run(self) -> Iterator[int]:
        """Gives each round's number as it ends."""
        for number in range(1, 1 + self.rounds):
            ways = {"8-bit": self._rivals, "PowerSGD": self._rivals, "secure": self._projected}
            ways.get(self.codec.name, self._ours)(number)
            self._done = number
            yield number

    @property
    def times_fewer(self) -> float:
        return 2 * self._layout.travelling_bytes * self._done / self._bytes

    def score(self, metric: str) -> float | None:
        score = self._engine.evaluate(self._master, Blocks.of(self.test), Fit())
        return merged_scores(self.recipe, [score]).value(metric)

    def _train(self, device: int, number: int, start: Weights, residual: Weights | None) -> Weights:
        progress, seed = ((number - 1) / self.rounds, number / self.rounds), self.recipe.seed
        plan = Plan(spec=self.recipe.train, seed=hash((seed, number, device)) % 2**32, progress=progress)
        _, changes, self._states[device] = self._engine.train(
            start, Blocks.of(self.parts[device]), plan, self._states[device], lambda *_: True, residual
        )
        self._buffers.append({name: changes.get(name, start[name]) for name in self._layout.names("buffer")})
        return changes

    def _average_buffers(self) -> None:
        for name in self._layout.names("buffer"):
            each = torch.stack([buffers[name].float() for buffers in self._buffers])
            self._master[name].copy_(torch.tensordot(torch.tensor(self._shares), each, 1))
        self._buffers.clear()

    def _ours(self, number: int) -> None:
        layout, version = self._layout, number - 1
        for device, share in enumerate(self._shares):
            changes = self._train(device, number, self._published.weights, self._residuals[device])
            update = encode_delta(layout, changes, version, *self.codec, seed=number)
            add_changes(self._master, read_delta(layout, update, version, "parameter"), share)
            self._residuals[device] = residual_of(layout, changes, update, version)
            self._bytes += len(update) / len(self.parts)
        self._average_buffers()
        self._bytes += len(self._published.follow(self._master, number, *self.codec))

    def _projected(self, number: int) -> None:
        layout, devices, published = self._layout, len(self.parts), self._published.weights
        plan = guide.Plan.of(layout, CompressionSpec(ratio=self.codec.setting))
        shared = guide.Guide.load(layout, self._guide) if self._guide else guide.Guide.first(layout, plan)
        projection, total = Projection(layout, shared), None
        for device, part in enumerate(self.parts):
            changes = self._train(device, number, published, half := half_of(self._residuals[device]))
            add_changes(changes, half.items(), 1.0)
            vector = projection.encode(changes, published, len(part))
            self._residuals[device] = {name: changes[name] for name in layout.names("parameter")}
            (total := total or Residues(form_of(vector), devices)).add(vector)
        assert total
        mean = dict(projection.mean(total.signed(), sum(map(len, self.parts))))
        update = frame_delta(0, projection.as_update(mean, published))
        apply_delta(layout, self._master, read_delta(layout, update, 0))
        self._buffers.clear()
        self._bytes += len(total.packed()) + len(self._guide)
        self._guide = projection.next_guide(total.signed(), devices, mean).dump()
        self._bytes += len(self._published.follow(self._master, number, "auto", None))

    def _rivals(self, number: int) -> None:
        """As in hivemind, PowerSGD feeds its error back, and 8-bit does not."""
        changes = [self._train(device, number, self._master, None) for device in range(len(self.parts))]
        self._average_buffers()
        self._bytes += 2 * sum(self._master[name].nbytes for name in self._layout.names("buffer"))
        for name in self._layout.names("parameter"):
            if self.codec.name == "8-bit":
                arrived = torch.stack([eight_bits(one[name])[0] for one in changes])
                mean, size = eight_bits(torch.tensordot(torch.tensor(self._shares), arrived, 1))
            else:
                owed = [
                    one[name] + left.get(name, 0) for one, left in zip(changes, self._residuals, strict=True)
                ]
                mean, size = self._power.mean(name, owed, self._shares)
                for left, tensor in zip(self._residuals, owed, strict=True):
                    left[name] = tensor - mean
            self._master[name] += mean
            self._bytes += 2 * size
