"""Whole files of facts, labels, types or names. A malformed row is an error that says where it is."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.errors import InputError
from tailrank.engine.files.blocks import Block
from tailrank.engine.files.columns import Source, name_of, opening, read_columns
from tailrank.engine.files.header import FACTS, LABELS, TYPES, Layout, Reading, fold, id_space
from tailrank.engine.files.rows import FilePath, open_text

log = logging.getLogger(__name__)


def each_source(sources: Sequence[Source]) -> Iterator[Source]:
    for source in sources:
        if (
            isinstance(source, list | tuple)
            and source
            and all(isinstance(each, str | os.PathLike) for each in source)
        ):
            yield from source
        else:
            yield source


def _sound_blocks(source: Source, layout: Layout, reading: Reading, needed: list[str]) -> Iterator[Block]:
    for block in read_columns(source, layout, reading):
        if block.headings and "" in block.headings and layout is FACTS:
            lacking = layout.columns[block.headings.index("")]
            raise InputError(
                f"{name_of(source)}: its header has no {lacking} column; name the three with --columns"
            )
        problems = dict(block.problems)
        for name in needed:
            if (empty := pc.index(block.cells[name], "").as_py()) >= 0:
                problems.setdefault(empty, f"the {name} is missing; a row needs {', '.join(layout.columns)}")
        if problems:
            row = min(problems)
            raise InputError(f"{name_of(source)}, {block.place(row)}: {problems[row]}")
        yield block


def read_fact_table(sources: Sequence[Source], reading: Reading) -> tuple[pa.Table, int]:
    """The columns head, relation and tail, and how many RDF literals were left out."""
    tables, literals = [], 0
    by_space: dict[str, list[pa.Array]] = {}
    for source in each_source(sources):
        blocks = list(_sound_blocks(source, FACTS, reading, FACTS.columns))
        if left_out := sum(block.literals for block in blocks):
            log.warning(
                "%s: %d statement(s) with a literal value were left out; a fact links two entities.",
                source,
                left_out,
            )
        if not sum(len(block.cells) for block in blocks):
            raise InputError(f"{name_of(source)} holds no facts")
        table, headings = (
            pa.concat_tables([block.cells.select(FACTS.columns) for block in blocks]),
            blocks[0].headings,
        )
        if headings is None and _first_row_stands_alone(table):
            log.warning(
                "%s: the first row %s was read as a fact, but is unlike the others. "
                "If it is a header, name its columns with --columns.",
                source,
                tuple(column[0].as_py() for column in table.columns),
            )
        for heading, column in zip(headings or (), table.columns, strict=False):
            if space := id_space(heading):
                by_space.setdefault(space, []).extend(column.chunks)
        tables.append(table)
        literals += left_out
    _check_id_spaces(by_space)
    return pa.concat_tables(tables), literals


def _first_row_stands_alone(table: pa.Table) -> bool:
    first, rest = [column[0].as_py() for column in table.columns], table.slice(1)
    if first == ["0", "1", "2"]:
        return True
    if len(rest) < 2 or pc.index(rest["relation"], first[1]).as_py() >= 0:
        return False
    return fold(first[1]) in FACTS.headings[1] or not any(
        pc.index(column, name).as_py() >= 0 for name in first[::2] for column in rest.columns
    )


def _check_id_spaces(by_space: dict[str, list[pa.Array]]) -> None:
    ids = {space: pc.unique(pa.chunked_array(chunks)) for space, chunks in by_space.items()}
    for one, other in combinations(ids, 2):
        for shared in ids[one].filter(pc.is_in(ids[one], ids[other]))[:1].to_pylist():
            raise InputError(
                f"the id {shared!r} is in both of the ID spaces {one} and {other}, and would be read as one "
                "entity; export ids that are unique in the whole graph"
            )


def _rows_of(source: Any) -> Any:
    """A dict or a pandas Series as rows. A value may be a list."""
    if not hasattr(source, "items") or hasattr(source, "columns"):
        return source
    return [
        (name, each)
        for name, value in source.items()
        for each in (value if isinstance(value, list | tuple | set) else [value])
    ]


def _pairs(
    source: Source | Mapping[str, str], layout: Layout, encoding: str
) -> Iterator[tuple[Source, Block, int, str, str]]:
    """Each row that has a value, with where it came from."""
    for each in each_source([_rows_of(source)]):
        found = False
        for block in _sound_blocks(each, layout, Reading.of(None, encoding), ["id"]):
            for row, (name, value) in enumerate(
                zip(*(block.cells[column].to_pylist() for column in layout.columns), strict=True)
            ):
                if value:
                    found = True
                    yield each, block, row, name, value
        if not found:
            raise InputError(
                f"{name_of(each)} holds no {layout.columns[1]}s; a row needs {', '.join(layout.columns)}"
            )


def read_labels(source: Source | Mapping[str, str] | None, encoding: str = "utf-8") -> dict[str, str]:
    labels: dict[str, str] = {}
    for each, block, row, name, label in () if source is None else _pairs(source, LABELS, encoding):
        # RDF allows many labels, and the first will do.
        if labels.setdefault(name, label) != label and block.unit != "statement":
            raise InputError(
                f"{name_of(each)}, {block.place(row)}: {name!r} already has the label {labels[name]!r}"
            )
    return labels


def read_types(source: Source | Mapping[str, str] | None, encoding: str = "utf-8") -> dict[str, list[str]]:
    """The entities of each type. An entity may have several."""
    members: dict[str, list[str]] = {}
    for _, block, _, name, kinds in () if source is None else _pairs(source, TYPES, encoding):
        for kind in kinds.split(";") if block.headings and fold(block.headings[1]) == ":label" else [kinds]:
            members.setdefault(kind, []).append(name)
    return members


def read_names(path: FilePath, encoding: str = "utf-8") -> dict[str, int]:
    """A file with one name on each line, as each name and its line."""
    with opening(path), open_text(path, encoding) as lines:
        names = {name: number for number, line in enumerate(lines, 1) if (name := line.strip())}
    if not names:
        raise InputError(f"{path} holds no names")
    return names
