"""One budgeted expansion from a query's entity, which reaches every candidate at once.

A walker picks one of its entity's roles at random, then one edge in that role. Each hop takes the
edges that this walker is most likely to cross until the hop's share of the budget is spent, so work
does not grow with the graph, and a hub's rare roles are followed even when its large ones are not.

Most paths end at the wrong kind of entity, such as a film when a country was asked for. Those are no
evidence: they only lead on to other paths, so the last hop skips them and late hops put them behind.
"""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, SmallInts, inline_kernel, kernel, loop_kernel
from tailrank.engine.extract.search import Search
from tailrank.engine.graph.adjacency import Adjacency
from tailrank.engine.hashing import clear_slots, intern, scramble, slots_for

# Edges are sorted by likelihood into bands, four to each halving.
_BANDS = 160
_ONE_AS_BITS = 0x3F800000
# From the third hop, an edge that does not fit counts as 16 times less likely.
_MISFIT_BANDS = 16

# Columns of `Walks.amounts`.
COUNT, MASS, FLOW = range(3)


class Walks(NamedTuple):
    """Room for one expansion. State 0 is the origin, and path 0 is the empty path.

    A state is the walks that share a path and an end; when paths must be simple, it is one walk.
    """

    ends: SmallInts  # (states,) the entity reached
    paths: SmallInts  # (states,) index into `codes`
    parents: SmallInts  # (states, 2) up to two states that lead here, or -1
    amounts: Floats  # (states, 3) walks merged, the walker's chance of them, and that chance given the path
    codes: Ints  # (paths,) the path's roles, each plus one, as digits in base roles + 1
    fitting: Bools  # (paths,) it is a single edge, or it ends at the kind of entity that was asked for
    state_keys: Ints  # (states,) path and end, for merging
    state_slots: SmallInts
    path_slots: SmallInts
    band_edges: Ints  # (2 * bands,) edges on offer in each band; the second half are never walked


@kernel
def make_walks(search: Search) -> Walks:
    states = search.budget + 1
    return Walks(
        np.empty(states, np.int32),
        np.empty(states, np.int32),
        np.empty((states, 2), np.int32),
        np.empty((states, 3), np.float32),
        np.empty(states, np.int64),
        np.empty(states, np.bool_),
        np.empty(states, np.int64),
        np.empty(slots_for(states), np.int32),
        np.empty(slots_for(states), np.int32),
        np.empty(2 * _BANDS, np.int64),
    )


@inline_kernel
def rough_log2(value: float) -> np.float32:
    """log2, exact at powers of two and straight between them: a float's bits are just that."""
    return np.float32(np.float32(value).view(np.int32) - _ONE_AS_BITS) * np.float32(2.0**-23)


@inline_kernel
def _band(chance: float, penalty: int) -> int:
    band: int = (_ONE_AS_BITS - np.float32(chance).view(np.int32)) >> 21  # type: ignore[assignment]
    return min(max(band, 0), _BANDS - 1 - _MISFIT_BANDS) + penalty


@inline_kernel
def _ration(
    graph: Adjacency, walks: Walks, begin: int, end: int, allowance: int, fits: Bools, misfit: int
) -> tuple[int, int, int]:
    """The last band that a hop can afford, the edges left for that band, and the edges on offer."""
    first_run, first_edge, band_edges = graph.first_run, graph.first_edge, walks.band_edges
    for band in range(_BANDS):
        band_edges[band] = 0
    for state in range(begin, end):
        first, last = first_run[walks.ends[state]], first_run[walks.ends[state] + 1]
        role_mass = walks.amounts[state, MASS] / np.float32(last - first)
        for run in range(first, last):
            size = first_edge[run + 1] - first_edge[run]
            band_edges[_band(role_mass / np.float32(size), 0 if fits[graph.run_roles[run]] else misfit)] += (
                size
            )
    offered = band_edges[:_BANDS].sum()
    band = 0
    while band < _BANDS - 1 and band_edges[band] < allowance:
        allowance -= band_edges[band]
        band += 1
    return band, allowance, offered


