"""Gathers the states of one expansion by the entity that they reach."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, SmallInts, inline_kernel, loop_kernel
from tailrank.engine.extract.features import ENTITY_FEATURES
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.walks import FIRST_ROLE, LENGTH, Walks, place_among
from tailrank.engine.graph.adjacency import Adjacency, edge_at, edges_in_role, leads_to
from tailrank.engine.hashing import scramble


class Groups(NamedTuple):
    """Room to group one expansion's states by the entity that they reach."""

    places: SmallInts  # (entities,) index into `entities`; never cleared, so read it with `place_among`
    entities: Ints  # (groups,)
    known: Bools  # (groups,)
    last_state: SmallInts  # (groups,) head of a list of the group's states, or -1
    next_state: SmallInts  # (states,) the rest of that list
    chosen: SmallInts  # (states,) the states kept for one candidate
    path_tallies: Floats  # (paths, 2) ends, and known answers among them
    path_owners: SmallInts  # (paths,) the last group seen with this path
    path_places: SmallInts  # (paths,) index in the evidence, or -1
    origin_features: Floats  # (1, ENTITY_FEATURES)


def make_groups(entities: int, states: int, groups: int) -> Groups:
    return Groups(
        np.zeros(entities, np.int32),
        np.empty(groups, np.int64),
        np.empty(groups, np.bool_),
        np.empty(groups, np.int32),
        np.empty(states, np.int32),
        np.empty(states, np.int32),
        np.empty((states, 2), np.float32),
        np.empty(states, np.int32),
        np.empty(states, np.int32),
        np.empty((1, ENTITY_FEATURES), np.float32),
    )


@inline_kernel
def start_groups(groups: Groups, listed: Ints) -> None:
    for group, entity in enumerate(listed):
        groups.places[entity], groups.entities[group], groups.last_state[group] = group, entity, -1


@loop_kernel
def group_states(
    graph: Adjacency, walks: Walks, states: int, paths: int, role: int, count: int, groups: Groups
) -> int:
    """Go on from the `count` groups of the listed candidates. Returns the number of groups."""
    places, entities, known, last_state, next_state, _, tallies, path_owners, path_places, _ = groups
    for path in range(paths):
        tallies[path, 0] = tallies[path, 1] = 0
        path_owners[path] = path_places[path] = -1
    for state in range(states):
        path, entity = walks.paths[state], walks.ends[state]
        # A known answer's own edge is no evidence for it.
        if not walks.fitting[path] or walks.codes[path] == role + 1:
            continue
        group = place_among(places, entities, 0, count, entity)
        if group < 0:
            group, count = count, count + 1
            places[entity], entities[group], last_state[group] = group, entity, -1
        next_state[state], last_state[group] = last_state[group], state
        tallies[path, 0] += 1

    start, size = edges_in_role(graph, walks.ends[0], role)
    few = size <= 8 * count
    for group in range(count):
        known[group] = not few and leads_to(graph, start, size, entities[group])
    for edge in range(size if few else 0):
        group = place_among(places, entities, 0, count, edge_at(graph.neighbours, start, edge))
        if group >= 0:
            known[group] = True
    for group in range(count if size else 0):
        state = last_state[group] if known[group] else -1
        while state >= 0:
            tallies[walks.paths[state], 1] += 1
            state = next_state[state]
    return count


@inline_kernel
def _may_circle_back(search: Search, walks: Walks, path: int, role: int) -> bool:
    """Whether a walk with this path could leave by a known answer's own edge, and come round to it again."""
    return walks.traits[path, FIRST_ROLE] == role and walks.traits[path, LENGTH] > 3 and not search.simple


@inline_kernel
def choose_states(search: Search, walks: Walks, groups: Groups, group: int, role: int, keys: Ints) -> int:
    """One state for each distinct path to a candidate; a seeded sample if there are too many."""
    chosen, count, state = groups.chosen, 0, groups.last_state[group]
    while state >= 0:
        path = walks.paths[state]
        circular = groups.known[group] and _may_circle_back(search, walks, path, role)
        if groups.path_owners[path] != group and not circular:
            groups.path_owners[path] = group
            chosen[count] = state
            count += 1
        state = groups.next_state[state]
    for place in range(search.max_paths if count > search.max_paths else 0):
        other = place + scramble(keys[groups.entities[group]] ^ place) % (count - place)
        chosen[place], chosen[other] = chosen[other], chosen[place]
    return min(count, search.max_paths)
