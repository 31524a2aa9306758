"""The strings of a request as raw samples. None is ever taken for the name of a file."""

from __future__ import annotations

import base64
from typing import Any, Sequence

from PIL.Image import DecompressionBombError

from edge_agent.serving.bodies import parse_json
from edge_agent.serving.limits import MOST_IMAGE_PIXELS, MOST_REQUEST_PIXELS, MOST_TEXT_BYTES, RefusalError
from potluck.data.images import Picture, open_image
from potluck.errors import PotluckError
from potluck.inputs.base import RawForm
from potluck.units import format_size

_MOST_KEYS = 10_000  # every row gets a cell for each key of any row


def raw_samples(form: RawForm, strings: Sequence[str | bytes]) -> list[Any]:
    names = [f"{form} {number}" for number in range(1, len(strings) + 1)]
    if form == "image":
        pictures = [Picture(name, _file(string, name)) for name, string in zip(names, strings)]
        if sum(map(_pixels, pictures)) > MOST_REQUEST_PIXELS:
            raise RefusalError(
                413, f"the images have over {MOST_REQUEST_PIXELS:,} pixels in all. Send fewer."
            )
        return pictures
    if sum(map(len, strings)) > MOST_TEXT_BYTES:
        raise RefusalError(413, f"the request has over {format_size(MOST_TEXT_BYTES)} of text. Send less.")
    texts = [_text(string, name) for name, string in zip(names, strings)]
    if form == "text":
        return texts
    samples = [_records(form, text, name) for name, text in zip(names, texts)]
    records = [record for sample in samples for record in sample]
    keys = len({key for record in records for key in record})
    if keys > _MOST_KEYS or keys * len(records) > MOST_TEXT_BYTES:
        raise RefusalError(413, "the rows have too many different keys. Send only the model's columns.")
    return records if form == "row" else samples


def _file(string: str | bytes, name: str) -> bytes:
    try:
        return string if isinstance(string, bytes) else base64.b64decode(string, validate=True)
    except ValueError:
        raise PotluckError(f"{name} is not base64. In JSON, give the file's content in that form.") from None


def _pixels(picture: Picture) -> int:
    """By its header, since a small file can unpack to gigabytes."""
    try:
        with open_image(picture) as image:
            pixels = image.width * image.height
    except DecompressionBombError:
        pixels = MOST_IMAGE_PIXELS + 1
    except Exception:  # decoding it will say what is wrong
        return 0
    if pixels > MOST_IMAGE_PIXELS:
        raise RefusalError(413, f"{picture.name} has over {MOST_IMAGE_PIXELS:,} pixels. Scale it down.")
    return pixels


def _text(string: str | bytes, name: str) -> str:
    try:
        return string if isinstance(string, str) else string.decode()
    except UnicodeDecodeError:
        raise PotluckError(f"{name} is not UTF-8. Encode it as that.") from None


def _records(form: RawForm, text: str, name: str) -> list[dict[str, Any]]:
    found = parse_json(text, name)
    records = [found] if form == "row" else found
    if not (isinstance(records, list) and records and all(isinstance(r, dict) and r for r in records)):
        wanted = "a JSON object" if form == "row" else "a JSON list of objects"
        raise PotluckError(f"{name} must be {wanted}, and not empty.")
    return records
