"""Holds each round of a job with noise against the ledger: before it trains, and before its update leaves."""

from __future__ import annotations

from collections import defaultdict

from edge_agent.budget import Ledger, Marks
from edge_agent.data.offers import LocalData
from edge_agent.threads import in_daemon_thread
from potluck.job.recipe import AnyRecipe, noise_level
from potluck.privacy.accounting import Steps
from protos.v1.device_pb2 import Assignment, Report


class Charges:
    """A `quote` is the worker's, for a round of DP-SGD."""

    def __init__(self, ledger: Ledger, data: LocalData) -> None:
        self._ledger, self._data = ledger, data
        self._paid: defaultdict[tuple[str, int], set[int]] = defaultdict(set)  # by job and slot

    async def check(self, assignment: Assignment, recipe: AnyRecipe, quote: str) -> None:
        """It also takes from the assignment a residual that holds steps which were never paid for."""
        paid = self._paid[assignment.job, assignment.slot]
        paid.discard(assignment.id)
        if noise_level(recipe) == "sample" and assignment.residual_from not in paid:
            assignment.residual_from = 0
        if price := _price(recipe, quote):
            await in_daemon_thread(
                lambda: self._ledger.check(assignment.job, recipe, self._marks(recipe), price)
            )

    async def pay(self, assignment: Assignment, recipe: AnyRecipe, quote: str, report: Report) -> None:
        if price := _price(recipe, quote):
            epsilon = await in_daemon_thread(
                lambda: self._ledger.charge(assignment.job, recipe, self._marks(recipe), price)
            )
            if epsilon is not None:
                report.epsilon = epsilon
        self._paid[assignment.job, assignment.slot].add(assignment.id)

    def _marks(self, recipe: AnyRecipe) -> Marks:
        return self._data.marks(recipe.local) if recipe.local else Marks()


def _price(recipe: AnyRecipe, quote: str) -> Steps | None:
    """None for a job that only clips, which is no more in the ledger than one with no [privacy]."""
    assert recipe.privacy
    if recipe.privacy.noise_multiplier == 0:
        return None
    if noise_level(recipe) == "sample":
        return Steps.model_validate_json(quote)
    return Steps.of_device(recipe.privacy.noise_multiplier or 0.0, 1)
