"""What may leave the sandbox of an exception. Its text goes to this machine's log alone."""

from __future__ import annotations

import errno
import traceback
from pathlib import Path
from typing import Any

from potluck.errors import Code, PotluckError

# By name, since the libraries that define most of them may not be installed.
_OFFLINE = {
    "gaierror",
    "URLError",
    "ConnectionError",
    "ConnectionRefusedError",
    "ConnectError",
    "NewConnectionError",
    "OfflineModeIsEnabled",
    "LocalEntryNotFoundError",
}


def report(error: BaseException, folder: Path, network: bool) -> dict[str, Any]:
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    own = [(Path(file), line) for file, line in places if folder in Path(file).parents]
    tail = error.__traceback__
    while own and tail and tail.tb_next and folder not in Path(tail.tb_frame.f_code.co_filename).parents:
        tail = tail.tb_next
    traceback.print_exception(type(error), error, tail)
    code = error.code if isinstance(error, PotluckError) else Code.OTHER
    return {
        "code": (Code.SCRIPT_OFFLINE if not network and _wanted_network(error) else code).value,
        "exception": type(error).__name__,
        "file": own[-1][0].relative_to(folder).as_posix() if own else "",
        "line": own[-1][1] or 0 if own else 0,
    }


def _wanted_network(error: BaseException | None) -> bool:
    for _ in range(20):  # causes can go round in a circle
        if error is None:
            break
        if type(error).__name__ in _OFFLINE or getattr(error, "errno", None) == errno.ENETUNREACH:
            return True
        error = error.__cause__ or error.__context__
    return False
