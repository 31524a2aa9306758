"""From a job file to a job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from coordinator.client import Client
from potluck.data.sources import locate
from potluck.errors import PotluckError
from potluck.files import hash_file
from potluck.job.file import read_job_file
from potluck.job.spec import JobSpec, parse_spec
from potluck.terminal import err
from potluck.transport.pinning import UnreachableError
from potluck.units import count


@dataclass(frozen=True)
class JobFile:
    path: Path
    spec: JobSpec
    data: dict[str, list[Path]]

    @classmethod
    def read(cls, path: Path) -> "JobFile":
        spec, data = read_job_file(path), {}
        for split in ("train", "test"):
            try:
                if source := getattr(spec.data, split):
                    data[split] = locate(source, path.parent)
            except PotluckError as error:
                raise PotluckError(f"{path}: [data] {split}: {error}") from None
        return cls(path, spec, data)

    def submit(self, client: Client, rounds: int | None = None, check: bool = False) -> dict[str, Any]:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
        with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
            task = bar.add_task(
                "sending data", total=sum(p.stat().st_size for paths in self.data.values() for p in paths)
            )
            files = {
                split: [
                    {"name": p.name, "sha256": client.upload(p, lambda sent: bar.advance(task, sent))}
                    for p in paths
                ]
                for split, paths in self.data.items()
            }
            bar.update(task, description="checking the job")
            try:
                settings = self.spec.model_dump(mode="json", exclude_unset=True)
                return dict(client.post("jobs", settings=settings, files=files, rounds=rounds, check=check))
            except UnreachableError:
                raise
            except PotluckError as error:
                raise PotluckError(f"{self.path}: {error}") from None

    def changes_since(self, status: dict[str, Any]) -> list[str]:
        """What differs from a job that was submitted before. Its length and its data's paths do not count."""
        now, then = _flat(self.spec), _flat(parse_spec(status["settings"]))
        changes = [key for key in {**now, **then} if now.get(key) != then.get(key)]
        for split in ("train", "test"):
            if [hash_file(path) for path in self.data.get(split, [])] != status["sources"].get(split, []):
                changes.append(f"the {split} data")
        return changes


def _flat(spec: JobSpec) -> dict[str, Any]:
    flat = {}
    for name, value in spec.model_dump(exclude={"rounds": True, "data": {"train", "test"}}).items():
        flat.update(
            {f"[{name}] {key}": item for key, item in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def describe(submitted: dict[str, Any]) -> str:
    facts = [count(number, f"{split} sample") for split, number in submitted["samples"].items()]
    if submitted["parameters"] is None:
        return "its model is built once a device offers the data"
    return ", ".join([count(submitted["parameters"], "parameter"), f"{submitted['classes']} classes", *facts])
