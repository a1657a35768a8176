"""Streams a text table as blocks of rows of cells, each row with its line number."""

import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.arrays import Ints
from tailrank.engine.errors import InputError

FilePath = str | os.PathLike[str]

BLOCK_ROWS = 8192


class Rows(NamedTuple):
    cells: pa.ListArray  # a list of texts for each row, trimmed
    lines: Ints  # (rows,) the line that each row starts on
    widths: Ints  # (rows,) cells up to the last one that is not empty; never 0


def read_lines(path: FilePath) -> Iterator[str]:
    """The lines of a UTF-8 file, which may be compressed."""
    with io.TextIOWrapper(pa.input_stream(os.fspath(path)), encoding="utf-8-sig") as text:
        try:
            yield from text
        except UnicodeDecodeError as error:
            before = error.object[max(0, error.start - 30) : error.start].decode(errors="ignore")
            raise InputError(
                f"{path} is not UTF-8 text (byte {error.object[error.start]:#x} after {before!r}); "
                "save it as UTF-8"
            ) from None


def read_rows(path: FilePath) -> Iterator[Rows]:
    """Split on the separator that the first lines use. Blank rows are skipped."""
    lines = read_lines(path)
    opening = list(islice(lines, 100))
    if any("\0" in line for line in opening):
        raise InputError(f"{path} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    separator = _separator(opening, is_csv=".csv" in Path(path).name.lower())
    lines = chain(opening, lines)
    blocks = _split_quoted(lines, separator, path) if separator in ",;" else _split_literal(lines, separator)
    for cells, numbers in blocks:
        texts = pc.utf8_trim_whitespace(cells.flatten())
        offsets = cells.offsets.to_numpy()
        filled = np.flatnonzero(pc.binary_length(texts).to_numpy())
        owners = np.searchsorted(offsets, filled, side="right") - 1
        widths = np.zeros(len(cells), np.int64)
        np.maximum.at(widths, owners, filled - offsets[owners] + 1)
        kept = widths > 0
        if kept.any():
            yield Rows(pa.ListArray.from_arrays(offsets, texts).filter(kept), numbers[kept], widths[kept])


def _separator(lines: list[str], is_csv: bool) -> str:
    """The first of these that splits half of the lines into enough cells."""
    unquoted = [re.sub(r'"[^"]*"', "_", line).rstrip("\n") for line in lines if line.strip()]
    trials = [("\t", 2), (",", 3), (";", 3), *([] if is_csv else [(" ", 3)]), (",", 2), (";", 2), (" ", 2)]
    for separator, cells in trials:
        seen = lines if separator == "\t" else unquoted
        if 2 * sum(line.count(separator) + 1 >= cells for line in seen) >= len(unquoted):
            return separator
    return "\t"


def _split_literal(lines: Iterator[str], separator: str) -> Iterator[tuple[pa.ListArray, Ints]]:
    first = 1
    while block := list(islice(lines, BLOCK_ROWS)):
        texts = pa.array(block, pa.string())
        if separator == " ":
            cells = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))
        else:
            cells = pc.split_pattern(texts, separator)
        yield cells, np.arange(first, first + len(block))
        first += len(block)


def _split_quoted(
    lines: Iterator[str], separator: str, path: FilePath
) -> Iterator[tuple[pa.ListArray, Ints]]:
    # Arrow's CSV reader cannot give a row's line once a quoted cell has spanned lines, nor keep ragged rows.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        rows, starts = [], [reader.line_num + 1]
        try:
            for row in islice(reader, BLOCK_ROWS):
                rows.append(row)
                starts.append(reader.line_num + 1)
        except csv.Error as error:
            raise InputError(f"{path}, line {starts[-1]}: broken quoting ({error})") from None
        if not rows:
            return
        yield pa.array(rows, pa.list_(pa.string())), np.array(starts[:-1])
