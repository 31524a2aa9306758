"""Which files of a script's folder are sent to the devices."""

import ast
import contextlib
import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from potluck.data.archives import is_clutter, packed
from potluck.data.names import listed
from potluck.errors import PotluckError
from potluck.export_files import is_export
from potluck.job.code import LARGEST_BUNDLE, MOST_FILES
from potluck.text import decode_text, printable
from potluck.units import count, format_size

_SECRETS = (
    "*.env",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "*.token",
    "id_rsa*",
    "id_e*",
    "*secret*",
    "*credential*",
    "kaggle.json",
)
_DATA = """
    .csv .tsv .jsonl .ndjson .parquet .arrow .feather .xlsx .xls .ods .npz .npy .pkl .pickle .h5 .hdf5 .mat
    .db .sqlite .zip .tar .gz .jpg .jpeg .png .heic .tif .tiff .bmp .webp .dcm .nii
    .wav .mp3 .flac .mp4 .mov .pdf .docx .pt .pth .ckpt .safetensors .bin
""".split()  # noqa: SIM905
_LISTED = 40
_Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class Bundle:
    folder: Path
    sizes: dict[Path, int] = field(default_factory=dict)
    private: bool = False  # the job trains on devices' own data, so its owner's is not meant to travel
    left_out: dict[str, str] = field(default_factory=dict)  # by name, with the reason

    @classmethod
    def of(cls, script: Path, job_file: Path, data: Collection[Path], private: bool) -> "Bundle":
        bundle, named = (
            cls(script.parent.resolve(), private=private),
            {path.resolve(): "data" for path in data},
        )
        named |= {job_file.resolve(): ""} if job_file.resolve() != script.resolve() else {}
        for path in bundle._walk(bundle.folder, _rules_above(bundle.folder), named):
            bundle.sizes[path] = path.stat().st_size
            if len(bundle.sizes) > MOST_FILES or sum(bundle.sizes.values()) > LARGEST_BUNDLE:
                raise bundle._too_large()
        if bundle.folder / script.name not in bundle.sizes:
            raise PotluckError(
                f"{script} would not be sent ({bundle.left_out.get(script.name)}). Move or rename it."
            )
        return bundle

    def write(self, path: Path) -> Path:
        with path.open("wb") as file:
            file.writelines(packed(self.folder, self.sizes, "code"))
        return path

    def describe(self) -> list[str]:
        """Every file at the top, and folders whole if there are many files."""
        few, shown = len(self.sizes) <= _LISTED, Counter[str]()
        for path, size in self.sizes.items():
            name = path.relative_to(self.folder)
            shown[name.as_posix() if few or len(name.parts) == 1 else f"{name.parts[0]}/..."] += size
        total = f"{count(len(self.sizes), 'file')} ({format_size(sum(self.sizes.values()))})"
        lines = [f"Devices get {total} from {self.folder}:"]
        lines += [f"  {format_size(size):>8}  {printable(name)}" for name, size in shown.items()]
        for reason in dict.fromkeys(filter(None, self.left_out.values())):
            lines.append(
                f"Left out, as {reason}: {listed([n for n, why in self.left_out.items() if why == reason])}"
            )
        return lines

    def _walk(self, folder: Path, rules: _Rules, named: dict[Path, str]) -> Iterator[Path]:
        rules = [*rules, *_rules_in(folder)]
        for path in sorted(folder.iterdir(), key=lambda one: one.name):
            if (reason := self._reason(path, rules, named)) is not None:
                self.left_out[path.relative_to(self.folder).as_posix()] = reason
            elif path.is_dir():
                yield from self._walk(path, rules, named)
            elif path.is_file():
                yield path

    def _reason(self, path: Path, rules: _Rules, named: dict[Path, str]) -> str | None:
        """Why it is not sent; empty if that needs no word."""
        if (real := path.resolve()) in named:
            return named[real]
        if is_clutter(path.name):
            return "hidden" if path.name.startswith(".") and not path.name.startswith(".git") else ""
        verdicts = (
            spec.check_file(path.relative_to(top).as_posix() + "/" * path.is_dir()).include
            for top, spec in reversed(rules)
        )
        if ignored := next((verdict for verdict in verdicts if verdict is not None), None):
            return ".gitignore says"
        if path.is_symlink() and (path.is_dir() or self.folder not in real.parents):
            return "a link"
        if (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists() or (path / "home.json").exists():
            return "an environment or a home"
        secret = path.suffix != ".py" and any(fnmatch.fnmatch(path.name.lower(), name) for name in _SECRETS)
        if secret and ignored is None:  # a "!" line in .gitignore vouches for it
            return "perhaps a secret"
        if path.is_file() and path.suffix == ".toml" and re.search(rb"(?m)^\[code\]", path.read_bytes()):
            return ""  # another job's file
        if path.is_file() and (is_export(path) or fnmatch.fnmatch(path.name, "*-results*.csv")):
            return "a result"
        if self.private and path.suffix.lower() in _DATA and ignored is None:
            return "perhaps your own data"
        return None

    def _too_large(self) -> PotluckError:
        tops = Counter[str]()
        for path, size in self.sizes.items():
            tops[path.relative_to(self.folder).parts[0]] += size if len(self.sizes) <= MOST_FILES else 1
        return PotluckError(
            f"{self.folder} holds more than the {format_size(LARGEST_BUNDLE)} or {MOST_FILES:,} files "
            f'that are sent as code, mostly in "{printable(tops.most_common(1)[0][0])}". '
            "Name that in .gitignore, or in [data]."
        )


def data_by_hand(script: Path) -> list[Path] | None:
    """What the script gives to `potluck.data_path`, which is not sent as code. None with no such call."""
    try:
        tree = ast.parse(script.read_bytes(), script.name)
    except (SyntaxError, ValueError) as error:
        raise PotluckError(f"{script} is not valid Python: {error}.") from None
    calls = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "data_path"
    ]
    # Where a name stands for the path: what is assigned to it, and the default of an option of that name.
    names = {
        getattr(node, "id", getattr(node, "attr", ""))
        for call in calls
        for one in call.args
        for node in ast.walk(one)
    }
    sources: list[ast.AST] = [*calls]
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and any(
            getattr(target, "id", None) in names for target in node.targets
        ):
            sources.append(node.value)
        elif isinstance(node, ast.Call) and names & {
            t.lstrip("-").replace("-", "_") for t in _texts(node.args)
        }:
            sources += [keyword.value for keyword in node.keywords if keyword.arg == "default"]
    return [script.parent / os.path.expanduser(text) for text in _texts(sources)] if calls else None


def _texts(nodes: Sequence[ast.AST]) -> list[str]:
    values = (node.value for one in nodes for node in ast.walk(one) if isinstance(node, ast.Constant))
    return [value for value in values if isinstance(value, str) and value and value.isprintable()]


def _rules_in(folder: Path) -> _Rules:
    with contextlib.suppress(FileNotFoundError):
        text = decode_text((folder / ".gitignore").read_bytes(), ".gitignore", "one that git reads")
        return [(folder, GitIgnoreSpec.from_lines(text.splitlines()))]
    return []


def _rules_above(folder: Path) -> _Rules:
    """As far up as the repository goes."""
    top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    return [rule for one in reversed(folder.parents) if one.is_relative_to(top) for rule in _rules_in(one)]
