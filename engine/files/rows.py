"""Streams a text table or a workbook as blocks of rows of cells, each row with its line number."""

import csv
import io
import logging
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.arrays import Ints
from tailrank.engine.errors import InputError

log = logging.getLogger(__name__)

FilePath = str | os.PathLike[str]

BLOCK_ROWS = 8192
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class Rows(NamedTuple):
    cells: pa.ListArray  # a list of texts for each row, trimmed
    lines: Ints  # (rows,) the line that each row starts on
    widths: Ints  # (rows,) cells up to the last one that is not empty; never 0
    problems: dict[int, str]  # by line, for rows that could not be split


_Split = tuple[pa.ListArray, Ints, dict[int, str]]


def open_bytes(path: FilePath) -> Any:
    """A file or pipe, which may be compressed."""
    codec = _CODECS.get(Path(path).suffix.lower())
    return pa.input_stream(os.fspath(path), codec) if codec else Path(path).open("rb")


def _not_text(path: FilePath, encoding: str, sign: str) -> InputError:
    return InputError(
        f"{path} is not {encoding.upper()} text ({sign}); save it as UTF-8, or name its --encoding"
    )


@contextmanager
def open_text(path: FilePath, encoding: str) -> Iterator[Iterator[str]]:
    """A file's lines."""
    with io.TextIOWrapper(open_bytes(path), encoding=encoding) as text:
        try:
            first = text.readline().removeprefix("\ufeff")
            yield chain([first] * bool(first), text)
        except UnicodeDecodeError as error:
            before = error.object[max(0, error.start - 30) : error.start].decode(errors="ignore")
            raise _not_text(path, encoding, f"byte {error.object[error.start]:#x} after {before!r}") from None
        except UnicodeError as error:
            raise _not_text(path, encoding, str(error)) from None


def read_rows(path: FilePath, encoding: str) -> Iterator[Rows]:
    """Split on the separator that the first lines use."""
    with open_text(path, encoding) as lines:
        opening = list(islice(lines, 100))
        if any("\0" in line for line in opening):
            raise _not_text(path, encoding, "it holds NUL bytes")
        separator = _separator(opening)
        split = _split_quoted if separator in ",;" else _split_literal
        yield from _tidied(split(chain(opening, lines), separator))


def read_sheet(path: FilePath) -> Iterator[Rows]:
    """The first sheet of a workbook that holds a table, and not just a column of notes."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with Path(path).open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [
                sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.start is not None
            ]
    except CalamineError as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    sheets.sort(key=lambda sheet: sheet.width < 2)
    if len(sheets) > 1:
        log.warning(
            "%s: only the sheet %r was read, and not %r.",
            path,
            sheets[0].name,
            [each.name for each in sheets[1:]],
        )
    for sheet in sheets[:1]:
        cells = pa.array(
            [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False)],
            pa.list_(pa.string()),
        )
        yield from _tidied([(cells, np.arange(len(cells)) + 1, {})])


def _cell_text(cell: object) -> str:
    """As the spreadsheet shows it: every number is stored as a float."""
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _tidied(blocks: Iterable[_Split]) -> Iterator[Rows]:
    """Cells are trimmed, and blank rows skipped."""
    for cells, numbers, problems in blocks:
        texts = pc.utf8_trim_whitespace(cells.flatten())
        offsets = cells.offsets.to_numpy()
        widths = np.diff(offsets).astype(np.int64)
        if not (lengths := pc.binary_length(texts).to_numpy()).all():
            filled = np.flatnonzero(lengths)
            owners = np.searchsorted(offsets, filled, side="right") - 1
            widths[:] = 0
            np.maximum.at(widths, owners, filled - offsets[owners] + 1)
        trimmed, kept = pa.ListArray.from_arrays(offsets, texts), widths > 0
        if kept.any():
            yield Rows(trimmed if kept.all() else trimmed.filter(kept), numbers[kept], widths[kept], problems)


def _separator(lines: list[str]) -> str:
    """The first of these that half of the lines hold. Names hold commas far more often than semicolons."""
    unquoted = [re.sub(r'"[^"]*"', "_", line) for line in lines if line.strip()]
    commas, semicolons = (sum(line.count(each) >= 2 for line in unquoted) for each in ",;")
    # A column of lists, as in a;b;c, puts semicolons on every line but the header.
    for separator, times in (
        ("\t", 1),
        ("," if commas > semicolons else ";", 2),
        (",", 2),
        (";", 1),
        (",", 1),
        (" ", 1),
    ):
        seen = lines if separator == "\t" else unquoted
        if 2 * sum(line.count(separator) >= times for line in seen) >= len(unquoted):
            return separator
    return "\t"


def _split_literal(lines: Iterator[str], separator: str) -> Iterator[_Split]:
    first = 1
    while block := list(islice(lines, BLOCK_ROWS)):
        texts = pa.array(block, pa.string())
        if separator == " ":
            cells = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))
        else:
            cells = pc.split_pattern(texts, separator)
        yield cells, np.arange(first, first + len(block)), {}
        first += len(block)


def _split_quoted(lines: Iterator[str], separator: str) -> Iterator[_Split]:
    # Arrow's CSV reader cannot give a row's line once a quoted cell has spanned lines, nor keep ragged rows.
    records, warned = _records(lines, separator), False
    while block := list(islice(records, BLOCK_ROWS)):
        numbers, rows, _ = zip(*block, strict=True)
        for number, following in pairwise(numbers):
            if following > number + 1 and not warned:
                warned = True
                log.warning(
                    "The row on line %d has a quoted cell that runs on to line %d.", number, following - 1
                )
        problems = {number: problem for number, _, problem in block if problem}
        yield pa.array(rows, pa.list_(pa.string())), np.array(numbers), problems


def _records(lines: Iterator[str], separator: str) -> Iterator[tuple[int, list[str], str]]:
    """Each CSV row's line, cells and problem. A quote that is never closed spoils only its own line."""
    again: deque[str] = deque()
    taken: list[str] = []
    padded_end = re.compile(f'(?<!")((?:"")*") +(?={separator}|$)')

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    def parse(source: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)

    number = 1
    while True:
        try:
            for cells in parse(feed()):
                yield number, cells, ""
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            try:
                yield number, next(parse([padded_end.sub(r"\1", taken[0])])), ""
            except csv.Error:
                yield number, taken[:1], f"broken quoting ({error})"
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()
