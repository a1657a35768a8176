"""N-Triples and Turtle. An entity or a relation is named by its IRI."""

import codecs
import hashlib
import io
from collections.abc import Iterator
from functools import cache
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

    @cache
    def scope() -> str:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:8]

    def name(term: Any) -> str:
        if isinstance(term, ox.BlankNode):
            # The parser names anonymous nodes at random, and a name means nothing outside its own file.
            return blanks.setdefault(term.value, f"_:{scope()}-{len(blanks) + 1}")
        return str(term) if isinstance(term, ox.Triple) else str(term.value)

    def row_of(statement: Any) -> tuple[str, ...] | None:
        subject, predicate, end = name(statement.subject), statement.predicate.value, statement.object
        # Named whether or not it is kept, so that facts, labels and types number blank nodes alike.
        end_name = name(end)
        if layout is LABELS:
            in_english = isinstance(end, ox.Literal) and (end.language or "en").startswith("en")
            return (subject, end_name) if predicate == _LABEL and in_english else None
        if layout is TYPES:
            return (subject, end_name) if predicate == _TYPE else None
        return None if isinstance(end, ox.Literal) else (subject, predicate, end_name)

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
