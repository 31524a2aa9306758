"""Job files, however an editor saved them."""

from __future__ import annotations

from pathlib import Path

import tomli

from potluck.errors import PotluckError, first_line
from potluck.job.parsing import parse_spec
from potluck.job.spec import JobSpec
from potluck.text import decode_text


def read_job_file(path: Path) -> JobSpec:
    settings = read_settings(path)
    try:
        if "sweep" in settings:
            raise PotluckError(
                "it has a [sweep] table. Run it with `coordinator sweep`, or remove that table."
            )
        return parse_spec(settings)
    except PotluckError as error:
        raise error.at(path) from None


def read_settings(path: Path) -> dict[str, object]:
    try:
        text = decode_text(path.read_bytes(), "job file", "a .toml file that names the data")
        return {"name": path.stem.strip()[:100] or "job", **_parse(text)}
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
