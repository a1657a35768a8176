"""From the names in a request to numbers that kernels can trust."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.api import Batch, Fact, Options
from tailrank.engine.arrays import Ints, sorted_distinct
from tailrank.engine.errors import UnknownNameError
from tailrank.engine.graph.served import ServedGraph
from tailrank.engine.ranking.answerer import Lists

# Near matches cost a scan of every name, so a batch full of unknown names gets them only for the first few.
_SUGGESTED_ERRORS = 10


class Numbered(NamedTuple):
    """The queries that can be answered, and what is wrong with the others."""

    places: Ints  # (answerable,) in the request
    origins: Ints
    roles: Ints
    lists: Lists
    errors: dict[int, str]


def _number_list(graph: ServedGraph, names: list[str], kind: str | None, suggest: bool = True) -> Ints:
    # A name may come twice, or beside its label.
    numbers = sorted_distinct(graph.entities.find(names))
    if not graph.is_whole_range(numbers.item(0), numbers.item(-1)) and not graph.holds(numbers).all():
        raise graph.unknown(names[graph.find(names).argmin()], suggest)
    return numbers if kind is None else numbers[np.isin(numbers, graph.of_type(kind))]


def number_candidates(graph: ServedGraph, options: Options) -> Ints | None:
    """The distinct entities that may answer, or None for all."""
    if options.candidates is not None:
        return _number_list(graph, options.candidates, options.candidate_type)
    return None if options.candidate_type is None else graph.of_type(options.candidate_type)


def number_batch(graph: ServedGraph, batch: Batch, options: Options, keep_going: bool) -> Numbered:
    shared = number_candidates(graph, options)
    origins, relations = graph.find(batch.entities), graph.relations.find(batch.relations)
    usable = (origins >= 0) & (relations >= 0)
    own: dict[int, Ints] = {}
    errors: dict[int, str] = {}
    for place in sorted({*np.flatnonzero(~usable).tolist(), *batch.candidates}):
        suggest = len(errors) < _SUGGESTED_ERRORS
        try:
            if origins[place] < 0:
                raise graph.unknown(batch.entities[place], suggest)
            if relations[place] < 0:
                raise graph.relations.unknown(batch.relations[place], suggest)
            own[place] = _number_list(graph, batch.candidates[place], options.candidate_type, suggest)
        except UnknownNameError as error:
            if not keep_going:
                raise UnknownNameError(f"queries[{place}]: {error}") from None
            errors[place], usable[place] = str(error), False
    places = np.flatnonzero(usable)
    lists = [own.get(place, shared) for place in places.tolist()] if own or shared is not None else None
    roles = 2 * relations + np.array(batch.for_heads, np.bool_)
    return Numbered(places, origins[places], roles[places], lists, errors)


def number_facts(graph: ServedGraph, facts: list[Fact]) -> Ints:
    """(facts, 3) head, relation, tail."""
    finders = graph.find, graph.relations.find, graph.find
    triples = np.column_stack([find([fact[part] for fact in facts]) for part, find in enumerate(finders)])
    for place, part in np.argwhere(triples < 0)[:1]:
        name = facts[place][part]
        raise UnknownNameError(
            f"facts[{place}]: {graph.relations.unknown(name) if part == 1 else graph.unknown(name)}"
        )
    return triples
