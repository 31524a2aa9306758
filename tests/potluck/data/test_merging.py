"""A job that is fitted to what devices say of their own data."""

import numpy as np
import pytest

from coordinator.jobs.offers import survey_in
from potluck.data.merging import merge, with_test
from potluck.errors import Code, PotluckError
from potluck.training.reading import read_files, survey_files
from protos.v1.device_pb2 import Description
from tests.jobs import Job, fitter, table


def fitted(*paths, test=None, notices=None, **settings):
    made = fitter(**settings)
    told = [survey_files([path], made.options).for_others(True, True) for path in paths]
    merged = merge(told, [] if notices is None else notices)
    return made.fit(
        with_test(merged, survey_files([test], made.options)) if test else merged, len(paths)
    ).recipe


def test_sums_give_what_the_whole_data_gives(tmp_path):
    chance = np.random.default_rng(0)
    parts = [
        table(
            tmp_path / f"{n}.csv",
            a=1e9 + chance.normal(n, 1e4, 30 * n),
            b=["p", "q", "r"] * 10 * n,
            label=chance.normal(50, n, 30 * n),
        )
        for n in (1, 2, 3)
    ]
    apart, together = fitted(*parts), Job(parts).recipe
    for ours, theirs in (
        (apart.inputs.features[0], together.inputs.features[0]),
        (apart.targets, together.targets),
    ):
        assert [*ours.mean, *ours.spread] == pytest.approx([*theirs.mean, *theirs.spread])
    assert apart.inputs.features[1].categories == ["p", "q", "r"]


def test_what_few_rows_hold_stays_on_the_device(tmp_path):
    path = table(
        tmp_path / "a.csv", town=["york"] * 11 + ["zzyzx"] * 9, pay=[76543] + [""] * 19, label="ab" * 10
    )
    told = survey_files([path], fitter().options).for_others(True, False)
    assert "york" in (text := told.model_dump_json()) and "zzyzx" not in text and "76543" not in text
    assert told.labels.counts == {"a": 0, "b": 0}
    assert read_files([path], fitted(path)).data.x[:, 0].tolist() == [0] * 11 + [1] * 9


def test_a_column_that_few_devices_have_is_left_out_with_a_word(tmp_path):
    a = table(tmp_path / "a.csv", size=range(10), label="ab" * 5)
    b = table(tmp_path / "b.csv", id=range(10), Size=range(10), label="ab" * 5)
    assert fitted(a, b, notices=(notices := [])).inputs.column_names == ["size"] and notices[0].endswith(
        ": id"
    )


def test_a_test_set_gives_the_classes_and_the_devices_the_scale(tmp_path):
    own = table(tmp_path / "a.csv", size=[0, 4] * 6, label="aaab" * 3)
    recipe = fitted(
        own,
        test=table(tmp_path / "t.csv", size=[100, 200, 300], label="abc"),
        train={"class_weights": "balanced"},
    )
    assert (recipe.targets.names, recipe.inputs.features[0].mean) == (["a", "b", "c"], [2])
    assert recipe.targets.weights == pytest.approx([2 / 3, 2, 1])


def test_one_devices_numbers_are_not_mapped_onto_anothers_names(tmp_path):
    named = table(tmp_path / "a.csv", size=range(10), label=["dog", "cat"] * 5)
    numbered = table(tmp_path / "b.csv", size=range(10), label=[0, 1] * 5)
    with pytest.raises(PotluckError) as caught:
        read_files([numbered], fitted(named, numbered))
    assert caught.value.code == Code.NUMBERED_LABELS
    assert (
        read_files([numbered], fitted(named, numbered, classes=["dog", "cat"])).data.y.tolist() == [0, 1] * 5
    )


def test_unscaled_pixels_do_not_train_beside_scaled_ones(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 8), dtype=np.uint8)
    for name, x in {"bytes": pixels, "unit": pixels / 255, "wide": pixels * 1.0}.items():
        np.savez(tmp_path / f"{name}.npz", x=x, y=[0, 1, 0, 1])
    recipe = fitted(*sorted(tmp_path.iterdir()))
    assert len(read_files([tmp_path / "unit.npz"], recipe).data) == 4
    with pytest.raises(PotluckError, match="as 0 to 255, and the job's as 0 to 1"):
        read_files([tmp_path / "wide.npz"], recipe)


def test_a_column_that_the_job_ignores_is_never_surveyed(tmp_path):
    path = table(tmp_path / "a.csv", t=range(20), v=range(20), patient=["zzyzx"] * 20)
    options = fitter(label="v", time="t", window=3, horizon=1, ignore=["patient"]).options
    told = survey_files([path], survey_files([path], options).reading_alike(options))
    assert told.columns == [] and survey_in(Description(survey=told.model_dump_json())) == told
