import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coordinator.jobs.offers import common_facts
from coordinator.jobs.recipes import recipe_for
from edge_agent.cli.inspection import inspect_data
from potluck.data.loading import load
from potluck.data.reading import Reading
from potluck.errors import PotluckError
from potluck.job.parsing import parse_spec

CLEAN = "length,width,species\n1.5,2,Oak\n3,4.25,Érable\n5,6,Oak\n"


def saved(tmp_path, content, name="a.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("4.25", '"4,25"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Trees of 2024\n\n" + CLEAN,
        "Trees,,\nMeasured in May, June, July\n" + CLEAN,
        "Report,2024\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.upper(),
        CLEAN.replace("4", "\uff14").replace("O", "\uff2f", 1),
        "Species ,width,length\nOak,2,1.5\nÉrable,4.25,3\noak ,6,5\n",
        ",length,width,species\n0,1.5,2,Oak\n1,3,4.25,Érable\n2,5,6,Oak\n",
    ],
)
@pytest.mark.parametrize("label", ["species", None])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content, label):
    clean = inspect_data(str(saved(tmp_path, CLEAN, "clean.csv")), "species", None)
    found = inspect_data(str(saved(tmp_path, content)), label, None)
    assert (found["samples"], found["shape"], found["digest"]) == (3, [2], clean["digest"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("4.25", ""), 'row 3, column "width": the cell is empty'),
        (CLEAN.replace("4.25", "NaN"), 'row 3, column "width": "NaN" is not a number'),
        (CLEAN.replace("4.25", "1e99"), "row 3.*too large"),
        (CLEAN.replace("4.25", '"4,25"'), "row 3.*another decimal mark"),
        ('a,species\n1,x\n"1,234",y\n', "row 3.*may group digits"),
        (CLEAN.replace("4.25", "4,25"), "row 3 has 4 cells"),
        ("a;species\n980;x\n1.250;y\n", "row 3.*may group digits"),
        (CLEAN.replace("Érable", "NaN"), "row 3 has no label"),
        (CLEAN[:-5], "row 4 has 2 cells.*cut short"),
        (CLEAN.replace("Érable", ""), "row 3 has no label"),
        (CLEAN.replace("Érable", "0.5"), "row 3 has the label 0.5.*mse"),
        (CLEAN.replace("width", "Length"), '2 columns named "length"'),
        (CLEAN.replace("species", "kind"), 'no column "species".*length, width, kind'),
        (CLEAN.partition("\n")[2], "no header: row 1 looks like a record"),
        (CLEAN.partition("\n")[0], "no samples"),
        (b"\0\1\2", "not a text file"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_row(tmp_path, content, cause):
    with pytest.raises(PotluckError, match=cause):
        load([saved(tmp_path, content)], Reading(label="species"))


@pytest.mark.parametrize(
    "content",
    [
        "Ann Lee,Leeds,flu\nBo Ray,York,cold\nCy Orr,Hull,gout\n",
        "Ann Lee,n/a,?,flu\nBo Ray,31,80,cold\nCy Orr,45,72,flu\n",
        "Ann Lee,,flu\nBo Ray,31,cold\nCy Orr,45,flu\n",
    ],
)
def test_a_record_is_never_taken_for_a_header(tmp_path, content):
    with pytest.raises(PotluckError, match="no header"):
        load([saved(tmp_path, content)], Reading("any", survey=True))


def test_columns_and_classes_match_the_jobs_by_name(tmp_path):
    path = saved(tmp_path, "id,WIDTH,Species,length\nx1,2,oak,1\n")
    job = {"label": "species", "columns": ["length", "width"]}
    data, _ = load([path], Reading(**job, classes=["Ash", "Elm", "Oak"]))
    assert data.x.tolist() == [[1, 2]] and data.y.tolist() == [2]
    with pytest.raises(PotluckError, match='label "oak", and the classes are Ash, Elm'):
        load([path], Reading(**job, classes=["Ash", "Elm"]))
    with pytest.raises(PotluckError, match="the job's are numbers"):
        load([path], Reading(**job, numbered=True))


def test_parquet_reads_as_the_same_table_in_csv_does(tmp_path):
    table = {"species": ["Oak", "Érable", "Oak"], "width": [2, 4.25, 6], "length": [1.5, 3, 5]}
    pq.write_table(pa.table(table), path := tmp_path / "a.parquet", row_group_size=2)
    assert (
        inspect_data(str(path), None, None)["digest"]
        == inspect_data(str(saved(tmp_path, CLEAN)), None, None)["digest"]
    )
    data, facts = load([path], Reading("numbers", "width", ["length"]))
    assert facts.regression and np.array_equal(data.y, [[2], [4.25], [6]])
    pq.write_table(pa.table({**table, "width": [2, 3, None]}), path, row_group_size=2)
    with pytest.raises(PotluckError, match='row 3, column "width"'):
        load([path])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(PotluckError, match="cut short"):
        load([path])


def test_a_number_among_classes_named_by_numbers_is_a_name(tmp_path):
    reading = {"classes": ["1", "2", "3"]}
    assert load([saved(tmp_path, "a,label\n5,1\n5,2\n")], Reading(**reading))[0].y.tolist() == [0, 1]
    with pytest.raises(PotluckError, match='the label "0"'):
        load([saved(tmp_path, "a,label\n5,1\n5,0\n")], Reading(**reading))


def test_a_folder_of_splits_gives_only_the_one_that_is_wanted(tmp_path):
    saved(tmp_path, CLEAN, "train.csv"), saved(tmp_path, "length,width,species\n1,2,Oak\n", "test.csv")
    assert [len(load([tmp_path], Reading(for_scoring=scoring))[0]) for scoring in (False, True)] == [3, 1]


def test_an_offer_of_lists_and_large_targets_makes_a_model_that_fits(tmp_path):
    pq.write_table(
        pa.table({"v": [[1.0, 2, 3]] * 2, "w": [4, 5], "target": [250_000, -1]}), tmp_path / "a.parquet"
    )
    _, offer = load([tmp_path], Reading("any", survey=True))
    spec = parse_spec({"model": {"name": "mlp"}, "data": {"local": "x"}, "train": {"loss": "mse"}})
    recipe = recipe_for(spec, common_facts(spec, [offer]))
    _, facts = load([tmp_path], recipe.reading(tmp_path, None))
    assert recipe.input_shape == (4,) and recipe.misfit(facts.shape, facts.classes) is None
