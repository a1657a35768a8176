"""The exact top k, from the candidates that a path reached and a pre-sorted list of all the others."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, inline_kernel, kernel
from tailrank.engine.extract.evidence import Evidence, Queries
from tailrank.engine.graph.adjacency import Adjacency, edges_in_role, leads_to
from tailrank.engine.ranking.scorer import Scorer

_ENTITY_BITS = 0xFFFFFFFF


class Top(NamedTuple):
    counts: Ints  # (queries,) answers of each query
    entities: Ints  # (answers,) best first within a query
    scores: Floats
    supported: Bools
    known: Bools
    cut: Bools  # (queries,)


class Shortlist(NamedTuple):
    """For some roles, the entities with the best priors."""

    rows: Ints  # (roles,) each role's row of `standings`
    standings: Ints  # (rows, depth) sorted


@inline_kernel
def _standing(score: float, entity: int) -> int:
    """A score and an entity as one number that sorts best first, and equal scores in the order of keys."""
    bits = np.int64(np.float32(-score).view(np.int32))
    return ((bits ^ 0x7FFFFFFF if bits < 0 else bits) << 32) | entity  # type: ignore[return-value]


@inline_kernel
def _score_of(standing: int) -> np.float32:
    bits = standing >> 32
    return -np.int32(bits ^ 0x7FFFFFFF if bits < 0 else bits).view(np.float32)


@inline_kernel
def _replace_worst(heap: Ints, size: int, standing: int) -> None:
    """Put `standing` in place of the root of a heap that has its worst on top."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] <= standing:
            break
        heap[place], place = heap[child], child
    heap[place] = standing


@kernel
def _offer(heaps: Ints, entities: Ints, scores: Floats) -> None:
    for row in range(len(heaps)):
        heap = heaps[row]
        for column in range(len(entities)):
            standing = _standing(scores[row, column], entities[column])
            if standing < heap[0]:
                _replace_worst(heap, len(heap), standing)


def make_shortlist(scorer: Scorer, roles: Ints, depth: int) -> Shortlist:
    """Scan every entity's prior for these distinct roles."""
    depth = min(depth, scorer.extractor.entity_count) if scorer.has_prior else 0
    standings = np.full((len(roles), depth), np.iinfo(np.int64).max)
    for entities, scores in scorer.priors(roles) if depth else ():
        _offer(standings, entities, scores)
    standings.sort(axis=1)
    rows = np.zeros(scorer.extractor.search.roles, np.int64)
    rows[roles] = np.arange(len(roles))
    return Shortlist(rows, standings)


@inline_kernel
def _place_of(entities: Ints, first: int, last: int, entity: int) -> int:
    """Where `entity` is in a range that holds it at most once, or -1. Without a branch, it vectorises."""
    found = 0
    for place in range(np.uint64(first), np.uint64(last)):
        found += (np.int64(place) + 1) * (entities[place] == entity)
    return found - 1


@kernel
def select_top(
    graph: Adjacency,
    queries: Queries,
    evidence: Evidence,
    scores: Floats,
    shortlist: Shortlist,
    top_k: int,
    include_known: bool,
) -> tuple[Top, bool]:
    """The best answers of each query, and whether the shortlist was deep enough to be sure of them."""
    entities, nobody = evidence.entities, np.iinfo(np.int64).max
    top_k = min(top_k, len(graph.keys))
    room = min(top_k * len(queries.origins), len(scores) + top_k * queries.open.sum())
    counts, best, best_scores = (
        np.zeros(len(queries.origins), np.int64),
        np.empty(room, np.int64),
        np.empty(room, np.float32),
    )
    supported, known = np.empty(room, np.bool_), np.empty(room, np.bool_)
    heap = np.empty(top_k, np.int64)
    total, sure = 0, True
    for query in range(len(queries.origins)):
        first, last = evidence.first_candidate[query], evidence.first_candidate[query + 1]
        size = top_k if queries.open[query] else min(top_k, last - first)
        heap[:size] = nobody
        for candidate in range(first, last):
            standing = _standing(scores[candidate], entities[candidate])
            if standing < heap[0] and (include_known or not evidence.known[candidate]):
                _replace_worst(heap, size, standing)

        if queries.open[query] and shortlist.standings.shape[1]:
            role = queries.roles[query]
            start, end = edges_in_role(graph, queries.origins[query], role)
            settled = shortlist.standings.shape[1] == len(graph.keys)
            for standing in shortlist.standings[shortlist.rows[role]]:
                if standing >= heap[0]:
                    settled = True
                    break
                entity = standing & _ENTITY_BITS
                if _place_of(entities, first, last, entity) < 0 and not leads_to(graph, start, end, entity):
                    _replace_worst(heap, size, standing)
            sure &= settled

        for place in range(size - 1, 0, -1):
            worst = heap[0]
            _replace_worst(heap, place, heap[place])
            heap[place] = worst
        for standing in heap[:size]:
            if standing != nobody:
                best[total], best_scores[total] = standing & _ENTITY_BITS, _score_of(standing)
                candidate = _place_of(entities, first, last, best[total])
                known[total] = candidate >= 0 and evidence.known[candidate]
                supported[total] = (
                    candidate >= 0
                    and evidence.first_pair[candidate + 1] > evidence.first_pair[candidate]
                    and best[total] != queries.origins[query]
                )
                counts[query] += 1
                total += 1
    return Top(
        counts, best[:total], best_scores[:total], supported[:total], known[:total], evidence.cut
    ), sure
