"""The graph as flat arrays.

A fact gives two edges, one from each end. An edge's *role* is its relation and its direction:
2 * relation forwards, 2 * relation + 1 backwards. A *run* is the edges of one entity in one role.
Runs are in role order and edges in key order, so a walk over them depends only on the set of facts.
"""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Ints, SmallInts, inline_kernel, kernel, offsets_of, owners_of


class Adjacency(NamedTuple):
    keys: Ints  # (entities,) stable hash of each entity's name; it orders edges and breaks ties
    first_run: SmallInts  # (entities + 1,) start of each entity's runs
    run_roles: SmallInts  # (runs,)
    first_edge: SmallInts  # (runs + 1,) start of each run's edges
    neighbours: SmallInts  # (edges,) the entity that each edge leads to


def both_directions(triples: Ints) -> Ints:
    """(facts, 3) head, relation, tail -> (2 * facts, 3) origin, role, end: all forwards, then backwards."""
    edges = np.concatenate([triples, triples[:, ::-1]])
    edges[:, 1] *= 2
    edges[len(triples) :, 1] += 1
    return edges


def _distinct(codes: Ints) -> Ints:
    """Sorts in place, which is far quicker and smaller than `np.unique`."""
    codes.sort()
    return codes.compress(_starts_a_run(codes))


def _starts_a_run(values: Ints) -> Bools:
    starts = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def distinct_triples(heads: Ints, relations: Ints, tails: Ints) -> Ints:
    """(facts, 3) sorted, without repeats."""
    shape = (heads.max() + 1, relations.max() + 1, tails.max() + 1)
    return np.column_stack(
        np.unravel_index(_distinct(np.ravel_multi_index((heads, relations, tails), shape)), shape)
    )


def build_adjacency(triples: Ints, keys: Ints) -> Adjacency:
    """Index facts whose entities are numbered in the order of `keys`."""
    heads, relations, tails = triples.T
    shape = (len(keys), relations.max(initial=0) + 1, 2, len(keys))
    ways = (heads, relations, 0, tails), (tails, relations, 1, heads)
    edges = _distinct(np.concatenate([np.ravel_multi_index(way, shape) for way in ways]))
    neighbours = (edges % len(keys)).astype(np.int32)
    edges //= len(keys)
    starts = np.flatnonzero(_starts_a_run(edges))
    origins, roles = np.divmod(edges[starts], 2 * shape[1])
    return Adjacency(
        keys=keys,
        first_run=offsets_of(np.bincount(origins, minlength=len(keys))).astype(np.int32),
        run_roles=roles.astype(np.int32),
        first_edge=np.append(starts, len(neighbours)).astype(np.int32),
        neighbours=neighbours,
    )


def triples_of(graph: Adjacency) -> Ints:
    """The facts that a graph was built from."""
    runs = owners_of(graph.first_edge)
    origins, roles = owners_of(graph.first_run)[runs], graph.run_roles[runs]
    return np.column_stack([origins, roles // 2, graph.neighbours]).compress(roles % 2 == 0, axis=0)


@inline_kernel
def degree(graph: Adjacency, entity: int) -> int:
    edges: int = graph.first_edge[graph.first_run[entity + 1]] - graph.first_edge[graph.first_run[entity]]
    return edges


@inline_kernel
def edges_in_role(graph: Adjacency, entity: int, role: int) -> tuple[int, int]:
    """Where the entity's edges in this role start and end in `neighbours`."""
    start = end = 0
    for run in range(graph.first_run[entity], graph.first_run[entity + 1]):
        if graph.run_roles[run] == role:
            start, end = graph.first_edge[run], graph.first_edge[run + 1]
    return start, end


@inline_kernel
def leads_to(graph: Adjacency, start: int, end: int, entity: int) -> bool:
    """Whether one of a run's edges ends at `entity`."""
    key = graph.keys[entity]
    while end - start > 8:
        middle = (start + end) // 2
        if graph.keys[graph.neighbours[middle]] <= key:
            start = middle
        else:
            end = middle
    found = False
    for edge in range(start, end):
        found |= graph.neighbours[edge] == entity
    return found


@kernel
def has_edges(graph: Adjacency, edges: Ints) -> Bools:
    """Which rows of origin, role, end are in the graph."""
    found = np.empty(len(edges), np.bool_)
    for row in range(len(edges)):
        start, end = edges_in_role(graph, edges[row, 0], edges[row, 1])
        found[row] = leads_to(graph, start, end, edges[row, 2])
    return found


@kernel
def known_answers(graph: Adjacency, origins: Ints, roles: Ints) -> tuple[Ints, Ints]:
    """The answers that the graph already holds for each query: offsets, and entities."""
    offsets = np.zeros(len(origins) + 1, np.int64)
    for query in range(len(origins)):
        start, end = edges_in_role(graph, origins[query], roles[query])
        offsets[query + 1] = offsets[query] + end - start
    answers = np.empty(offsets[-1], np.int64)
    for query in range(len(origins)):
        start, end = edges_in_role(graph, origins[query], roles[query])
        for edge in range(start, end):
            answers[offsets[query] + edge - start] = graph.neighbours[edge]
    return offsets, answers
