"""Everything that the model sees of a batch of queries, as index and feature arrays."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, SmallInts, offsets_of
from tailrank.engine.extract.features import CANDIDATE_FEATURES, PAIR_FEATURES

_NOBODY = np.empty(0, np.int64)


class Queries(NamedTuple):
    """Queries by number. One for heads is one for tails in the backward role."""

    origins: Ints  # (queries,) the given entity
    roles: Ints  # (queries,)
    open: Bools  # (queries,) every new answer that a path reaches is a candidate, beside the listed ones
    first_listed: Ints  # (queries + 1,) start of each query's listed candidates
    listed: Ints  # (listed,) entities, distinct within a query


def queries_of(origins: Ints, roles: Ints, is_open: bool, first_listed: Ints, listed: Ints) -> Queries:
    """In C order, which the kernel takes on trust."""
    arrays = origins, roles, np.full(len(origins), is_open), first_listed, listed
    return Queries._make(map(np.ascontiguousarray, arrays))


def open_queries(origins: Ints, roles: Ints) -> Queries:
    """Queries that list no candidates."""
    return queries_of(origins, roles, True, np.zeros(len(origins) + 1, np.int64), _NOBODY)


def listed_queries(origins: Ints, roles: Ints, lists: list[Ints], is_open: bool = False) -> Queries:
    first = np.array([0, *accumulate(map(len, lists))], np.int64)
    return queries_of(origins, roles, is_open, first, np.concatenate([_NOBODY, *lists]))


class Evidence(NamedTuple):
    """A query's listed candidates come first, in their order. A *pair* is a candidate and a path to it."""

    origins: Ints  # (queries,)
    asked_roles: Ints  # (queries,)
    roles: Ints  # (queries,) the role that the model is asked about, which `Search.simple` may turn round
    cut: Bools  # (queries,) the budget cut the search
    first_path: Ints  # (queries + 1,)
    first_candidate: Ints  # (queries + 1,)
    path_codes: Ints  # (paths,) shared by a query's new answers; a known answer has its own
    path_features: Floats  # (paths, features)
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


def _shapes(
    queries: int, paths: int, candidates: int, pairs: int, path_features: int
) -> list[tuple[tuple[int, ...], type]]:
    return [
        *[((queries,), np.int64)] * 3,
        ((queries,), np.bool_),
        *[((queries + 1,), np.int64)] * 2,
        ((paths,), np.int64),
        ((paths, path_features), np.float32),
        ((candidates,), np.int64),
        ((candidates,), np.bool_),
        ((candidates,), np.int64),
        ((candidates, CANDIDATE_FEATURES), np.float32),
        ((candidates + 1,), np.int64),
        ((pairs,), np.int64),
        ((pairs,), np.int32),
        ((pairs, PAIR_FEATURES), np.float32),
        ((queries + candidates, 3), np.int64),
        ((queries + candidates,), np.int64),
    ]


def make_evidence(queries: int, candidates: int, pairs: int, path_features: int) -> Evidence:
    """Room for at most this many of each."""
    return Evidence(
        *(np.empty(*shape) for shape in _shapes(queries, pairs, candidates, pairs, path_features))
    )


def trimmed(room: Evidence, queries: int) -> Evidence:
    """Views of the part of the room that this many queries filled."""
    candidates = room.first_candidate[queries]
    shapes = _shapes(queries, room.first_path[queries], candidates, room.first_pair[candidates], 0)
    arrays: tuple[Any, ...] = room
    return Evidence._make(array[: shape[0]] for array, (shape, _) in zip(arrays, shapes, strict=True))


def narrowed(evidence: Evidence, candidates: Bools, pairs: Bools | None = None) -> Evidence:
    """A copy with only some candidates and, of their pairs, maybe only some."""
    theirs = np.repeat(candidates, np.diff(evidence.first_pair))
    pairs = theirs if pairs is None else theirs & pairs
    paths = np.zeros(len(evidence.path_codes), np.bool_)
    paths[evidence.pair_paths[pairs]] = True
    paths_before = offsets_of(paths)
    kept, kept_pairs, kept_paths = map(np.flatnonzero, (candidates, pairs, paths))
    contexts = np.append(np.arange(len(evidence.roles)), len(evidence.roles) + kept)
    return Evidence(
        origins=evidence.origins.copy(),
        asked_roles=evidence.asked_roles.copy(),
        roles=evidence.roles.copy(),
        cut=evidence.cut.copy(),
        first_path=paths_before[evidence.first_path],
        first_candidate=np.searchsorted(kept, evidence.first_candidate),
        path_codes=evidence.path_codes[kept_paths],
        path_features=evidence.path_features[kept_paths],
        entities=evidence.entities[kept],
        known=evidence.known[kept],
        candidate_queries=evidence.candidate_queries[kept],
        candidate_features=evidence.candidate_features[kept],
        first_pair=np.searchsorted(kept_pairs, evidence.first_pair[np.append(kept, -1)]),
        pair_paths=paths_before[evidence.pair_paths[kept_pairs]],
        pair_states=evidence.pair_states[kept_pairs],
        pair_features=evidence.pair_features[kept_pairs],
        contexts=evidence.contexts[contexts],
        context_keys=evidence.context_keys[contexts],
    )
