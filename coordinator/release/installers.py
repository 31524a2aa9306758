"""The one file that a volunteer runs. It gets uv, a Python and the wheel; the wheel's code does the rest."""

import re
import shlex
import sys
from pathlib import Path
from typing import Literal

from coordinator.release.wheel import Wheel
from potluck.errors import PotluckError
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from protos.v1.release_pb2 import Caller, DownloadWheelRequest

Shell = Literal["sh", "ps1"]

UV_VERSION = "0.12.5"
# Of that release's archives, from the list that its makers keep in astral-sh/setup-uv.
_UV_HASHES = {
    "UV_LINUX_X86": "68a509da24b06b4223a1c0175fb5eb5bc79342b76cbeff0cfe51ac3f5b17b6b2",
    "UV_LINUX_ARM": "9bf43b4d1a07665bf64d4c4e710930b382321a785e0eb10aac07f46471f86a31",
    "UV_MACOS": "5bb0e5fe008a773c3dbcb97ff79cd89e1241464fe9d2f986d52ad8f1b037bd62",
    "UV_WINDOWS": "4c4d49d8738847d9b71ba319e49a5688c93eac0fe6204b1df24e98528dddf39a",
}
_NEWEST_PYTHON = 13  # TorchScript does not run on 3.14
_TEMPLATES = Path(__file__).parent / "templates"
_HEADLINE = b"# Installs Potluck's agent for this user"


def shell_for(path: Path) -> Shell:
    """Refuses a path that no installer should be written to."""
    if path.suffix.lower() not in (".sh", ".ps1"):
        raise PotluckError(
            f'--installer takes FILE.sh for Linux and macOS, or FILE.ps1 for Windows, not "{path.name}".'
        )
    if not path.parent.is_dir():
        raise PotluckError(f"the folder {path.parent} does not exist. Make it first.")
    if path.exists() and not (path.is_file() and _HEADLINE in path.read_bytes()[:200]):
        raise PotluckError(f"{path} exists, and is not an earlier installer. Give another name.")
    return "sh" if path.suffix.lower() == ".sh" else "ps1"


def installer(shell: Shell, address: Address, invite: Token, wheel: Wheel) -> str:
    request = DownloadWheelRequest(caller=Caller(invite_secret=invite.secret), sha256=wheel.sha256)
    values = {
        "COORDINATOR": str(address),
        "INVITE": invite.reveal(),
        "PIN": invite.pin.hex(),
        "REQUEST": request.SerializeToString().hex(),
        "WHEEL": wheel.file_name,
        "WHEEL_SHA256": wheel.sha256.hex(),
        "PYTHON": f"3.{min(sys.version_info.minor, _NEWEST_PYTHON)}",  # as the owner's scripts expect
        "UV_VERSION": UV_VERSION,
        **_UV_HASHES,
    }
    quote = shlex.quote if shell == "sh" else _quote_for_powershell
    quoted = {name: quote(value) for name, value in values.items()}
    quoted["FETCH"] = (_TEMPLATES / "fetch.py").read_text().rstrip()
    return re.sub(
        r"@([A-Z0-9_]+)@", lambda name: quoted[name[1]], (_TEMPLATES / f"install.{shell}").read_text()
    )


def _quote_for_powershell(text: str) -> str:
    """It takes curly quotes for straight ones."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
