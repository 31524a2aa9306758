"""One class for each sample. For two classes, a model may give a single logit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.counts import Counts, Tally
from potluck.data.dataset import Dataset
from potluck.data.survey import Survey
from potluck.errors import PotluckError
from potluck.tasks._base import Runner, Scores, Task, as_array
from potluck.tasks._measures import MOST_RANKED, NO_SKILL, class_scores

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST_MATRIX = 200


class Classification(Task):
    form = "classes"
    losses = ("cross_entropy", "bce")
    metrics = ("accuracy", "auc", "f1", "precision", "recall")
    metric = "accuracy"

    @property
    def outputs(self) -> int:
        if self.loss_name == "bce" and self.targets.size > 2:
            raise PotluckError(
                f'[train] loss = "bce" is for two classes, and there are {self.targets.size}. Remove it.'
            )
        return 1 if self.loss_name == "bce" else self.targets.size

    def guessing_loss(self, survey: Survey) -> float | None:
        counts = np.array([n for n in survey.labels.counts.values() if n] if survey.labels else [])
        shares = (
            counts / counts.sum()
            if len(counts) and not self.targets.weights
            else np.ones(self.targets.size) / self.targets.size
        )
        return 0.97 * float(-(shares * np.log(shares)).sum()) or None

    def terms(self, batch: Dataset) -> float:
        return float(np.array(self.targets.weights)[batch.y].sum()) if self.targets.weights else len(batch)

    def offsets(self, y: NDArray[Any]) -> list[float] | None:
        """With these added to the logits, a device has no reason to pull the model towards its own classes.

        This is logit adjustment (Menon et al., 2021), from the device's shares of the classes to the job's.
        """
        if not self.targets.shares:
            return None
        expected = len(y) * np.array(self.targets.shares)
        return [
            float(offset)
            for offset in np.log(0.99 * np.bincount(y, minlength=len(expected)) / expected + 0.01)
        ]

    def shifted(self, output: Tensor, offsets: Sequence[float]) -> Tensor:
        logits = self._logits(output, len(output))
        return logits + logits.new_tensor([*offsets, *[0.0] * (logits.size(1) - len(offsets))])

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        from torch.nn import functional

        logits, weights = self._logits(output, len(target)), self.targets.weights
        padded = logits.new_tensor(weights + [1.0] * (logits.size(1) - len(weights))) if weights else None
        return functional.cross_entropy(logits, target, padded)

    def count(self, output: Tensor, target: Tensor) -> Counts:
        logits, size = as_array(self._logits(output, len(target))), self.targets.size
        actual = target.cpu().numpy()
        # An owner's model may have spare outputs. They all count as one wrong answer.
        counts = {"confusion": Tally.of(self._cells(actual, logits.argmax(axis=1).clip(max=size)))}
        if size <= MOST_RANKED:
            ranked = np.arange(size == 2, size)
            counts["ranks"] = Tally.histogram(_log_odds(logits)[:, ranked], actual[:, None] == ranked)
        return counts

    def grids(self) -> Counts:
        size, classes = self.targets.size, np.arange(self.targets.size)
        if size <= _LARGEST_MATRIX:
            cells = np.arange(size * (size + 1))
        else:
            cells = self._cells(np.tile(classes, 2), np.append(classes, np.roll(classes, 1)))
        grids = {"confusion": Tally.grid(cells)}
        if size <= MOST_RANKED:
            grids["ranks"] = Tally.histogram_grid(size - (size == 2), -float(np.log(max(1, size - 1))))
        return grids

    def _cells(self, actual: NDArray[Any], predicted: NDArray[Any]) -> NDArray[Any]:
        """Of a matrix that is too large to show, a mistake counts in the last column and the last row."""
        size = self.targets.size
        if size > _LARGEST_MATRIX:
            wrong = actual != predicted
            named = predicted[wrong & (predicted < size)]
            actual = np.append(actual, np.full(len(named), size))
            predicted = np.append(np.where(wrong, size, predicted), named)
        return np.asarray(actual * (size + 1) + predicted)

    def scores(self, counts: Counts, loss: float) -> Scores:
        size, (keys, numbers, _) = self.targets.size, counts["confusion"]
        rows, columns = np.divmod(keys, size + 1)
        hits, predicted, actual = (
            Tally(places, values).dense(size)
            for places, values in ((rows, numbers * (rows == columns)), (columns, numbers), (rows, numbers))
        )
        means, details = class_scores(
            self.targets.class_names, hits, predicted, actual, predicted + actual > 0
        )
        if size <= _LARGEST_MATRIX:
            details["confusion"] = (
                counts["confusion"].dense(size * (size + 1)).reshape(size, -1)[:, :size].astype(int).tolist()
            )
        total, auc = actual.sum(), counts["ranks"].auc() if "ranks" in counts else None
        usual = actual.max() / total
        lucky = usual + 2 * np.sqrt(usual * (1 - usual) / total)
        guessing = (
            usual < 1
            and hits.sum() / total <= min(lucky, usual + 0.1)
            and (auc or 0) <= NO_SKILL + (lucky - usual)
        )
        return Scores({"accuracy": hits.sum() / total, "auc": auc, **means}, details, bool(guessing))

    def predict(self, runner: Runner) -> list[dict[str, Any]]:
        output, names = runner.output(), self.targets.class_names
        chances = as_array(self._logits(output, len(output))[:, : len(names)].double().softmax(1))
        return [
            {"label": names[row.argmax()], "probabilities": dict(zip(names, row.tolist()))} for row in chances
        ]

    def _logits(self, output: Tensor, samples: int) -> Tensor:
        from torch.nn import functional

        size = self.targets.size
        if size == 2 and output.numel() == samples:  # with a 0 beside it, cross-entropy is the binary loss
            return functional.pad(output.reshape(samples, 1), (1, 0))
        if output.dim() != 2 or len(output) != samples:
            raise PotluckError(
                f"the model gives shape {list(output.shape)} for a batch of {samples}. It must give "
                f"{[samples, size]}."
            )
        if output.size(1) < size:
            raise PotluckError(
                f"the label {size - 1} is out of range: the model has {output.size(1)} outputs, "
                f"for the labels 0 to {output.size(1) - 1}. Give it {size}."
            )
        return output


def _log_odds(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of each class against the rest. Unlike probabilities, these stay apart near certainty."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    terms, top = np.exp(shifted), np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
    others = np.where(top, 0, terms).sum(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.maximum(np.where(top, others, others + 1 - terms), 1e-300)))
