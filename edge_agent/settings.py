"""What a volunteer chose. A bare `join` reuses it."""

from __future__ import annotations

import logging
import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence

from pydantic import BaseModel, Field

from potluck.data.locating import named_by
from potluck.data.remote import is_url
from potluck.errors import PotluckError
from potluck.export_files import check_replaceable
from potluck.job.flower_app import Config, parse_config
from potluck.privacy import accounting
from potluck.text import suggest
from potluck.transport.protocol import MAX_SLOTS
from potluck.units import format_size, parse_size
from protos.v1.worker_pb2 import Trust

log = logging.getLogger(__name__)

_LIMITS = {
    "hours",
    "max_temperature",
    "on_battery",
    "when_idle",
    "max_upload",
    "max_download",
    "monthly_traffic",
}
_SLOWEST_RATE = 10_000
_RATE = re.compile(r"(.*?[kmg]i?)(bit|b)(/s|ps)?", re.IGNORECASE)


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
    when_idle: bool = False
    # Bytes a second, and bytes; 0 for no limit.
    max_upload: int = 0
    max_download: int = 0
    monthly_traffic: int = 0
    export: Dict[str, str] = Field(default_factory=dict)
    allow_code: List[str] = Field(default_factory=list)
    allow_unsandboxed_models: bool = False
    allow_owner_code: bool = False
    allow_unsandboxed_code: bool = False
    require_secure_aggregation: bool = False
    max_epsilon: float = 0.0  # no limit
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
            secure_only=self.require_secure_aggregation,
            max_epsilon=self.max_epsilon,
        )

    @property
    def pinned_key(self) -> bytes | None:
        return bytes.fromhex(self.pin) if self.pin else None

    @property
    def limits_traffic(self) -> bool:
        return bool(self.max_upload or self.max_download or self.monthly_traffic)

    def differs_in_limits_alone(self, other: Settings) -> bool:
        """Then a running agent takes the other up with no pause in its work."""
        same = self.model_dump(exclude=_LIMITS) == other.model_dump(exclude=_LIMITS)
        return same and self.limits_traffic == other.limits_traffic

    def allows_all_of(self, other: Settings) -> bool:
        """Whether what was trained under the other may still leave the device."""
        consents = "allow_unsandboxed_models", "allow_owner_code", "allow_unsandboxed_code"
        return (
            self.data.items() >= other.data.items()
            and set(self.allow_code) >= set(other.allow_code)
            and self.require_secure_aggregation <= other.require_secure_aggregation
            and (self.max_epsilon or math.inf) >= (other.max_epsilon or math.inf)
            and self.node_config == other.node_config
            and all(getattr(self, name) >= getattr(other, name) for name in consents)
        )


class Amendment(NamedTuple):
    """A repeated option that adds to what was saved. NAME=none withdraws one, and none all."""

    added: Dict[str, str]
    withdrawn: Sequence[str] = ()
    afresh: bool = False

    @classmethod
    def of(cls, given: list[str], parse: Callable[[list[str]], dict[str, str]]) -> Amendment:
        withdrawn = tuple(offer_name(wish[: -len("=none")]) for wish in given if wish.endswith("=none"))
        return cls(
            parse([w for w in given if w != "none" and not w.endswith("=none")]), withdrawn, "none" in given
        )

    def applied(self, saved: Mapping[str, str]) -> dict[str, str]:
        for name in (name for name in self.withdrawn if name not in saved):
            log.warning('there is no "%s" to withdraw. %s', name, suggest(name, saved) if saved else "")
        kept = {} if self.afresh else {n: value for n, value in saved.items() if n not in self.withdrawn}
        return {**kept, **self.added}


class Wishes(BaseModel):
    """The options of one command, which leave the others as they were."""

    values: Dict[str, Any] = Field(default_factory=dict)
    data: Amendment = Amendment({})
    export: Amendment = Amendment({})

    def applied(self, saved: Settings) -> Settings:
        amended = {"data": self.data.applied(saved.data), "export": self.export.applied(saved.export)}
        for path, jobs in Counter(amended["export"].values()).items():
            if jobs > 1:
                raise PotluckError(f"--export has several jobs for {path}. Stop the others with JOB=none.")
        return Settings(**{**saved.model_dump(), **self.values, **amended})


def parse_rate(text: str, option: str) -> int:
    """Providers sell bits a second, and programs count bytes."""
    if text.strip().lower() in ("none", "0"):
        return 0
    problem = PotluckError(f'{option} takes a rate such as 1MB or 8Mbit, a second, or "none", not "{text}".')
    if not (match := _RATE.fullmatch(text.strip())):
        raise problem
    try:
        size = parse_size(f"{match[1]}B")
    except PotluckError:
        raise problem from None
    in_bits = match[2].lower() == "bit" or (match[2] == "b" and match[3] == "ps")
    if not in_bits and match[2] == "b" and (match[3] or match[1].endswith(("M", "G"))):
        raise PotluckError(f'{option}: "{text}" could be bits or bytes. Write {match[1]}bit or {match[1]}B.')
    if (rate := size // (8 if in_bits else 1)) < _SLOWEST_RATE:
        raise PotluckError(f"{option} must be at least {format_size(_SLOWEST_RATE)} a second.")
    return rate


def parse_max_epsilon(text: str) -> float:
    if text.strip().lower() == "none":
        return 0.0
    try:
        epsilon = float(text)
    except ValueError:
        epsilon = 0.0
    if not 0 < epsilon < math.inf:
        raise PotluckError(f'--max-epsilon takes a number above 0, such as 8, or "none", not "{text}".')
    accounting.library()
    return epsilon


def parse_monthly_traffic(text: str) -> int:
    return 0 if text.strip().lower() == "none" else parse_size(text)


def parse_data(offers: list[str]) -> dict[str, str]:
    data = {}
    for offer in offers:
        name, _, source = offer.partition("=")
        name = offer_name(name)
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


def offer_name(text: str) -> str:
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
