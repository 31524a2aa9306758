"""New rows are read as the training data was, or the difference is named."""

import json
import warnings

import pytest

from edge_agent.cli.predicting import predict_all
from potluck.data.merging import merge
from potluck.data.options import Options
from potluck.errors import PotluckError
from potluck.inference import read_export
from potluck.job.recipe import Recipe
from potluck.training.reading import survey_files
from tests.jobs import Job, saved

COMMAS = "weight;price;city;label\n" + "1,5;980;York;a\n2,25;1250;Hull;b\n" * 10
POINTS = COMMAS.replace(",", ".").replace(";", ",")
ROW = {"weight": 2, "price": 900, "city": "York"}


def predictor(folder, content, **settings):
    return read_export(Job(saved(folder, content), **settings).start().export(), []).predictor


def of_file(model, folder, content):
    return [prediction for _, prediction in model.of_files([saved(folder, content, "new.csv")], [])]


@pytest.mark.parametrize("content", [COMMAS, COMMAS.replace(";", "\t")])
@pytest.mark.parametrize("column", ["weight", "price"])
def test_a_point_that_may_group_digits_is_refused_after_decimal_commas(tmp_path, content, column):
    model, row = predictor(tmp_path, content), {**ROW, column: "1.250"}
    for rows in ([row], [{**ROW, column: 2.5}, row]):
        with pytest.raises(PotluckError, match=r"training data had decimal commas. Write 1250 or 1\.2500"):
            model.predict(rows)
    with pytest.raises(PotluckError, match=r"row 2.*training data had decimal commas"):
        of_file(model, tmp_path, f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")


def test_numbers_that_are_in_no_doubt_are_read_whatever_the_training_data_had(tmp_path):
    model = predictor(tmp_path, COMMAS)
    right = model.predict([{**ROW, "weight": 1.125}])
    for cell in ("1,125", "1.1250", "1,1250"):
        assert model.predict([{**ROW, "weight": cell}]) == right
    assert of_file(model, tmp_path, "weight;price;city\n1,125;900;York\n") == right
    first, _ = of_file(model, tmp_path, "weight,price,city\n1.125,900,York\n2.5,900,York\n")
    assert first["probabilities"] == pytest.approx(right[0]["probabilities"])


def test_a_comma_that_may_group_digits_is_refused_after_decimal_points(tmp_path):
    model = predictor(tmp_path, POINTS)
    assert model.predict([{**ROW, "weight": "1.250"}]) == model.predict([{**ROW, "weight": 1.25}])
    with pytest.raises(PotluckError, match="training data had decimal points"):
        of_file(model, tmp_path, "weight;price;city\n2;1,250;York\n")


def test_a_forecast_knows_the_decimal_mark_of_its_label(tmp_path):
    log = "hour;load\n" + "".join(f"{n};{n},5\n" for n in range(30))
    model = predictor(tmp_path, log, label="load", time="hour", window=2, horizon=1)
    with pytest.raises(PotluckError, match="training data had decimal commas"):
        model.predict([{"load": "980"}, {"load": "1.250"}])


def test_the_decimal_marks_of_all_devices_count(tmp_path):
    surveys = [survey_files([saved(tmp_path, content)], Options()) for content in (COMMAS, POINTS)]
    assert merge([one.for_others(True, True) for one in surveys], []).columns[0].marks == [",", "."]


def test_a_recipe_with_no_decimal_marks_loads(tmp_path):
    stored = json.loads(Job(saved(tmp_path, COMMAS)).recipe.dump())
    for part in (stored["targets"], *stored["inputs"]["features"]):
        del part["marks"]
    assert Recipe.parse(json.dumps(stored)).inputs.features[0].marks == []


def test_rows_with_a_header_and_no_label_suit_a_job_that_gave_the_header(tmp_path):
    names, _, rows = POINTS.partition("\n")
    model = predictor(tmp_path, rows, header=names.split(","))
    assert of_file(model, tmp_path, "city,weight,price\nYork,2,900\n") == model.predict([ROW])
    with pytest.raises(PotluckError, match="Put a row of names above it, with weight, price, city"):
        of_file(model, tmp_path, "2,900,York\n")


@pytest.mark.parametrize(
    ("change", "notice"),
    [
        ({"city": "Bath"}, 'in 2 rows, the column "city" has a category .* "Bath" in the input: sample 2'),
        ({"city": None}, 'the column "city" is empty or absent'),
        ({"price": "n/a"}, 'the column "price" is empty or absent, and is taken as the training'),
    ],
)
def test_a_cell_unlike_any_in_training_gives_a_warning(tmp_path, change, notice):
    with pytest.warns(UserWarning, match=notice) as caught:
        assert len(predictor(tmp_path, POINTS).predict([ROW, *[{**ROW, **change}] * 2])) == 3
    assert [one.filename for one in caught] == [__file__]


def test_cells_like_those_in_training_give_no_warning(tmp_path):
    model = predictor(tmp_path, POINTS + "1.5,,?,a\n")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.predict([{**ROW, "city": " YORK"}, {"weight": 1}])


def test_the_command_warns_of_new_categories_and_skipped_files_beside_its_json(tmp_path, capsys):
    model = Job(saved(tmp_path, POINTS)).start().export()
    for name in ("train.csv", "test.csv"):
        saved(tmp_path, "weight,price,city\n1,2,Bath\n", f"new/{name}")
    predict_all(model, [str(tmp_path / "new"), json.dumps([ROW, ROW])], [], None, True)
    printed = capsys.readouterr()
    assert len(json.loads(printed.out)) == 3
    assert '"Bath" in train.csv: row 2' in printed.err and "skipped 1 file, such as test.csv" in printed.err
    with pytest.raises(PotluckError, match="not valid JSON"):
        predict_all(model, ["{weight: 1}"], [], None, True)


def test_rows_in_json_are_a_log_with_its_series(tmp_path, capsys):
    log = "hour,site,load\n" + "".join(f"{n},{site},{n}\n" for n in range(30) for site in "ab")
    job = Job(saved(tmp_path, log), label="load", time="hour", series=["site"], window=2, horizon=1)
    rows = [{"site": site, "load": n} for n in range(2) for site in "ab"]
    predict_all(job.start().export(), [json.dumps(rows)], [], None, True)
    assert json.loads(capsys.readouterr().out) == job.load().predict(rows)
