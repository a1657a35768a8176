"""Samples the false answers that a true one is trained against."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, kernel, offsets_of
from tailrank.engine.extract.evidence import Evidence
from tailrank.engine.extract.features import LOG_SCALE
from tailrank.engine.extract.walks import MASS
from tailrank.engine.graph.adjacency import Adjacency, edges_in_role, leads_to
from tailrank.engine.hashing import clear_slots, intern, slots_for


class Popular(NamedTuple):
    """The end of every edge, by role: a uniform draw from these favours a role's usual answers."""

    first_end: Ints  # (roles + 1,)
    ends: Ints  # (edges,)

    @classmethod
    def of(cls, edges: Ints, roles: int) -> "Popular":
        order = np.argsort(edges[:, 1], kind="stable")
        return cls(offsets_of(np.bincount(edges[:, 1], minlength=roles)), edges[order, 2])


@kernel
def _keep_chances(evidence: Evidence, query: int, wanted: int) -> Floats:
    """The chance of keeping each reached candidate: half spread evenly, half by the walker's mass."""
    first, last = evidence.first_candidate[query], evidence.first_candidate[query + 1]
    chances = np.zeros(last - first, np.float32)
    total = 0.0
    for place in range(len(chances)):
        for pair in range(evidence.first_pair[first + place], evidence.first_pair[first + place + 1]):
            chances[place] += np.exp2(evidence.pair_features[pair, MASS] / LOG_SCALE)
        # The origin's mass of 1 says nothing about it.
        chances[place] = np.sqrt(chances[place]) if place else 0
        total += chances[place]
    for place in range(len(chances)):
        share = 0.5 * chances[place] / max(total, 1e-30) + 0.5 / len(chances)
        chances[place] = 1 if len(chances) <= wanted or not place else min(1.0, wanted * share)
    return chances


@kernel
def sample_rivals(
    truth: Adjacency,
    popular: Popular,
    reflexive: Bools,
    edges: Ints,
    reached: Evidence,
    wanted: int,
    draws: Floats,
    seed: int,
) -> tuple[Ints, Ints, Floats]:
    """For each row of origin, role, answer: the answer, then its rivals.

    About `wanted` rivals come from the candidates that a path reached. Each of the (queries, n) uniform
    `draws` may add one that no path reached. Returns offsets, entities, and how many entities each stands
    for, so that the weighted sum estimates the softmax's denominator over the whole graph.
    """
    np.random.seed(seed)
    room = len(reached.entities) + draws.size + len(edges)
    first = np.zeros(len(edges) + 1, np.int64)
    entities, weights = np.empty(room, np.int64), np.empty(room, np.float32)
    slots, seen, places = (
        np.empty(slots_for(room), np.int32),
        np.empty(room, np.int64),
        np.empty(room, np.int64),
    )
    count = 0
    for query in range(len(edges)):
        origin, role, answer = edges[query, 0], edges[query, 1], edges[query, 2]
        start, end = edges_in_role(truth, origin, role)
        entities[count], weights[count] = answer, 1
        count += 1
        chances = _keep_chances(reached, query, wanted)
        mask = clear_slots(slots, len(chances) + draws.shape[1])
        for place in range(len(chances)):
            entity = reached.entities[reached.first_candidate[query] + place]
            places[intern(slots, mask, seen, place, entity)] = -1
            barred = (entity == origin and not reflexive[role >> 1]) or leads_to(truth, start, end, entity)
            if not barred and np.random.random() < chances[place]:
                entities[count], weights[count] = entity, 1 / chances[place]
                count += 1

        seen_count, half = len(chances), draws.shape[1] // 2
        usual = popular.ends[popular.first_end[role] : popular.first_end[role + 1]]
        for draw in range(draws.shape[1]):
            size = len(usual) if draw < half else len(truth.keys)
            pick = min(int(draws[query, draw] * size), size - 1)
            entity = usual[pick] if draw < half else pick
            if leads_to(truth, start, end, entity):
                continue
            place = intern(slots, mask, seen, seen_count, entity)
            if place == seen_count:
                entities[count], weights[count], places[place] = entity, 0, count
                seen_count, count = seen_count + 1, count + 1
            if places[place] >= 0:
                low, high = edges_in_role(truth, entity, role ^ 1)
                expected = half * (high - low) / len(usual) + (draws.shape[1] - half) / len(truth.keys)
                weights[places[place]] += 1 / expected
        first[query + 1] = count
    return first, entities[:count], weights[:count]
