"""N-Triples and Turtle. An entity or a relation is named by its IRI."""

import codecs
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tailrank.engine.errors import InputError
from tailrank.engine.files.blocks import Block
from tailrank.engine.files.header import LABELS, TYPES, Layout
from tailrank.engine.files.rows import BLOCK_ROWS, FilePath, open_bytes

RDF_SUFFIXES = {".nt", ".ttl"}
_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"


def read_rdf(path: FilePath, suffix: str, layout: Layout) -> Iterator[Block]:
    """Facts are the statements between two resources; labels are `rdfs:label`, and types `rdf:type`."""
    import pyoxigraph as ox

    blanks: dict[str, str] = {}

    def name(term: Any) -> str:
        if isinstance(term, ox.BlankNode):
            # The parser names anonymous nodes at random, and a blank node's name means nothing outside its
            # file.
            return blanks.setdefault(term.value, f"_:{Path(path).name}#{len(blanks) + 1}")
        return str(term) if isinstance(term, ox.Triple) else str(term.value)

    def row_of(statement: Any) -> tuple[str, ...] | None:
        subject, predicate, end = statement.subject, statement.predicate.value, statement.object
        if layout is LABELS:
            in_english = isinstance(end, ox.Literal) and (end.language or "en").startswith("en")
            return (name(subject), name(end)) if predicate == _LABEL and in_english else None
        if layout is TYPES:
            return (name(subject), name(end)) if predicate == _TYPE else None
        return None if isinstance(end, ox.Literal) else (name(subject), predicate, name(end))

    kind = ox.RdfFormat.N_TRIPLES if suffix == ".nt" else ox.RdfFormat.TURTLE
    with io.BufferedReader(open_bytes(path)) as stream:
        stream.read(3 * stream.peek(3).startswith(codecs.BOM_UTF8))
        statements, first = ox.parse(stream, kind, base_iri="file:///"), 1
        try:
            while block := list(map(row_of, islice(statements, BLOCK_ROWS))):
                rows = [row for row in block if row]
                columns = [
                    pa.array([row[place] for row in rows], pa.string())
                    for place in range(len(layout.columns))
                ]
                numbers = first + np.flatnonzero(list(map(bool, block)))
                yield Block(
                    pa.table(columns, layout.columns),
                    numbers,
                    {},
                    "statement",
                    literals=len(block) - len(rows),
                )
                first += len(block)
        except SyntaxError as error:
            raise InputError(
                f"{path}, line {error.lineno}: not valid {kind.name} in UTF-8: {error.msg}"
            ) from None
