"""CSV and TSV, as spreadsheets in any country save them. Arrow splits them into cells, all as text."""

from __future__ import annotations

import collections
import csv
import itertools
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from potluck.data.decoding import encoding_of
from potluck.data.header import LOOKED_AT, Header, find_header
from potluck.data.options import Options
from potluck.data.table import Batch, Table
from potluck.errors import PotluckError

_BLOCK_BYTES = 1 << 21  # which is also the longest row
csv.field_size_limit(max(_BLOCK_BYTES, csv.field_size_limit()))


def open_delimited(path: Path, options: Options) -> Table:
    encoding = encoding_of(path)
    with path.open(encoding=encoding) as file:
        lines = list(itertools.islice(iter(lambda: file.readline(_BLOCK_BYTES), ""), LOOKED_AT))
    separator = _separator(lines, path.suffix.lower())
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first, ends = [], [0]
    for cells in reader:
        first.append(cells[1:] if cells[:1] == ["#"] and separator == " " else cells)
        ends.append(reader.line_num)
    header = find_header(first, options)
    widths = collections.Counter(len(cells) for cells in first[header.rows_above :] if any(cells))
    needed = max(place + 1 for place, name in enumerate(header.names) if name.strip())
    # Some programs end each row with a separator, but not the header; and some the other way round.
    width = next((width for width, _ in widths.most_common() if width >= needed), needed)
    file_ = _File(path, encoding, separator, header, ends[header.rows_above], width, needed)
    return Table(path.name, header.names[:needed], file_.batches, "," if separator == ";" else ".")


def _separator(lines: list[str], suffix: str) -> str:
    def regularity(mark: str) -> float:
        rows = [cells for cells in csv.reader(lines, delimiter=mark, skipinitialspace=True) if any(cells)]
        widths = collections.Counter(map(len, rows))
        return max((rows_ for width, rows_ in widths.items() if width > 1), default=0) / max(1, len(rows))

    # Of equally good separators the comma comes last, since it may be a decimal mark.
    best = max("\t;|,", key=regularity)
    if regularity(best) >= 0.5:
        return best
    numeric = all(line.lstrip(" -+")[:1] in "0123456789\n" for line in lines[1:])
    return " " if numeric and regularity(" ") >= 0.5 else "\t" if suffix in (".tsv", ".tab") else ","


class _File:
    def __init__(
        self,
        path: Path,
        encoding: str,
        separator: str,
        header: Header,
        lines_above: int,
        width: int,
        named: int,
    ) -> None:
        self._path, self._encoding, self._separator = path, encoding, separator
        self._header, self._lines_above, self._width, self._named = header, lines_above, width, named
        self._quotes_closed = False

    def batches(self) -> Iterator[Batch]:
        uneven: list[Any] = []
        following = self._lines_above + 1
        try:
            for batch in self._reader(uneven):
                skipped = [row.number for row in uneven if row.number >= following]
                numbers = np.setdiff1d(np.arange(following, following + len(batch) + len(skipped)), skipped)
                numbers = numbers[: len(batch)]
                following = int(numbers[-1]) + 1 if len(batch) else following
                yield self._tidied(numbers, batch.columns)
        except pa.ArrowInvalid as error:
            if uneven and self._holds_text(uneven[-1]):
                self._check_quotes()
                raise self._uneven(uneven[-1].number, uneven[-1].actual_columns) from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                self._check_quotes()
                raise

    def _reader(self, uneven: list[Any]) -> Any:
        def on_uneven(row: Any) -> str:
            uneven.append(row)
            return "error" if self._holds_text(row) else "skip"

        names = [str(place) for place in range(self._width)]
        encoding = "utf8" if self._encoding == "utf-8-sig" else self._encoding
        return pyarrow.csv.open_csv(
            pa.OSFile(str(self._path)),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=self._lines_above,
                column_names=names,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def _holds_text(self, row: Any) -> bool:
        return bool(row.text.strip(f' \t\r\n\x1a"{self._separator}'))

    def _tidied(self, numbers: Any, columns: list[Any]) -> Batch:
        """Without empty rows, and without the header where files were joined."""
        texts = [bytes(column.buffers()[2] or b"") for column in columns]  # quicker to search than each cell
        if any(b"\n" in text or b"\r" in text for text in texts):
            self._check_quotes()
            for column in columns if self._separator == "\t" else ():
                swallowed = pc.match_substring_regex(column, r"(?s)\t.*[\r\n]|[\r\n].*\t").to_numpy(
                    zero_copy_only=False
                )
                if swallowed.any():
                    raise PotluckError(
                        f"row {numbers[swallowed.argmax()]} has a quote that takes in the next rows. "
                        "Remove it."
                    )
        columns = [
            pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1") if b'"' in text else column
            for column, text in zip(columns, texts)
        ]
        cells = [pc.utf8_trim(pc.utf8_trim_whitespace(column), "\ufeff") for column in columns]
        filled = np.array([pc.not_equal(column, "").to_numpy(zero_copy_only=False) for column in cells])
        if (beyond := filled[self._named :].any(axis=0)).any():
            raise self._uneven(numbers[beyond.argmax()], self._width)
        names = (name.strip() for name in self._header.names[: self._named])
        again = np.all(
            [pc.equal(c, name).to_numpy(zero_copy_only=False) for c, name in zip(cells, names)], axis=0
        )
        kept = filled.any(axis=0) & ~again
        return numbers[kept], [column.filter(pa.array(kept)) for column in columns[: self._named]]

    def _uneven(self, row: int, cells: int) -> PotluckError:
        advice = (
            "Is it a note, or the file cut short?"
            if cells < self._named
            else "Quote cells that hold the separator."
        )
        return PotluckError(f"row {row} has {cells} cells, and the header has {self._named}. {advice}")

    def _check_quotes(self) -> None:
        """Arrow lets a quote that is never closed swallow the rows after it."""
        if self._quotes_closed:
            return
        with self._path.open(encoding=self._encoding) as file:
            reader, start = csv.reader(file, delimiter=self._separator, skipinitialspace=True, strict=True), 1
            try:
                for _ in reader:
                    start = reader.line_num + 1
            except csv.Error:
                raise PotluckError(
                    f"line {start} has a quote that is not closed. Close it, or double it."
                ) from None
        self._quotes_closed = True
