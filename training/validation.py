"""The held-out facts that choose which model is kept."""

import logging
import time
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Ints
from tailrank.engine.errors import InputError
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import DEGREE, Adjacency, both_directions, build_adjacency, has_facts
from tailrank.engine.graph.facts import Facts
from tailrank.engine.ranking.ranks import rank_answers
from tailrank.engine.ranking.scorer import Scorer
from tailrank.training.model import Report
from tailrank.training.network import TorchNetwork

log = logging.getLogger(__name__)

FEWEST_FACTS = 10
_MOST_QUERIES = 2000
# Bound the cost of one validation on a large graph, and under an exhaustive search.
_MOST_SCORES = 1 << 30
_MOST_SCANNED = 1 << 16
_MOST_EDGES = 1 << 26


class Split(NamedTuple):
    training: Ints  # (facts, 3)
    graph: Adjacency  # of the training facts
    held_out: Ints  # (facts, 3)


def hold_out(facts: Facts, valid: Facts | None, seed: int) -> Split:
    """Use the given validation facts, or set a seeded tenth aside, up to 1,000."""
    if len(facts.triples) < FEWEST_FACTS or len(facts.entities) < 2:
        raise InputError(f"training needs {FEWEST_FACTS} facts or more, between two entities or more")
    if valid is None:
        size = min(len(facts.triples) // 10, _MOST_QUERIES // 2)
        chosen = np.random.default_rng(seed).choice(len(facts.triples), size, replace=False)
        training = np.delete(facts.triples, chosen, axis=0)
        return Split(training, build_adjacency(training, facts.keys), facts.triples[chosen])

    graph = build_adjacency(facts.triples, facts.keys)
    named = valid.renumbered(facts.entities, facts.relations)
    named = named[(named >= 0).all(axis=1)]
    held_out = named[~has_facts(graph, named)]
    reasons = (
        f"{len(valid.triples) - len(named):,} name an entity or relation that the training facts lack, "
        f"and {len(named) - len(held_out):,} are training facts"
    )
    if not len(held_out):
        raise InputError(f"no validation fact can be used: {reasons}")
    if len(held_out) < len(valid.triples):
        log.warning("Some validation facts are left out: %s.", reasons)
    return Split(facts.triples, graph, held_out)


class Validation:
    """Full-ranking MRR on a fixed sample of the held-out facts, for tails and for heads."""

    def __init__(self, split: Split, extractor: Extractor, reflexive: Bools, seed: int) -> None:
        self.extractor = extractor
        self.reflexive = reflexive
        self.truth = build_adjacency(np.concatenate([split.training, split.held_out]), split.graph.keys)
        affordable = min(_MOST_SCORES // extractor.entity_count, _MOST_EDGES // extractor.search.budget)
        edges = np.random.default_rng(seed).permutation(both_directions(split.held_out))
        self.edges = edges[: min(_MOST_QUERIES, max(affordable, 32))]
        # Entities with few facts have poor priors, so on a large graph they count only where a path reaches.
        self.scanned = np.sort(np.argsort(-split.graph.versions[:, DEGREE], kind="stable")[:_MOST_SCANNED])
        self.seconds = 0.0  # what the last one took

    def mrr(self, model: Report) -> float:
        started = time.monotonic()
        ranks = rank_answers(self.scorer(model), self.truth, self.edges).ranks
        self.seconds = time.monotonic() - started
        return float(np.mean(1 / ranks))

    def scorer(self, model: Report) -> Scorer:
        return Scorer(self.extractor, TorchNetwork(model), self.reflexive, model.shape.enriched, self.scanned)
