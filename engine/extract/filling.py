"""The kernel that turns queries into evidence."""

import numpy as np

from tailrank.engine.arrays import Bools, Ints, loop_kernel
from tailrank.engine.extract.evidence import Queries
from tailrank.engine.extract.features import (
    ENTITY_FEATURES,
    LOG_SCALE,
    PAIR_FEATURES,
    describe_entity,
    describe_path,
)
from tailrank.engine.extract.groups import choose_states, group_states, start_groups
from tailrank.engine.extract.precedents import bit_of, describe_precedents, study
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
from tailrank.engine.extract.walks import expand, rough_log2
from tailrank.engine.extract.workspace import Room
from tailrank.engine.graph.adjacency import version_of
from tailrank.engine.held import Held, direct_kernel


@direct_kernel
def study_role(source: Held[Source], room: Held[Room], role: int) -> None:
    """`fill` needs this done once for each role that it is asked."""
    study(source.value.graph, source.value.precedents, role, room.value.walks, room.value.groups)


@direct_kernel
def fill(
    source: Held[Source],
    room: Held[Room],
    explain: bool,
    origins: Ints,
    roles: Ints,
    is_open: Bools,
    first_listed: Ints,
    listed: Ints,
) -> tuple[int, int]:
    """Evidence for the listed candidates and, in an open query, for every new answer that a path reaches.

    What is found for one candidate never depends on the others. The origin is reached by the empty path.
    Returns the number of paths and of candidates.
    """
    return _fill(source.value, room.value, explain, Queries(origins, roles, is_open, first_listed, listed))


@loop_kernel
def _fill(source: Source, room: Room, explain: bool, queries: Queries) -> tuple[int, int]:
    (graph, search, contents, precedents), (walks, groups, out, why) = source, room
    paths = candidates = pairs = out.first_pair[0] = out.first_path[0] = out.first_candidate[0] = 0
    origin_features = groups.origin_features
    for query in range(len(queries.origins)):
        origin, role = queries.origins[query], queries.roles[query]
        listed = queries.listed[queries.first_listed[query] : queries.first_listed[query + 1]]
        start_groups(groups, listed)
        # The paper's model reads no tallies, so walks to other entities are nothing to it.
        wanted = listed[: len(listed) * (search.simple and not queries.open[query])]
        state_count, path_count, out.cut[query] = expand(
            graph, search, origin, role, walks, groups.places, wanted
        )
        group_count = group_states(graph, walks, state_count, path_count, role, len(listed), groups)
        for state in range(state_count * explain):
            why.trails[query, state, 0] = walks.ends[state]
            why.trails[query, state, 1], why.trails[query, state, 2] = (
                walks.parents[state, 0],
                walks.parents[state, 1],
            )

        flipped = search.simple and role & 1 == 1
        origin_class, candidate_class = (TAIL_CLASS, HEAD_CLASS) if flipped else (HEAD_CLASS, TAIL_CLASS)
        out.origins[query], out.asked_roles[query], out.roles[query] = origin, role, role - flipped
        out.contexts[query, ENTITY], out.contexts[query, CLASS], out.contexts[query, WITHOUT] = (
            origin,
            origin_class,
            -1,
        )
        out.context_keys[query] = contents[version_of(graph, origin)] + origin_class
        describe_entity(graph, search, origin, role, False, origin_features, 0)

        for group in range(group_count if queries.open[query] else len(listed)):
            entity, known = groups.entities[group], groups.known[group]
            if known and group >= len(listed):
                continue
            for place in range(choose_states(search, walks, groups, group, role, graph.keys)):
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
                    describe_path(walks, path, role, ends, hits, out.path_features, row)
                    if search.precedents:
                        own = bit_of(precedents, role, origin) if known else 0
                        describe_precedents(precedents, role, code, ends, hits, own, out.path_features, row)
                    if not known:
                        groups.path_places[path] = row
                out.pair_paths[pairs], out.pair_states[pairs] = row, state
                for amount in range(PAIR_FEATURES):
                    out.pair_features[pairs, amount] = rough_log2(walks.amounts[state, amount]) * LOG_SCALE
                pairs += 1

            out.entities[candidates], out.known[candidates] = entity, known
            out.candidate_queries[candidates], out.first_pair[candidates + 1] = query, pairs
            describe_entity(graph, search, entity, role ^ 1, known, out.candidate_features, candidates)
            for feature in range(ENTITY_FEATURES):
                out.candidate_features[candidates, ENTITY_FEATURES + feature] = origin_features[0, feature]
            # The model learned from candidates that lacked the fact, so show a known one without it.
            row, without = len(queries.origins) + candidates, role ^ 1 if known else -1
            content = (
                content_key(graph, search, entity, without) if known else contents[version_of(graph, entity)]
            )
            out.contexts[row, ENTITY], out.contexts[row, CLASS] = entity, candidate_class
            out.contexts[row, WITHOUT], out.context_keys[row] = without, content + candidate_class
            candidates += 1
        out.first_path[query + 1], out.first_candidate[query + 1] = paths, candidates
    return paths, candidates
