"""Everything that the model sees of a batch of queries, as index and feature arrays."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, SmallInts, inline_kernel, kernel, loop_kernel
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.tokens import (
    CLASS,
    ENTITY,
    HEAD_CLASS,
    TAIL_CLASS,
    WITHOUT,
    content_key,
    reverse_path,
)
from tailrank.engine.extract.walks import Walks, expand, make_walks, rough_log2
from tailrank.engine.graph.adjacency import Adjacency, degree, edges_in_role, leads_to
from tailrank.engine.hashing import clear_slots, intern, scramble, slots_for

PATH_FEATURES = 6
PAIR_FEATURES = 3
# A candidate's features: its degree, whether and how often it is an answer in the role; then the
# origin's degree, and whether and how often it has an answer.
ENTITY_FEATURES = 3
CANDIDATE_FEATURES = 2 * ENTITY_FEATURES
# Keeps logarithms near the size of the other inputs.
LOG_SCALE = np.float32(0.25)


class Queries(NamedTuple):
    """Queries by number. One for heads is one for tails in the backward role."""

    origins: Ints  # (queries,) the given entity
    roles: Ints  # (queries,)
    open: Bools  # (queries,) any entity may answer, not only the listed ones
    first_listed: Ints  # (queries + 1,) start of each query's listed candidates
    listed: Ints  # (listed,) entities, distinct within a query


class Evidence(NamedTuple):
    """A query's listed candidates come first, in their order. A *pair* is a candidate and a path to it."""

    roles: Ints  # (queries,) the role that the model is asked about
    cut: Bools  # (queries,) the budget cut the search
    first_path: Ints  # (queries + 1,)
    first_candidate: Ints  # (queries + 1,)
    path_codes: Ints  # (paths,) shared by a query's new answers; a known answer has its own
    path_features: Floats  # (paths, PATH_FEATURES)
    entities: Ints  # (candidates,)
    known: Bools  # (candidates,) the graph already holds this answer
    candidate_queries: Ints  # (candidates,)
    candidate_features: Floats  # (candidates, CANDIDATE_FEATURES)
    first_pair: Ints  # (candidates + 1,)
    pair_paths: Ints  # (pairs,) index into the paths
    pair_states: SmallInts  # (pairs,) the state of the expansion that found it
    pair_features: Floats  # (pairs, PAIR_FEATURES) logarithms of the state's amounts
    contexts: Ints  # (queries + candidates, 3) entity, class, without: origins first
    context_keys: Ints  # (queries + candidates,)


class _Groups(NamedTuple):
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


@inline_kernel
def log_count(count: float) -> np.float32:
    return rough_log2(count + 1) * LOG_SCALE


