"""The installer files, run as volunteers run them, on what build_installer.sh has made.

GitHub, PyPI and PyTorch's index are stood in for on loopback, through the variables that name mirrors.
"""

import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from coordinator.cli.demo import SAMPLE
from potluck.files import hash_file
from potluck.transport.protocol import REVISION
from tests.samples import one_error
from tests.services import program

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(600)]
BUILT = Path(os.environ.get("INSTALLER", "build/installer")).absolute()
ROOT = Path(__file__).parents[2]
JOB = {"name": "one", "rounds": 1, "model": {"name": "mlp"}, "data": {"train": str(SAMPLE / "train.npz")}}
TIRELESS = "--on-battery", "--max-temperature=150", "--threads=1"


@pytest.fixture(scope="module")
def mirrors():
    served = BUILT / "served"
    if not (served / "torch").exists():
        pytest.skip("the stand-ins have not been built, which needs root and debootstrap")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        python = {"name": "cpython", "arch": {"family": "x86_64"}, "os": "linux", "libc": "gnu"}
        python |= {"major": 3, "minor": 11, "patch": 0, "url": f"{url}/python.tar.gz"}
        python["sha256"] = hash_file(served / "python.tar.gz")
        (served / "pythons.json").write_text(json.dumps({"cpython-3.11.0-linux-x86_64-gnu": python}))
        threading.Thread(target=server.serve_forever).start()
        yield {
            "UV_DOWNLOAD_URL": url,
            "UV_PYTHON_DOWNLOADS_JSON_URL": f"{url}/pythons.json",
            "UV_DEFAULT_INDEX": f"{url}/empty",
            "UV_FIND_LINKS": f"{url}/wheels/",
            "POTLUCK_TORCH_MIRROR": f"{url}/torch",
        }
        server.shutdown()


class Owner(Federation):
    """Its coordinator runs from a copy of the source, which a test can change."""

    def release(self, *changes):
        source = self.folder / "source"
        if self.processes:
            assert self.server.stop() == 0
            shutil.rmtree(source)
        for package in ("coordinator", "edge_agent", "potluck", "protos"):
            shutil.copytree(ROOT / package, source / package)
        for name, pattern, text in changes:
            (source / name).write_text(re.sub(pattern, text, (source / name).read_text(), count=1))
        return self.serve(program=("env", "-C", source, sys.executable, "-m", "coordinator"))

    def write_installer(self, path):
        self.cli("invite", "--installer", path).check_returncode()

    def train_a_round(self):
        status = self.finish(self.submit(JOB))
        assert [(round_["devices"], round_["samples"]) for round_ in status["rounds"]] == [(1, 6000)]


@pytest.fixture
def owner(tmp_path):
    with Owner(tmp_path) as made:
        yield made.release()
        for lock in tmp_path.rglob("service.lock"):  # of a test that has failed
            lock.with_suffix(".stop").touch()


def run(command, variables):
    return subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True, timeout=400)


