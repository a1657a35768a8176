"""A set of facts, numbered so that nothing depends on the order of the rows that it came from."""

import logging
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.arrays import Ints
from tailrank.engine.errors import InputError
from tailrank.engine.files.columns import FACT_COLUMNS, read_columns
from tailrank.engine.files.rows import FilePath
from tailrank.engine.graph.adjacency import distinct_triples
from tailrank.engine.graph.names import Names
from tailrank.engine.hashing import hash_texts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Facts:
    entities: Names  # in the order of their keys
    keys: Ints  # (entities,) stable hash of each name
    relations: Names  # sorted
    triples: Ints  # (facts, 3) head, relation, tail; distinct and sorted
    duplicates: int  # rows that repeated an earlier one

    @classmethod
    def from_table(cls, table: pa.Table) -> "Facts":
        """Number the text columns head, relation and tail."""
        ends = pa.chunked_array(table["head"].chunks + table["tail"].chunks).cast(pa.large_string())
        ends = pc.dictionary_encode(ends).combine_chunks()
        _, offsets, utf8 = ends.dictionary.buffers()
        keys = hash_texts(
            np.frombuffer(offsets, np.int64, len(ends.dictionary) + 1), np.frombuffer(utf8, np.uint8)
        )
        order = np.argsort(keys, kind="stable")
        heads, tails = np.argsort(order)[ends.indices.to_numpy()].reshape(2, -1)
        relations = pc.unique(table["relation"]).sort()
        numbers = pc.index_in(table["relation"], relations).to_numpy()
        triples = distinct_triples(heads, numbers, tails)
        return cls(
            entities=Names("entity", ends.dictionary.take(order).to_pylist()),
            keys=keys[order],
            relations=Names("relation", relations.to_pylist()),
            triples=triples,
            duplicates=len(table) - len(triples),
        )

    def renumbered(self, entities: Names, relations: Names) -> Ints:
        """The triples under another numbering, with -1 for a name that it lacks."""
        triples = self.triples.copy()
        triples[:, 1] = relations.find(self.relations.texts)[triples[:, 1]]
        if entities is not self.entities:
            triples[:, ::2] = entities.find(self.entities.texts)[triples[:, ::2]]
        return triples


def read_facts(*paths: FilePath) -> Facts:
    """Read files of head, relation, tail as one set. A malformed row is an error with its file and line."""
    facts = Facts.from_table(pa.concat_tables([_read_table(path) for path in paths]))
    # Arrow would keep the text's memory for reuse, and a server reads only once.
    pa.default_memory_pool().release_unused()
    return facts


def _read_table(path: FilePath) -> pa.Table:
    tables = []
    headed = True
    for block in read_columns(path):
        problems = dict(block.problems)
        for name in FACT_COLUMNS:
            empty = pc.index(block.cells[name], "").as_py()
            if empty >= 0:
                problems.setdefault(empty, f"the {name} is missing; a fact is a head, a relation and a tail")
        if problems:
            row = min(problems)
            raise InputError(f"{path}, {block.place(row)}: {problems[row]}")
        tables.append(block.cells.select(FACT_COLUMNS))
        headed = block.headed
    if not sum(map(len, tables)):
        raise InputError(f"{path} holds no facts")
    table = pa.concat_tables(tables)
    if not headed and _first_row_stands_alone(table):
        log.warning(
            "%s: the first row %s was read as a fact, but shares no name with the others. "
            "If it is a header, name its columns head, relation and tail.",
            path,
            tuple(column[0].as_py() for column in table.columns),
        )
    return table


def _first_row_stands_alone(table: pa.Table) -> bool:
    rest = table.slice(1)
    wordlike = all(re.fullmatch(r"[\w :]+", column[0].as_py()) for column in table.columns)
    return (
        wordlike
        and len(rest) > 1
        and not any(
            pc.index(column, first[0]).as_py() >= 0 for first in table.columns for column in rest.columns
        )
    )