@inline_kernel
def _visited(ends: SmallInts, parents: SmallInts, state: int, entity: int) -> bool:
    while state >= 0 and ends[state] != entity:
        state = parents[state, 0]
    return state >= 0


@loop_kernel
def expand(graph: Adjacency, search: Search, origin: int, role: int, walks: Walks) -> tuple[int, int, bool]:
    """Fill `walks`. Returns the number of states, the number of paths, and whether the budget cut in."""
    first_run, first_edge, neighbours = graph.first_run, graph.first_edge, graph.neighbours
    ends, paths, parents, amounts, codes, fitting, state_keys, state_slots, path_slots, _ = walks
    ends[0], paths[0], codes[0], parents[0, 0], parents[0, 1] = origin, 0, 0, -1, -1
    amounts[0, COUNT] = amounts[0, MASS] = amounts[0, FLOW] = 1
    begin, states, path_count, left, cut = 0, 1, 1, search.budget, False
    fits, fitting[0] = search.fits[role], True
    sample_seed = scramble(graph.keys[origin])

    for hop in range(search.hops):
        end = states
        allowance = left if search.simple or hop == search.hops - 1 else (left + 1) // 2
        misfit = 0 if hop == 0 else _BANDS if hop == search.hops - 1 else _MISFIT_BANDS * (hop > 1)
        last_band, spare, offered = _ration(graph, walks, begin, end, allowance, fits, misfit)
        cut |= offered > allowance
        spent = min(offered, allowance)
        left -= spent
        path_mask = clear_slots(path_slots, spent)
        state_mask = clear_slots(state_slots, 0 if search.simple else spent)

        for state in range(begin, end):
            entity = ends[state]
            first, last = first_run[entity], first_run[entity + 1]
            role_mass = amounts[state, MASS] / np.float32(last - first)
            if _band(role_mass, 0) > last_band:
                continue
            # Walks that came from two different entities may each go on to the other's.
            previous = ends[parents[state, 0]] if state > 0 and parents[state, 1] < 0 else origin
            for run in range(first, last):
                start = first_edge[run]
                taken = size = first_edge[run + 1] - start
                mass = role_mass / np.float32(size)
                band = _band(mass, 0 if fits[graph.run_roles[run]] else misfit)
                if band == last_band:
                    taken = min(size, spare)
                    spare -= taken
                if band > last_band or taken == 0:
                    continue
                # Edges are in hash order, so a window of them is a sample.
                skip = sample_seed % size if taken < size else 0
                flow = amounts[state, FLOW] / np.float32(size)
                path = -1
                for step in range(skip, skip + taken):
                    target = neighbours[start + (step if step < size else step - size)]
                    if (target == origin) | (target == previous) | (target == entity):
                        continue
                    if search.simple and _visited(ends, parents, state, target):
                        continue
                    if path < 0:
                        code = codes[paths[state]] * (search.roles + 1) + graph.run_roles[run] + 1
                        path = intern(path_slots, path_mask, codes, path_count, code)
                        path_count += path == path_count
                        fitting[path] = hop == 0 or fits[graph.run_roles[run]]
                    child = states
                    if not search.simple:
                        child = intern(state_slots, state_mask, state_keys, states, (path << 32) | target)
                    if child == states:
                        states += 1
                        ends[child], paths[child] = target, path
                        parents[child, 0], parents[child, 1] = state, -1
                        amounts[child, COUNT] = amounts[child, MASS] = amounts[child, FLOW] = 0
                    else:
                        parents[child, 1] = state
                    amounts[child, COUNT] += amounts[state, COUNT]
                    amounts[child, MASS] += mass
                    amounts[child, FLOW] += flow
        begin = end
    return states, path_count, cut
