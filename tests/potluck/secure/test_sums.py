"""What goes into a secure sum beside the update comes out as it would with no masks."""

import numpy as np
import pytest

from potluck.data.blocks import Blocks
from potluck.data.merging import merge
from potluck.errors import MalformedError
from potluck.secure import surveys
from potluck.secure.figures import common_form, figures_of, report_of
from potluck.secure.vectors import Shape, form_of
from potluck.training.memory import Fit
from potluck.training.reading import survey_files
from potluck.training.scoring import merged_scores
from protos.v1.device_pb2 import Report
from tests.jobs import Job, fitter, table
from tests.sums import added

CHANCE = np.random.default_rng(0)
X = CHANCE.normal(size=(1500, 3)).round(5)
NOISY = X + CHANCE.normal(size=X.shape)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ({"y": NOISY.argmax(1)}, None),
        ({"y": (NOISY[:, 0] > 0).astype(int)}, None),
        (
            {"y": np.argsort(np.argsort(NOISY[:, 0])) // 6},
            "classification",
        ),  # too many for a matrix or an AUC
        ({"p": (NOISY[:, 0] > 0).astype(int), "q": (NOISY[:, 1] > 1).astype(int)}, "multilabel"),
        ({"y": 1e6 + 1e4 * NOISY[:, 0]}, None),
        ({}, "reconstruction"),
    ],
)
def test_scores_counts_and_the_loss(tmp_path, labels, task):
    path = table(tmp_path / "a.csv", a=X[:, 0], b=X[:, 1], c=X[:, 2], **labels)
    job = Job(path, task=task, **({"label": list(labels)} if labels else {})).train()
    parts = [job.data.take(rows) for rows in np.split(np.argsort(X[:, 0]), [7, 250])]
    scores = [job.engine.evaluate(job.weights, Blocks.of(part), Fit()) for part in parts]
    reports = [
        Report(samples=10 * n, trained=20 * n, steps=n, completed=1, train_loss=n, holdout=score)
        for n, score in enumerate(scores, 1)
    ]
    report, weight = report_of(added([figures_of(one, job.recipe) for one in reports]), 3, job.recipe)
    assert (weight, report.trained, report.train_loss) == (60, 120, pytest.approx(14 / 6))
    ours, plain = merged_scores(job.recipe, [report.holdout]), merged_scores(job.recipe, scores)
    assert ours.loss == pytest.approx(plain.loss) and ours.details == plain.details
    expected = {name: value for name, value in plain.all.items() if name != "auc" or task != "classification"}
    assert ours.all == {n: pytest.approx(v, abs=0.003 if n == "auc" else None) for n, v in expected.items()}
    with pytest.raises(MalformedError, match="masks did not cancel"):
        report_of(added([figures_of(one, job.recipe) for one in reports]), 4, job.recipe)


def test_a_score_that_too_few_have_stays_out_of_the_sum():
    usual = {"work": Shape(5, 152), "score": Shape(3, 152)}
    forms = [{**usual, "score/metric/own": Shape(1, 152)}, usual, usual, {"work": Shape(9, 152)}]
    assert common_form(forms) == usual and common_form(forms[1:]) == {"work": usual["work"]}


@pytest.mark.parametrize("labels", [lambda n: ["Yes", "no", "no"] * 10 * n, lambda n: np.arange(30 * n) / 7])
def test_a_tables_sums(tmp_path, labels):
    paths = [
        table(
            tmp_path / f"{n}.csv",
            **{("size", "Size", "SIZE")[n - 1]: 1e9 + CHANCE.normal(n, 1e-2, 30 * n)},
            town=["p", f"q{n}", ""] * 10 * n,
            label=labels(n),
        )
        for n in (1, 2, 3)
    ]
    told = [survey_files([path], fitter().options).for_others(True, True) for path in paths]
    outlines = [surveys.outline(one) for one in told]
    for one in outlines:
        numbers = one.model_dump_json(exclude_defaults=True, exclude={"shape", "samples"})
        assert one.samples == 1 and not any(f":{digit}" in numbers for digit in "23456789")
    template = merge(outlines, [])
    vectors = [surveys.sums_of(one, template) for one in told]
    assert form_of(vectors[0]) == form_of(surveys.sums_of(template, template))
    ours, plain = surveys.filled(template, added(vectors), 3), merge(told, [])
    assert (ours.samples, ours.labels.counts) == (180, plain.labels.counts)
    assert [column.empty for column in ours.columns] == [column.empty for column in plain.columns]
    # Each q is one device's, which has 10, 20 or 30 of it. Only that they share the rest is known.
    assert ours.columns[1].categories == {"p": 60, "": 60, "q1": 20, "q2": 20, "q3": 20}
    moments = [[*one.columns[0].moments, *one.labels.moments] for one in (ours, plain)]
    for mine, theirs in zip(*moments, strict=True):
        assert (mine.count, mine.mean, mine.spread) == pytest.approx(
            (theirs.count, theirs.mean, theirs.spread)
        )
        assert mine.squares == pytest.approx(theirs.squares, rel=1e-6)
