"""Which roles meet at the same entities. A graph states no types, and this stands in for them."""

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, kernel
from tailrank.engine.graph.adjacency import SIZE, Adjacency, runs_of

# Too little is known of a role to rule anything out if it has fewer facts than this, and its ends have
# fewer other roles in all.
_FEWEST_FACTS = 10
_FEWEST_MEETINGS = 30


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


def _directions(meetings: Floats) -> Floats:
    directions: Floats = meetings / np.maximum(np.linalg.norm(meetings, axis=1, keepdims=True), 1)
    return directions


def company_of(graph: Adjacency, roles: int) -> Floats:
    """(roles, roles) for each role, a unit vector of how many of its entities have each role."""
    return _directions(_count_meetings(graph, roles))


def fitting_roles(graph: Adjacency, roles: int, least_likeness: float) -> Bools:
    """(roles, roles) whether two roles end at alike entities. One that is little known fits every other."""
    backward, meetings = np.arange(roles) ^ 1, _count_meetings(graph, roles)
    at_ends, others = _directions(meetings)[backward], (meetings.sum(axis=1) - meetings.diagonal())[backward]
    unknown = (facts_by_role(graph, roles) < _FEWEST_FACTS) & (others < _FEWEST_MEETINGS)
    fits: Bools = (at_ends @ at_ends.T >= least_likeness) | unknown | unknown[:, None]
    return fits
