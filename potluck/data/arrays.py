"""Arrays on disk, read a piece at a time: .npz, .npy and IDX."""

from __future__ import annotations

import contextlib
import gzip
import math
import re
import shutil
import struct
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any, Iterator, cast

import numpy as np
from numpy.typing import NDArray

from potluck.data import splits
from potluck.data.archives import check_expansion
from potluck.data.dataset import CHUNK_BYTES
from potluck.data.labels import ArrayLabels
from potluck.data.source import Part, Source
from potluck.errors import PotluckError
from potluck.text import printable

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_LARGEST_SAMPLE = 1 << 28
_LABEL_WORDS = {"x": "y", "images": "labels", "data": "labels", "features": "labels", "inputs": "targets"}


class _Array:
    def __init__(self, name: str, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.name, self.shape, self.dtype, self._file = name, shape, dtype, file
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if min(shape, default=0) < 0 or self.row_bytes > _LARGEST_SAMPLE:
            raise PotluckError(f"{name} has shape {list(shape)}. Put the samples along the first axis.")

    def read(self, rows: int) -> NDArray[Any]:
        content = self._file.read(rows * self.row_bytes)
        if len(content) != rows * self.row_bytes:
            raise self._wrong_length()
        return np.frombuffer(content, self.dtype).reshape(rows, *self.shape[1:])

    def end(self) -> None:
        if self._file.read(1):  # this also makes an archive check its sum
            raise self._wrong_length()

    def _wrong_length(self) -> PotluckError:
        return PotluckError(
            f"{self.name} is not as long as its shape {list(self.shape)} needs. Copy or download it again."
        )


def open_npz(path: Path, scratch: Path, for_scoring: bool) -> Source:
    if not zipfile.is_zipfile(path):
        raise PotluckError(
            "it is cut short, or is not an .npz archive. Save it with np.savez(path, x=x, y=y)."
        )
    with zipfile.ZipFile(path) as archive:
        check_expansion(path, sum(member.file_size for member in archive.infolist()))
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    pair = _pair_in(members, for_scoring)

    def parts() -> Iterator[Part]:
        with contextlib.ExitStack() as files:
            archive = files.enter_context(zipfile.ZipFile(path))
            x, *y = (
                _npy(name[:-4], files.enter_context(archive.open(name)), scratch, files) for name in pair
            )
            yield from _parts(path.name, x, *y)

    return Source("arrays", parts)


def _pair_in(members: list[str], for_scoring: bool) -> list[str]:
    """The samples, and then their labels unless the archive holds nothing else."""
    # An exact name wins over one in another letter case.
    names = {**{name.lower(): name for name in members}, **{name: name for name in members if name.islower()}}
    pairs = {name: names[y] for name in names for y in reversed(label_names(name)) if y in names}
    if "x.npy" not in pairs and len(pairs) > 1:
        pairs = {
            name: pairs[name] for name in splits.wanted({n: splits.split_of(n) for n in pairs}, for_scoring)
        }
    if "x.npy" in pairs or len(pairs) == 1:
        name = "x.npy" if "x.npy" in pairs else next(iter(pairs))
        return [names[name], pairs[name]]
    if len(members) == 1 or members == ["arr_0.npy", "arr_1.npy"]:
        return members
    found = printable(", ".join(name[:-4] for name in members)) or "nothing"
    raise PotluckError(f"it holds {found}, not x and y. Save it with np.savez(path, x=x, y=y).")


def open_pair(path: Path, scratch: Path) -> Source:
    """An .npy or IDX file, with its labels in another."""
    pair = [path, *filter(None, [labels_beside(path)])]

    def parts() -> Iterator[Part]:
        with contextlib.ExitStack() as files:
            x, *y = (
                _npy(p.name, files.enter_context(p.open("rb")), scratch, files)
                if p.suffix.lower() == ".npy"
                else _idx(p, files)
                for p in pair
            )
            yield from _parts(path.name, x, *y)

    names = label_names(path.name)
    advice = f"Put {names[0]} beside it" if names else "Name the file of samples, such as x.npy beside y.npy"
    return Source("arrays", parts, unlabelled="" if pair[1:] else f"its labels are missing. {advice}")


def label_names(name: str) -> list[str]:
    """What the labels of an .npy or IDX file may be called, in lower case. The usual name is first."""
    name = name.lower()
    if not name.endswith(".npy"):
        if "images" not in name:
            return []
        usual = name.replace("images", "labels").replace("idx3", "idx1").replace("idx4", "idx1")
        plain = usual[:-3] if usual.endswith(".gz") else usual
        return [usual, plain, f"{plain}.gz"]
    return [
        f"{name[: word.start()]}{other}{name[word.end() :]}"
        for word in re.finditer(r"[a-z]+", name)
        if word[0] in _LABEL_WORDS
        for other in (_LABEL_WORDS[word[0]], "y", "labels", "label", "target", "targets")
    ]


def labels_beside(path: Path) -> Path | None:
    present = {other.name.lower(): other for other in path.parent.iterdir()}
    return next((present[name] for name in label_names(path.name) if name in present), None)


def _npy(name: str, file: IO[bytes], scratch: Path, files: contextlib.ExitStack) -> _Array:
    npy: Any = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(file)
    if dtype.hasobject:
        raise PotluckError("it holds pickled objects, which are never loaded. Save arrays of numbers.")
    if by_columns and len(shape) > 1 and 0 not in shape:  # as pandas gives them
        columns = files.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        rows = files.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        shutil.copyfileobj(file, columns)
        if columns.tell() == math.prod(shape) * dtype.itemsize:
            columns.flush()
            array = np.memmap(columns, dtype, "r", shape=shape, order="F")
            step = max(1, CHUNK_BYTES // array[0:1].nbytes)
            rows.writelines(array[start : start + step].tobytes() for start in range(0, len(array), step))
            rows.seek(0)
        file = rows
    return _Array(name, file, shape, dtype)


def _idx(path: Path, files: contextlib.ExitStack) -> _Array:
    file: IO[bytes] = files.enter_context(path.open("rb"))
    packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    if packed:
        file = cast("IO[bytes]", files.enter_context(gzip.GzipFile(fileobj=file)))
    head = file.read(4)
    sides = file.read(4 * head[3]) if len(head) == 4 else b""
    if not sides or head[:2] != b"\0\0" or head[2] not in _IDX_TYPES or len(sides) < 4 * head[3]:
        raise PotluckError(f"{path.name} is not an IDX file. Download it again.")
    array = _Array(path.name, file, struct.unpack(f">{head[3]}I", sides), np.dtype(_IDX_TYPES[head[2]]))
    if packed:
        check_expansion(path, array.shape[0] * array.row_bytes)
    return array


def _parts(origin: str, x: _Array, y: _Array | None = None) -> Iterator[Part]:
    if not x.shape or (y and x.shape[:1] != y.shape[:1]):
        labels = y.shape[0] if y and y.shape else 0
        raise PotluckError(f"x has shape {list(x.shape)} but there are {labels} labels. They must pair up.")
    if x.dtype.kind not in "biuf":
        raise PotluckError(f"x holds {x.dtype.name}. Convert it to numbers.")
    if not x.row_bytes or (y and not y.row_bytes):
        return
    step = max(1, CHUNK_BYTES // (x.row_bytes + (y.row_bytes if y else 0)))
    for start in range(0, x.shape[0], step):
        rows = min(step, x.shape[0] - start)
        yield Part(as_samples(x.read(rows), start), ArrayLabels(y.read(rows), origin, start) if y else None)
    for array in filter(None, (x, y)):
        array.end()


def as_samples(x: NDArray[Any], start: int = 0) -> NDArray[Any]:
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype == np.uint8:
        return x
    with np.errstate(over="ignore"):
        x = x.astype(np.float32)
    if not (finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise PotluckError(
            f"x[{start + np.argmin(finite)}] holds NaN or infinity. Remove or fill such samples."
        )
    return x
