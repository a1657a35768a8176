"""Gathers the states of one expansion by the entity that they reach."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, Records, SmallInts, inline_kernel, loop_kernel, record
from tailrank.engine.extract.features import ENTITY_FEATURES
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.walks import Walks, place_among
from tailrank.engine.graph.adjacency import Adjacency, edge_at, edges_in_role, leads_to
from tailrank.engine.hashing import scramble
from tailrank.engine.hints import choose

_TALLY = record(
    ends="f4",
    hits="f4",  # known answers among the ends
    owner="i4",  # the last group seen with this path
    row="i4",  # in the evidence, or -1
)


class Groups(NamedTuple):
    """Room to group one expansion's states by the entity that they reach."""

    places: SmallInts  # (entities,) index into `entities`; stale but never negative, so check what it says
    entities: Ints  # (groups,)
    known: Bools  # (groups,)
    last_state: SmallInts  # (groups,) head of a list of the group's states, or -1
    next_state: SmallInts  # (states,) the rest of that list
    chosen: SmallInts  # (states,) the states that count, and then those that are kept, by candidate
    tallies: Records  # (paths,)
    row_states: SmallInts  # (paths,) a state for each of the query's paths in the evidence
    origin_features: Floats  # (1, ENTITY_FEATURES)


def make_groups(entities: int, states: int, groups: int) -> Groups:
    return Groups(
        np.zeros(entities, np.int32),
        np.empty(groups, np.int64),
        np.empty(groups, np.bool_),
        np.empty(groups, np.int32),
        np.empty(states, np.int32),
        np.empty(states, np.int32),
        np.empty(states, _TALLY),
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
    places, entities, known, last_state, next_state, chosen, tallies, _, _ = groups
    for path in range(paths):
        tallies[path]["ends"] = tallies[path]["hits"] = 0
        tallies[path]["owner"] = tallies[path]["row"] = -1
    kept = 0
    for state in range(states):
        chosen[kept] = state
        kept += walks.paths[walks.states[state]["path"]]["counts"]
    for state in chosen[:kept]:
        entity = walks.states[state]["end"]
        # The next group is made ready, whether or not it is needed.
        entities[count], last_state[count] = entity, -1
        place = min(places[entity], count)
        places[entity] = group = choose(entities[place] == entity, place, count)
        count += group == count
        next_state[state], last_state[group] = last_state[group], state
        tallies[walks.states[state]["path"]]["ends"] += 1

    start, size = edges_in_role(graph, walks.states[0]["end"], role)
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
            tallies[walks.states[state]["path"]]["hits"] += 1
            state = next_state[state]
    return count


@inline_kernel
def _may_circle_back(search: Search, walks: Walks, path: int, role: int) -> bool:
    """Whether a walk with this path could leave by a known answer's own edge, and come round to it again."""
    return walks.paths[path]["first_role"] == role and walks.paths[path]["length"] > 3 and not search.simple


@inline_kernel
def choose_states(
    search: Search, walks: Walks, groups: Groups, group: int, role: int, keys: Ints, used: int
) -> int:
    """One state for each distinct path to a candidate; a seeded sample if there are too many.

    They go in `chosen` after the `used` places. Returns their number.
    """
    chosen, count, state = groups.chosen[used:], 0, groups.last_state[group]
    while state >= 0:
        path = walks.states[state]["path"]
        circular = groups.known[group] and _may_circle_back(search, walks, path, role)
        if groups.tallies[path]["owner"] != group and not circular:
            groups.tallies[path]["owner"] = group
            chosen[count] = state
            count += 1
        state = groups.next_state[state]
    for place in range(search.max_paths if count > search.max_paths else 0):
        other = place + scramble(keys[groups.entities[group]] ^ place) % (count - place)
        chosen[place], chosen[other] = chosen[other], chosen[place]
    return min(count, search.max_paths)
