"""One model over one revision of a graph. It never changes, so a call that holds it sees all of both."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from tailrank.engine.api import Batch, Direction, Fact, Options, Query
from tailrank.engine.arrays import Floats, offsets_of
from tailrank.engine.bundle import Bundle, checksum
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import both_directions
from tailrank.engine.graph.served import ServedGraph
from tailrank.engine.ranking.answerer import Answerer, Mapper, Wanted
from tailrank.engine.ranking.numbering import number_batch, number_candidates, number_facts
from tailrank.engine.ranking.probability import Calibration
from tailrank.engine.ranking.reasons import Explanations, explanations_of
from tailrank.engine.ranking.scorer import Scorer
from tailrank.engine.ranking.top import SHOWN_FIELDS
from tailrank.engine.ranking.warming import warm_tables
from tailrank.engine.results import Candidate, Description, Explanation, Ranking, Rankings
from tailrank.engine.runtime.network import Fusion, OnnxNetwork, open_network

_NO_EXPLANATION: Iterator[Explanation | None] = repeat(None)
_new_tuple = tuple.__new__


@dataclass(frozen=True)
class Snapshot:
    bundle: Bundle
    graph: ServedGraph
    network: OnnxNetwork
    answerer: Answerer

    @classmethod
    def open(
        cls, bundle: Bundle, graph: ServedGraph, device: str, threads: int, cache_mb: float, fusion: Fusion
    ) -> "Snapshot":
        manifest, extractor = bundle.manifest, Extractor(graph.adjacency, bundle.search)
        network = open_network(bundle, extractor, device, int(cache_mb * 2**20), fusion)
        scorer = Scorer(extractor, network, manifest.reflexive_flags(), manifest.has_prior, threads=threads)
        calibration = Calibration.of(manifest.calibration, bundle.search.roles, manifest.has_prior)
        return cls(bundle, graph, network, Answerer(scorer, calibration))

    @cached_property
    def model_id(self) -> str:
        return self.bundle.manifest.model_id

    @cached_property
    def fingerprint(self) -> str:
        parts = f"{self.bundle.manifest.to_json()} {self.graph.digest} {self.graph.annotations.digest}"
        return checksum(parts.encode())[:16]

    def warm(self, spread: Mapper) -> None:
        """Fill the tables, and load the kernels."""
        graph = self.graph
        warm_tables(self.answerer, self.network, spread)
        for name in graph.entities.texts[:1]:
            for extras in (True, False):
                self.rank_one(Query(name, graph.relations.texts[0], False), Options(10, None, extras, extras))

    def describe(self) -> Description:
        manifest, graph = self.bundle.manifest, self.graph
        return Description(
            model_id=self.model_id,
            preset=manifest.preset,
            device=self.network.device,
            entities=graph.entity_count,
            facts=graph.fact_count,
            relations=list(graph.relations.shown),
            unknown_relations=dict(graph.unknown_relations),
            hops=self.bundle.search.hops,
            budget=self.bundle.search.budget,
            revision=graph.revision,
            fingerprint=self.fingerprint,
        )

    def rank_one(self, query: Query, options: Options) -> Ranking:
        graph, (name, relation, for_heads) = self.graph, query
        origin, role = graph.entity(name), 2 * graph.relation(relation) + for_heads
        packed, cut, reasons = self.answerer.top_of_one(
            origin, role, number_candidates(graph, options), _wanted(options)
        )
        names = graph.entities.shown
        why = iter(explanations_of(reasons, names, graph.relations.shown)) if reasons else _NO_EXPLANATION
        candidates = [
            _new_tuple(Candidate, (names[entity], score, supported, known, next(why), probability))
            for entity, score, probability, supported, known in SHOWN_FIELDS.iter_unpack(packed)
        ]
        return Ranking(candidates, cut, None, graph.revision, self.model_id)

    def rank_many(self, batch: Batch, options: Options, keep_going: bool, spread: Mapper) -> Rankings:
        graph = self.graph
        places, origins, roles, lists, errors = number_batch(graph, batch, options, keep_going)
        answers, cut, reasons = self.answerer.top(origins, roles, lists, _wanted(options), spread)
        counts, cuts = np.zeros(len(batch.entities), np.int64), np.zeros(len(batch.entities), np.bool_)
        counts[places], cuts[places] = np.bincount(answers["query"], minlength=len(places)), cut
        return Rankings(
            names=graph.entities.shown,
            offsets=offsets_of(counts),
            entities=answers["entity"].copy(),
            scores=answers["score"].copy(),
            probabilities=answers["probability"].copy(),
            supported=answers["supported"].copy(),
            known=answers["known"].copy(),
            budget_cut=cuts,
            explanations=Explanations(reasons, graph.entities.shown, graph.relations.shown)
            if reasons
            else [],
            errors=errors,
            revision=graph.revision,
            model_id=self.model_id,
        )

    def score(self, facts: list[Fact], direction: Direction, spread: Mapper) -> Floats:
        edges = both_directions(number_facts(self.graph, facts)).reshape(2, -1, 3)
        edges = edges[{"tail": [0], "head": [1], "both": [0, 1]}[direction]]
        scores: Floats = (
            self.answerer.scores(edges.reshape(-1, 3), spread).reshape(edges.shape[:2]).mean(axis=0)
        )
        return scores


def _wanted(options: Options) -> Wanted:
    return _new_tuple(Wanted, (options.top_k, options.include_known, options.explain))
