"""The kernel that turns queries into evidence."""

import numpy as np

from tailrank.engine.arrays import Bools, Ints, inline_kernel, kernel, loop_kernel
from tailrank.engine.extract.expansion import expand
from tailrank.engine.extract.features import ENTITY_FEATURES, describe_entity, describe_pair, describe_path
from tailrank.engine.extract.groups import choose_states, group_states, start_groups
from tailrank.engine.extract.precedents import bit_of, describe_precedents, expect_precedents, study
from tailrank.engine.extract.tokens import (
    CLASS,
    ENTITY,
    HEAD_CLASS,
    TAIL_CLASS,
    WITHOUT,
    Source,
    content_key,
    reverse_path,
)
from tailrank.engine.extract.workspace import Room
from tailrank.engine.graph.adjacency import runs_of, version_of
from tailrank.engine.held import Held, direct
from tailrank.engine.hints import choose, prefetch


@direct
@kernel
def study_role(source: Held[Source], room: Held[Room], role: int) -> None:
    """`fill` needs this done once for each role that it is asked."""
    study(source.value.graph, source.value.precedents, role, room.value.walks, room.value.groups)


@direct
@loop_kernel
def fill(
    held_source: Held[Source],
    held_room: Held[Room],
    explain: bool,
    origins: Ints,
    roles: Ints,
    is_open: Bools,
    first_listed: Ints,
    all_listed: Ints,
) -> tuple[int, int]:
    """Evidence for the listed candidates and, in an open query, for every new answer that a path reaches.

    What is found for one candidate never depends on the others. The origin is reached by the empty path.
    The last arguments are the fields of `Queries`. Returns the number of paths and of candidates.
    """
    source, room = held_source.value, held_room.value
    (graph, search, _, precedents), (walks, groups, out, why) = source, room
    count = len(origins)
    out.first_pair[0] = out.first_path[0] = out.first_candidate[0] = 0
    for query in range(count):
        origin, role = origins[query], roles[query]
        out.origins[query], out.asked_roles[query] = origin, role
        out.roles[query] = role & ~1 if search.simple else role
        listed = all_listed[first_listed[query] : first_listed[query + 1]]
        start_groups(groups, listed)
        # The paper's model reads no tallies, so walks to other entities are nothing to it.
        wanted = listed[: len(listed) * (search.simple and not is_open[query])]
        states, paths, out.cut[query] = expand(graph, search, origin, role, walks, groups.places, wanted)
        expect_precedents(precedents, role)
        reached = group_states(graph, walks, states, paths, role, len(listed), groups)
        for place in range(states * explain):
            state, trail = walks.states[place], why.trails[query, place]
            trail[0], trail[1], trail[2] = state["end"], state["parent"], state["other_parent"]
        pairs = _add_candidates(source, room, query, len(listed), reached if is_open[query] else len(listed))
        _add_pairs(room, query, pairs)
        _describe_paths(source, room, query)
        _describe_entities(source, room, query, count)
    return out.first_path[count], out.first_candidate[count]


@inline_kernel
def _add_candidates(source: Source, room: Room, query: int, listed: int, count: int) -> int:
    """The first `count` groups, less the known answers that are not listed. Returns their number of pairs."""
    (graph, search, _, _), (walks, groups, out, _) = source, room
    candidate, role, pairs = out.first_candidate[query], out.asked_roles[query], 0
    first_pair = out.first_pair[candidate]
    for group in range(count):
        entity, known = groups.entities[group], groups.known[group]
        if known and group >= listed:
            continue
        prefetch(graph.run_roles, runs_of(graph, entity)[0], 0)
        pairs += choose_states(search, walks, groups, group, role, graph.keys, pairs)
        out.entities[candidate], out.known[candidate] = entity, known
        out.candidate_queries[candidate], out.first_pair[candidate + 1] = query, first_pair + pairs
        candidate += 1
    out.first_candidate[query + 1] = candidate
    return pairs


@inline_kernel
def _add_pairs(room: Room, query: int, count: int) -> None:
    """New answers share the row of a path, and a known one has its own."""
    walks, groups, out, _ = room
    first_pair, first_path, paths = out.first_pair[out.first_candidate[query]], out.first_path[query], 0
    for place in range(count):
        state = groups.row_states[paths] = groups.chosen[place]
        known = groups.known[groups.places[walks.states[state]["end"]]]
        tally = groups.tallies[walks.states[state]["path"]]
        row = choose(known | (tally["row"] < 0), paths, tally["row"])
        tally["row"] = choose(known, tally["row"], row)
        paths += row == paths
        out.pair_paths[first_pair + place], out.pair_states[first_pair + place] = first_path + row, state
        describe_pair(walks, state, out.pair_features, first_pair + place)
    out.first_path[query + 1] = first_path + paths


@inline_kernel
def _describe_paths(source: Source, room: Room, query: int) -> None:
    (_, search, _, precedents), (walks, groups, out, _) = source, room
    first, role = out.first_path[query], out.asked_roles[query]
    flipped = role != out.roles[query]
    for row in range(first, out.first_path[query + 1]):
        state = walks.states[groups.row_states[row - first]]
        path, known = state["path"], groups.known[groups.places[state["end"]]]
        code, tally = walks.codes[path], groups.tallies[path]
        out.path_codes[row] = reverse_path(search, code) if flipped else code
        # A known answer does not count itself among the path's hits.
        ends, hits = tally["ends"], tally["hits"] - np.float32(known)
        describe_path(walks, path, role, ends, hits, out.path_features, row)
        if search.precedents:
            own = bit_of(precedents, role, out.origins[query]) if known else 0
            describe_precedents(precedents, role, code, ends, hits, own, out.path_features, row)


@inline_kernel
def _describe_entities(source: Source, room: Room, query: int, queries: int) -> None:
    (graph, search, contents, _), (_, groups, out, _) = source, room
    origin, role = out.origins[query], out.asked_roles[query]
    flipped = role != out.roles[query]
    origin_class, candidate_class = (TAIL_CLASS, HEAD_CLASS) if flipped else (HEAD_CLASS, TAIL_CLASS)
    out.contexts[query, ENTITY], out.contexts[query, CLASS] = origin, origin_class
    out.contexts[query, WITHOUT] = -1
    out.context_keys[query] = contents[version_of(graph, origin)] + origin_class
    describe_entity(graph, search, origin, role, False, groups.origin_features, 0)
    for candidate in range(out.first_candidate[query], out.first_candidate[query + 1]):
        entity, known = out.entities[candidate], out.known[candidate]
        describe_entity(graph, search, entity, role ^ 1, known, out.candidate_features, candidate)
        for feature in range(ENTITY_FEATURES):
            out.candidate_features[candidate, ENTITY_FEATURES + feature] = groups.origin_features[0, feature]
        # The model learned from candidates that lacked the fact, so show a known one without it.
        row, without = queries + candidate, role ^ 1 if known else -1
        content = (
            content_key(graph, search, entity, without) if known else contents[version_of(graph, entity)]
        )
        out.contexts[row, ENTITY], out.contexts[row, CLASS] = entity, candidate_class
        out.contexts[row, WITHOUT], out.context_keys[row] = without, content + candidate_class
