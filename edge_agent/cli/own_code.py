"""`edge-agent code` and `edge-agent logs`."""

from __future__ import annotations

import hashlib
import time
from pathlib import Path

from edge_agent.code_records import Record, records_in
from edge_agent.home import AgentHome
from potluck.data.archives import members, unpack
from potluck.errors import PotluckError
from potluck.terminal import out, print_json, print_output
from potluck.text import printable, suggest
from potluck.units import format_size

_NONE = "no script of the owner's has run on this device."


def print_log(home: AgentHome, job: str | None) -> None:
    print_output(_chosen(home, job).log.read())


def print_code(home: AgentHome, job: str | None, output: Path | None, as_json: bool) -> None:
    if not (job or output):
        found = [record.about for record in records_in(home)]
        if as_json:
            print_json(found)
            return
        for about in found:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(about["ran_at"]))
            out.print(f"{when}  {about['job'][:8]}  {about['name']}  SHA-256 {about['sha256']}")
        out.print("`edge-agent code JOB` lists a job's files." if found else _NONE.capitalize())
        return
    record = _chosen(home, job)
    contents = ((name.partition("/")[2], file.read()) for name, file in members(record.bundle))
    files = [
        {"name": name, "size": len(text), "sha256": hashlib.sha256(text).hexdigest()}
        for name, text in contents
    ]
    if output:
        if output.exists() and (output.is_file() or any(output.iterdir())):
            raise PotluckError(f"{output} exists. Give a new folder.")
        unpack(record.bundle, output)
    if as_json:
        print_json({**record.about, "files": files})
        return
    about = record.about
    out.print(f"{about['name']} ({about['job'][:8]}) ran: {printable(' '.join(about['command']))}")
    out.print(f"Requirements: {printable(', '.join(about['requirements']), 2000) or 'none'}")
    out.print(f"SHA-256 of all its files: {about['sha256']}")
    for file in files:
        out.print(
            f"{file['sha256']}  {format_size(int(str(file['size']))):>8}  {printable(str(file['name']))}"
        )
    if output:
        out.print(f"The files are in {output / 'code'}.")


def _chosen(home: AgentHome, job: str | None) -> Record:
    if not (records := records_in(home)):
        raise PotluckError(_NONE)
    found = [r for r in records if not job or r.about["name"] == job or r.about["job"].startswith(job)]
    if not found:
        names = [record.about["name"] for record in records]
        raise PotluckError(f'no script of a job "{job}" has run here. {suggest(str(job), names)}')
    return found[-1]
