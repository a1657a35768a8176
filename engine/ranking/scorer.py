"""Scores for queries by number, over any implementation of the model."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, loop_kernel, offsets_of
from tailrank.engine.errors import ModelError
from tailrank.engine.extract.evidence import Evidence, Queries
from tailrank.engine.extract.extractor import Extractor, listed_queries

# The score of a query's own entity in a relation that had no self-loops in training.
LAST_SCORE = -10_000.0
# Edges and listed candidates in one call of the model: its arrays then stay in the CPU's cache.
CPU_CHUNK_WORK = 16_384
_PRIORS_AT_ONCE = 1 << 20


class Network(Protocol):
    """The model over one graph: onnxruntime when serving, torch while training."""

    def fuse(self, evidence: Evidence) -> Floats:
        """(candidates,) scores."""

    def prior(self, entities: Ints, roles: Ints) -> Floats:
        """(roles, entities) the score of an entity that no path reaches, if the model has a prior."""


@loop_kernel
def _settle(
    scores: Floats, entities: Ints, first: Ints, origins: Ints, roles: Ints, reflexive: Bools
) -> bool:
    """Put each query's own entity last. Returns whether every score was finite."""
    finite = True
    for query in range(len(origins)):
        for candidate in range(first[query], first[query + 1]):
            finite &= np.isfinite(scores[candidate])
            if entities[candidate] == origins[query] and not reflexive[roles[query] >> 1]:
                scores[candidate] = LAST_SCORE
    return finite


def _not_finite() -> ModelError:
    return ModelError("the model gave a score that is not finite; train it again")


class Scorer:
    """`reflexive` says which relations had self-loops in training."""

    def __init__(
        self,
        extractor: Extractor,
        network: Network,
        reflexive: Bools,
        has_prior: bool,
        chunk_work: int = CPU_CHUNK_WORK,
    ) -> None:
        self.extractor = extractor
        self.network = network
        self.reflexive = reflexive
        self.has_prior = has_prior
        self.chunk_work = chunk_work

    def chunks(self, list_sizes: Ints) -> list[slice]:
        """Split queries with this many listed candidates into batches of bounded work."""
        work = offsets_of(list_sizes + self.extractor.search.budget + 1)
        chunks, start = [], 0
        while start < len(list_sizes):
            end = max(start + 1, int(np.searchsorted(work, work[start] + self.chunk_work, "right")) - 1)
            chunks.append(slice(start, end))
            start = end
        return chunks

    def open_list(self) -> Ints:
        """What an open query must list: without a prior, that is every entity."""
        return np.arange(0 if self.has_prior else self.extractor.entity_count)

    def score(self, queries: Queries) -> tuple[Evidence, Floats]:
        """One chunk's evidence, and a score for each of its candidates."""
        evidence = self.extractor.evidence(queries)
        scores = self.network.fuse(evidence)
        first = evidence.first_candidate
        if not _settle(scores, evidence.entities, first, queries.origins, queries.roles, self.reflexive):
            raise _not_finite()
        return evidence, scores

    def priors(self, roles: Ints) -> Iterator[tuple[Ints, Floats]]:
        """Every entity's prior, as blocks of entities and their (roles, entities) scores."""
        everyone = np.arange(self.extractor.entity_count)
        by_length = np.argsort(self.extractor.context_lengths(everyone), kind="stable")
        step = min(CPU_CHUNK_WORK, max(1, _PRIORS_AT_ONCE // len(roles)))
        for start in range(0, len(by_length), step):
            entities = by_length[start : start + step]
            scores = self.network.prior(entities, roles)
            if not np.isfinite(scores).all():
                raise _not_finite()
            yield entities, scores

    def score_everyone(self, origins: Ints, roles: Ints) -> tuple[Floats, Bools]:
        """(queries, entities) scores, and whether a path reaches each. Known answers are not meaningful."""
        scores = np.empty((len(origins), self.extractor.entity_count), np.float32)
        reached = np.zeros(scores.shape, np.bool_)
        if self.has_prior:
            distinct, places = np.unique(roles, return_inverse=True)
            priors = np.empty((len(distinct), scores.shape[1]), np.float32)
            for entities, block in self.priors(distinct):
                priors[:, entities] = block
            np.take(priors, places, axis=0, out=scores)
        listed = self.open_list()
        for chunk in self.chunks(np.full(len(origins), len(listed))):
            queries = listed_queries(origins[chunk], roles[chunk], [listed] * len(origins[chunk]))
            queries.open[:] = True
            evidence, found = self.score(queries)
            cells = chunk.start + evidence.candidate_queries, evidence.entities
            scores[cells], reached[cells] = found, np.diff(evidence.first_pair) > 0
        reached[np.arange(len(origins)), origins] = False
        return scores, reached
