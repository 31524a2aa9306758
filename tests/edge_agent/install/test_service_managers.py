"""The definitions, and what is asked of each manager. Stand-ins for its programs note their arguments."""

import os
import plistlib
import subprocess
from xml.etree import ElementTree

import pytest

from edge_agent.install.service_managers import Launchd, ServiceManagerError, Systemd, TaskScheduler
from tests.services import program

COMMAND = ["/home/o'neil/my python", "-m", "x", '/data/100% "$HOME" <&> \\ é']


@pytest.fixture
def calls(tmp_path, monkeypatch):
    for name in ("systemctl", "loginctl", "launchctl", "schtasks"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >>"$HOME/calls"\n')
        (tmp_path / name).chmod(0o755)
    for name, value in {"PATH": tmp_path, "HOME": tmp_path, "LOGNAME": "ada"}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("XDG_CONFIG_HOME", "WSL_DISTRO_NAME"):
        monkeypatch.delenv(name, raising=False)
    return lambda: (tmp_path / "calls").read_text().splitlines()


def test_systemd_accepts_the_unit_and_reads_its_command_as_it_was_meant(tmp_path):
    (unit := tmp_path / "potluck-agent.service").write_text(Systemd.definition(COMMAND))
    verify = [program("systemd-analyze", "Debian's systemd"), "--user", "verify", unit]
    variables = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    done = subprocess.run(verify, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
    dump = subprocess.run(
        verify, env=variables | {"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True
    )
    assert r'''"/home/o'neil/my python" -m x "/data/100% \"\$\$HOME\" <&> \\ é"''' in dump.stdout


def test_lingering_is_turned_off_with_the_last_service_that_needs_it(calls, tmp_path):
    first, second = Systemd("potluck-agent-1"), Systemd("potluck-agent-2")
    assert first.start(COMMAND) == second.start(COMMAND) == "at boot"
    assert "systemctl --user enable potluck-agent-1.service" in calls()
    assert calls()[-1] == "loginctl --no-ask-password enable-linger ada"
    first.remove()
    assert "disable-linger" not in str(calls())
    second.remove()
    assert "disable-linger ada" in calls()[-1] and not any((tmp_path / ".config/systemd/user").iterdir())


def test_a_user_who_may_not_linger_is_told_what_that_means(calls, tmp_path):
    (tmp_path / "loginctl").write_text("#!/bin/sh\nexit 1\n")
    assert "sudo loginctl enable-linger ada" in Systemd("potluck-agent-1").start(COMMAND)


def test_no_unit_is_written_where_systemd_does_not_run(calls, tmp_path):
    (tmp_path / "systemctl").write_text("#!/bin/sh\necho Failed to connect to bus >&2; exit 1\n")
    with pytest.raises(ServiceManagerError, match="Failed to connect to bus"):
        Systemd("potluck-agent-1").start(COMMAND)
    assert not (tmp_path / ".config").exists()


def test_launchd_gets_a_list_that_restarts_only_after_a_failure(calls, tmp_path):
    Launchd("a").start(COMMAND)
    file = tmp_path / "Library/LaunchAgents/local.a.plist"
    found = plistlib.loads(file.read_bytes())
    assert (found["ProgramArguments"], found["KeepAlive"]) == (COMMAND, {"SuccessfulExit": False})
    assert calls()[-1] == f"launchctl bootstrap gui/{os.getuid()} {file}"
    Launchd("a").remove()
    assert calls()[-1] == f"launchctl bootout gui/{os.getuid()}/local.a" and not file.exists()


def test_a_list_that_launchd_cannot_load_now_stays_for_the_next_login(calls, tmp_path):
    (tmp_path / "launchctl").write_text("#!/bin/sh\nexit 125\n")
    assert Launchd("a").start(COMMAND) == "when you log in"
    assert (tmp_path / "Library/LaunchAgents/local.a.plist").exists()


def test_the_task_is_the_users_own_and_is_not_ended_after_three_days(calls):
    command = [r"C:\Users\Zoë & Al\pythonw.exe", "-m", "x", r"C:\my home"]
    task = ElementTree.fromstring(TaskScheduler.definition(command, r"PC\Zoë & Al"))
    assert task.findtext(".//{*}LogonTrigger/{*}UserId") == r"PC\Zoë & Al"
    assert task.findtext(".//{*}Command") == f'"{command[0]}"'
    assert task.findtext(".//{*}Arguments") == r'-m x "C:\my home"'
    assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S"
    TaskScheduler("a").start(command)
    assert (
        calls()[0].startswith("schtasks /Create /F /TN a-ada /XML")
        and calls()[1] == "schtasks /Run /TN a-ada"
    )
