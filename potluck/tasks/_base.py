"""What every task has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Mapping, NamedTuple, Protocol, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.counts import Counts
from potluck.data.dataset import Dataset
from potluck.data.options import LabelForm
from potluck.data.survey import Survey
from potluck.errors import PotluckError
from potluck.inputs.base import Inputs
from potluck.inputs.targets import Targets

if TYPE_CHECKING:
    from torch import Tensor


class Scores(NamedTuple):
    metrics: Mapping[str, float | None]
    # Too large to keep for every round, such as the confusion matrix.
    details: dict[str, Any] | None = None
    guessing: bool = False  # it does no better than a model that ignores its input


class Runner(Protocol):
    """A trained model, on the samples that a prediction is wanted for."""

    def tensors(self) -> Mapping[str, Tensor]: ...

    def output(self) -> Any: ...

    def continuation(self) -> str: ...


class Task:
    form: ClassVar[LabelForm]  # of its labels
    losses: ClassVar[tuple[str, ...]]  # the first is the default
    metrics: ClassVar[tuple[str, ...]]
    metric: ClassVar[str] = "loss"  # that decides the best round, by default
    # The kinds of inputs that it takes. Of those that the data and the model allow, it gets the first.
    takes: ClassVar[tuple[str, ...]] = ("text", "table", "arrays")
    generates: ClassVar[bool] = False  # it needs a model that writes text

    def __init__(self, inputs: Inputs, targets: Targets, loss: str) -> None:
        self.inputs, self.targets, self.loss_name = inputs, targets, loss

    @property
    def outputs(self) -> int:
        """For each sample."""
        return self.targets.size

    def default_arguments(self, model: str) -> dict[str, Any]:
        """For a built-in model, where its usual ones would not suit the task."""
        return {}

    def guessing_loss(self, survey: Survey) -> float | None:
        """A little under that of a model which ignores its input, if it is known."""
        return None

    def terms(self, batch: Dataset) -> float:
        """What the batch's mean loss has been divided by."""
        return len(batch)

    def offsets(self, y: NDArray[Any]) -> list[float] | None:
        """For `shifted`, on a device whose own data has these labels."""
        return None

    def shifted(self, output: Tensor, offsets: Sequence[float]) -> Tensor:
        """What a device trains on in place of the model's output."""
        return output

    def target(self, tensors: Mapping[str, Tensor], y: Tensor) -> Tensor:
        return y

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError

    def count(self, output: Tensor, target: Tensor) -> Counts:
        raise NotImplementedError

    def grids(self) -> Counts:
        """For the tallies whose keys follow from the data: fixed ones, which a secure sum needs."""
        return {}

    def scores(self, counts: Counts, loss: float) -> Scores:
        raise NotImplementedError

    def predict(self, runner: Runner) -> list[dict[str, Any]]:
        raise NotImplementedError

    def shaped(self, output: Tensor, samples: int) -> Tensor:
        if output.numel() != samples * self.outputs:
            raise PotluckError(
                f"the model gives shape {list(output.shape)} for a batch of {samples}. It must give "
                f"{[samples, self.outputs]}."
            )
        return output.reshape(samples, self.outputs)


def as_array(tensor: Tensor) -> NDArray[np.float64]:
    return np.asarray(tensor.detach().cpu().double().numpy())
