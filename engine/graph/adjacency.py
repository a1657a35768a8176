"""The graph as flat arrays.

A fact gives two edges, one from each end. An edge's *role* is its relation and its direction:
2 * relation forwards, 2 * relation + 1 backwards. A *run* is the edges of one entity in one role.
Runs are in role order and edges in key order, so a walk over them depends only on the set of facts.

The arrays only ever grow. A change appends a new *version* of each entity that it touches, and an
`Adjacency` sees just the versions that it was made with, so readers need no lock.
"""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import (
    Bools,
    Ints,
    SmallInts,
    inline_kernel,
    kernel,
    offsets_of,
    sorted_distinct,
    starts_a_run,
)

# Columns of `versions`. An entity that has lost its last fact is no longer PRESENT.
FIRST_RUN, LAST_RUN, DEGREE, PRESENT = range(4)
# Columns of `run_spans`. A negative START is the complement of where a table of pieces lies in `neighbours`:
# their count, then each one's end within the run, and the shift from a place in the run to `neighbours`.
START, SIZE = range(2)


class Adjacency(NamedTuple):
    keys: Ints  # (entities,) stable hash of each entity's name; it orders edges
    versions: SmallInts  # (versions, 4)
    newest: SmallInts  # (entities or more,) each entity's last version, which may be too new to see
    older: SmallInts  # (versions or more,) the same entity's version before this one
    run_roles: SmallInts  # (runs,)
    run_spans: SmallInts  # (runs, 2)
    neighbours: SmallInts  # (edges,) the entity that each edge leads to


def both_directions(triples: Ints) -> Ints:
    """(facts, 3) head, relation, tail -> (2 * facts, 3) origin, role, end: all forwards, then backwards."""
    edges = np.concatenate([triples, triples[:, ::-1]])
    edges[:, 1] *= 2
    edges[len(triples) :, 1] += 1
    return edges


def distinct_triples(heads: Ints, relations: Ints, tails: Ints) -> Ints:
    """(facts, 3) sorted, without repeats."""
    shape = (heads.max(initial=0) + 1, relations.max(initial=0) + 1, tails.max(initial=0) + 1)
    return np.column_stack(
        np.unravel_index(sorted_distinct(np.ravel_multi_index((heads, relations, tails), shape)), shape)
    )


def build_adjacency(triples: Ints, keys: Ints) -> Adjacency:
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        places = np.argsort(order)
    else:
        order = places = np.empty(0, np.int64)
    heads, relations, tails = triples.T
    shape = (len(keys), relations.max(initial=0) + 1, 2, len(keys))
    edges = sorted_distinct(
        np.concatenate(
            [
                np.ravel_multi_index(
                    (origins, relations, backward, places[ends] if len(order) else ends), shape
                )
                for origins, backward, ends in ((heads, 0, tails), (tails, 1, heads))
            ]
        )
    )
    neighbours = (order[edges % len(keys)] if len(order) else edges % len(keys)).astype(np.int32)
    edges //= len(keys)
    first_edge = np.append(np.flatnonzero(starts_a_run(edges)), len(edges)).astype(np.int32)
    origins, roles = np.divmod(edges[first_edge[:-1]], 2 * shape[1])
    first_run = offsets_of(np.bincount(origins, minlength=len(keys)))
    versions = first_run[:-1], first_run[1:], np.diff(first_edge[first_run]), np.ones_like(keys)
    return Adjacency(
        keys=keys,
        versions=np.stack(versions, axis=1, dtype=np.int32),
        newest=np.empty(0, np.int32),
        older=np.empty(0, np.int32),
        run_roles=roles.astype(np.int32),
        run_spans=np.column_stack([first_edge[:-1], np.diff(first_edge)]),
        neighbours=neighbours,
    )


@inline_kernel
def version_of(graph: Adjacency, entity: int) -> int:
    if len(graph.versions) == len(graph.keys):
        return np.int64(entity)  # type: ignore[return-value]
    version = graph.newest[entity]
    while version >= len(graph.versions):
        version = graph.older[version]
    return np.int64(version)  # type: ignore[return-value]


@inline_kernel
def runs_of(graph: Adjacency, entity: int) -> tuple[int, int]:
    version = version_of(graph, entity)
    return graph.versions[version, FIRST_RUN], graph.versions[version, LAST_RUN]


