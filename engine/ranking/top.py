"""The exact top k, from the candidates that a path reached and a shortlist of all the others."""

import struct

import numpy as np
from numpy.typing import NDArray

from tailrank.engine.arrays import Floats, Ints, inline_kernel, loop_kernel
from tailrank.engine.extract.tokens import Source
from tailrank.engine.extract.walks import place_among
from tailrank.engine.extract.workspace import Room
from tailrank.engine.graph.adjacency import Adjacency, edges_in_role, leads_to
from tailrank.engine.held import Held, direct
from tailrank.engine.ranking.probability import RIVALS, Calibration, probability_of
from tailrank.engine.ranking.shortlist import Shortlist
from tailrank.engine.ranking.standings import (
    ENTITY_BITS,
    NOBODY,
    replace_worst,
    score_of,
    sort_heap,
    standing_of,
)

# `log_share` and `peers` are what the probability came from, beside the score.
ANSWER = np.dtype(
    {
        "names": ["entity", "score", "probability", "supported", "known", "query", "log_share", "peers"],
        "formats": ["i8", "f4", "f4", "?", "?", "i4", "f4", "i8"],
    },
    align=True,
)
Answers = NDArray[np.void]
# The first five fields, for turning into Python objects several times quicker than `tolist` does.
SHOWN_FIELDS = struct.Struct(f"qff??{ANSWER.itemsize - 18}x")
ANYONE = -1
UNSURE = -1


@loop_kernel
def _best(
    graph: Adjacency,
    room: Room,
    query: int,
    scores: Floats,
    shortlist: Shortlist,
    choices: int | np.int64,
    with_known: bool | np.bool_,
    heap: Ints,
) -> bool:
    """Sort a query's best into `heap`. Returns whether the shortlist was deep enough to be sure of them."""
    found = room.evidence
    first, last, role = (
        found.first_candidate[query],
        found.first_candidate[query + 1],
        found.asked_roles[query],
    )
    for place in range(len(heap)):
        heap[place] = NOBODY
    for candidate in range(first, last if choices == ANYONE else first + choices):
        standing = standing_of(scores[candidate], found.entities[candidate])
        if standing < heap[0] and (with_known or not found.known[candidate]):
            replace_worst(heap, len(heap), standing)
    sure = True
    if choices == ANYONE:
        start, size = edges_in_role(graph, found.origins[query], role)
        for standing in shortlist.standings[shortlist.rows[role]]:
            if standing >= heap[0]:
                break
            entity = standing & ENTITY_BITS
            scored = place_among(room.groups.places, found.entities, first, last, entity) >= 0
            if not scored and not leads_to(graph, start, size, entity):
                replace_worst(heap, len(heap), standing)
        sure = heap[0] <= shortlist.bounds[shortlist.rows[role]]
    sort_heap(heap)
    return sure


@inline_kernel
def _log_sum(standings: Ints) -> float:
    if standings[0] == NOBODY:
        return -np.inf
    best, total = score_of(standings[0]), 0.0
    for standing in standings:
        total += np.exp(score_of(standing) - best) if standing != NOBODY else 0.0
    log_sum: float = best + np.log(total)
    return log_sum


@direct
@loop_kernel
def select_top(
    source: Held[Source],
    room: Held[Room],
    shortlist: Held[Shortlist],
    calibration: Held[Calibration],
    scores: Floats,
    choices: Ints,
    top_k: int,
    include_known: bool,
    heap: Ints,
    out: Answers,
) -> int:
    """Write each query's best answers, end to end. Returns their number, or UNSURE.

    A query's `choices` is how many of its first candidates may answer, or ANYONE. `heap` is room to work in.
    """
    graph, space, listing, weights = source.value.graph, room.value, shortlist.value, calibration.value
    found, places = space.evidence, space.groups.places
    heap, total = heap[: max(top_k, RIVALS)], 0
    for query in range(len(choices)):
        origin, role = found.origins[query], found.asked_roles[query]
        first, last = found.first_candidate[query], found.first_candidate[query + 1]
        for candidate in range(first, last):
            places[found.entities[candidate]] = candidate
        plain = choices[query] == ANYONE and not include_known
        sure = _best(
            graph,
            space,
            query,
            scores,
            listing,
            np.int64(ANYONE),
            np.bool_(False),
            heap if plain else heap[:RIVALS],
        )
        log_sum = _log_sum(heap[:RIVALS])
        best = heap[: top_k if choices[query] == ANYONE else min(top_k, choices[query])]
        if not plain:
            sure &= _best(graph, space, query, scores, listing, choices[query], include_known, best)
        if not sure:
            return UNSURE
        peers = edges_in_role(graph, origin, role)[1]
        for standing in best:
            if standing == NOBODY:
                break
            entity, score, answer = standing & ENTITY_BITS, score_of(standing), out[total]
            at = place_among(places, found.entities, first, last, entity)
            known = at >= 0 and found.known[at]
            # A known answer is not among the rivals, so it joins them.
            log_share = score - (np.logaddexp(log_sum, np.float64(score)) if known else log_sum)
            answer["query"], answer["entity"], answer["score"], answer["known"] = query, entity, score, known
            answer["supported"] = (
                at >= 0 and found.first_pair[at + 1] > found.first_pair[at] and entity != origin
            )
            answer["log_share"], answer["peers"] = log_share, peers - known
            answer["probability"] = probability_of(weights, role, score, log_share, peers - known)
            total += 1
    return total
