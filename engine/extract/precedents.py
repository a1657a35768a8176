"""How well each path answers a role for other entities of the graph that is being served.

A model knows the habits of its training graph, and these tell it those of a new one. They come from a few
origins for each role, so their cost does not grow with the graph.
"""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import (
    Floats,
    Ints,
    Real,
    SmallInts,
    inline_kernel,
    kernel,
    loop_kernel,
    mapped_array,
)
from tailrank.engine.extract.expansion import expand
from tailrank.engine.extract.features import OWN_PATH_FEATURES, log_count
from tailrank.engine.extract.groups import Groups, group_states
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.walks import Walks
from tailrank.engine.graph.adjacency import Adjacency, runs_of
from tailrank.engine.hashing import intern, probe, slots_for
from tailrank.engine.hints import LINE_BYTES, prefetch

BUDGET = 400
KEPT_PATHS = 256
_NOBODY = -1
# Columns of a tally: the origins that have the path, and those that it gave a known answer; its ends, and
# the known answers among them; and the sum over origins of the share of its ends that were answers.
_COLUMNS = 5
_MET, _FOUND, _ENDS, _HITS, _SHARES = range(_COLUMNS)


class Precedents(NamedTuple):
    """A role's rows of the last four arrays are junk until it has been studied."""

    search: Search  # with a smaller budget
    origins: Ints  # (roles, search.precedents) of the entities with an answer, those of least key; then -1
    slots: SmallInts  # (roles, slots)
    codes: Ints  # (roles, kept) the paths that found an answer for the most origins
    tallies: Floats  # (roles, kept, columns)
    finders: Ints  # (roles, kept) a bit for each of the origins that the path gave a known answer


@loop_kernel
def _offer(graph: Adjacency, entities: Ints, origins: Ints) -> None:
    size = origins.shape[1]
    for entity in entities:
        first, last = runs_of(graph, entity)
        for run in range(first, last):
            row, place = origins[graph.run_roles[run]], size
            while place > 0 and (
                row[place - 1] == _NOBODY or graph.keys[row[place - 1]] > graph.keys[entity]
            ):
                if place < size:
                    row[place] = row[place - 1]
                place -= 1
            if place < size:
                row[place] = entity


@kernel
def _revise(graph: Adjacency, touched: Ints, before: Ints, origins: Ints) -> bool:
    """Returns whether that was enough: an origin that has left may need one from beyond the old sample."""
    last = before.shape[1] - 1
    for role in range(len(before)):
        place = 0
        for entity in before[role]:
            at = np.searchsorted(touched, entity)
            if at == len(touched) or touched[at] != entity:
                origins[role, place], place = entity, place + 1
    _offer(graph, touched, origins)
    for role in range(len(before)):
        old, new = before[role, last], origins[role, last]
        if old != _NOBODY and (new == _NOBODY or graph.keys[new] > graph.keys[old]):
            return False
    return True


def sample_origins(graph: Adjacency, search: Search) -> Ints:
    """The `origins` of `Precedents`."""
    origins = np.full((search.roles, search.precedents), _NOBODY)
    if search.precedents:
        _offer(graph, np.arange(len(graph.keys)), origins)
    return origins


def revise_origins(graph: Adjacency, search: Search, before: Ints, touched: Ints) -> Ints:
    """The same, given those of a revision that differs only at these sorted entities."""
    origins = np.full_like(before, _NOBODY)
    if before.size and _revise(graph, touched, before, origins):
        return origins
    return sample_origins(graph, search)


def make_precedents(search: Search, origins: Ints) -> Precedents:
    """With no role studied. Every revision makes these, and `malloc` would keep a copy for each thread."""
    shape = (search.roles, KEPT_PATHS if search.precedents else 0)
    return Precedents(
        search._replace(budget=min(search.budget, BUDGET)),
        origins,
        mapped_array((search.roles, 2 * shape[1]), np.int32),
        mapped_array(shape, np.int64),
        mapped_array((*shape, _COLUMNS), np.float32),
        mapped_array(shape, np.int64),
    )


