"""The exact top k, from the candidates that a path reached and a pre-sorted list of all the others."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, SmallInts, inline_kernel, kernel, loop_kernel
from tailrank.engine.extract.evidence import Evidence, Queries
from tailrank.engine.graph.adjacency import Adjacency, edges_in_role, leads_to
from tailrank.engine.hashing import clear_slots, intern, slot_of, slots_for
from tailrank.engine.ranking.scorer import Scorer

_ENTITY_BITS = 0xFFFFFFFF
_NOBODY = np.iinfo(np.int64).max  # stands behind every entity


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


@loop_kernel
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
    standings = np.full((len(roles), depth), _NOBODY)
    for entities, scores in scorer.priors(roles) if depth else ():
        _offer(standings, entities, scores)
    standings.sort(axis=1)
    rows = np.zeros(scorer.extractor.search.roles, np.int64)
    rows[roles] = np.arange(len(roles))
    return Shortlist(rows, standings)


class _Scored(NamedTuple):
    """One query's candidates, as a hash table."""

    slots: SmallInts
    mask: int
    entities: Ints


@inline_kernel
def _place_of(scored: _Scored, entity: int) -> int:
    place: int = scored.slots[slot_of(scored.slots, scored.mask, scored.entities, entity)]
    return place


@loop_kernel
def _offer_unreached(
    graph: Adjacency, origin: int, role: int, scored: _Scored, standings: Ints, heap: Ints
) -> bool:
    """Offer a shortlist's entities, but for those already `scored`. Returns whether it was deep enough."""
    start, end = edges_in_role(graph, origin, role)
    for standing in standings:
        if standing >= heap[0]:
            return True
        entity = standing & _ENTITY_BITS
        if _place_of(scored, entity) < 0 and not leads_to(graph, start, end, entity):
            _replace_worst(heap, len(heap), standing)
    return len(standings) == len(graph.keys)


@loop_kernel
def _select(
    graph: Adjacency,
    queries: Queries,
    evidence: Evidence,
    scores: Floats,
    shortlist: Shortlist,
    include_known: bool,
    room: Ints,
    slots: SmallInts,
    top: Top,
) -> bool:
    total, sure = 0, True
    for query in range(len(queries.origins)):
        origin, role = queries.origins[query], queries.roles[query]
        first, last = evidence.first_candidate[query], evidence.first_candidate[query + 1]
        scored = _Scored(slots, clear_slots(slots, last - first), evidence.entities[first:last])
        heap = room[: len(room) if queries.open[query] else last - first]
        for place in range(len(heap)):
            heap[place] = _NOBODY
        for candidate in range(first, last):
            intern(slots, scored.mask, scored.entities, candidate - first, evidence.entities[candidate])
            standing = _standing(scores[candidate], evidence.entities[candidate])
            if standing < heap[0] and (include_known or not evidence.known[candidate]):
                _replace_worst(heap, len(heap), standing)
        if queries.open[query] and shortlist.standings.shape[1]:
            sure &= _offer_unreached(
                graph, origin, role, scored, shortlist.standings[shortlist.rows[role]], heap
            )

        for place in range(len(heap) - 1, 0, -1):
            worst = heap[0]
            _replace_worst(heap, place, heap[place])
            heap[place] = worst
        for standing in heap:
            if standing != _NOBODY:
                entity = top.entities[total] = standing & _ENTITY_BITS
                top.scores[total] = _score_of(standing)
                at = first + _place_of(scored, entity)
                has_pairs = at >= first and evidence.first_pair[at + 1] > evidence.first_pair[at]
                top.supported[total] = has_pairs and entity != origin
                top.known[total] = at >= first and evidence.known[at]
                top.counts[query] += 1
                total += 1
    return sure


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
    count, top_k = len(queries.origins), min(top_k, len(graph.keys))
    most = min(top_k * count, len(scores) + top_k * queries.open.sum())
    counts, entities, best = np.zeros(count, np.int64), np.empty(most, np.int64), np.empty(most, np.float32)
    supported, known = np.empty(most, np.bool_), np.empty(most, np.bool_)
    top = Top(counts, entities, best, supported, known, evidence.cut)
    heap, slots = np.empty(top_k, np.int64), np.empty(slots_for(len(scores)), np.int32)
    sure = _select(graph, queries, evidence, scores, shortlist, include_known, heap, slots, top)
    total = counts.sum()
    return Top(counts, entities[:total], best[:total], supported[:total], known[:total], evidence.cut), sure
