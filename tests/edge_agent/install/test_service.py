"""Services in a scratch home, with no service manager on the PATH."""

import sys

import psutil
import pytest

from benchmarks.rig.federation import AGENT, run
from benchmarks.rig.process import until
from edge_agent.home import AgentHome
from edge_agent.install.service import Service
from edge_agent.install.supervisor import LOG_BYTES
from tests.samples import one_error

pytestmark = pytest.mark.slow


def test_a_service_takes_over_outlives_a_crash_and_is_removed(federation, tmp_path):
    by_hand, home = federation.serve().join("a"), AgentHome(tmp_path / "a")
    by_hand.expect("online at")
    variables = {"HOME": str(tmp_path), "PATH": str(tmp_path), "POTLUCK_NAME": "not saved"}

    def service(*words):
        return run(*AGENT, "service", *words, "--home", home.path, variables=variables)

    try:
        assert "will NOT start by itself" in service("install").stdout
        assert by_hand.wait() == 0
        until(lambda: "online at" in service("logs").stdout)
        ours = ["join", "--home", str(home.path)]
        (agent,) = (p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[-3:] == ours)
        agent.kill()
        until(lambda: Service(home).log.read_text().count("online at") == 2)
        assert list(federation.devices()) == ["a"]
    finally:
        removed = service("remove")
    assert "is removed" in removed.stdout and not home.in_use and not Service(home).running
    assert home.settings() and "no service" in service("remove").stdout


def test_the_log_keeps_its_end_and_stays_small(tmp_path):
    (tmp_path / "settings.json").touch()
    chatter = f"for _ in range({3 * LOG_BYTES // 5000}): print('x' * 5000)\nprint('the end')"
    code = "import sys, pathlib; from edge_agent.install.supervisor import Supervisor; "
    code += "Supervisor(pathlib.Path(sys.argv[1]), sys.argv[2:], {}).run()"
    run(sys.executable, "-c", code, tmp_path, sys.executable, "-c", chatter).check_returncode()
    older, newer = sorted(tmp_path.glob("service.log*"), reverse=True)
    assert max(older.stat().st_size, newer.stat().st_size) <= LOG_BYTES
    assert newer.read_text().endswith("the end\n")


def test_what_pip_has_installed_is_neither_upgraded_nor_removed(tmp_path):
    one_error(run(*AGENT, "upgrade", "--home", tmp_path), "left as it is", "pip", "image")
    one_error(run(*AGENT, "uninstall", "--yes"), "left as it is", "pip uninstall")
