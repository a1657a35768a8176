"""Which roles meet at the same entities. A graph states no types, and this stands in for them."""

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, kernel
from tailrank.engine.graph.adjacency import SIZE, Adjacency, runs_of

# Fewer facts than this say too little of a role to rule anything out.
_FEWEST_FACTS = 10


@kernel
def _count_meetings(graph: Adjacency, roles: int) -> Floats:
    meetings = np.zeros((roles, roles), np.float32)
    for entity in range(len(graph.keys)):
        first, last = runs_of(graph, entity)
        around = graph.run_roles[first:last]
        for one in around:
            for other in around:
                meetings[one, other] += 1
    return meetings


def facts_by_role(graph: Adjacency, roles: int) -> Ints:
    return np.bincount(graph.run_roles, graph.run_spans[:, SIZE], roles).astype(np.int64)


def company_of(graph: Adjacency, roles: int) -> Floats:
    """(roles, roles) for each role, a unit vector of how many of its entities have each role."""
    meetings = _count_meetings(graph, roles)
    company: Floats = meetings / np.maximum(np.linalg.norm(meetings, axis=1, keepdims=True), 1)
    return company


def fitting_roles(graph: Adjacency, roles: int, least_likeness: float) -> Bools:
    """(roles, roles) whether two roles end at alike entities. A rare role fits every other."""
    at_ends = company_of(graph, roles)[np.arange(roles) ^ 1]
    rare = facts_by_role(graph, roles) < _FEWEST_FACTS
    fits: Bools = (at_ends @ at_ends.T >= least_likeness) | rare | rare[:, None]
    return fits
