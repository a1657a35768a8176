"""Sources that name their fields, or need no splitting: Parquet, JSON Lines, and tables in memory."""

import json
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from tailrank.engine.errors import InputError
from tailrank.engine.files.blocks import Block
from tailrank.engine.files.header import FACTS, Layout, Places, Reading, candidates_at, find_columns
from tailrank.engine.files.rows import BLOCK_ROWS, FilePath, open_text


def _places(headings: list[str], name: str, layout: Layout, reading: Reading) -> Places:
    places = find_columns(headings, layout, reading)
    if reading.positions and (reading.insist or None in places):
        places = [
            place if place is not None and place < len(headings) else None for place in reading.positions
        ]
    elif headings == [str(place) for place in range(len(layout.columns))]:
        places = list(range(len(headings)))
    if places[1] is None or places.count(None) > (layout is FACTS):
        wanted = ", ".join(reading.columns or layout.columns)
        raise InputError(
            f"{name}: expected the columns {wanted}, found {headings}"
            + "; name them with --columns" * (layout is FACTS)
        )
    return places


def _as_text(column: pa.Array) -> pa.Array:
    # One missing value turns a column of whole ids into floats.
    if pa.types.is_floating(column.type):
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    return column.cast(pa.string()).fill_null("")


def _blocks(
    batches: Iterable[pa.RecordBatch], headings: list[str], places: Places, layout: Layout
) -> Iterator[Block]:
    first = 1
    for batch in batches:
        columns = [pa.nulls(len(batch)) if place is None else batch[place] for place in places]
        cells = pa.table([_as_text(column) for column in columns], layout.columns)
        if (own := candidates_at(headings)) is not None:
            cells = cells.append_column("candidates", batch[own].cast(pa.list_(pa.string())))
        taken = ["" if place is None else headings[place] for place in places]
        yield Block(cells, np.arange(first, first + len(batch)), {}, "row", taken)
        first += len(batch)


def read_parquet(path: FilePath, layout: Layout, reading: Reading) -> Iterator[Block]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        headings = file.schema_arrow.names
        yield from _blocks(
            file.iter_batches(BLOCK_ROWS), headings, _places(headings, str(path), layout, reading), layout
        )


def read_in_memory(source: Any, name: str, layout: Layout, reading: Reading) -> Iterator[Block]:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        # Only the columns in use, and as text: pandas allows a mixture of types, which Arrow does not.
        headings = list(map(str, source.columns))
        places = [place for place in _places(headings, name, layout, reading) if place is not None]
        source = pa.table(
            [pa.array(source.iloc[:, place].convert_dtypes().astype("string")) for place in places],
            [headings[place] for place in places],
        )
        reading = reading._replace(columns=tuple(source.column_names) * (len(places) == 3))
    if hasattr(source, "__arrow_c_stream__"):
        try:
            table = pa.table(source)
            places = _places(table.column_names, name, layout, reading)  # type: ignore[assignment]
            yield from _blocks(table.to_batches(BLOCK_ROWS), table.column_names, list(places), layout)
        except pa.ArrowException as error:
            raise InputError(f"cannot read {name} as text: {error}") from None
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        yield from _read_records(enumerate(source, 1), lambda row: row, "row", layout, reading)
    else:
        raise InputError(f"expected a file, a table or a list of rows, not {type(source).__name__}")


def read_json_lines(path: FilePath, layout: Layout, reading: Reading) -> Iterator[Block]:
    with open_text(path, reading.encoding) as lines:
        numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        yield from _read_records(numbered, _parse_json, "line", layout, reading)


def _parse_json(line: str) -> Any:
    try:
        # Numbers stay as they were typed, since every field is text.
        return json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg})") from None


def _read_records(
    items: Iterator[tuple[int, Any]], parse: Any, unit: str, layout: Layout, reading: Reading
) -> Iterator[Block]:
    known_keys: dict[tuple[str, ...], Places] = {}
    order, opening = reading.forced_positions, list(islice(items, 1))
    with suppress(ValueError):
        for _, item in opening:
            if isinstance(first := parse(item), list | tuple) and None not in (
                named := find_columns(list(map(str, first)), layout, reading)
            ):
                order, opening = order or named, []
    items = chain(opening, items)
    while block := list(islice(items, BLOCK_ROWS)):
        rows, problems = [], {}
        for row, (_, item) in enumerate(block):
            try:
                rows.append(
                    _checked(_fields(_in_order(parse(item), order), layout, reading, known_keys), layout)
                )
            except ValueError as error:
                rows.append([*[""] * len(layout.columns), None])
                problems[row] = str(error)
        *columns, candidates = zip(*rows, strict=True)
        cells = pa.table([pa.array(column, pa.string()) for column in columns], layout.columns)
        cells = cells.append_column("candidates", pa.array(candidates, pa.list_(pa.string())))
        yield Block(cells, np.array([number for number, _ in block]), problems, unit)


def _in_order(record: Any, order: Any) -> Any:
    """A row's cells in the order that its header, or the user, gave."""
    if order and isinstance(record, list | tuple):
        return [record[place] if place < len(record) else None for place in order]
    return record


def _fields(
    record: Any, layout: Layout, reading: Reading, known_keys: dict[tuple[str, ...], Places]
) -> list[Any]:
    """The layout's columns, then the candidates."""
    if isinstance(record, dict):
        keys, values = tuple(map(str, record)), list(record.values())
        if keys not in known_keys:
            if len(known_keys) > 100:
                known_keys.clear()
            known_keys[keys] = [*find_columns(keys, layout, reading), candidates_at(keys)]
        if known_keys[keys][1] is None:
            raise ValueError(
                f"expected the keys {', '.join(reading.columns or layout.columns)}, found {list(keys)}"
            )
        return [None if place is None else values[place] for place in known_keys[keys]]
    if (
        isinstance(record, str | bytes)
        or not isinstance(record, Sized)
        or not 2 <= len(record) <= len(layout.columns)
    ):
        raise ValueError(f"expected {', '.join(layout.columns)}")
    return [*record, None, None][: len(layout.columns) + 1]  # type: ignore[misc]


def _checked(fields: list[Any], layout: Layout) -> list[Any]:
    *cells, candidates = fields
    for name, cell in zip(layout.columns, cells, strict=True):
        if cell is not None and not isinstance(cell, str):
            raise ValueError(f"the {name} must be text, not {type(cell).__name__}")
    if candidates is not None and not (
        isinstance(candidates, list) and all(isinstance(name, str) for name in candidates)
    ):
        raise ValueError("candidates must be a list of names")
    cells = [cell or "" for cell in cells]
    # Half a surrogate pair is valid JSON but not text.
    "".join(cells + (candidates or [])).encode()
    return [*cells, candidates]
