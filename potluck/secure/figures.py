"""A report's counts, loss and scores as parts of a vector, and the cohort's report from their sum."""

from __future__ import annotations

from collections import Counter
from typing import Mapping, Sequence

import numpy as np

from potluck.counts import Counts, Tally, pack_counts, unpack_counts
from potluck.errors import MalformedError
from potluck.job.quantities import FEWEST_MACHINES
from potluck.job.recipe import AnyRecipe, Recipe
from potluck.secure.vectors import Form, Part, Vector
from protos.v1.device_pb2 import Report, Score

REAL, _COUNT = 152, 27  # magnitudes
_WORK, _SCORE, _TALLY, _METRIC = "work", "score", "score/tally/", "score/metric/"
_MOST_METRICS, _MOST_TIES = 30, 0.04


def weight_of(report: Report, recipe: AnyRecipe) -> float:
    """Served data is shuffled, so the part that a device did not get to is no reason to count it more."""
    if recipe.privacy and recipe.privacy.noise_level == "device":
        return 1.0
    return report.samples * (report.completed if recipe.served else 1.0)


def figures_of(report: Report, recipe: AnyRecipe) -> Vector:
    """The 1 shows whether the masks have come off."""
    noise, weight = recipe.privacy and recipe.privacy.noise_level, weight_of(report, recipe)
    amounts = (0, 0) if noise == "device" else (report.trained, report.steps)
    vector = {_WORK: Part.of_reals([1, weight, *amounts, 0 if noise else weight * report.train_loss], REAL)}
    if (score := report.holdout).samples and not noise:
        terms = score.terms or score.samples
        vector[_SCORE] = Part.of_reals([score.samples, terms, terms * score.loss], REAL)
        for name, value in sorted(score.metrics.items())[:_MOST_METRICS]:
            if abs(score.samples * value) < 1e25:
                vector[_METRIC + name[:40]] = Part.of_reals([score.samples * value], REAL)
        grids = _grids(recipe)
        for name, tally in unpack_counts(score.counts).items():
            vector[_TALLY + name] = (
                Part(_COUNT, tally.on(grids[name]).clip(max=2**_COUNT - 1).astype(np.int64))
                if name in grids
                else Part.of_reals(tally.values.tolist(), REAL)
            )
    return vector


def report_of(total: Mapping[str, Part], devices: int, recipe: AnyRecipe) -> tuple[Report, float]:
    """With the sum of the weights."""
    if _WORK not in total or len(total[_WORK].values) != 5 or total[_WORK].reals[0] != devices:
        raise MalformedError("the masks did not cancel")
    _, weight, trained, steps, loss = map(float, total[_WORK].reals)
    if not (all(0 <= amount < 1e15 for amount in (weight, trained, steps)) and abs(loss) <= 1e30 * weight):
        raise MalformedError("its counts or its loss are impossible")
    report = Report(
        samples=round(weight), trained=round(trained), steps=round(steps / devices), completed=1.0
    )
    report.train_loss = loss / weight if weight else 0.0
    if _SCORE in total:
        report.holdout.CopyFrom(_score(total, recipe))
    return report, weight


def has_scores(form: Form) -> bool:
    return _SCORE in form


def common_form(forms: Sequence[Form]) -> Form:
    """The commonest, and the scores that all who have any share, if those are enough to hide each other."""
    cores = Counter(tuple(sorted(i for i in form.items() if not i[0].startswith(_SCORE))) for form in forms)
    core, scorers = dict(cores.most_common(1)[0][0]), [form for form in forms if has_scores(form)]
    if len(scorers) < FEWEST_MACHINES:
        return core
    shared = {name: shape for name, shape in scorers[0].items() if all(f.get(name) == shape for f in scorers)}
    return {**shared, **core}


def _score(total: Mapping[str, Part], recipe: AnyRecipe) -> Score:
    samples, terms, loss = [*map(float, total[_SCORE].reals), 0.0, 0.0, 0.0][:3]
    if not (1 <= samples < 1e15 and terms > 0):
        raise MalformedError("its scores are impossible")
    score, grids = Score(samples=round(samples), terms=terms, loss=loss / terms), _grids(recipe)
    counts: Counts = {}
    for name, part in total.items():
        if name.startswith(_METRIC):
            score.metrics[name[len(_METRIC) :]] = float(sum(part.reals)) / samples
        elif (grid := grids.get(name[len(_TALLY) :])) and name.startswith(_TALLY):
            if len(part.values) != len(grid.keys) or part.values.min() < 0:
                raise MalformedError("its scores are impossible")
            tally = grid._replace(values=part.values.astype(np.float64))
            # Where the bins are too wide to rank by, there is no AUC rather than a wrong one.
            if grid.shift is None or (tally.auc(tie=1) or 0) - (tally.auc(tie=0) or 0) <= _MOST_TIES:
                counts[name[len(_TALLY) :]] = tally
        elif name.startswith(_TALLY):
            counts[name[len(_TALLY) :]] = Tally.sums([*map(float, part.reals)])
    score.counts = pack_counts(counts)
    return score


def _grids(recipe: AnyRecipe) -> Counts:
    return recipe.task.grids() if isinstance(recipe, Recipe) else {}
