"""A wheel of the agent alone, made of the files that this coordinator runs from."""

import base64
import hashlib
import importlib.metadata
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement

import potluck
from potluck.extras import AGENT_EXTRAS

NO_WHEEL = (
    "the coordinator runs from files that pip has not installed, so it cannot tell what an agent needs. "
    "Its owner must install it with pip, and start it again."
)
_PACKAGES = ("edge_agent", "potluck", "protos")
# By kind, so that nothing else that lies in an owner's clone is handed out.
_SUFFIXES = (".py", ".pyi", ".proto", ".typed", ".html", ".css", ".js")
_COORDINATORS_OWN = Marker("python_version >= '3.11'")  # how pyproject.toml marks them


class Wheel(NamedTuple):
    version: str
    file_name: str
    content: bytes
    sha256: bytes


def build_wheel() -> Wheel | None:
    """The same files give the same bytes, so an installer outlasts a restart. None if pip has no record."""
    try:
        installed = importlib.metadata.distribution("potluck-train")
    except importlib.metadata.PackageNotFoundError:
        return None
    stem = f"potluck_train-{potluck.__version__}"
    files = {
        **dict(sorted(_sources(Path(potluck.__file__).parents[1]))),
        f"{stem}.dist-info/METADATA": _lines(*_metadata(installed)),
        f"{stem}.dist-info/WHEEL": _lines(
            "Wheel-Version: 1.0", "Generator: potluck", "Root-Is-Purelib: true", "Tag: py3-none-any"
        ),
        f"{stem}.dist-info/entry_points.txt": _lines(
            "[console_scripts]", f"edge-agent = {installed.entry_points['edge-agent'].value}"
        ),
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = _lines(*(_recorded(name, content) for name, content in files.items()), f"{record},,")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:  # not compressed: another zlib would give other bytes
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content)
    whole = packed.getvalue()
    return Wheel(potluck.__version__, f"{stem}-py3-none-any.whl", whole, hashlib.sha256(whole).digest())


def _sources(root: Path) -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        for path in (root / package).rglob("*"):
            name = path.relative_to(root).as_posix()
            if path.suffix in _SUFFIXES and "/." not in name and path.is_file():
                yield name, path.read_bytes()


def _metadata(installed: importlib.metadata.Distribution) -> Iterator[str]:
    yield from ("Metadata-Version: 2.1", "Name: potluck-train", f"Version: {potluck.__version__}")
    yield "Summary: Potluck's agent, without the coordinator and the dashboard"
    yield f"Requires-Python: {installed.metadata['Requires-Python']}"
    yield from (f"Provides-Extra: {extra}" for extra in AGENT_EXTRAS)
    others = set(installed.metadata.get_all("Provides-Extra") or ()) - set(AGENT_EXTRAS)
    for need in sorted(map(Requirement, installed.requires or ()), key=str):
        of_another_extra = any(f'extra == "{extra}"' in str(need.marker) for extra in others)
        if need.marker != _COORDINATORS_OWN and not of_another_extra:
            yield f"Requires-Dist: {need}"


def _recorded(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}"


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
