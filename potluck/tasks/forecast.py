"""The next rows of a log, from those before them."""

from __future__ import annotations

from typing import Any

from potluck.inputs.series import SeriesInputs
from potluck.tasks._base import Runner, as_array
from potluck.tasks.regression import Regression


class Forecast(Regression):
    takes = ("series",)
    inputs: SeriesInputs

    @property
    def outputs(self) -> int:
        return self.inputs.horizon * self.targets.size

    def predict(self, runner: Runner) -> list[dict[str, Any]]:
        """A value for each row ahead, or a list of them if several columns are forecast."""
        output, size = runner.output(), self.targets.size
        values = self.targets.unscaled(as_array(self.shaped(output, len(output))))
        return [{"value": (row.reshape(-1, size) if size > 1 else row).tolist()} for row in values]
