import subprocess

import pytest

from coordinator.release.installers import installer, shell_for
from coordinator.release.wheel import Wheel
from potluck.errors import PotluckError
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from tests.services import program

INVITE = Token.new("invite", bytes(32))
WHEEL = Wheel("1.0", "potluck_train-1.0-py3-none-any.whl", b"", bytes(range(32)))
ODD = "a'b\u2019 $(touch x) `y` @PIN@"


def test_the_sh_file_keeps_a_value_as_it_is(tmp_path):
    settings = installer("sh", Address(ODD, 1), INVITE, WHEEL).partition("fail()")[0]
    shown = subprocess.check_output(["sh", "-c", f'{settings} echo "$coordinator"'], cwd=tmp_path, text=True)
    assert shown == f"{ODD}:1\n" and not any(tmp_path.iterdir())


def test_the_ps1_file_doubles_every_kind_of_quote():
    text = installer("ps1", Address(ODD, 1), INVITE, WHEEL)
    assert "$coordinator = 'a''b\u2019\u2019 $(touch x) `y` @PIN@:1'\n" in text


@pytest.mark.parametrize("shell", ["sh", "ps1"])
def test_a_file_has_the_hash_and_reads_the_same_in_any_code_page(shell):
    text = installer(shell, Address("::1", 7450), INVITE, WHEEL)
    assert text.isascii() and WHEEL.sha256.hex() in text and INVITE.reveal() in text


def test_shellcheck_finds_nothing():
    text = installer("sh", Address("lab.example.org", 7450), INVITE, WHEEL)
    done = subprocess.run(
        [program("shellcheck", "conda-forge"), "-"], input=text, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


def test_only_an_earlier_installer_is_overwritten(tmp_path):
    for shell in ("sh", "ps1"):
        (path := tmp_path / f"join.{shell}").write_text(installer(shell, Address("lab", 1), INVITE, WHEEL))
        assert shell_for(path) == shell
    (tmp_path / "mine.sh").write_text("echo mine")
    for name, words in {"mine.sh": "another name", "a.bat": "FILE.ps1", "no/a.sh": "does not exist"}.items():
        with pytest.raises(PotluckError, match=words):
            shell_for(tmp_path / name)


def test_the_sh_file_leaves_a_folder_of_the_users_alone(tmp_path):
    (script := tmp_path / "join.sh").write_text(installer("sh", Address("127.0.0.1", 1), INVITE, WHEEL))
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "POTLUCK_INSTALL_DIR": str(tmp_path)}
    variables["UV_DOWNLOAD_URL"] = tmp_path.as_uri()
    done = subprocess.run(["sh", script], env=variables, capture_output=True, text=True)
    assert done.returncode == 1 and "holds other files" in done.stderr
    assert list(tmp_path.iterdir()) == [script]
