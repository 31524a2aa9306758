"""WebDataset shards: tar archives in which the files of one sample share a name up to the first dot."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any, Iterator

from potluck.data.archives import members
from potluck.data.folders import is_image
from potluck.data.images import Picture, read_pictures
from potluck.data.reading import Part, Reading, name_key
from potluck.data.tables import USUAL_LABELS
from potluck.errors import PotluckError
from potluck.text import printable

_LOOKED_AT = 16


def _split(name: str) -> tuple[str, str]:
    folder, slash, base = name.rpartition("/")
    stem, _, suffix = base.partition(".")
    return folder + slash + stem, suffix.lower()


def is_webdataset(path: Path) -> bool:
    names = [name for name, _ in itertools.islice(members(path), _LOOKED_AT)]
    labelled = {key for key, suffix in map(_split, names) if suffix in ("cls", "json")}
    return any(is_image(name) and _split(name)[0] in labelled for name in names)


def read_webdataset(path: Path, reading: Reading) -> Iterator[Part]:
    def pictures() -> Iterator[Picture]:
        for key, files in itertools.groupby(members(path), lambda member: _split(member[0])[0]):
            sample = {_split(name)[1]: file.read() for name, file in files}
            image = next((content for suffix, content in sample.items() if is_image(f".{suffix}")), None)
            label = _label(sample, reading)
            if image is None or label in (None, ""):
                reading.skip(printable(key, 120), "it has no image" if image is None else "it has no label")
            elif reading.targets != "numbers":
                yield Picture(key, image, str(label))
            else:
                try:
                    yield Picture(key, image, float(label))
                except (TypeError, ValueError):
                    raise PotluckError(f"the label of {printable(key, 120)} is not a number.") from None

    return read_pictures(pictures(), reading)


def _label(sample: dict[str, bytes], reading: Reading) -> Any:
    for name in [name_key(reading.label)] if reading.label else ["cls", *USUAL_LABELS]:
        if name in sample:
            return sample[name].decode("utf-8-sig", "replace").strip()
        try:
            fields = {name_key(key): value for key, value in json.loads(sample["json"]).items()}
        except (KeyError, ValueError, AttributeError):
            continue
        if name in fields:
            return fields[name]
    return None