def passes(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def in_debian(home, variables, line):
    """As the user ada, whose home is that folder."""
    enter = (
        'mount --bind "$1" "$0/home/ada" && mount -t proc proc "$0/proc" && mount -t sysfs -r sys "$0/sys"'
    )
    enter += ' && exec chroot --userspec 1500:1500 "$0" sh -lc "cd && $2"'
    user = {"HOME": "/home/ada", "PATH": "/usr/sbin:/usr/bin", "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
    return run(["unshare", "--mount", "sh", "-c", enter, BUILT / "debian", home, line], user | variables)


def test_the_sh_file_takes_a_bare_debian_through_training_an_upgrade_and_removal(owner, mirrors, tmp_path):
    (home := tmp_path / "ada").mkdir()
    owner.write_installer(home / "join.sh")
    (home / ".bashrc").write_text("alias l=ls\n")
    shutil.copy(SAMPLE / "test.npz", home / "my data.npz")
    for path in (home, *home.iterdir()):
        os.chown(path, 1500, 1500)
    before = {path: path.read_bytes() for path in home.iterdir()}
    installed = home / ".local/share/potluck/program"
    uv = {"POTLUCK_UV_SHA256": hash_file(BUILT / "served/uv-x86_64-unknown-linux-gnu.tar.gz")}
    ada = functools.partial(in_debian, home, mirrors | uv)
    agent = "~/.local/bin/edge-agent"

    assert ada("command -v python3 python pip git").stdout == ""
    one_error(in_debian(home, mirrors, "sh join.sh"), "does not have the hash")
    slip = ada("sh join.sh --nmae x")
    assert slip.returncode and "--nmae" in slip.stderr and not (installed / "torch").exists()

    said = passes(ada(f"sh join.sh --name \"Ada's \\$PC\" --data 'mine=my data.npz' {' '.join(TIRELESS)}"))
    assert "torch in its cpu build" in said and "will NOT start by itself" in said
    owner.train_a_round()
    assert list(owner.devices()["Ada's $PC"]["data"]) == ["mine"]
    data = {"local": "mine", "test": str(SAMPLE / "test.npz")}
    noisy = owner.finish(owner.submit(JOB | {"data": data, "privacy": {"level": "sample", "epsilon": 3}}))
    assert len(noisy["rounds"]) == 1 and 0 < noisy["epsilon"] <= 3
    passes(ada(f"{agent} doctor"))
    assert "online at" in passes(ada(f"{agent} service logs"))
    packages = {path.name for path in installed.glob("**/site-packages/*")}
    assert {"edge_agent", "transformers", "torch"} <= packages
    assert not packages & {
        "coordinator",
        "dashboard",
        "flwr",
        "streamlit",
        "sqlalchemy",
        "alembic",
        "fastapi",
    }
    assert not (installed / "setup").exists()
    (torch,) = installed.glob("torch/*/site-packages/torch/version.py")
    as_installed = torch.stat().st_ino, torch.stat().st_mtime_ns

    passes(ada("sh join.sh --name attic"))  # its invite is spent
    until(lambda: owner.devices()["attic"]["state"] == "online")
    assert len(owner.devices()) == 1 and (home / ".bashrc").read_text().count(".local/bin") == 1
    one_error(ada("sh join.sh --home second"), "used up")
    assert "already" in passes(ada(f"{agent} upgrade"))

    newer = (
        ("potluck/__init__.py", '__version__ = ".*"', '__version__ = "99.0"'),
        ("potluck/transport/protocol.py", r"REVISION = \d+", f"REVISION = {REVISION + 1}"),
    )
    owner.release(*newer, ("edge_agent/worker/requests.py", r"\Z", "import broken\n"))
    until(lambda: "edge-agent upgrade" in ada(f"{agent} service logs").stdout, pause=1)
    one_error(ada("sh join.sh"), "Ask the owner for a new file")
    one_error(ada(f"{agent} upgrade"), "does not start", "broken")
    assert "99.0" not in passes(ada(f"{agent} --version"))

    owner.release(*newer)
    assert "to 99.0" in passes(ada(f"{agent} upgrade"))
    assert "99.0" in passes(ada(f"{agent} --version"))
    owner.train_a_round()
    assert (torch.stat().st_ino, torch.stat().st_mtime_ns) == as_installed

    one_error(ada(f"{agent} uninstall </dev/null"), "--yes")
    passes(ada(f"{agent} uninstall --yes"))
    assert owner.devices()["attic"]["state"] == "left"
    left = {path: path.read_bytes() for path in home.rglob("*") if not path.is_dir()}
    for name in ("ledger.json", "home.json", "lock"):  # what the data has spent is never forgotten
        del left[installed.with_name("agent") / name]
    assert left == before


def test_powershell_runs_the_ps1_file_on_top_of_a_python_that_has_torch(owner, mirrors, tmp_path):
    """On Linux, with a uv.exe that is Linux's. The kept torch is a Jetson's way."""
    (home := tmp_path / "Zoë's [own] $HOME").mkdir()
    owner.write_installer(tmp_path / "join.ps1")
    variables = mirrors | {
        "HOME": str(home),
        "PATH": "/usr/bin",
        "LOCALAPPDATA": str(home / "AppData"),
        "PROCESSOR_ARCHITECTURE": "AMD64",
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
        "DOTNET_ROOT": str(BUILT / "powershell/lib/dotnet"),
        "POTLUCK_PYTHON": sys.executable,
        "POTLUCK_EXTRAS": "none",
    }
    pwsh = program("pwsh", "conda-forge's powershell", [str(BUILT / "powershell/bin")])
    command = pwsh, "-NoProfile", "-File", tmp_path / "join.ps1", "--name", "Zoë's PC", *TIRELESS
    one_error(run(command, variables), "does not have the hash")

    variables["POTLUCK_UV_SHA256"] = hash_file(BUILT / "served/uv-x86_64-pc-windows-msvc.zip")
    assert "your own torch" in passes(run(command, variables))
    owner.train_a_round()
    packages = {path.name for path in home.glob("AppData/**/site-packages/*")}
    assert "edge_agent" in packages and not packages & {"torch", "numpy", "transformers"}
    passes(run([home / ".local/bin/edge-agent", "uninstall", "--yes"], variables))
    assert owner.devices()["Zoë's PC"]["state"] == "left" and not (home / "AppData/potluck/program").exists()
