"""A set of facts, numbered so that nothing depends on the order of the rows that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.arrays import Ints
from tailrank.engine.files.columns import Source
from tailrank.engine.files.contents import each_source, read_fact_table
from tailrank.engine.files.header import FACTS, Reading
from tailrank.engine.graph.adjacency import distinct_triples
from tailrank.engine.graph.names import Names
from tailrank.engine.hashing import hash_triples, keys_of


@dataclass(frozen=True)
class Facts:
    entities: Names  # in the order of their keys
    keys: Ints  # (entities,) stable hash of each name
    relations: Names  # sorted
    triples: Ints  # (facts, 3) head, relation, tail; distinct and sorted
    duplicates: int = 0  # rows that repeated an earlier one
    literals: int = 0  # RDF statements that were left out, since their object is a value

    @classmethod
    def from_table(cls, table: pa.Table, literals: int = 0) -> "Facts":
        """Number the text columns head, relation and tail."""
        ends = pa.chunked_array(table["head"].chunks + table["tail"].chunks, pa.string()).cast(
            pa.large_string()
        )
        ends = pc.dictionary_encode(ends).combine_chunks()
        keys = keys_of(ends.dictionary)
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
            literals=literals,
        )

    @classmethod
    def from_numbers(cls, triples: Ints, entities: list[str], keys: Ints, relations: list[str]) -> "Facts":
        """Facts under any numbering, as if they had been read afresh."""
        used = np.flatnonzero(np.bincount(triples[:, ::2].ravel()))
        used = used[np.argsort(keys[used], kind="stable")]
        used_relations = sorted(
            np.flatnonzero(np.bincount(triples[:, 1])).tolist(), key=relations.__getitem__
        )
        places, relation_places = np.zeros(len(keys), np.int64), np.zeros(len(relations), np.int64)
        places[used], relation_places[used_relations] = np.arange(len(used)), np.arange(len(used_relations))
        return cls(
            Names("entity", [entities[number] for number in used.tolist()]),
            keys[used],
            Names("relation", [relations[number] for number in used_relations]),
            distinct_triples(places[triples[:, 0]], relation_places[triples[:, 1]], places[triples[:, 2]]),
        )

    @cached_property
    def digest(self) -> str:
        """The same for the same set of facts, however its file is written."""
        return (
            f"{hash_triples(self.triples, self.keys, keys_of(self.relations.texts)):016x}-{len(self.triples)}"
        )

    def renumbered(self, entities: Names, relations: Names) -> Ints:
        """The triples under another numbering, with -1 for a name that it lacks."""
        triples = self.triples.copy()
        triples[:, 1] = relations.find(self.relations.texts)[triples[:, 1]]
        if entities is not self.entities:
            triples[:, ::2] = entities.find(self.entities.texts)[triples[:, ::2]]
        return triples

    def flipped(self, others: "Facts") -> "Facts":
        """The facts that are in one of the two sets, but not in both."""
        entities, relations = (
            Names(ours.kind, ours.texts + [text for text in theirs.texts if text not in ours.numbers])
            for ours, theirs in ((self.entities, others.entities), (self.relations, others.relations))
        )
        shape = len(entities), len(relations), len(entities)
        before, changes = (
            np.ravel_multi_index(tuple(each.T), shape)
            for each in (self.triples, others.renumbered(entities, relations))
        )
        triples = np.column_stack(np.unravel_index(np.setxor1d(before, changes, assume_unique=True), shape))
        keys = np.append(self.keys, keys_of(entities.texts[len(self.keys) :]))
        return Facts.from_numbers(triples, entities.texts, keys, relations.texts)

    def table(self, triples: Ints | None = None) -> pa.Table:
        """These facts, or some of them, as text."""
        return named_table(
            self.triples if triples is None else triples, self.entities.texts, self.relations.texts
        )


def named_table(triples: Ints, entities: list[str], relations: list[str]) -> pa.Table:
    ends, middles = pa.array(entities, pa.string()), pa.array(relations, pa.string())
    return pa.table(
        [names.take(column) for names, column in zip((ends, middles, ends), triples.T, strict=True)],
        FACTS.columns,
    )


def read_facts(*sources: Source | Facts, reading: Reading = Reading()) -> Facts:  # noqa: B008
    """Read files or tables of head, relation, tail as one set.

    A malformed row is an error that says where.
    """
    if len(sources) == 1 and isinstance(sources[0], Facts):
        return sources[0]
    facts = Facts.from_table(
        *read_fact_table([each.table() if isinstance(each, Facts) else each for each in sources], reading)
    )
    # Arrow would keep the text's memory for reuse, and a server reads only once.
    pa.default_memory_pool().release_unused()
    return facts


def read_labelled_facts(source: Source | Facts, reading: Reading, labels: Mapping[str, str]) -> Facts:
    """Beside files of ids, one that has no id of any label, as `discover` writes, is read by its labels."""
    sources = [source] if isinstance(source, Facts) else list(each_source([source]))
    if not labels or len(sources) < 2:
        return read_facts(*sources, reading=reading)
    parts = [read_facts(each, reading=reading) for each in sources]
    by_id = [part for part in parts if not labels.keys().isdisjoint(part.entities.texts)]
    if by_id:
        known = read_facts(*by_id)
        names = [Names(each.kind, each.texts, labels) for each in (known.entities, known.relations)]
        for place, part in enumerate(parts):
            if labels.keys().isdisjoint(part.entities.texts):
                own = (
                    list(map(ours.own_name, theirs.texts))
                    for ours, theirs in zip(names, (part.entities, part.relations), strict=True)
                )
                parts[place] = read_facts(named_table(part.triples, *own))
    return read_facts(*parts)
