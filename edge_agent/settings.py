"""What a volunteer chose. A bare `join` reuses it."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path
from typing import Callable, Dict, List, Mapping, NamedTuple, Optional

from pydantic import BaseModel, Field

from potluck.data.locating import named_by
from potluck.data.remote import is_url
from potluck.errors import PotluckError
from potluck.export_files import check_replaceable
from potluck.job.flower_app import Config, parse_config
from potluck.text import suggest
from potluck.transport.protocol import MAX_SLOTS
from protos.v1.worker_pb2 import Trust

log = logging.getLogger(__name__)


class Settings(BaseModel):
    coordinator: str
    name: str
    # The coordinator's key, in hex. It is saved once the coordinator has answered a sign-in.
    pin: Optional[str] = Field(default=None, pattern="^[0-9a-f]{64}$")
    data: Dict[str, str] = Field(default_factory=dict)
    accelerator: str = "auto"
    threads: Optional[int] = None
    gpu_memory: int = 0  # no limit
    cache_size: int = 10_000_000_000
    hours: str = "always"
    max_temperature: float = 90.0
    on_battery: bool = False
    export: Dict[str, str] = Field(default_factory=dict)
    allow_code: List[str] = Field(default_factory=list)
    allow_unsandboxed_models: bool = False
    allow_owner_code: bool = False
    allow_unsandboxed_code: bool = False
    node_config: Config = Field(default_factory=dict)
    data_cache: str = ""
    ephemeral: bool = False

    @property
    def trust(self) -> Trust:
        return Trust(
            code=self.allow_code,
            unsandboxed_models=self.allow_unsandboxed_models,
            owner_code=self.allow_owner_code or self.allow_unsandboxed_code,
            unsandboxed_code=self.allow_unsandboxed_code,
        )

    @property
    def pinned_key(self) -> bytes | None:
        return bytes.fromhex(self.pin) if self.pin else None


class Amendment(NamedTuple):
    """A repeated option that adds to what was saved. NAME=none withdraws one, and none all."""

    added: Dict[str, str]
    withdrawn: List[str]
    afresh: bool

    @classmethod
    def of(cls, given: list[str], parse: Callable[[list[str]], dict[str, str]]) -> Amendment:
        withdrawn = [_offer_name(wish[: -len("=none")]) for wish in given if wish.endswith("=none")]
        return cls(
            parse([w for w in given if w != "none" and not w.endswith("=none")]), withdrawn, "none" in given
        )

    def applied(self, saved: Mapping[str, str]) -> dict[str, str]:
        for name in (name for name in self.withdrawn if name not in saved):
            log.warning('there is no "%s" to withdraw. %s', name, suggest(name, saved) if saved else "")
        kept = {} if self.afresh else {n: value for n, value in saved.items() if n not in self.withdrawn}
        return {**kept, **self.added}


def parse_data(offers: list[str]) -> dict[str, str]:
    data = {}
    for offer in offers:
        name, _, source = offer.partition("=")
        name = _offer_name(name)
        if not source or not re.fullmatch(r"[\w.-]{1,64}", name):
            raise PotluckError(f'--data takes NAME=PATH, such as photos=train.npz, not "{offer}".')
        if name in data:
            raise PotluckError(f'--data names "{name}" twice. Give each data set its own name.')
        if not is_url(source):
            first = named_by(source, Path.cwd())[0]
            # A pattern is kept as one, so that files which match it later are read too.
            source = str(Path(source).expanduser().absolute() if re.search(r"[*?{\[]", source) else first)
        data[name] = source
    return data


def _offer_name(text: str) -> str:
    """A data set's name on the Hub is spelt as the Hub's own cache does."""
    return text.replace("/", "--") if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) else text


def parse_node_config(texts: list[str]) -> Config:
    config = {} if texts == ["none"] else parse_config(texts, "--node-config")
    for key, path in paths_in(config).items():
        log.info("Flower apps may read %s", path)
        config[key] = str(path)
    return config


def paths_in(node_config: Config) -> dict[str, Path]:
    """Its values that name a file or a folder. A bare word is not taken for one."""
    texts = {k: os.path.expanduser(v) for k, v in node_config.items() if isinstance(v, str)}
    return {k: Path(t).resolve() for k, t in texts.items() if re.search(r"[/\\]", t) and os.path.exists(t)}


def parse_exports(wishes: list[str]) -> dict[str, str]:
    exports: dict[str, str] = {}
    for wish in wishes:
        job, _, target = wish.partition("=")
        path = Path(target).expanduser().absolute()
        if not job or path.suffix.lower() not in (".pt", ".safetensors"):
            raise PotluckError(f'--export takes JOB=PATH, ending in .safetensors or .pt, not "{wish}".')
        if not path.parent.is_dir():
            raise PotluckError(f"--export: the folder {path.parent} does not exist. Make it first.")
        if job in exports:
            raise PotluckError(f'--export names the job "{job}" twice. Give each once.')
        check_replaceable(path)
        exports[job] = str(path)
    return exports


def parse_accelerators(text: str) -> list[str]:
    wanted = [part.strip() for part in text.lower().split(",")]
    named = all(re.fullmatch(r"cpu|mps|cuda(:\d+)?", part) for part in wanted)
    if not (wanted in (["auto"], ["all"]) or (named and len(wanted) <= MAX_SLOTS)):
        raise PotluckError(
            f'--accelerator takes auto, all, cpu, mps, or a list such as cuda:0,cuda:1, not "{text}".'
        )
    return wanted
