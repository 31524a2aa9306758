"""Job files, however an editor saved them."""

from __future__ import annotations

from pathlib import Path

import tomli

from potluck.errors import PotluckError, first_line
from potluck.job.limits import DEEPEST, LARGEST_FILE, check_shape
from potluck.job.parsing import parse_new_job
from potluck.job.spec import JobSpec
from potluck.text import decode_text
from potluck.units import format_size

_WANTED = "a .toml file that names the data"


def read_job_file(path: Path) -> JobSpec:
    settings = read_settings(path)
    try:
        if "sweep" in settings:
            raise PotluckError(
                "it has a [sweep] table. Run it with `coordinator sweep`, or remove that table."
            )
        return parse_new_job(settings)
    except PotluckError as error:
        raise error.at(path) from None


def read_settings(path: Path) -> dict[str, object]:
    return {"name": path.stem.strip()[:100] or "job", **read_toml(path)}


def read_toml(path: Path) -> dict[str, object]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise PotluckError(f"a job file takes at most {format_size(LARGEST_FILE)}. Give {_WANTED}.")
        check_shape(settings := _parse(decode_text(content, "job file", _WANTED)))
        return settings
    except OSError as error:
        raise PotluckError(f"cannot read the job file {path}: {first_line(error)}. Check the path.") from None
    except PotluckError as error:
        raise error.at(path) from None


def _parse(text: str) -> dict[str, object]:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        advice = "Mend that line."
        if "\\" in line:
            advice = "Write a Windows path with forward slashes, or in single quotes."
        elif any(quote in line for quote in "\u201c\u201d\u2018\u2019"):
            advice = 'Replace the curly quotes with straight ones (").'
        elif "\u00a0" in line:
            advice = "Replace the no-break spaces with plain ones."
        raise PotluckError(f"not valid TOML: {error}. {advice}") from None
    except RecursionError:
        raise PotluckError(f"it is nested too deeply. The limit is {DEEPEST} levels.") from None
    except ValueError:  # Python reads no number of over 4,300 digits
        raise PotluckError("it has a number that is too large. The limit is 19 digits.") from None
