"""A Flower app as its pyproject.toml describes it, and the options that go with one."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Dict, List, Mapping, Sequence, Tuple, Union

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from potluck.errors import PotluckError
from potluck.frozen import Frozen
from potluck.text import decode_text, printable, suggest

PROJECT_FILE = "pyproject.toml"
FLOWER_VERSION = "1.42"
FLOWER = f"flwr=={FLOWER_VERSION}.*"
LARGEST_MESSAGE = 2_000_000_000  # protobuf's
# A device keeps the build that fits its GPU, and these must match that build.
_THE_DEVICES_OWN = ("torch", "torchvision", "torchaudio")
_PAIR = r"""([\w.-]+)\s*=\s*('[^']*'|"(?:[^"\\]|\\.)*"|[^\s'"]+)(?:\s+|$)"""
Config = Dict[str, Union[bool, int, float, str]]


class App(Frozen):
    name: str
    server: str
    client: str
    config: Config
    requirements: List[str]
    loosened: Tuple[str, ...]  # requirements whose versions are not the app's to choose

    @property
    def rounds(self) -> int:
        """A guess, by the name that Flower's templates use."""
        value = self.config.get("num-server-rounds")
        return value if type(value) is int and 0 < value < 10**7 else 1


def is_app(settings: Mapping[str, Any]) -> bool:
    """Of a job's stored settings."""
    return str(settings.get("code", {}).get("run", "")).endswith(PROJECT_FILE)


def read_app(content: bytes, run_config: Mapping[str, Any]) -> App:
    try:
        project = tomli.loads(decode_text(content, PROJECT_FILE, "that of a Flower app"))
    except (ValueError, RecursionError) as error:
        raise PotluckError(f"{PROJECT_FILE} is not valid TOML: {error}.") from None
    components, config = (_table(project, "tool", "flwr", "app", key) for key in ("components", "config"))
    for key in ("serverapp", "clientapp"):
        if not re.fullmatch(r"[\w.]+:[\w.]+", str(components.get(key))):
            raise PotluckError(
                f'{PROJECT_FILE} is no Flower app\'s: [tool.flwr.app.components] needs {key} = "MODULE:NAME".'
            )
    config, given = _flat(config), _flat(run_config)
    for key in given.keys() - config.keys():
        advice = suggest(key, config) if config else f"Add it to [tool.flwr.app.config] in {PROJECT_FILE}."
        raise PotluckError(f'the app\'s config has no key "{printable(key, 60)}". {advice}')
    about = _table(project, "project")
    requirements, loosened = _requirements(about.get("dependencies", []))
    return App(
        name=printable(str(about.get("name", "")), 90) or "app",
        server=components["serverapp"],
        client=components["clientapp"],
        config={**config, **given},
        requirements=requirements,
        loosened=loosened,
    )


def check_components(app: App, folder: Path) -> None:
    """As far as can be seen without running them."""
    for key, reference in (("serverapp", app.server), ("clientapp", app.client)):
        module, _, name = reference.partition(":")
        stem, where = folder.joinpath(*module.split(".")), f'{PROJECT_FILE}: {key} is "{reference}"'
        file = next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)
        if file is None:
            raise PotluckError(f"{where}, and there is no {stem.with_suffix('.py')}.")
        if not re.search(rf"\b{name.partition('.')[0]}\b|import \*".encode(), file.read_bytes()):
            raise PotluckError(f'{where}, and {file.name} has no "{name}".')


def parse_config(texts: Sequence[str], option: str) -> Config:
    """As Flower's options take it: KEY=VALUE pairs with spaces between, and TOML's values."""
    config: Config = {}
    for text in map(str.strip, texts):
        if not re.fullmatch(f"(?:{_PAIR})*", text):
            raise PotluckError(
                f"""{option} takes pairs such as 'lr=0.1 name="a b"', not {printable(text)}."""
            )
        for key, value in re.findall(_PAIR, text):
            try:
                config.update(_flat({key: tomli.loads(f"value = {value}")["value"]}))
            except ValueError:
                raise PotluckError(
                    f"{option}: cannot read the value of {key}. Write a number, true or false, or text "
                    f"""in quotes, as in '{key}="text"'. Backslashes must be doubled there."""
                ) from None
    return config


def _table(table: Any, *path: str) -> dict[str, Any]:
    for key in path:
        if not isinstance(table := table.get(key, {}), dict):
            raise PotluckError(f"{PROJECT_FILE}: [{'.'.join(path)}] must be a table.")
    return dict(table)


def _flat(table: Mapping[str, Any], prefix: str = "") -> Config:
    flat: Config = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}."))
        elif isinstance(value, (bool, int, float, str)):
            flat[prefix + key] = value
        else:
            raise PotluckError(f'"{printable(prefix + key, 60)}" must be a number, a text, true or false.')
    return flat


def _requirements(texts: object) -> tuple[list[str], tuple[str, ...]]:
    if not isinstance(texts, list):
        raise PotluckError(f"{PROJECT_FILE}: [project] dependencies must be a list.")
    kept, loosened = [FLOWER], []
    for text in map(str, texts):
        try:
            name = canonicalize_name((wanted := Requirement(text)).name)
        except InvalidRequirement:
            raise PotluckError(
                f'{PROJECT_FILE}: cannot read the dependency "{printable(text, 80)}".'
            ) from None
        if name in ("flwr", "flwr-nightly"):
            loosened += [text] * (not wanted.specifier.contains(FLOWER_VERSION))
            kept += [f"flwr[{extra}]" for extra in sorted(wanted.extras - {"simulation"})]
        elif name in _THE_DEVICES_OWN:
            loosened += [text] * bool(wanted.specifier or wanted.url)
            kept.append(f"{name}; {wanted.marker}" if wanted.marker else name)
        elif wanted.url:
            raise PotluckError(
                f'{PROJECT_FILE}: the dependency "{name}" is a URL. Name a package on the index.'
            )
        else:
            kept.append(str(wanted))
    return kept, tuple(loosened)
