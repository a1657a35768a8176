"""Samples the false answers that a true one is trained against.

Each has a weight, the number of entities that it stands for, so that the weighted sum estimates the
softmax's denominator over the whole graph.
"""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, kernel, offsets_of
from tailrank.engine.extract.evidence import Evidence
from tailrank.engine.extract.features import LOG_SCALE, MASS
from tailrank.engine.graph.adjacency import Adjacency, edges_in_role, leads_to


class Popular(NamedTuple):
    """The end of every edge, by role: a uniform draw from these favours a role's usual answers."""

    first_end: Ints  # (roles + 1,)
    ends: Ints  # (edges,)

    @classmethod
    def of(cls, edges: Ints, roles: int) -> "Popular":
        order = np.argsort(edges[:, 1].astype(np.int16), kind="stable")
        return cls(offsets_of(np.bincount(edges[:, 1], minlength=roles)), edges[order, 2])


@kernel
def draw_rivals(truth: Adjacency, popular: Popular, edges: Ints, draws: Floats) -> tuple[Ints, Ints, Floats]:
    """For each row of origin, role, answer: the answer, then entities to stand for all that no path reaches.

    Of the (queries, n) uniform `draws`, half pick usual answers and half any entity. Returns offsets,
    entities and weights.
    """
    first, half = np.zeros(len(edges) + 1, np.int64), draws.shape[1] // 2
    entities, weights = (
        np.empty(draws.size + len(edges), np.int64),
        np.zeros(draws.size + len(edges), np.float32),
    )
    for query in range(len(edges)):
        role, count = edges[query, 1], first[query] + 1
        entities[count - 1], weights[count - 1] = edges[query, 2], 1
        start, size = edges_in_role(truth, edges[query, 0], role)
        usual = popular.ends[popular.first_end[role] : popular.first_end[role + 1]]
        for draw in range(draws.shape[1]):
            choices = len(usual) if draw < half else len(truth.keys)
            pick = min(int(draws[query, draw] * choices), choices - 1)
            entity = entities[count] = usual[pick] if draw < half else pick
            if not leads_to(truth, start, size, entity):
                place = first[query]
                while entities[place] != entity:
                    place += 1
                answered = edges_in_role(truth, entity, role ^ 1)[1]
                weights[place] += 1 / (
                    half * answered / len(usual) + (draws.shape[1] - half) / len(truth.keys)
                )
                count += place == count
        first[query + 1] = count
    return first, entities[: first[-1]], weights[: first[-1]]


@kernel
def weigh_rivals(
    truth: Adjacency,
    reflexive: Bools,
    found: Evidence,
    first_listed: Ints,
    listed_weights: Floats,
    wanted: int,
    draws: Floats,
) -> Floats:
    """(candidates,) weights, which are 0 for those left out. `draws` has a uniform number for each.

    About `wanted` of those that a path reached are kept: half evenly, half by how likely they look.
    """
    weights = np.zeros(len(found.entities), np.float32)
    for query in range(len(found.origins)):
        origin, role = found.origins[query], found.asked_roles[query]
        first, last = found.first_candidate[query], found.first_candidate[query + 1]
        reached, total = 0, 1e-30
        for candidate in range(first + 1, last):
            mass = np.float32(0)
            for pair in range(found.first_pair[candidate], found.first_pair[candidate + 1]):
                mass += np.exp2(found.pair_features[pair, MASS] / LOG_SCALE)
            # The origin's mass of 1 says nothing about it.
            popularity = np.exp2(found.candidate_features[candidate, 2] / LOG_SCALE)
            weights[candidate] = np.sqrt(mass * popularity) * (found.entities[candidate] != origin)
            reached, total = reached + int(mass > 0), total + weights[candidate]
        start, size = edges_in_role(truth, origin, role)
        for candidate in range(first, last):
            entity = found.entities[candidate]
            if candidate == first or found.first_pair[candidate] == found.first_pair[candidate + 1]:
                weights[candidate] = listed_weights[first_listed[query] + candidate - first]
                continue
            chance = min(1.0, 0.5 * wanted * (weights[candidate] / total + 1 / reached))
            chance = 1.0 if reached <= wanted or entity == origin else chance
            kept = draws[candidate] < chance and (entity != origin or reflexive[role >> 1])
            weights[candidate] = 1 / chance if kept and not leads_to(truth, start, size, entity) else 0
    return weights
