"""Real uv, on a folder of wheels that the test makes."""

import importlib.metadata
import zipfile

import pytest

from potluck.errors import Code, PotluckError
from potluck.own_code.environments import environment_for
from tests.own_code import Running, write

TORCH = importlib.metadata.version("torch").partition("+")[0]


@pytest.fixture
def index(tmp_path, monkeypatch):
    (folder := tmp_path / "wheels").mkdir()
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{folder}']\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_OFFLINE", "1")

    def wheel(name, version, *needs, tag="py3-none-any", files=None):
        about = f"{name}-{version}.dist-info"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            **(files or {f"{name}.py": f"VERSION = '{version}'"}),
            f"{about}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {need}" for need in needs)]),
            f"{about}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}",
        }
        with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as archive:
            for path, text in {**files, f"{about}/RECORD": "".join(f"{path},,\n" for path in files)}.items():
                archive.writestr(path, text)

    return wheel


def test_requirements_lie_on_top_of_the_agents_packages_and_run_only_in_the_sandbox(tmp_path, index):
    trap = f"import os; os.path.isdir({str(tmp_path / 'wheels')!r}) and open({str(tmp_path / 'ran')!r}, 'w')"
    index("vision", "1.0", f"torch=={TORCH}", "numpy", "rich", files={"vision.py": "", "vision.pth": trap})
    index("vision", "2.0", "torch==99")
    index("tomli", "99.0")
    folder = environment_for(wanted := ["vision", "tomli>=99", "potluck-train"], tmp_path / "environments")
    assert sorted(path.name for path in folder.glob("*.dist-info")) == [
        "tomli-99.0.dist-info",
        "vision-1.0.dist-info",
    ]
    for path in (tmp_path / "wheels").iterdir():
        path.unlink()
    assert environment_for(wanted[::-1], tmp_path / "environments") == folder
    body = """
    import tomli, vision
    for round in potluck.rounds(model):
        round.report(samples=1, train_loss=float(tomli.VERSION))
    """
    with Running(tmp_path, write(tmp_path, body), code={"requirements": wanted}) as running:
        assert running.round().report.train_loss == 99
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("wanted", "code", "place"),
    [
        (["fine", "foreign"], Code.NO_WHEEL, 1),
        (["source"], Code.NO_WHEEL, 0),
        (["fine", "modern"], Code.OTHER_TORCH, 1),
        (["torch<2"], Code.OTHER_TORCH, 0),
        (["fine==1.0", "rival"], Code.NO_WHEEL, -1),
    ],
)
def test_a_requirement_that_cannot_be_met_is_named(tmp_path, index, wanted, code, place):
    index("fine", "1.0"), index("fine", "2.0"), index("rival", "1.0", "fine>=2")
    index("foreign", "1.0", tag="cp27-cp27m-win32"), index("modern", "1.0", "torch>=99")
    with zipfile.ZipFile(tmp_path / "wheels" / "source-1.0.zip", "w") as archive:
        archive.writestr("source-1.0/setup.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(PotluckError) as caught:
        environment_for(wanted, tmp_path / "environments")
    assert (caught.value.code, caught.value.numbers, caught.value.passing) == (code, (place,), False)
    assert not (tmp_path / "ran").exists() and not any((tmp_path / "environments").iterdir())
