import email
import io
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from coordinator.release.wheel import build_wheel

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def archive():
    return zipfile.ZipFile(io.BytesIO(build_wheel().content))


def test_nothing_in_the_wheel_depends_on_the_time_or_on_zlib(archive):
    assert {(entry.date_time, entry.compress_type) for entry in archive.infolist()} == {
        ((1980, 1, 1, 0, 0, 0), zipfile.ZIP_STORED)
    }
    assert build_wheel().sha256 == build_wheel().sha256


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_the_wheel_has_every_file_of_the_agents_and_no_other_package(archive):
    packages = "edge_agent", "potluck", "protos"
    tracked = subprocess.check_output(["git", "ls-files", *packages], cwd=ROOT, text=True).split()
    assert set(tracked) <= set(archive.namelist())
    assert {name.split("/")[0] for name in archive.namelist() if ".dist-info" not in name} == set(packages)


def test_the_wheel_asks_for_the_agents_packages_only(archive):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    name = next(name for name in archive.namelist() if name.endswith("METADATA"))
    needs = list(map(Requirement, email.message_from_bytes(archive.read(name)).get_all("Requires-Dist")))
    always = {need for need in needs if "extra" not in str(need.marker)}
    assert always == {Requirement(line) for line in project["dependencies"] if ">= '3.11'" not in line}
    optional = {"peft", "transformers", "opacus", "dp-accounting", "s3fs", "torchvision"}
    assert {need.name for need in set(needs) - always} == optional
    assert not {need.name for need in needs} & {"flwr", "streamlit", "sqlalchemy", "fastapi"}
