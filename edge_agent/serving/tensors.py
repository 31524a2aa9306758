"""The tensors of the Open Inference Protocol, in JSON and in its extension for binary data."""

from __future__ import annotations

import json
import math
from typing import Any, Dict, List, Mapping, Optional

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, StrictInt
from typing_extensions import Annotated

from edge_agent.serving.bodies import parse_fields
from potluck.errors import PotluckError
from potluck.text import suggest

JSON_LENGTH = "Inference-Header-Content-Length"
_NUMBERS: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_IN_JSON: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}
Name = Annotated[str, Field(max_length=256)]


class _Parameters(BaseModel, extra="forbid"):
    """Others, such as those for shared memory, would change what a tensor means."""

    binary_data_size: Optional[StrictInt] = None
    binary_data: Optional[bool] = None
    content_type: Optional[str] = None  # MLServer's clients send it, and the datatype says as much


class Input(BaseModel):
    name: Name
    shape: List[Annotated[StrictInt, Field(gt=0, lt=2**31)]] = Field(min_length=1, max_length=8)
    datatype: Name
    data: Any = None
    parameters: Optional[_Parameters] = None


class Output(BaseModel):
    name: Name
    parameters: Optional[_Parameters] = None


class InferRequest(BaseModel):
    id: Optional[Name] = None
    inputs: List[Input] = Field(min_length=1, max_length=16)
    outputs: Optional[List[Output]] = Field(default=None, max_length=16)
    parameters: Optional[Dict[str, Any]] = None

    def wanted(self, names: list[str]) -> dict[str, bool]:
        """Which of these outputs, and whether each is to be binary."""
        usual, wanted = bool((self.parameters or {}).get("binary_data_output")), {}
        for output in self.outputs or [Output(name=name) for name in names]:
            if output.name not in names:
                raise PotluckError(f'the model has no output "{output.name}". {suggest(output.name, names)}')
            own = output.parameters.binary_data if output.parameters else None
            wanted[output.name] = usual if own is None else own
        return wanted


def split_request(body: bytes, json_length: str | None) -> tuple[InferRequest, memoryview]:
    """The JSON, and the binary data after it."""
    if json_length is None:
        return parse_fields(InferRequest, body), memoryview(b"")
    if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= len(body)):
        raise PotluckError(f"{JSON_LENGTH} must be the number of bytes of JSON that the body starts with.")
    return parse_fields(InferRequest, body[: int(json_length)]), memoryview(body)[int(json_length) :]


def read_numbers(given: Input, binary: memoryview) -> NDArray[Any]:
    if given.datatype not in _NUMBERS:
        raise PotluckError(
            f'"{given.name}" takes numbers. Give one of {", ".join(_NUMBERS)} as its datatype.'
        )
    dtype = _NUMBERS[given.datatype]
    if _is_binary(given, binary):
        _check_count(given, len(binary) / dtype.itemsize)
        return np.frombuffer(binary, dtype).reshape(given.shape)
    values = _flat(given)
    if not set(map(type, values)) <= _IN_JSON[dtype.kind]:
        raise PotluckError(f'the data of "{given.name}" holds a value that is no {given.datatype}.')
    try:
        # NumPy 1 would wrap them round in silence.
        if (
            dtype.kind in "iu"
            and not np.iinfo(dtype).min <= min(values) <= max(values) <= np.iinfo(dtype).max
        ):
            raise OverflowError
        with np.errstate(over="ignore"):
            return np.array(values, dtype).reshape(given.shape)
    except OverflowError:
        raise PotluckError(f'"{given.name}" holds a number that does not fit {given.datatype}.') from None


def read_strings(given: Input, binary: memoryview) -> list[str | bytes]:
    """One for each sample: bytes if they came as binary data."""
    if given.datatype != "BYTES" or math.prod(given.shape[1:]) != 1:
        raise PotluckError(f'"{given.name}" takes the datatype BYTES, and the shape [samples].')
    if not _is_binary(given, binary):
        if not all(isinstance(value, str) for value in _flat(given)):
            raise PotluckError(f'the data of "{given.name}" must be strings, one for each sample.')
        return _flat(given)
    found: list[str | bytes] = []
    end = 0
    for _ in range(given.shape[0]):
        start = end + 4
        end = start + int.from_bytes(binary[end:start], "little")
        found.append(bytes(binary[start:end]))
    if end != len(binary):
        raise PotluckError(f'the binary data of "{given.name}" does not hold {given.shape[0]} whole strings.')
    return found


def datatype_of(array: NDArray[Any]) -> str:
    return next((name for name, dtype in _NUMBERS.items() if dtype == array.dtype), "BYTES")


def write_response(
    fields: Mapping[str, Any], outputs: Mapping[str, NDArray[Any]], wanted: Mapping[str, bool]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary data follows."""
    described, contents = [], []
    for name, binary in wanted.items():
        array = outputs[name]
        one: dict[str, Any] = {"name": name, "datatype": datatype_of(array), "shape": array.shape}
        if binary:
            contents.append(_as_bytes(array))
            one["parameters"] = {"binary_data_size": len(contents[-1])}
        else:
            one["data"] = array.ravel().tolist()
        described.append(one)
    header = json.dumps({**fields, "outputs": described}).encode()
    return b"".join([header, *contents]), len(header) if contents else None


def _as_bytes(array: NDArray[Any]) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    texts = (text.encode(errors="replace") for text in array.flat)
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)


def _is_binary(given: Input, binary: memoryview) -> bool:
    size = given.parameters.binary_data_size if given.parameters else None
    if (size is None) == (given.data is None):
        raise PotluckError(f'give "{given.name}" either `data` or the parameter `binary_data_size`.')
    if (size or 0) != len(binary):
        raise PotluckError(f"{len(binary)} bytes follow the JSON, and `binary_data_size` is {size or 0}.")
    return size is not None


def _flat(given: Input) -> list[Any]:
    """Data may be flat, or nested as its shape is."""
    values = given.data
    if not isinstance(values, list):
        raise PotluckError(f'the data of "{given.name}" must be a list.')
    if values and isinstance(values[0], list):
        values = [values]
        for side in given.shape:
            if not all(isinstance(inner, list) and len(inner) == side for inner in values):
                raise PotluckError(f'the data of "{given.name}" is not nested as its shape, {given.shape}.')
            values = [value for inner in values for value in inner]
    _check_count(given, len(values))
    return values


def _check_count(given: Input, values: float) -> None:
    if values != math.prod(given.shape):
        raise PotluckError(
            f'"{given.name}" has {values:.10g} values, and its shape, {given.shape}, needs '
            f"{math.prod(given.shape)}."
        )
