"""The stream of training batches.

Each round removes a share of the facts from the graph and asks for them. The model so sees exactly what
it would in a graph that never had them: no path, count, degree or budget remembers a hidden fact.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints
from tailrank.engine.extract.evidence import Evidence, listed_queries, narrowed, queries_of
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.extract.search import Search
from tailrank.engine.graph.adjacency import DEGREE, Adjacency, both_directions, build_adjacency
from tailrank.training.network import ModelInputs, model_inputs
from tailrank.training.presets import Preset
from tailrank.training.rivals import Popular, draw_rivals, weigh_rivals

_ASKED_SHARE = 0.02


class Batch(NamedTuple):
    inputs: ModelInputs
    answers: Ints  # (queries,) the true candidate of each query
    weights: Floats  # (candidates,) how many entities each candidate stands for


class Round(NamedTuple):
    extractor: Extractor  # over the graph without the hidden facts
    edges: Ints  # (queries, 3) origin, role, answer


def _both_ends_have(graph: Adjacency, triples: Ints, facts: int) -> Bools:
    both: Bools = (graph.versions[triples[:, ::2], DEGREE] >= facts).all(axis=1)
    return both


class Examples:
    def __init__(
        self, triples: Ints, keys: Ints, reflexive: Bools, search: Search, preset: Preset, seed: int
    ) -> None:
        self.triples = triples
        self.truth = build_adjacency(triples, keys)
        self.popular = Popular.of(both_directions(triples), search.roles)
        self.reflexive = reflexive
        self.search = search
        self.preset = preset
        self.random = np.random.default_rng(seed)
        # A sparse graph cannot spare the facts of its leaves, nor can a relation that has few others.
        facts = np.bincount(triples[:, 1], minlength=len(reflexive))
        inner = np.bincount(triples[:, 1], _both_ends_have(self.truth, triples, 2), len(reflexive))
        self.always_asked = (inner < facts // 10) | (not search.precedents)

    def rounds(self) -> Iterator[Round]:
        """Without end. Every fact is hidden once an epoch."""
        facts = len(self.triples)
        # Without the second term, a small graph would be built and studied again for every step.
        size = max(1, round(_ASKED_SHARE * facts), min(self.preset.asked_facts, facts // 8))
        while True:
            order = self.random.permutation(facts)
            while len(order):
                hidden, order = np.split(order, [size if len(order) > 1.5 * size else len(order)])
                yield self._round_without(hidden)

    def _round_without(self, hidden: Ints) -> Round:
        kept = np.delete(self.triples, hidden, axis=0)
        if thinning := self.random.uniform(0, self.preset.thinning):
            kept = kept[self.random.random(len(kept), np.float32) >= thinning]
        # New keys give new samples: of a hub's edges, and of precedents.
        graph = build_adjacency(kept, self.truth.keys ^ self.random.integers(2**63))
        edges = self.random.permutation(both_directions(self.triples[hidden]))
        # No served graph has an entity without facts, so a query that starts or ends at one teaches little.
        useful = _both_ends_have(graph, edges, 1) | self.always_asked[edges[:, 1] >> 1]
        return Round(Extractor(graph, self.search), edges[useful] if useful.any() else edges)

    def batches(self) -> Iterator[Batch]:
        make = self.against_rivals if self.preset.reached_rivals else self._against_one
        for extractor, edges in self.rounds():
            for part in np.array_split(edges, max(1, round(len(edges) / self.preset.batch))):
                evidence, weights = make(extractor, part)
                yield Batch(model_inputs(extractor, evidence), evidence.first_candidate[:-1], weights)

    def against_rivals(self, extractor: Extractor, edges: Ints) -> tuple[Evidence, Floats]:
        """Each answer, then its rivals; and their weights."""
        origins, roles, _ = np.ascontiguousarray(edges.T)
        draws = self.random.random((len(edges), self.preset.drawn_rivals), np.float32)
        first, listed, weights = draw_rivals(self.truth, self.popular, edges, draws)
        space = extractor.fill(queries_of(origins, roles, True, first, listed))
        found, draws = space.evidence, self.random.random(space.candidates, np.float32)
        weights = weigh_rivals(
            self.truth, self.reflexive, found, first, weights, self.preset.reached_rivals, draws
        )
        evidence = narrowed(found, weights > 0)
        extractor.spaces.give_back(space)
        return evidence, weights[weights > 0]

    def _against_one(self, extractor: Extractor, edges: Ints) -> tuple[Evidence, Floats]:
        """The paper's examples: one uniform negative each, and no weight for a fact that has no path."""
        origins, roles, answers = np.ascontiguousarray(edges.T)
        negatives = (
            answers + self.random.integers(1, extractor.entity_count, len(edges))
        ) % extractor.entity_count
        queries = listed_queries(origins, roles, list(np.column_stack([answers, negatives])))
        space = extractor.fill(queries)
        evidence = narrowed(space.evidence, np.ones(space.candidates, np.bool_))
        extractor.spaces.give_back(space)
        counts = (np.diff(evidence.first_pair)[::2] > 0) | (self.search.hops == 0)
        return evidence, np.repeat(counts, 2).astype(np.float32)
