"""Whether a script may run on this machine, and in which sandbox."""

from __future__ import annotations

from typing import Collection

from potluck.errors import PotluckError
from potluck.job.code import CodeSpec
from potluck.job.features import installed_features, lack
from potluck.sandbox import kinds
from protos.v1.worker_pb2 import Trust


def code_features(trust: Trust) -> list[str]:
    if trust.unsandboxed_code:
        return ["owner-code", "owner-code-sandbox", "owner-code-network"]
    return ["owner-code", *["owner-code-sandbox"] * bool(kinds.for_scripts())] if trust.owner_code else []


def shortfall_for(needed: Collection[str], trust: Trust) -> str | None:
    return lack(needed, [*code_features(trust), *installed_features()])


def sandbox_for(code: CodeSpec, trust: Trust) -> str:
    """Empty for none. The coordinator knows what the volunteer has agreed to, but is not trusted with it."""
    if shortfall := shortfall_for(code.features, trust):
        raise PotluckError(f"the job runs its owner's script, and this device is {shortfall}")
    return kinds.for_scripts()
