"""Everything that the model sees of a batch of queries, as index and feature arrays."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, SmallInts, kernel, loop_kernel
from tailrank.engine.extract.features import (
    CANDIDATE_FEATURES,
    ENTITY_FEATURES,
    LOG_SCALE,
    PAIR_FEATURES,
    PATH_FEATURES,
    describe_entity,
    describe_path,
)
from tailrank.engine.extract.groups import Groups, choose_states, group_states, make_groups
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
from tailrank.engine.graph.adjacency import Adjacency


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


@kernel
def _make_room(graph: Adjacency, search: Search, queries: Queries) -> Evidence:
    count, states = len(queries.origins), search.budget + 1
    candidates = len(queries.listed) + queries.open.sum() * min(states, len(graph.keys))
    pairs = min(count * states, candidates * search.max_paths)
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
    out, states = _make_room(graph, search, queries), search.budget + 1
    groups = make_groups(states, min(states + len(queries.listed), len(graph.keys)))
    _fill(graph, contents, search, queries, make_walks(search), groups, out)
    return _trim(out)


@loop_kernel
def _fill(
    graph: Adjacency,
    contents: Ints,
    search: Search,
    queries: Queries,
    walks: Walks,
    groups: Groups,
    out: Evidence,
) -> None:
    paths = candidates = pairs = out.first_pair[0] = 0
    origin_features = groups.origin_features
    for query in range(len(queries.origins)):
        origin, role = queries.origins[query], queries.roles[query]
        listed = queries.listed[queries.first_listed[query] : queries.first_listed[query + 1]]
        state_count, path_count, out.cut[query] = expand(graph, search, origin, role, walks)
        group_count = group_states(graph, walks, state_count, path_count, role, listed, groups)

        flipped = search.simple and role & 1 == 1
        origin_class, candidate_class = (TAIL_CLASS, HEAD_CLASS) if flipped else (HEAD_CLASS, TAIL_CLASS)
        out.roles[query] = role - flipped
        out.contexts[query, ENTITY], out.contexts[query, CLASS] = origin, origin_class
        out.contexts[query, WITHOUT], out.context_keys[query] = -1, contents[origin] + origin_class
        describe_entity(graph, search, origin, role, False, origin_features, 0)

        for group in range(group_count if queries.open[query] else len(listed)):
            entity, known = groups.entities[group], groups.known[group]
            if known and group >= len(listed):
                continue
            for place in range(choose_states(search, walks, groups, group, role, graph.keys[entity])):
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
                    describe_path(search, code, role, ends, hits, out.path_features, row)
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
            content = content_key(graph, search, entity, without) if known else contents[entity]
            out.contexts[row, ENTITY], out.contexts[row, CLASS] = entity, candidate_class
            out.contexts[row, WITHOUT], out.context_keys[row] = without, content + candidate_class
            candidates += 1
        out.first_path[query + 1], out.first_candidate[query + 1] = paths, candidates
