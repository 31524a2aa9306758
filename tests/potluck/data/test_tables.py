import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edge_agent.cli.inspection import inspect_data
from potluck.data.options import Options
from potluck.errors import PotluckError
from potluck.training.reading import survey_files
from tests.jobs import Job, saved, table

CLEAN = "length,width,species\n1.5,2,Oak\n3,4.25,Érable\n5,6,Oak\n"


def inspected(path, label=None, **options):
    return inspect_data(str(path), Options(label=label and [label], **options))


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
        "# " + CLEAN.replace("1.5", "1.500000e+00"),
        CLEAN.replace("Oak\n3", "Oak.\nlength,width,species\n3"),
        CLEAN.replace("4", "\uff14").replace("O", "\uff2f", 1),
        "Species ,width,length\nOak,2,1.5\nÉrable,4.25,3\noak ,6,5\n",
        ",length,width,species\n0,1.5,2,Oak\n1,3,4.25,Érable\n2,5,6,Oak\n",
    ],
)
@pytest.mark.parametrize("label", ["species", None])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content, label):
    clean = inspected(saved(tmp_path, CLEAN, "clean.csv"), "species")
    found = inspected(saved(tmp_path, content), label)
    assert (found["samples"], found["shape"], found["digest"]) == (3, [2], clean["digest"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("4.25", "4.2x"), 'row 3, column "width": "4.2x" is not a number'),
        (CLEAN.replace("Érable", '"Érable'), "line 3 has a quote that is not closed"),
        ("day,species\n03/04/2024,x\n05/06/2024,y\n", "row 2.*day or the month first"),
        ("a,species\n1,Q\n2,q\n3,R\n4,r\n", "are Q, q, R, r different classes"),
        (CLEAN + "Total,12.25,x\n", "row 5 seems to hold totals"),
        ('a\tspecies\n"So\tx\nbig\ty\n12"\tx\n', "row 2 has a quote that takes in the next rows"),
        ("day,species\n" + "".join(f"24-01-0{n},x\n" for n in range(1, 9)), "year first or last"),
        (CLEAN.replace("4.25", "1e99"), "row 3.*too large"),
        ('a,species\n1,x\n"1,234",y\n', "row 3.*may group digits"),
        (CLEAN.replace("4.25", "4,25"), "row 3 has 4 cells"),
        ("a;species\n980;x\n1.250;y\n", "row 3.*may group digits"),
        (CLEAN.replace("Érable", "NaN"), "row 3 has no label"),
        (CLEAN[:-5], "row 4 has 2 cells.*cut short"),
        (CLEAN.replace("Érable", ""), "row 3 has no label"),
        (CLEAN.replace("Érable", "N/A"), "row 3 has no label"),
        (CLEAN.replace("width", "Length"), '2 columns named "length"'),
        (CLEAN.replace("species", "kind"), 'no column "species".*length, width, kind'),
        (CLEAN.partition("\n")[2], "no header: row 1 looks like a record"),
        (CLEAN.partition("\n")[0], "no samples"),
        (b"\0\1\2", "not text"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_row(tmp_path, content, cause):
    with pytest.raises(PotluckError, match=cause):
        Job(saved(tmp_path, content), label="species")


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
        survey_files([saved(tmp_path, content)], Options())


def test_a_job_can_give_the_header(tmp_path):
    for content in (CLEAN, CLEAN.partition("\n")[2]):
        job = Job(saved(tmp_path, content), header=["length", "width", "species"], label="species")
        assert job.x.tolist() == [[1.5, 2], [3, 4.25], [5, 6]]


def test_columns_and_classes_match_the_jobs_by_name(tmp_path):
    path = saved(tmp_path, "id,WIDTH,Species,length\nx1,2,oak,1\n")
    settings = {"label": "species", "columns": ["length", "width"]}
    job = Job(path, **settings, classes=["Ash", "Elm", "Oak"])
    assert job.x.tolist() == [[1, 2]] and job.y.tolist() == [2]
    with pytest.raises(PotluckError, match='label "oak", and the classes are Ash, Elm'):
        Job(path, **settings, classes=["Ash", "Elm"])


def test_every_format_reads_as_the_same_table(tmp_path):
    columns = {"species": ["Oak", "Érable", "Oak"], "width": [2, 4.25, 6], "length": [1.5, 3, 5]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
    book, rows = openpyxl.Workbook(), list(zip(*columns.values(), strict=True))
    for row in (["Trees"], [], list(columns), *rows):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    saved(tmp_path, json.dumps(records, indent=1), "a.json")
    saved(tmp_path, "\r\n\r\n".join(map(json.dumps, records)).encode("utf-16"), "a.jsonl")
    saved(tmp_path, gzip.compress(CLEAN.encode()), "a.data.gz")
    assert {inspected(path)["digest"] for path in list(tmp_path.iterdir())} == {
        inspected(saved(tmp_path, CLEAN))["digest"]
    }
    for name in ("a.parquet", "a.xlsx"):
        with pytest.raises(PotluckError, match="cut short"):
            Job(saved(tmp_path, (tmp_path / name).read_bytes()[:-200], name))


def test_a_number_among_classes_named_by_numbers_is_a_name(tmp_path):
    assert Job(saved(tmp_path, "a,label\n5,1\n5,2\n"), classes=[1, 2, 3]).y.tolist() == [0, 1]
    with pytest.raises(PotluckError, match='the label "0"'):
        Job(saved(tmp_path, "a,label\n5,1\n5,0\n"), classes=[1, 2, 3])


def test_letter_case_parts_classes_only_if_the_job_says_so(tmp_path):
    assert Job(table(tmp_path / "a.csv", a=range(9), label=["cat"] * 7 + ["Cat", "dog"])).classes == [
        "cat",
        "dog",
    ]
    assert Job(table(tmp_path / "a.csv", a=range(4), label="QqQq"), classes=["Q", "q"]).y.tolist() == [
        0,
        1,
        0,
        1,
    ]


def test_a_folder_gives_all_parts_of_the_split_that_is_wanted(tmp_path):
    saved(tmp_path, CLEAN, "train-1.csv"), saved(tmp_path, gzip.compress(CLEAN.encode()), "train-2.csv.gz")
    saved(tmp_path, "length,width,species\n1,2,Oak\n", "test.csv")
    assert [survey_files([tmp_path], Options(), None, scoring).samples for scoring in (False, True)] == [6, 1]


def test_an_axis_named_y_is_no_label_and_a_doubt_is_a_question(tmp_path):
    assert inspected(saved(tmp_path, "x,y,z,activity\n1,2,3,sit\n4,5,6,run\n"))["label"] == "activity"
    with pytest.raises(PotluckError, match="which column is the label"):
        inspected(saved(tmp_path, "size,city,price\n1,York,3\n4,Hull,6\n"))


def test_cells_become_the_values_that_they_show(tmp_path):
    cells = {
        "ok": ["True", "false"],
        "cost": ["$1,200.50", "?"],
        "share": ["5%", "\u22121%"],
        "v": ["[1, 2]", "[3, 4]"],
    }
    job = Job(table(tmp_path / "a.csv", **cells, day=["13/01/1970", "02/01/1970"], label=[0, 1]))
    np.testing.assert_allclose(job.x, [[1, 1200.5, 0.05, 1, 2, 12], [0, np.nan, -0.01, 3, 4, 1]], rtol=1e-6)


def test_a_table_of_many_blocks_keeps_its_rows_and_their_numbers(tmp_path):
    rows = "".join(f"{n},{'x' * 40},{n % 2}\n" for n in range(100_000))
    assert Job(saved(tmp_path, f"a,b,label\n{rows}")).x[:, 0].tolist() == list(range(100_000))
    with pytest.raises(PotluckError, match="row 100003 has no label"):
        Job(saved(tmp_path, f"a,b,label\n\n{rows}1,x,\n"))


def test_a_title_with_a_date_is_no_header(tmp_path):
    assert inspected(saved(tmp_path, "Exported,2024-01-05\n\nage,label\n3,a\n4,b\n"))["columns"] == ["age"]


def test_another_column_does_not_turn_decimals_into_thousands(tmp_path):
    path = table(tmp_path / "a.csv", x=["5.000", "5.125"], ip=["192.168.100.200", "1,2"], label=[0, 1])
    assert Job(path, ignore=["ip"]).x.tolist() == [[5], [5.125]]


@pytest.mark.parametrize(
    ("cell", "day"), [("Jan-15", "2015-01-01"), ("25/03/50", "1950-03-25"), ("3 May 2024", "2024-05-03")]
)
def test_dates_are_read_as_meant(tmp_path, cell, day):
    assert Job(table(tmp_path / "a.csv", day=[cell] * 2, label=[0, 1])).x[0, 0] == np.datetime64(day).astype(
        int
    )


@pytest.mark.parametrize("separator", ["\t", "|"])
def test_a_point_is_in_doubt_beside_a_column_of_decimal_commas(tmp_path, separator):
    content = "weight;price;label\n2,5;980;a\n3,75;1.250;b\n".replace(";", separator)
    with pytest.raises(PotluckError, match=r"row 3.*may group digits.*Write 1250 or 1\.2500"):
        Job(saved(tmp_path, content))


@pytest.mark.parametrize("units", ["cm,cm,", "cm,kg/m²,-", "[furlong],(1/s),[-]", "°C,%,text", ",µm,"])
@pytest.mark.parametrize("options", [{}, {"label": "species"}, {"header": ["length", "width", "species"]}])
def test_a_row_of_units_under_the_header_is_passed_over(tmp_path, units, options):
    found = inspected(saved(tmp_path, CLEAN.replace("\n", f"\n{units}\n", 1)), **options)
    assert found == inspected(saved(tmp_path, CLEAN, "clean.csv"), **options)


@pytest.mark.parametrize(
    "row", ["furlongs,hands,name", "tall,wide,Ash", "tall,wide,Oak", "tall,2,Ash", "m,kg,Oak"]
)
@pytest.mark.parametrize("label", ["species", None])
def test_words_under_the_header_do_not_take_its_place(tmp_path, row, label):
    with pytest.raises(PotluckError, match=r"row 2.*not a number|rows 1 and 2 both look like column names"):
        inspected(saved(tmp_path, CLEAN.replace("\n", f"\n{row}\n", 1)), label)


@pytest.mark.parametrize(
    "row", ["absent,refused,5.5,York,flu", "absent,refused,5,York,flu", "absent,2,3,Bath,gout"]
)
def test_a_first_record_with_words_among_its_numbers_is_no_header(tmp_path, row):
    with pytest.raises(PotluckError, match="no header"):
        inspected(saved(tmp_path, f"{row}\n1,2,3,York,flu\n4,5,6,Hull,cold\n"))


@pytest.mark.parametrize(
    "title", ["", "Trees\n", "Trees,2024\n", "Trees of York, Hull, Bath\n", "Trees,York,Hull\n\n"]
)
def test_columns_may_be_named_like_units(tmp_path, title):
    content = title + CLEAN.replace("length,width,species", "m,kg,text")
    assert inspected(saved(tmp_path, content), form="none")["columns"] == ["m", "kg", "text"]
