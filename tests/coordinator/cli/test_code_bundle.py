import pytest

from potluck.data.archives import members
from potluck.errors import PotluckError
from potluck.job.parsing import parse_new_job
from tests.jobs import saved
from tests.own_code import job_file, write


def test_only_code_is_sent_and_the_rest_is_named(tmp_path):
    script = write(tmp_path, "potluck.data_path(sys.argv[1] if sys.argv[1:] else './photos')")
    (tmp_path / ".git").mkdir()
    saved(tmp_path, "*.log\n", ".gitignore")
    saved(script.parent, "\ufeffruns/\r\n!public.pem\r\n", ".gitignore")
    sent = ["lib/secrets.py", "lib/util.py", "public.pem", "settings.yaml"]
    kept = [".env", "prod.env", "id_rsa", "photos/a.jpg", "runs/a.txt", "lib/a.log", "env/pyvenv.cfg"]
    for name in (*sent, *kept, "job.toml", "lib/__pycache__/util.pyc"):
        saved(script.parent, "x", name)
    (script.parent / "shortcut").symlink_to(saved(tmp_path, "x", "elsewhere.txt"))
    file = job_file(script, data={"local": "photos"})
    assert sorted(name for name, _ in members(file.data["code"][0])) == [
        f"code/{n}" for n in (*sent, "train.py")
    ]
    told = "\n".join(file.sending)
    assert all(
        name in told for name in (*sent, ".env", "prod.env", "id_rsa", "photos", "runs", "env", "shortcut")
    )
    assert file.by_hand == script.parent / "photos"


@pytest.mark.parametrize(
    "body",
    [
        "NOTES = 'notes.txt'\npotluck.data_path(NOTES)",
        "parser.add_argument('--my-data', default='notes.txt')\npotluck.data_path(args.my_data)",
    ],
)
def test_the_owners_own_data_stays_however_the_script_names_it(tmp_path, body):
    script = write(tmp_path, body)
    for name in ("notes.txt", "more/Patients.CSV"):
        saved(script.parent, "x", name)
    file = job_file(script, data={"local": "notes"})
    assert [name for name, _ in members(file.data["code"][0])] == ["code/train.py"]


@pytest.mark.parametrize(("size", "number"), [(11_000_000, 1), (1, 1001)])
def test_a_stray_data_set_is_refused(tmp_path, size, number):
    script = write(tmp_path, "")
    for place in range(number):
        saved(script.parent, bytes(size), f"scans/{place}.scan")
    with pytest.raises(PotluckError, match=r'10.* MB or 1,000 files .* "scans".*gitignore'):
        job_file(script)


@pytest.mark.parametrize(
    ("body", "words"), [("def f(:", r"not valid Python.*line 3"), ("potluck.data_path('a')", r"no \[data\]")]
)
def test_a_script_that_cannot_run_is_refused_before_it_is_sent(tmp_path, body, words):
    with pytest.raises(PotluckError, match=words):
        job_file(write(tmp_path, body))


@pytest.mark.parametrize(
    ("code", "tables", "words"),
    [
        ({"run": "python train.py --lr 1"}, {}, "args"),
        ({"args": "--lr 1"}, {}, r'such as \["--size"'),
        ({"requirements": ["a @ http://127.0.0.1/a.whl"]}, {}, "no package on the index"),
        ({"requirements": ["-r requirements.txt"]}, {}, "no package on the index"),
        ({"requirements": ["requirements.txt"]}, {}, "no package on the index"),
        ({"hub": ["../x"]}, {}, "no model"),
        ({"config": {"lr": float("nan")}}, {}, "finite"),
        ({}, {"train": {"lr": 0.1}}, r"\[train\] lr has no effect"),
        ({}, {"data": {"local": "x", "test": "y"}}, "round.score"),
        ({}, {"model": {"name": "mlp"}}, r"\[model\] name has no effect"),
    ],
)
def test_settings_that_would_not_do_what_they_say_are_refused(code, tables, words):
    with pytest.raises(PotluckError, match=words):
        parse_new_job({"code": {"run": "train.py", **code}, **tables})