@kernel
def study(graph: Adjacency, precedents: Precedents, role: int, walks: Walks, groups: Groups) -> None:
    """Search from each of the role's origins, and fill its rows."""
    search, origins = precedents.search, precedents.origins[role]
    most = len(origins) * search.budget
    slots, codes = np.full(slots_for(most), -1, np.int32), np.empty(most, np.int64)
    tallies, finders, count = np.empty((most, _COLUMNS), np.float32), np.zeros(most, np.int64), 0
    for place, origin in enumerate(origins[origins != _NOBODY]):
        states, paths, _ = expand(graph, search, origin, role, walks, groups.places, origins[:0])
        group_states(graph, walks, states, paths, role, 0, groups)
        for path in range(1, paths):
            ends, hits = groups.tallies[path]["ends"], groups.tallies[path]["hits"]
            if ends > 0:
                row = intern(slots, len(slots) - 1, codes, count, walks.codes[path])
                amounts = (np.float32(1), np.float32(hits > 0), ends, hits, hits / ends)
                for column, amount in enumerate(amounts):
                    tallies[row, column] = amount + (tallies[row, column] if row < count else 0)
                finders[row] |= np.int64(hits > 0) << place
                count += row == count

    kept_slots, kept = precedents.slots[role], 0
    kept_slots[:] = -1
    for found in range(len(origins), 0, -1):
        for row in range(count):
            if tallies[row, _FOUND] == found and kept < precedents.codes.shape[1]:
                intern(kept_slots, len(kept_slots) - 1, precedents.codes[role], kept, codes[row])
                for column in range(_COLUMNS):
                    precedents.tallies[role, kept, column] = tallies[row, column]
                precedents.finders[role, kept], kept = finders[row], kept + 1


@inline_kernel
def bit_of(precedents: Precedents, role: int, origin: int) -> int:
    """The origin's bit in `finders`, or 0 if it is not among the role's."""
    bit = 0
    for place, entity in enumerate(precedents.origins[role]):
        bit |= int(entity == origin) << place
    return bit


@inline_kernel
def describe_precedents(
    precedents: Precedents, role: int, code: int, ends: Real, hits: Real, own_bit: int, out: Floats, row: int
) -> None:
    """`ends` and `hits` are the path's in this query. A known answer gives its origin's bit.

    If that origin has hits in the tally, one may be this answer, so one is left out.
    """
    slots, first = precedents.slots[role], OWN_PATH_FEATURES
    kept = probe(slots, len(slots) - 1, precedents.codes[role], code)[1]
    less = np.float32(kept >= 0 and own_bit != 0 and precedents.finders[role, kept] & own_bit != 0)
    if kept < 0 or precedents.tallies[role, kept, _HITS] <= less:
        out[row, first] = out[row, first + 1] = out[row, first + 2] = out[row, first + 3] = 0
        return
    tally = precedents.tallies[role, kept]
    out[row, first] = log_count(tally[_FOUND] - less * (hits == 0))
    out[row, first + 1] = 2 * max(tally[_SHARES] - less / ends, 0) / (tally[_MET] + 2)
    out[row, first + 2] = np.sqrt((tally[_HITS] - less) / (tally[_ENDS] + 3))
    out[row, first + 3] = log_count(tally[_MET])


@inline_kernel
def expect_precedents(precedents: Precedents, role: int) -> None:
    """Start reading what `describe_precedents` will look through, which is seldom in the cache."""
    for skipped in range(0, precedents.slots.shape[1] * precedents.slots.itemsize, LINE_BYTES):
        prefetch(precedents.slots, role, skipped)
    for skipped in range(0, precedents.codes.shape[1] * precedents.codes.itemsize, LINE_BYTES):
        prefetch(precedents.codes, role, skipped)
