"""The numbers that describe a path or an entity to the model, beside its tokens."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, inline_kernel, kernel, rough_log2
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.walks import Walks
from tailrank.engine.graph.adjacency import DEGREE, Adjacency, edges_in_role, runs_of, version_of

# A path's features: its own, then those from its precedents if the search has any.
OWN_PATH_FEATURES = 6
_PRECEDENT_FEATURES = 4
# A pair's features: the logarithms of these amounts of its state.
PAIR_FEATURES = 3
COUNT, MASS, FLOW = range(PAIR_FEATURES)
# A candidate's features: its degree, whether and how often it is an answer in the role; then the
# origin's degree, and whether and how often it has an answer.
ENTITY_FEATURES = 3
CANDIDATE_FEATURES = 2 * ENTITY_FEATURES
# Keeps logarithms near the size of the other inputs.
LOG_SCALE = np.float32(0.25)


def path_feature_count(search: Search) -> int:
    return OWN_PATH_FEATURES + _PRECEDENT_FEATURES * (search.precedents > 0)


@inline_kernel
def log_count(count: float) -> np.float32:
    return rough_log2(count + 1) * LOG_SCALE


@inline_kernel
def describe_path(
    walks: Walks, path: int, role: int, ends: float, hits: float, out: Floats, row: int
) -> None:
    first, last = walks.paths[path]["first_role"], walks.paths[path]["last_role"]
    out[row, 0] = log_count(ends)
    # How well this path finds the answers that the origin is already known to have.
    out[row, 1] = log_count(hits)
    out[row, 2] = hits / ends
    # These hold for any relation, which helps the rare ones.
    out[row, 3] = first == role
    out[row, 4] = last == role
    out[row, 5] = (first == role ^ 1) | (last == role ^ 1)


@inline_kernel
def describe_pair(walks: Walks, state: int, out: Floats, row: int) -> None:
    out[row, COUNT] = rough_log2(walks.states[state]["count"]) * LOG_SCALE
    out[row, MASS] = rough_log2(walks.states[state]["mass"]) * LOG_SCALE
    out[row, FLOW] = rough_log2(walks.states[state]["flow"]) * LOG_SCALE


@inline_kernel
def describe_entity(
    graph: Adjacency, search: Search, entity: int, role: int, hidden: bool, out: Floats, row: int
) -> None:
    size = edges_in_role(graph, entity, role)[1]
    shown = search.levels > 0
    out[row, 0] = shown * log_count(graph.versions[version_of(graph, entity), DEGREE] - hidden)
    out[row, 1] = shown & (size > hidden)
    out[row, 2] = shown * log_count(size - hidden)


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
        first, last = runs_of(graph, entity)
        room += last - first
    degrees, features = (
        np.empty((len(entities), 1), np.float32),
        np.empty((room + 1, ENTITY_FEATURES), np.float32),
    )
    cell_roles, cell_entities, cells = np.empty(room, np.int64), np.empty(room, np.int64), 0
    for place, entity in enumerate(entities):
        describe_entity(graph, search, entity, -1, False, features, cells)
        degrees[place, 0] = features[cells, 0]
        first, last = runs_of(graph, entity)
        for role in graph.run_roles[first:last]:
            if places[role] >= 0:
                describe_entity(graph, search, entity, role, False, features, cells)
                cell_roles[cells], cell_entities[cells] = places[role], place
                cells += 1
    return Answers(degrees, cell_roles[:cells], cell_entities[:cells], features[:cells])
