"""How a script has failed, in words that hold nothing of its data. The device and the owner get the same."""

from __future__ import annotations

import re
from typing import Sequence

from potluck.errors import Code
from potluck.text import printable

MISTAKES: dict[str, str] = {
    Code.SCRIPT_NO_REPORT: "the script ended a round with no round.report",
    Code.SCRIPT_SCORED_LATE: "the script called round.score twice, or after it had trained",
    Code.SCRIPT_NO_OPTIMIZER: "the script took no step with a torch optimiser, which FedProx needs",
    Code.SCRIPT_CHANGED_MODEL: "the script changed its model's shapes after potluck.rounds began",
    Code.SCRIPT_CHANGED_FROZEN: "the script changed a tensor that was frozen when potluck.rounds began",
    Code.STATE_AHEAD: "the app's state there is from rounds that a restored backup has undone",
}
_WAYS_OUT = (
    ", since its sandbox has no network. Give it its data with --data, or set "
    "[code] network = true in a job file, which needs --allow-unsandboxed-code wherever it runs"
)


def plain_name(exception: str) -> str:
    return exception if re.fullmatch(r"\w{1,60}", exception, re.ASCII) else "an exception"


def describe_raise(code: str, exception: str, files: Sequence[str], place: int, line: int) -> str:
    where = f" at {printable(files[place], 100)}:{line}" if 0 <= place < len(files) else ""
    return f"the script raised {plain_name(exception)}{where}{_WAYS_OUT * (code == Code.SCRIPT_OFFLINE)}"


def describe_exit(status: int, in_rounds: bool) -> str:
    when = "before the job's rounds were over" if in_rounds else "before it reached potluck.rounds"
    return f"the script exited{f' with status {status}' * bool(status)} {when}"
