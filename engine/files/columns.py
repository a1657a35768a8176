"""The one reader of facts and queries: any supported file, as blocks of head, relation and tail."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrank.engine.arrays import Ints
from tailrank.engine.errors import InputError
from tailrank.engine.files.rows import BLOCK_ROWS, FilePath, Rows, read_lines, read_rows

log = logging.getLogger(__name__)

FACT_COLUMNS = ["head", "relation", "tail"]
_HEADINGS = (
    ("head", "subject", "source"),
    ("relation", "predicate", "property", "relationship", "rel", "type", "label"),
    ("tail", "object", "target"),
)
_RECORD = pa.schema([*((name, pa.string()) for name in FACT_COLUMNS), ("candidates", pa.list_(pa.string()))])


class Block(NamedTuple):
    cells: pa.Table  # text columns head, relation, tail ("" where empty), and maybe candidates
    numbers: Ints  # (rows,) where each row is in its file, from 1
    problems: dict[int, str]  # what is wrong with the rows that are malformed
    headed: bool = True  # the file names its columns
    unit: str = "line"

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"


def read_columns(path: FilePath) -> Iterator[Block]:
    """Stream a table. Every field is text; a malformed row is kept, with its problem."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file, not {type(path).__name__}")
    suffixes = {suffix.lower() for suffix in Path(path).suffixes}
    with _reading(path):
        if ".parquet" in suffixes:
            yield from _read_parquet(path)
        elif suffixes & {".jsonl", ".ndjson"}:
            yield from _read_json_lines(path)
        else:
            yield from _read_text(path)


@contextmanager
def _reading(path: FilePath) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _find_columns(headings: Sequence[str]) -> list[int | None]:
    """Where head, relation and tail are among a header's cells."""
    folded = [heading.strip().casefold() for heading in headings]
    return [next((folded.index(name) for name in names if name in folded), None) for names in _HEADINGS]


def _header_places(first: list[str], path: FilePath) -> list[int | None] | None:
    """Where head, relation and tail are, if this row is a header. A query file may lack one end."""
    head, relation, tail = places = _find_columns(first)
    if places.count(None) > 1:
        return None
    if relation is None:
        raise InputError(f"{path}: the header {first} has no relation column; name one relation")
    # "source, type, Ada" is a fact.
    if None in (head, tail) and len(first) > 2 and first[relation].casefold() in ("type", "label"):
        return None
    if _candidates_at(first) is not None:
        raise InputError(f"{path}: only JSON Lines and Parquet rows can carry candidates; see --candidates")
    return places


def _candidates_at(headings: Sequence[str]) -> int | None:
    return next(
        (place for place, name in enumerate(headings) if name.strip().casefold() == "candidates"), None
    )


def _read_text(path: FilePath) -> Iterator[Block]:
    places: list[int | None] = []
    header: list[str] = []
    for rows in read_rows(path):
        if not places:
            first = rows.cells[0].as_py()[: rows.widths[0]]
            if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in first):
                log.warning(
                    "%s: its cells are in quotes, and only in CSV are quotes not part of a name.", path
                )
            named = _header_places(first, path)
            places = named or [0, 1, 2]
            if named:
                header, rows = first, Rows(rows.cells[1:], rows.lines[1:], rows.widths[1:], rows.problems)
        cells = pa.table([_column(rows, place) for place in places], FACT_COLUMNS)
        yield Block(cells, rows.lines, _problems(rows, header), headed=bool(header))


def _problems(rows: Rows, header: list[str]) -> dict[int, str]:
    expected = ", ".join(header or FACT_COLUMNS)
    problems = {}
    for row in np.flatnonzero((rows.widths == 1) | (rows.widths > len(header or FACT_COLUMNS))).tolist():
        if rows.widths[row] > 1:
            problems[row] = f"found {rows.widths[row]} fields, expected {expected}"
        else:
            alone = f"found only {rows.cells[row][0].as_py()[:40]!r}, expected {expected}"
            problems[row] = rows.problems.get(rows.lines.item(row), alone)
    return problems


def _column(rows: Rows, place: int | None) -> pa.Array:
    if place is None:
        return pa.repeat("", len(rows.lines))
    starts = rows.cells.offsets.to_numpy()[:-1]
    return rows.cells.values.take(pa.array(starts + place, mask=rows.widths <= place)).fill_null("")


def _read_parquet(path: FilePath) -> Iterator[Block]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        headings = file.schema_arrow.names
        places = _find_columns(headings)
        if places[1] is None or places.count(None) > 1:
            raise InputError(f"{path}: expected the columns head, relation and tail, found {headings}")
        first = 1
        for batch in file.iter_batches(BLOCK_ROWS):
            ends = [pa.nulls(len(batch)) if place is None else batch[place] for place in places]
            cells = pa.table([end.cast(pa.string()).fill_null("") for end in ends], FACT_COLUMNS)
            if (own := _candidates_at(headings)) is not None:
                cells = cells.append_column("candidates", batch[own].cast(pa.list_(pa.string())))
            yield Block(cells, np.arange(first, first + len(batch)), {}, unit="row")
            first += len(batch)


def _read_json_lines(path: FilePath) -> Iterator[Block]:
    lines = ((number, line) for number, line in enumerate(read_lines(path), 1) if line.strip())
    while block := list(islice(lines, BLOCK_ROWS)):
        records, problems = [], {}
        for row, (_, line) in enumerate(block):
            try:
                records.append(_parse_record(line))
            except ValueError as error:
                records.append(dict.fromkeys(FACT_COLUMNS, ""))
                problems[row] = str(error)
        yield Block(
            pa.Table.from_pylist(records, _RECORD), np.array([number for number, _ in block]), problems
        )


def _parse_record(line: str) -> dict[str, Any]:
    try:
        # Numbers stay as they were typed, since every field is text.
        fields = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg})") from None
    if isinstance(fields, list) and len(fields) in (2, 3):
        fields = dict(zip(FACT_COLUMNS, fields, strict=False))
    if not isinstance(fields, dict):
        raise ValueError("expected an object with head, relation and tail")
    values = list(fields.values())
    record: dict[str, Any] = {}
    for name, place in zip(FACT_COLUMNS, _find_columns(list(fields)), strict=True):
        record[name] = "" if place is None or values[place] is None else values[place]
        if not isinstance(record[name], str):
            raise ValueError(f"the {name} must be text")
    own = _candidates_at(list(fields))
    candidates = record["candidates"] = None if own is None else values[own]
    if candidates is not None and not (
        isinstance(candidates, list) and all(isinstance(name, str) for name in candidates)
    ):
        raise ValueError("candidates must be a list of names")
    # Half a surrogate pair is valid JSON but not text.
    json.dumps(record, ensure_ascii=False).encode()
    return record


def read_names(path: FilePath) -> dict[str, int]:
    """A file with one name on each line, as each name and its line."""
    with _reading(path):
        names = {name: number for number, line in enumerate(read_lines(path), 1) if (name := line.strip())}
    if not names:
        raise InputError(f"{path} holds no names")
    return names
