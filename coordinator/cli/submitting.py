"""From a job file to a job."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coordinator.cli.code_bundle import Bundle, data_by_hand
from potluck.client.http import Client
from potluck.client.sending import Sender, digest_of
from potluck.data.locating import locate, locate_file, named_by
from potluck.data.names import listed
from potluck.data.remote import is_url
from potluck.errors import PotluckError
from potluck.job.file import read_job_file
from potluck.job.flower_app import check_components, read_app
from potluck.job.parsing import parse_spec
from potluck.job.spec import FILE_KEYS, JobSpec
from potluck.transport.pinning import UnreachableError
from potluck.units import count, format_size

Located = dict[tuple[bool, str], list[Path]]


@dataclass(frozen=True)
class JobFile:
    path: Path
    spec: JobSpec
    data: dict[str, list[Path]]
    bundle: Bundle | None = None
    by_hand: Path | None = None  # the data that a script reads when its owner runs it

    @classmethod
    def read(cls, path: Path) -> "JobFile":
        return cls.of(path, read_job_file(path), {})

    @classmethod
    def of(cls, path: Path, spec: JobSpec, located: Located, private: Sequence[Path] = ()) -> "JobFile":
        """`located` remembers the sources of earlier jobs, so that no URL is fetched twice.

        `private` is data that may lie beside a script.
        """
        data = {}
        for key, source in spec.files.items():
            is_data, find = key in ("train", "test"), _for_a_script if spec.code else locate
            try:
                if (is_data, source) not in located:
                    place = source, path.parent, _downloads() if is_url(source) else Path()
                    located[is_data, source] = find(*place) if is_data else [locate_file(*place)]
            except PotluckError as error:
                raise PotluckError(f"{path}: {FILE_KEYS[key]}: {error}") from None
            data[key] = located[is_data, source]
        if not spec.code:
            return cls(path, spec, data)
        (script,) = data["code"]
        try:
            if spec.is_app:
                check_components(read_app(script.read_bytes(), spec.code.config), script.parent)
            read = None if spec.is_app else data_by_hand(script)
            if read is not None and not (spec.data.train or spec.data.local):
                raise PotluckError(
                    f"{script.name} calls potluck.data_path, and the job has no [data]. "
                    "Add its key local for the devices' own, or train to send them yours."
                )
            own = [one for one in read or () if os.path.exists(one)]
            named = [*own, *private, *data.get("train", ()), *data.get("weights", ())]
            bundle = Bundle.of(script, path, named, bool(spec.data.local or spec.is_app))
        except PotluckError as error:
            raise error.at(path) from None
        return cls(
            path,
            spec,
            {**data, "code": [bundle.write(_downloads() / "code.tar")]},
            bundle,
            next(iter(own), None),
        )

    @property
    def sending(self) -> list[str]:
        """For the owner to see before any of it leaves."""
        return self.bundle.describe() if self.bundle else []

    def submit(self, client: Client, rounds: int | None = None, check: bool = False) -> dict[str, Any]:
        try:
            return Sender(client).submit(self.spec, self.data, rounds, check)
        except UnreachableError:
            raise
        except PotluckError as error:
            raise PotluckError(f"{self.path}: {error}") from None

    def changes_since(self, status: dict[str, Any]) -> list[str]:
        """What differs from a job that was submitted before. Its length and its files' paths do not count."""
        now, given, chosen = (
            _flat(self.spec),
            *(_flat(parse_spec(status[key])) for key in ("given", "settings")),
        )
        changes = [key for key in {**now, **given} if now.get(key) not in (given.get(key), chosen.get(key))]
        for key, where in FILE_KEYS.items():
            if key == "weights" and self.spec.model.job_weights:
                continue
            if [digest_of(path) for path in self.data.get(key, [])] != status["sources"].get(key, []):
                changes.append(
                    f"the {key} data" if key in ("train", "test") else "the code" if key == "code" else where
                )
        return changes


def _for_a_script(source: str, base: Path, downloads: Path) -> list[Path]:
    paths = named_by(source, base, downloads)
    if len(paths) > 1 or (paths[0].is_file() and paths[0].name.endswith(".tar")):
        raise PotluckError(
            "a script is served one file or one folder. Put these files, or a .tar, in a folder."
        )
    return paths


def _downloads() -> Path:
    folder = tempfile.mkdtemp(prefix="potluck-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _flat(spec: JobSpec) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    paths: dict[str, Any] = {"rounds": True, "data": {"train", "test"}, "model": {"file", "weights"}}
    flat["[model] weights"] = spec.model.hub_weights or spec.model.job_weights
    for name, value in spec.model_dump(exclude=paths).items():
        flat.update(
            {f"[{name}] {key}": item for key, item in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def describe(submitted: dict[str, Any]) -> str:
    if submitted["code_sha256"]:
        return f"its code has the SHA-256 {submitted['code_sha256']}"
    if submitted["parameters"] is None:
        return "its model is built once a device offers the data"
    facts = [count(number, f"{split} sample") for split, number in submitted["samples"].items()]
    names = f" ({listed(submitted['class_names'])})" if submitted["class_names"] else ""
    classes = [f"{submitted['classes']} classes{names}"] if submitted["classes"] else []
    return ", ".join([count(submitted["parameters"], "parameter"), *classes, *facts])


def remarks(job: dict[str, Any]) -> list[str]:
    """Of a submission or a status."""
    chosen = [f"task: {job['choices']}."] if job["choices"] else []
    return [*chosen, *(f"note: {notice}" for notice in job["notices"])]


def describe_estimate(estimate: dict[str, int]) -> str:
    size = {key: format_size(value) for key, value in estimate.items()}
    return (
        f"Disk: about {size['coordinator_disk']} on the coordinator, "
        f"and up to {size['device_disk']} on a device.\n"
        f"Traffic for a device: up to {size['first_download']} at first, then about {size['each_round']} "
        "each way in a round."
    )
