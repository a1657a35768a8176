"""Gathers the states of one expansion by the entity that they reach."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, SmallInts, inline_kernel, kernel, loop_kernel
from tailrank.engine.extract.features import ENTITY_FEATURES
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.tokens import first_role_and_length
from tailrank.engine.extract.walks import Walks
from tailrank.engine.graph.adjacency import Adjacency, edges_in_role, leads_to
from tailrank.engine.hashing import clear_slots, intern, scramble, slots_for


class Groups(NamedTuple):
    """Room to group one expansion's states by the entity that they reach."""

    slots: SmallInts
    entities: Ints  # (groups,)
    known: Bools  # (groups,)
    last_state: SmallInts  # (groups,) head of a list of the group's states, or -1
    next_state: SmallInts  # (states,) the rest of that list
    chosen: SmallInts  # (states,) the states kept for one candidate
    path_tallies: Floats  # (paths, 2) ends, and known answers among them
    path_owners: SmallInts  # (paths,) the last group seen with this path
    path_places: SmallInts  # (paths,) index in the evidence, or -1
    origin_features: Floats  # (1, ENTITY_FEATURES)


@kernel
def make_groups(states: int, groups: int) -> Groups:
    return Groups(
        np.empty(slots_for(groups), np.int32),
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


@loop_kernel
def group_states(
    graph: Adjacency, walks: Walks, states: int, paths: int, role: int, listed: Ints, groups: Groups
) -> int:
    slots, entities, known, last_state, next_state, _, tallies, path_owners, path_places, _ = groups
    mask = clear_slots(slots, min(states + len(listed), len(graph.keys)))
    start, end = edges_in_role(graph, walks.ends[0], role)
    for path in range(paths):
        tallies[path, 0] = tallies[path, 1] = 0
        path_owners[path] = path_places[path] = -1
    count = 0
    for item in range(len(listed) + states):
        state = item - len(listed)
        if state >= 0 and not walks.fitting[walks.paths[state]]:
            continue
        entity = listed[item] if state < 0 else walks.ends[state]
        group = intern(slots, mask, entities, count, entity)
        if group == count:
            count += 1
            last_state[group] = -1
            known[group] = leads_to(graph, start, end, entity)
        # A known answer's own edge is no evidence for it.
        if state >= 0 and walks.codes[walks.paths[state]] != role + 1:
            next_state[state], last_state[group] = last_state[group], state
            path = walks.paths[state]
            tallies[path, 0] += 1
            tallies[path, 1] += known[group]
    return count


@inline_kernel
def _may_circle_back(search: Search, code: int, role: int) -> bool:
    """Whether a walk with this path could leave by a known answer's own edge, and come round to it again."""
    first, length = first_role_and_length(search, code)
    return first == role and length > 3 and not search.simple


@inline_kernel
def choose_states(search: Search, walks: Walks, groups: Groups, group: int, role: int, seed: int) -> int:
    """One state for each distinct path to a candidate; a seeded sample if there are too many."""
    chosen, count, state = groups.chosen, 0, groups.last_state[group]
    while state >= 0:
        path = walks.paths[state]
        circular = groups.known[group] and _may_circle_back(search, walks.codes[path], role)
        if groups.path_owners[path] != group and not circular:
            groups.path_owners[path] = group
            chosen[count] = state
            count += 1
        state = groups.next_state[state]
    for place in range(search.max_paths if count > search.max_paths else 0):
        other = place + scramble(seed ^ place) % (count - place)
        chosen[place], chosen[other] = chosen[other], chosen[place]
    return min(count, search.max_paths)