@loop_kernel
def _group_states(
    graph: Adjacency, walks: Walks, states: int, paths: int, role: int, listed: Ints, groups: _Groups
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
def _first_role_and_length(search: Search, code: int) -> tuple[int, int]:
    length = int(code > 0)
    while code > search.roles:
        code, length = code // (search.roles + 1), length + 1
    return code - 1, length


@inline_kernel
def _may_circle_back(search: Search, code: int, role: int) -> bool:
    """Whether a walk with this path could leave by a known answer's own edge, and come round to it again."""
    first, length = _first_role_and_length(search, code)
    return first == role and length > 3 and not search.simple


@inline_kernel
def _choose_states(search: Search, walks: Walks, groups: _Groups, group: int, role: int, seed: int) -> int:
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


@inline_kernel
def _describe_path(
    search: Search, code: int, role: int, ends: float, hits: float, out: Floats, row: int
) -> None:
    first, last = _first_role_and_length(search, code)[0], code % (search.roles + 1) - 1
    out[row, 0] = log_count(ends)
    # How well this path finds the answers that the origin is already known to have.
    out[row, 1] = log_count(hits)
    out[row, 2] = hits / ends
    # These hold for any relation, which helps the rare ones.
    out[row, 3] = first == role
    out[row, 4] = last == role
    out[row, 5] = (first == role ^ 1) | (last == role ^ 1)


@inline_kernel
def _describe_entity(
    graph: Adjacency, search: Search, entity: int, role: int, hidden: bool, out: Floats, row: int
) -> None:
    start, end = edges_in_role(graph, entity, role)
    shown = search.levels > 0
    out[row, 0] = shown * log_count(degree(graph, entity) - hidden)
    out[row, 1] = shown and end - start > hidden
    out[row, 2] = shown * log_count(end - start - hidden)


class Answers(NamedTuple):
    """The candidate features of a grid of roles and entities, in most of which only the degree is not 0."""

    degrees: Floats  # (entities, 1)
    cell_roles: Ints  # (cells,) the place of a role in which an entity is already an answer
    cell_entities: Ints  # (cells,) the place of that entity
    cell_features: Floats  # (cells, ENTITY_FEATURES)


@kernel
def describe_answers(graph: Adjacency, search: Search, entities: Ints, roles: Ints) -> Answers:
    """`roles` must be distinct."""
    places, room = np.full(search.roles, -1), 0
    for place, role in enumerate(roles):
        places[role ^ 1] = place
    for entity in entities:
        room += graph.first_run[entity + 1] - graph.first_run[entity]
    degrees, features = (
        np.empty((len(entities), 1), np.float32),
        np.empty((room + 1, ENTITY_FEATURES), np.float32),
    )
    cell_roles, cell_entities, cells = np.empty(room, np.int64), np.empty(room, np.int64), 0
    for place, entity in enumerate(entities):
        _describe_entity(graph, search, entity, -1, False, features, cells)
        degrees[place, 0] = features[cells, 0]
        for role in graph.run_roles[graph.first_run[entity] : graph.first_run[entity + 1]]:
            if places[role] >= 0:
                _describe_entity(graph, search, entity, role, False, features, cells)
                cell_roles[cells], cell_entities[cells] = places[role], place
                cells += 1
    return Answers(degrees, cell_roles[:cells], cell_entities[:cells], features[:cells])


@kernel
def _make_room(graph: Adjacency, search: Search, queries: Queries) -> tuple[Evidence, _Groups]:
    count, states = len(queries.origins), search.budget + 1
    candidates = len(queries.listed) + queries.open.sum() * min(states, len(graph.keys))
    pairs = min(count * states, candidates * search.max_paths)
    groups = min(states + len(queries.listed), len(graph.keys))
    return Evidence(
        np.empty(count, np.int64),
        np.empty(count, np.bool_),
        np.zeros(count + 1, np.int64),
        np.zeros(count + 1, np.int64),
        np.empty(pairs, np.int64),
        np.empty((pairs, PATH_FEATURES), np.float32),
        np.empty(candidates, np.int64),
        np.empty(candidates, np.bool_),
        np.empty(candidates, np.int64),
        np.empty((candidates, CANDIDATE_FEATURES), np.float32),
        np.empty(candidates + 1, np.int64),
        np.empty(pairs, np.int64),
        np.empty(pairs, np.int32),
        np.empty((pairs, PAIR_FEATURES), np.float32),
        np.empty((count + candidates, 3), np.int64),
        np.empty(count + candidates, np.int64),
    ), _Groups(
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


@kernel
def _trim(full: Evidence) -> Evidence:
    paths, candidates = full.first_path[-1], full.first_candidate[-1]
    pairs = full.first_pair[candidates]
    return Evidence(
        full.roles,
        full.cut,
        full.first_path,
        full.first_candidate,
        full.path_codes[:paths],
        full.path_features[:paths],
        full.entities[:candidates],
        full.known[:candidates],
        full.candidate_queries[:candidates],
        full.candidate_features[:candidates],
        full.first_pair[: candidates + 1],
        full.pair_paths[:pairs],
        full.pair_states[:pairs],
        full.pair_features[:pairs],
        full.contexts[: len(full.roles) + candidates],
        full.context_keys[: len(full.roles) + candidates],
    )


@kernel
def extract(graph: Adjacency, contents: Ints, search: Search, queries: Queries) -> Evidence:
    """Evidence for the listed candidates and, in an open query, for every new answer that a path reaches.

    `contents` holds each entity's content key. What is found for one candidate never depends on the
    others. The origin is reached by the empty path.
    """
    out, groups = _make_room(graph, search, queries)
    _fill(graph, contents, search, queries, make_walks(search), groups, out)
    return _trim(out)


@loop_kernel
def _fill(
    graph: Adjacency,
    contents: Ints,
    search: Search,
    queries: Queries,
    walks: Walks,
    groups: _Groups,
    out: Evidence,
) -> None:
    paths = candidates = pairs = out.first_pair[0] = 0
    origin_features = groups.origin_features
    for query in range(len(queries.origins)):
        origin, role = queries.origins[query], queries.roles[query]
        listed = queries.listed[queries.first_listed[query] : queries.first_listed[query + 1]]
        state_count, path_count, out.cut[query] = expand(graph, search, origin, role, walks)
        group_count = _group_states(graph, walks, state_count, path_count, role, listed, groups)

        flipped = search.simple and role & 1 == 1
        origin_class, candidate_class = (TAIL_CLASS, HEAD_CLASS) if flipped else (HEAD_CLASS, TAIL_CLASS)
        out.roles[query] = role - flipped
        out.contexts[query, ENTITY], out.contexts[query, CLASS] = origin, origin_class
        out.contexts[query, WITHOUT], out.context_keys[query] = -1, contents[origin] + origin_class
        _describe_entity(graph, search, origin, role, False, origin_features, 0)

        for group in range(group_count if queries.open[query] else len(listed)):
            entity, known = groups.entities[group], groups.known[group]
            if known and group >= len(listed):
                continue
            for place in range(_choose_states(search, walks, groups, group, role, graph.keys[entity])):
                state = groups.chosen[place]
                path = walks.paths[state]
                row = -1 if known else groups.path_places[path]
                if row < 0:
                    code, row, paths = walks.codes[path], paths, paths + 1
                    out.path_codes[row] = reverse_path(search, code) if flipped else code
                    # A known answer does not count itself among the path's hits.
                    ends, hits = (
                        groups.path_tallies[path, 0],
                        groups.path_tallies[path, 1] - np.float32(known),
                    )
                    _describe_path(search, code, role, ends, hits, out.path_features, row)
                    if not known:
                        groups.path_places[path] = row
                out.pair_paths[pairs], out.pair_states[pairs] = row, state
                for amount in range(PAIR_FEATURES):
                    out.pair_features[pairs, amount] = rough_log2(walks.amounts[state, amount]) * LOG_SCALE
                pairs += 1

            out.entities[candidates], out.known[candidates] = entity, known
            out.candidate_queries[candidates], out.first_pair[candidates + 1] = query, pairs
            _describe_entity(graph, search, entity, role ^ 1, known, out.candidate_features, candidates)
            for feature in range(ENTITY_FEATURES):
                out.candidate_features[candidates, ENTITY_FEATURES + feature] = origin_features[0, feature]
            # The model learned from candidates that lacked the fact, so show a known one without it.
            row, without = len(queries.origins) + candidates, role ^ 1 if known else -1
            content = content_key(graph, search, entity, without) if known else contents[entity]
            out.contexts[row, ENTITY], out.contexts[row, CLASS] = entity, candidate_class
            out.contexts[row, WITHOUT], out.context_keys[row] = without, content + candidate_class
            candidates += 1
        out.first_path[query + 1], out.first_candidate[query + 1] = paths, candidates
