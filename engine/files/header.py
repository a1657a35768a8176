"""Which columns a table should have, and how its header is found."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

from tailrank.engine.errors import InputError

Places = list[int | None]

TITLE_ROWS = 10
# Neo4j's `name:START_ID(space)`; the name and the space are optional.
_NEO4J = re.compile(r"[^:]*(:(?:start_id|end_id|id|type|label))(?:\((.*)\))?", re.IGNORECASE)


class Layout(NamedTuple):
    columns: list[str]
    headings: tuple[tuple[str, ...], ...]  # the usual names of each column, best first


_ENTITY = (":id", "id", "entity", "_id", "iri", "uri", "node")
FACTS = Layout(
    ["head", "relation", "tail"],
    (
        ("head", "subject", ":start_id", "_start", "source"),
        ("relation", "predicate", ":type", "_type", "property", "relationship", "rel", "type", "label"),
        ("tail", "object", ":end_id", "_end", "target"),
    ),
)
LABELS = Layout(["id", "label"], (_ENTITY, ("name", "label", "title")))
TYPES = Layout(["id", "type"], ((*_ENTITY, "name"), ("type", ":label", "class", "kind", "category")))


class Reading(NamedTuple):
    """What the user said about their files."""

    columns: tuple[str, ...] = ()  # the headings of head, relation and tail, or their positions from 1
    encoding: str = "utf-8"
    insist: bool = True  # a table that lacks those columns is an error, unless it has the usual ones

    @classmethod
    def of(cls, columns: str | Sequence[str | int] | None, encoding: str = "utf-8") -> "Reading":
        names = tuple(
            str(name).strip() for name in (columns.split(",") if isinstance(columns, str) else columns or ())
        )
        if names and (len(names) != 3 or len(set(names)) != 3 or not all(names)):
            raise InputError(
                "columns must name the head, the relation and the tail, "
                f"such as from,link,to; not {columns!r}"
            )
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(
                f"unknown encoding {encoding!r}; examples are utf-8, utf-16 and cp1252"
            ) from None
        return cls(names, codecs.lookup(encoding).name)

    @property
    def positions(self) -> Places:
        if self.columns and all(name.isdecimal() and int(name) for name in self.columns):
            return [int(name) - 1 for name in self.columns]
        return []

    @property
    def forced_positions(self) -> Places:
        """Positions that hold whatever a header says."""
        return self.positions if self.insist else []

    def for_other_files(self) -> "Reading":
        """Query files may be laid out as the graph is, or in the usual way."""
        return self._replace(insist=False)


def fold(heading: str) -> str:
    special = _NEO4J.fullmatch(heading.strip())
    return (special[1] if special else heading.strip().removesuffix(":string")).casefold()


def id_space(heading: str) -> str:
    special = _NEO4J.fullmatch(heading.strip())
    return special[2] or "" if special else ""


def find_columns(headings: Sequence[str], layout: Layout, reading: Reading) -> Places:
    """Where each of the layout's columns is among a header's cells."""
    plain = [heading.strip().casefold() for heading in headings]
    if reading.columns and all(name.casefold() in plain for name in reading.columns):
        return [plain.index(name.casefold()) for name in reading.columns]
    if reading.insist and any(name.casefold() in plain for name in reading.columns) and not reading.positions:
        # Some of them are here, so the others are mistyped, and the usual names would be a guess.
        return [None] * len(layout.columns)
    folded = list(map(fold, headings))
    return [next((folded.index(name) for name in names if name in folded), None) for names in layout.headings]


def candidates_at(headings: Sequence[str]) -> int | None:
    return next((place for place, name in enumerate(headings) if fold(name) == "candidates"), None)


def find_header(
    rows: list[list[str]], lines: list[int], name: str, layout: Layout, reading: Reading
) -> tuple[int, Places]:
    """Among a table's first rows: the place of its header or -1, and where its columns are."""
    for place, row in enumerate(rows):
        places = find_columns(row, layout, reading)
        if None not in places or (place == 0 and layout is FACTS and _heads_a_query_file(row, places, name)):
            for line, title in zip(lines, rows[:place], strict=False):
                if sum(map(bool, title)) >= len(places):
                    raise InputError(
                        f"{name}, line {lines[place]}: this looks like a header, but line {line} above "
                        "it looks like data; remove one of the two"
                    )
            if candidates_at(row) is not None:
                raise InputError(
                    f"{name}: only JSON Lines and Parquet rows can carry candidates; see --candidates"
                )
            return place, reading.forced_positions or places
    if reading.columns and reading.insist and not reading.positions:
        raise InputError(
            f"{name}: no header has the columns {', '.join(reading.columns)}; its first row is {rows[0]}"
        )
    return -1, reading.forced_positions or list(range(len(layout.columns)))


def _heads_a_query_file(row: list[str], places: Places, name: str) -> bool:
    """Such a header may lack one end."""
    if places.count(None) > 1:
        return False
    if places[1] is None:
        raise InputError(f"{name}: the header {row} has no relation column; say which it is with --columns")
    # "source, type, Ada" is a fact.
    return len(row) == 2 or fold(row[places[1]]) not in ("type", "label")
