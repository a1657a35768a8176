"""A graph under a model's numbering of relations."""

import logging
from dataclasses import dataclass

import numpy as np

from tailrank.engine.arrays import Ints
from tailrank.engine.errors import InputError
from tailrank.engine.graph.adjacency import Adjacency, build_adjacency
from tailrank.engine.graph.facts import Facts
from tailrank.engine.graph.names import Names

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedGraph:
    entities: Names
    relations: Names  # the model's
    adjacency: Adjacency
    fact_count: int
    unknown_relations: dict[str, int]  # facts that are not used, since the model never saw their relation

    @classmethod
    def of(cls, facts: Facts, relations: Names) -> "ServedGraph":
        triples = facts.renumbered(facts.entities, relations)
        usable = triples[:, 1] >= 0
        counts = np.bincount(facts.triples[~usable, 1])
        unknown = {facts.relations.texts[number]: int(counts[number]) for number in np.flatnonzero(counts)}
        examples = ", ".join(repr(name) for name in sorted(unknown, key=lambda name: -unknown[name])[:3])
        if not usable.any():
            raise InputError(
                f"the model knows none of the graph's relations (such as {examples}); "
                f"it was trained on relations such as {relations.texts[0]!r}"
            )
        if unknown:
            log.warning(
                "%d of %d facts are not used: the model never saw their %d relation(s), such as %s.",
                counts.sum(),
                len(triples),
                len(unknown),
                examples,
            )
        adjacency = build_adjacency(triples[usable], facts.keys)
        return cls(facts.entities, relations, adjacency, int(usable.sum()), unknown)

    def number(self, facts: Facts) -> Ints:
        """Other facts as triples of this graph's numbers, with -1 for a name that it lacks."""
        return facts.renumbered(self.entities, self.relations)
