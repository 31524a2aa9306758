"""What an installer file runs, from the bare wheel: WHEEL [OPTION...].

It builds the agent's environment, whose own `edge-agent` then does the rest.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from edge_agent.install.environment import Environment
from edge_agent.install.installation import Edition, Installation
from edge_agent.install.torch_builds import KEPT, build_for
from edge_agent.machine.nvidia import cards
from potluck.errors import PotluckError, in_plain_words
from potluck.extras import AGENT_EXTRAS, USUAL_EXTRAS
from potluck.files import hash_file


def chosen_extras(before: Edition | None) -> tuple[str, ...]:
    if not (text := os.environ.get("POTLUCK_EXTRAS")):
        return before.extras if before else USUAL_EXTRAS
    names = {name.strip() for name in text.split(",")} - {"none"}
    if not names <= set(AGENT_EXTRAS):
        raise PotluckError(f'POTLUCK_EXTRAS takes none, or some of {",".join(AGENT_EXTRAS)}, not "{text}".')
    return tuple(sorted(names))


def install(wheel: Path, options: list[str]) -> int:
    installation = Installation(wheel.parents[1])
    with installation.changing():
        if python := os.environ.get("POTLUCK_PYTHON"):
            build = KEPT
        else:
            python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
            asked = os.environ.get("UV_TORCH_BACKEND", "auto")
            build = build_for(cards()) if asked in ("auto", "") else asked
        edition = Edition(hash_file(wheel), python, build, chosen_extras(installation.current))
        print("Installing the agent", flush=True)
        Environment(installation, edition, wheel, os.environ["UV"]).build()
        rest = ["finish-install", str(wheel), json.dumps(edition._asdict()), "--", *options]
        return subprocess.call([*installation.agent(edition), *rest])


if __name__ == "__main__":
    try:
        sys.exit(install(Path(sys.argv[1]), sys.argv[2:]))
    except (PotluckError, OSError) as error:
        sys.exit(f"error: {in_plain_words(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