@inline_kernel
def edges_in_role(graph: Adjacency, entity: int, role: int) -> tuple[int, int]:
    """The start and the size of the entity's run in this role."""
    first, last = runs_of(graph, entity)
    found = -1
    for run in range(first, last):
        found = run if graph.run_roles[run] == role else found
    if found < 0:
        return 0, 0
    return graph.run_spans[found, START], graph.run_spans[found, SIZE]


@inline_kernel
def edge_at(neighbours: SmallInts, start: int, place: int) -> int:
    """Where one of a run's edges leads."""
    if start < 0:
        low, high = 0, neighbours[~start] - 1
        while low < high:
            middle = (low + high) // 2
            if neighbours[~start + 1 + 2 * middle] <= place:
                low = middle + 1
            else:
                high = middle
        start = neighbours[~start + 2 + 2 * low]
    end: int = neighbours[start + place]
    return end


@inline_kernel
def place_in_run(graph: Adjacency, start: int, size: int, entity: int) -> int:
    """Where an edge to `entity` is in a run, or where it belongs."""
    low, high = 0, size
    while low < high:
        middle = (low + high) // 2
        other = edge_at(graph.neighbours, start, middle)
        if (graph.keys[other], other) < (graph.keys[entity], entity):
            low = middle + 1
        else:
            high = middle
    return low


@inline_kernel
def leads_to(graph: Adjacency, start: int, size: int, entity: int) -> bool:
    """Whether one of a run's edges ends at `entity`."""
    if size > 32 or start < 0:
        place = place_in_run(graph, start, size, entity)
        return place < size and edge_at(graph.neighbours, start, place) == entity
    found = False
    for edge in range(start, start + size):
        found |= graph.neighbours[edge] == entity
    return found


@kernel
def current_versions(graph: Adjacency, entities: Ints) -> SmallInts:
    """(entities, 4) their rows of `versions`."""
    rows = np.empty((len(entities), 4), np.int32)
    for place, entity in enumerate(entities):
        for column in range(4):
            rows[place, column] = graph.versions[version_of(graph, entity), column]
    return rows


@kernel
def _edges_of(graph: Adjacency, count: int) -> Ints:
    triples, row = np.empty((count, 3), np.int64), 0
    for entity in range(len(graph.keys)):
        first, last = runs_of(graph, entity)
        for run in range(first, last):
            role = graph.run_roles[run]
            for place in range(0 if role & 1 else graph.run_spans[run, SIZE]):
                triples[row, 0], triples[row, 1] = entity, role >> 1
                triples[row, 2] = edge_at(graph.neighbours, graph.run_spans[run, START], place)
                row += 1
    return triples


def triples_of(graph: Adjacency) -> Ints:
    """The facts that a graph holds."""
    return _edges_of(graph, int(current_versions(graph, np.arange(len(graph.keys)))[:, DEGREE].sum()) // 2)


@kernel
def has_edges(graph: Adjacency, edges: Ints) -> Bools:
    """Which rows of origin, role, end are in the graph."""
    found = np.empty(len(edges), np.bool_)
    for row in range(len(edges)):
        start, size = edges_in_role(graph, edges[row, 0], edges[row, 1])
        found[row] = leads_to(graph, start, size, edges[row, 2])
    return found


def has_facts(graph: Adjacency, triples: Ints) -> Bools:
    return has_edges(graph, triples * (1, 2, 1))


@kernel
def known_answers(graph: Adjacency, origins: Ints, roles: Ints) -> tuple[Ints, Ints]:
    """The answers that the graph already holds for each query: offsets, and entities."""
    offsets = np.zeros(len(origins) + 1, np.int64)
    for query in range(len(origins)):
        offsets[query + 1] = offsets[query] + edges_in_role(graph, origins[query], roles[query])[1]
    answers = np.empty(offsets[-1], np.int64)
    for query in range(len(origins)):
        start, size = edges_in_role(graph, origins[query], roles[query])
        for place in range(size):
            answers[offsets[query] + place] = edge_at(graph.neighbours, start, place)
    return offsets, answers


def answered_queries(graph: Adjacency, runs: Ints) -> tuple[Ints, Ints]:
    """The origin and the role of some runs of a graph that has not changed."""
    return np.searchsorted(graph.versions[:, LAST_RUN], runs, "right"), graph.run_roles[runs].astype(np.int64)
