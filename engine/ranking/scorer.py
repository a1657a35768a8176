"""Scores for queries by number, over any implementation of the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, loop_kernel, offsets_of
from tailrank.engine.errors import ModelError
from tailrank.engine.extract.evidence import Queries, listed_queries
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.extract.workspace import Room, Workspace
from tailrank.engine.graph.adjacency import PRESENT, current_versions
from tailrank.engine.held import Held, direct

# The score of a query's own entity in a relation that had no self-loops in training.
LAST_SCORE = -10_000.0
# Edges and listed candidates in one call of the model: fewer cost more in Python, and more leave the cache.
CPU_CHUNK_WORK = 65_536
_LEAST_CHUNK_WORK = 16_384
# Threads finish together only if each has several chunks.
TURNS_A_THREAD = 4
_PRIORS_AT_ONCE = 1 << 18
_ENTITIES_AT_ONCE = 1 << 14


class Network(Protocol):
    """The model: onnxruntime when serving, torch while training."""

    chunk_work: int

    def fuse(self, extractor: Extractor, space: Workspace) -> Floats:
        """(candidates,) scores. It fills the shares of attention too, if the workspace is to explain."""

    def prior(self, extractor: Extractor, entities: Ints, roles: Ints) -> Floats:
        """(roles, entities) the score of an entity that no path reaches, if the model has a prior."""


@direct
@loop_kernel
def _settle(room: Held[Room], scores: Floats, reflexive: Bools) -> bool:
    """Put each query's own entity last. Returns whether every score was finite."""
    evidence, finite = room.value.evidence, True
    for candidate in range(len(scores)):
        finite &= np.isfinite(scores[candidate])
        query = evidence.candidate_queries[candidate]
        if (
            evidence.entities[candidate] == evidence.origins[query]
            and not reflexive[evidence.roles[query] >> 1]
        ):
            scores[candidate] = LAST_SCORE
    return finite


def _not_finite() -> ModelError:
    return ModelError("the model gave a score that is not finite; train it again")


@dataclass(frozen=True)
class Scorer:
    extractor: Extractor
    network: Network
    reflexive: Bools  # (relations,) the relation had self-loops in training
    has_prior: bool
    scanned: Ints | None = None  # the entities that a scan visits, if not all of them
    threads: int = 1  # that share a batch

    def chunks(self, list_sizes: Ints) -> list[slice]:
        """Split queries with this many listed candidates into batches of about equal, bounded work."""
        work = offsets_of(list_sizes + self.extractor.search.budget + 1)
        whole = work.item(-1)
        turns = -(-whole // (self.network.chunk_work * self.threads))
        turns = max(turns, TURNS_A_THREAD) if self.threads > 1 else turns
        count = min(turns * self.threads, -(-whole // _LEAST_CHUNK_WORK), len(list_sizes))
        cuts = np.searchsorted(work, np.arange(count + 1) * whole // max(count, 1)).tolist()
        return [slice(start, end) for start, end in pairwise(cuts) if start < end]

    def everyone(self) -> Ints:
        if self.scanned is not None:
            return self.scanned
        versions = current_versions(self.extractor.graph, np.arange(self.extractor.entity_count))
        return np.flatnonzero(versions[:, PRESENT])

    def by_length(self, entities: Ints) -> Ints:
        """In the order in which their contexts are quickest to encode."""
        return entities[np.argsort(self.extractor.context_lengths(entities), kind="stable")]

    def open_list(self) -> Ints:
        """What an open query must list: without a prior, that is every entity."""
        return np.empty(0, np.int64) if self.has_prior else self.everyone()

    def score(self, queries: Queries, explain: bool = False) -> tuple[Workspace, Floats]:
        """One chunk's evidence, and a score for each of its candidates. Both last until `release`."""
        space = self.extractor.fill(queries, explain)
        scores = self.network.fuse(self.extractor, space)
        if not _settle(space.room, scores, self.reflexive):
            raise _not_finite()
        return space, scores

    def release(self, space: Workspace) -> None:
        self.extractor.spaces.give_back(space)

    def score_listed(self, origins: Ints, roles: Ints, lists: list[Ints]) -> Floats:
        """One chunk's scores, end to end."""
        space, scores = self.score(listed_queries(origins, roles, lists))
        scores = scores.copy()
        self.release(space)
        return scores

    def priors(self, roles: Ints, entities: Ints | None = None) -> Iterator[tuple[Ints, Floats]]:
        """The priors of some entities or of all, as blocks of entities and their (roles, entities) scores."""
        by_length = self.by_length(self.everyone() if entities is None else entities)
        step = min(_ENTITIES_AT_ONCE, max(1, _PRIORS_AT_ONCE // len(roles)))
        for start in range(0, len(by_length), step):
            block = by_length[start : start + step]
            scores = self.network.prior(self.extractor, block, roles)
            if not np.isfinite(scores).all():
                raise _not_finite()
            yield block, scores
