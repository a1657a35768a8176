"""The one reader of facts, queries, labels and types: any supported source, as blocks of text columns."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.errors import InputError
from tailrank.engine.files import records
from tailrank.engine.files.blocks import Block
from tailrank.engine.files.header import FACTS, TITLE_ROWS, Layout, Places, Reading, find_header
from tailrank.engine.files.rdf import RDF_SUFFIXES, read_rdf
from tailrank.engine.files.rows import FilePath, Rows, read_rows, read_sheet

log = logging.getLogger(__name__)

# A file, several files, a DataFrame, an Arrow table, or rows.
Source = FilePath | Iterable[Any]

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


def read_columns(source: Source, layout: Layout = FACTS, reading: Reading = Reading()) -> Iterator[Block]:  # noqa: B008
    """Stream one table. Every field is text; a malformed row is kept, with its problem."""
    if not isinstance(source, str | os.PathLike):
        yield from records.read_in_memory(source, name_of(source), layout, reading)
        return
    suffixes = {suffix.lower() for suffix in Path(source).suffixes[-2:]}
    with opening(source):
        if ".parquet" in suffixes:
            yield from records.read_parquet(source, layout, reading)
        elif suffixes & {".jsonl", ".ndjson"}:
            yield from records.read_json_lines(source, layout, reading)
        elif rdf := suffixes & RDF_SUFFIXES:
            yield from read_rdf(source, rdf.pop(), layout)
        elif Path(source).suffix.lower() in _WORKBOOKS:
            yield from _read_grid(read_sheet(source), source, layout, reading, "row")
        else:
            yield from _read_grid(read_rows(source, reading.encoding), source, layout, reading, "line")


@contextmanager
def opening(path: FilePath) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_grid(
    blocks: Iterator[Rows], path: FilePath, layout: Layout, reading: Reading, unit: str
) -> Iterator[Block]:
    places: Places = []
    header: list[str] = []
    for rows in blocks:
        if not places:
            first = [
                row[:width]
                for row, width in zip(rows.cells[:TITLE_ROWS].to_pylist(), rows.widths, strict=False)
            ]
            if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in first[0]):
                log.warning(
                    "%s: its cells are in quotes, and only in CSV are quotes not part of a name.", path
                )
            at, places = find_header(first, rows.lines[:TITLE_ROWS].tolist(), str(path), layout, reading)
            widest = len(first[max(at, 0)] if at >= 0 or reading.forced_positions else layout.columns)
            if None in places and widest > 2:
                log.warning(
                    "%s: of the header %s, only two columns are read; see --columns.", path, first[at]
                )
            if at >= 0:
                header, rows = (
                    first[at],
                    Rows(rows.cells[at + 1 :], rows.lines[at + 1 :], rows.widths[at + 1 :], rows.problems),
                )
        cells = pa.table([_column(rows, place) for place in places], layout.columns)
        headings = (
            ["" if place is None or place >= len(header) else header[place] for place in places]
            if header
            else None
        )
        if headings and (repeats := _rows_equal_to(cells, headings)).any():
            log.warning(
                "%s, %s %d: the header is repeated here, and was skipped.", path, unit, rows.lines[repeats][0]
            )
            cells = cells.filter(~repeats)
            rows = Rows(
                rows.cells.filter(~repeats), rows.lines[~repeats], rows.widths[~repeats], rows.problems
            )
        yield Block(
            cells, rows.lines, _problems(rows, header or layout.columns, widest, layout), unit, headings
        )


def _rows_equal_to(cells: pa.Table, texts: list[str]) -> Any:
    """In any case, and maybe after a byte-order mark."""
    equal = np.ones(len(cells), np.bool_)
    for column, text in zip(cells.columns, texts, strict=True):
        if equal.any():
            equal &= pc.equal(pc.utf8_lower(pc.utf8_ltrim(column, "\ufeff")), text.lower()).to_numpy()
    return equal


def _problems(rows: Rows, columns: list[str], widest: int, layout: Layout) -> dict[int, str]:
    problems, expected = {}, ", ".join(columns)
    for row in np.flatnonzero((rows.widths == 1) | (rows.widths > widest)).tolist():
        if rows.widths[row] > 1:
            problems[row] = f"found {rows.widths[row]} fields, expected {expected}"
        elif unsplit := rows.problems.get(rows.lines.item(row)):
            problems[row] = unsplit
        elif layout is FACTS:
            problems[row] = f"found only {rows.cells[row][0].as_py()[:40]!r}, expected {expected}"
    return problems


def _column(rows: Rows, place: int | None) -> pa.Array:
    if place is None:
        return pa.repeat("", len(rows.lines))
    starts = rows.cells.offsets.to_numpy()[:-1]
    return rows.cells.values.take(pa.array(starts + place, mask=rows.widths <= place)).fill_null("")
