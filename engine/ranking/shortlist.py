"""For each role, the entities with the best priors. They stand in for all that no path reaches."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, kernel, loop_kernel
from tailrank.engine.graph.adjacency import PRESENT, current_versions
from tailrank.engine.hashing import intern, probe, slots_for
from tailrank.engine.ranking.scorer import Scorer
from tailrank.engine.ranking.standings import ENTITY_BITS, NOBODY, replace_worst, standing_of


class Shortlist(NamedTuple):
    rows: Ints  # (roles,) each role's row, if it has one
    standings: Ints  # (rows, depth) sorted, and filled up with NOBODY
    bounds: Ints  # (rows,) every entity that stands this well or better is in the row


@loop_kernel
def _offer(heaps: Ints, bounds: Ints, entities: Ints, scores: Floats) -> None:
    for row in range(len(heaps)):
        heap, bound = heaps[row], bounds[row]
        for column in range(len(entities)):
            standing = standing_of(scores[row, column], entities[column])
            if standing <= bound:
                left_out = max(standing, heap[0])
                bound = bound if left_out == NOBODY else left_out - 1
                if standing < heap[0]:
                    replace_worst(heap, len(heap), standing)
        bounds[row] = bound


@kernel
def _heaps_without(standings: Ints, entities: Ints) -> Ints:
    slots, keys = (np.full(slots_for(8 * len(entities) + 256), -1, np.int32), np.empty_like(entities))
    for place, entity in enumerate(entities):
        intern(slots, len(slots) - 1, keys, place, entity)
    heaps = np.full_like(standings, NOBODY)
    for row in range(len(standings)):
        # Worst first is a heap.
        place = standings.shape[1]
        for standing in standings[row]:
            if standing != NOBODY and probe(slots, len(slots) - 1, keys, standing & ENTITY_BITS)[1] < 0:
                place -= 1
                heaps[row, place] = standing
    return heaps


def _filled(scorer: Scorer, roles: Ints, heaps: Ints, bounds: Ints, entities: Ints | None) -> Shortlist:
    for block, scores in scorer.priors(roles, entities) if scorer.has_prior else ():
        _offer(heaps, bounds, block, scores)
    heaps.sort(axis=1)
    rows = np.zeros(scorer.extractor.search.roles, np.int64)
    rows[roles] = np.arange(len(roles))
    return Shortlist(rows, heaps, bounds)


def make_shortlist(scorer: Scorer, roles: Ints, depth: int) -> Shortlist:
    """Scan every entity's prior for these distinct roles."""
    heaps = np.full((len(roles), depth * scorer.has_prior), NOBODY)
    return _filled(scorer, roles, heaps, np.full(len(roles), NOBODY), None)


def revise_shortlist(shortlist: Shortlist, scorer: Scorer, touched: Ints) -> Shortlist:
    """A shortlist of all roles, after the facts of these distinct entities have changed."""
    present = touched[current_versions(scorer.extractor.graph, touched)[:, PRESENT] > 0]
    heaps = _heaps_without(shortlist.standings, touched)
    return _filled(scorer, np.arange(len(heaps)), heaps, shortlist.bounds.copy(), present)
