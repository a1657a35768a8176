"""From the names in a request to numbers that kernels can trust."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.api import Fact, Query
from tailrank.engine.arrays import Ints
from tailrank.engine.errors import UnknownNameError
from tailrank.engine.graph.names import Names
from tailrank.engine.graph.served import ServedGraph

# Near matches cost a scan of every name, so a batch full of unknown names gets them only for the first few.
_SUGGESTED_ERRORS = 10


class Numbered(NamedTuple):
    """The queries that can be answered, and what is wrong with the others."""

    places: Ints  # (answerable,) in the request
    origins: Ints
    roles: Ints
    lists: list[Ints | None]  # each one's distinct candidates, or None for every entity
    errors: dict[int, str]


def number_name(names: Names, text: str, suggest: bool = True) -> int:
    number = names.numbers.get(text)
    if number is None:
        raise names.unknown(text, suggest)
    return number


def number_candidates(graph: ServedGraph, names: list[str] | None, suggest: bool = True) -> Ints | None:
    if names is None:
        return None
    return np.array([number_name(graph.entities, name, suggest) for name in dict.fromkeys(names)], np.int64)


def number_query(graph: ServedGraph, query: Query, suggest: bool = True) -> tuple[int, int]:
    """Its origin and its role."""
    origin = number_name(graph.entities, query.entity, suggest)
    return origin, 2 * number_name(graph.relations, query.relation, suggest) + query.for_heads


def number_queries(
    graph: ServedGraph, queries: list[Query], shared: Ints | None, keep_going: bool
) -> Numbered:
    rows, lists = [], []
    errors: dict[int, str] = {}
    for place, query in enumerate(queries):
        suggest = len(errors) < _SUGGESTED_ERRORS
        try:
            origin, role = number_query(graph, query, suggest)
            lists.append(number_candidates(graph, query.candidates, suggest) if query.candidates else shared)
            rows.append((place, origin, role))
        except UnknownNameError as error:
            if not keep_going:
                raise UnknownNameError(f"queries[{place}]: {error}") from None
            errors[place] = str(error)
    places, origins, roles = np.array(rows, np.int64).reshape(-1, 3).T.copy()
    return Numbered(places, origins, roles, lists, errors)


def number_facts(graph: ServedGraph, facts: list[Fact]) -> Ints:
    """(facts, 3) head, relation, tail."""
    kinds = (graph.entities, graph.relations, graph.entities)
    triples = np.column_stack([names.find(fact[part] for fact in facts) for part, names in enumerate(kinds)])
    for place, part in np.argwhere(triples < 0)[:1]:
        raise UnknownNameError(f"facts[{place}]: {kinds[part].unknown(facts[place][part])}")
    return triples
