"""One budgeted expansion from a query's entity, which reaches every candidate at once.

A walker picks one of its entity's roles at random, then one edge in that role. Each hop takes the
edges that this walker is most likely to cross until the hop's share of the budget is spent, so work
does not grow with the graph, and a hub's rare roles are followed even when its large ones are not.

Penalties, which training learns, put the roles that seldom lead to an answer behind the others.
"""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints, Real, SmallInts, inline_kernel, loop_kernel
from tailrank.engine.extract.search import NEVER, Penalties, Search
from tailrank.engine.graph.adjacency import DEGREE, SIZE, START, Adjacency, edge_at, runs_of, version_of
from tailrank.engine.hashing import clear_slots, intern, scramble, slots_for

# Edges are sorted by likelihood into bands, four to each halving. A penalty adds to the band.
_BANDS = NEVER
_FAINTEST_BAND = 143
_ONE_AS_BITS = 0x3F800000
_SIEVE_SIZE = 1 << 15

# Columns of `Walks.amounts`, `traits` and `offers`.
COUNT, MASS, FLOW = range(3)
_STATES, FIRST_ROLE, LAST_ROLE, LENGTH = range(4)
_STATE, _RUN, _BAND, _CHANCE = range(4)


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
    traits: SmallInts  # (paths, 4) its number of states, its first and last roles, and its length
    state_keys: Ints  # (states,) path and end, for merging
    state_slots: SmallInts
    path_slots: SmallInts
    band_edges: Ints  # (2 * bands,) edges on offer in each band; the second half are never walked
    offers: SmallInts  # (offers, 4) the runs that a hop may afford; a chance is the bits of a float
    sieve: Bools  # by an entity's number, wrapped round: it may be one edge from a wanted entity


def make_walks(search: Search) -> Walks:
    states = search.budget + 1
    return Walks(
        np.empty(states, np.int32),
        np.empty(states, np.int32),
        np.empty((states, 2), np.int32),
        np.empty((states, 3), np.float32),
        np.empty(states, np.int64),
        np.empty(states, np.bool_),
        np.empty((states, 4), np.int32),
        np.empty(states, np.int64),
        np.empty(2 * slots_for(states), np.int32),
        np.empty(2 * slots_for(states), np.int32),
        np.empty(2 * _BANDS, np.int64),
        np.empty((4 * states + search.roles, 4), np.int32),
        np.empty(_SIEVE_SIZE, np.bool_),
    )


@inline_kernel
def rough_log2(value: float) -> np.float32:
    """log2, exact at powers of two and straight between them: a float's bits are just that."""
    return np.float32(np.float32(value).view(np.int32) - _ONE_AS_BITS) * np.float32(2.0**-23)


@inline_kernel
def _band(chance: Real) -> int:
    band: int = (_ONE_AS_BITS - np.float32(chance).view(np.int32)) >> 21  # type: ignore[assignment]
    return min(max(band, 0), _FAINTEST_BAND)


@loop_kernel
def _weed(graph: Adjacency, offers: SmallInts, count: int, last_band: int, spare: int) -> int:
    """Drop the offers that can no longer be afforded."""
    kept = 0
    for offer in range(count):
        band = offers[offer, _BAND]
        if band < last_band or (band == last_band and spare > 0):
            spare -= (band == last_band) * graph.run_spans[offers[offer, _RUN], SIZE]
            for column in range(4):
                offers[kept, column] = offers[offer, column]
            kept += 1
    return kept


@inline_kernel
def _ration(
    graph: Adjacency, walks: Walks, begin: int, end: int, allowance: int, penalties: Penalties, sift: bool
) -> tuple[int, int, int, int]:
    """List a hop's offers.

    Returns their number, the last band that the hop can afford, the edges left for that band, and the edges
    on offer, of which it counts only enough to show that they are too many. To `sift` is to pass over the
    states that the sieve stops.
    """
    band_edges, offers = walks.band_edges, walks.offers
    for band in range(_BANDS):
        band_edges[band] = 0
    count, last_band, affordable, passed = 0, _BANDS - 1, 0, 0
    for state in range(begin, end):
        if sift and not walks.sieve[walks.ends[state] & (_SIEVE_SIZE - 1)]:
            continue
        first, last = runs_of(graph, walks.ends[state])
        role_mass = walks.amounts[state, MASS] / np.float32(last - first)
        if _band(role_mass) > last_band:
            passed += last - first
            continue
        for run in range(first, last):
            size = graph.run_spans[run, SIZE]
            chance = np.float32(role_mass / np.float32(size))
            band = _band(chance) + penalties[graph.run_roles[run]]
            offers[count, _STATE], offers[count, _RUN] = state, run
            offers[count, _BAND], offers[count, _CHANCE] = band, chance.view(np.int32)
            band_edges[band] += size
            affordable += size * (band <= last_band)
            count += band <= last_band
        while last_band > 0 and affordable - band_edges[last_band] >= allowance:
            affordable -= band_edges[last_band]
            last_band -= 1
        if count + len(penalties) >= len(offers):
            count = _weed(graph, offers, count, last_band, allowance)
    for band in range(last_band + 1, _BANDS):
        passed += band_edges[band]
    return count, last_band, allowance - affordable + band_edges[last_band], affordable + passed


@loop_kernel
def _fill_sieve(graph: Adjacency, walks: Walks, wanted: Ints, begin: int, end: int, allowance: int) -> bool:
    """Returns whether these states can afford all their edges, so that none takes budget from another."""
    for place in range(_SIEVE_SIZE):
        walks.sieve[place] = False
    for entity in wanted:
        first, last = runs_of(graph, entity)
        for run in range(first, last):
            for edge in range(graph.run_spans[run, SIZE]):
                neighbour = edge_at(graph.neighbours, graph.run_spans[run, START], edge)
                walks.sieve[neighbour & (_SIEVE_SIZE - 1)] = True
    for state in range(begin, end):
        allowance -= graph.versions[version_of(graph, walks.ends[state]), DEGREE]
    return allowance >= 0


@inline_kernel
def _visited(ends: SmallInts, parents: SmallInts, state: int, entity: int) -> bool:
    while state >= 0 and ends[state] != entity:
        state = parents[state, 0]
    return state >= 0


@inline_kernel
def place_among(places: SmallInts, entities: Ints, first: int, last: int, entity: int) -> int:
    """Where `entity` is in `entities[first:last]`, or -1.

    `places` is right for those, and junk for others.
    """
    place: int = places[entity]
    return place if (place >= first) & (place < last) and entities[place] == entity else -1


@loop_kernel
def expand(
    graph: Adjacency, search: Search, origin: int, role: int, walks: Walks, places: SmallInts, wanted: Ints
) -> tuple[int, int, bool]:
    """Fill `walks`. Returns the number of states, the number of paths, and whether the budget cut in.

    If any entities are `wanted`, the last hop keeps only the walks to them; `places` is their index.
    """
    (
        ends,
        paths,
        parents,
        amounts,
        codes,
        fitting,
        traits,
        state_keys,
        state_slots,
        path_slots,
        _,
        offers,
        sieve,
    ) = walks
    ends[0], paths[0], codes[0], parents[0, 0], parents[0, 1] = origin, 0, 0, -1, -1
    traits[0, _STATES], traits[0, FIRST_ROLE], traits[0, LAST_ROLE], traits[0, LENGTH] = 1, -1, -1, 0
    amounts[0, COUNT] = amounts[0, MASS] = amounts[0, FLOW] = 1
    begin, states, path_count, left, cut = 0, 1, 1, search.budget, False
    fits, fitting[0] = search.fits[role], True
    sample_seed = scramble(graph.keys[origin])

    for hop in range(search.hops):
        end = states
        allowance = left if search.simple or hop == search.hops - 1 else (left + 1) // 2
        narrow = len(wanted) > 0 and hop == search.hops - 1
        sift = narrow and _fill_sieve(graph, walks, wanted, begin, end, allowance)
        count, last_band, spare, offered = _ration(
            graph, walks, begin, end, allowance, search.penalties[role, hop], sift
        )
        cut |= offered > allowance
        spent = min(offered, allowance)
        left -= spent
        path_mask = clear_slots(path_slots, 2 * min(spent, count))
        state_mask = clear_slots(state_slots, 0 if search.simple else 2 * spent)

        for offer in range(count):
            state, run, band = offers[offer, _STATE], offers[offer, _RUN], offers[offer, _BAND]
            start, size = graph.run_spans[run, START], graph.run_spans[run, SIZE]
            taken = size if band < last_band else min(size, spare) * (band == last_band)
            spare -= taken * (band == last_band)
            entity, last_role = ends[state], graph.run_roles[run]
            if taken == 0 or (narrow and not sieve[entity & (_SIEVE_SIZE - 1)]):
                continue
            # Walks that came from two different entities may each go on to the other's.
            previous = ends[parents[state, 0]] if state > 0 and parents[state, 1] < 0 else origin
            # What follows a path's only state can meet no other walk.
            alone = traits[paths[state], _STATES] == 1
            # Edges are in hash order, so a window of them is a sample.
            skip = sample_seed % size if taken < size else 0
            mass, flow = (
                np.int32(offers[offer, _CHANCE]).view(np.float32),
                amounts[state, FLOW] / np.float32(size),
            )
            path = -1
            for step in range(skip, skip + taken):
                target = edge_at(graph.neighbours, start, step if step < size else step - size)
                if (target == origin) | (target == previous) | (target == entity):
                    continue
                if narrow and place_among(places, wanted, 0, len(wanted), target) < 0:
                    continue
                if search.simple and _visited(ends, parents, state, target):
                    continue
                if path < 0:
                    code = codes[paths[state]] * (search.roles + 1) + last_role + 1
                    path = path_count if alone else intern(path_slots, path_mask, codes, path_count, code)
                    if path == path_count:
                        codes[path], fitting[path] = code, hop == 0 or fits[last_role]
                        traits[path, _STATES], traits[path, LAST_ROLE], traits[path, LENGTH] = (
                            0,
                            last_role,
                            hop + 1,
                        )
                        traits[path, FIRST_ROLE] = traits[paths[state], FIRST_ROLE] if hop else last_role
                        path_count += 1
                child = states
                if not (search.simple or alone):
                    child = intern(state_slots, state_mask, state_keys, states, (path << 32) | target)
                if child == states:
                    states += 1
                    traits[path, _STATES] += 1
                    ends[child], paths[child], parents[child, 0], parents[child, 1] = target, path, state, -1
                    amounts[child, COUNT], amounts[child, MASS], amounts[child, FLOW] = (
                        amounts[state, COUNT],
                        mass,
                        flow,
                    )
                else:
                    parents[child, 1] = state
                    amounts[child, COUNT] += amounts[state, COUNT]
                    amounts[child, MASS] += mass
                    amounts[child, FLOW] += flow
        begin = end
    return states, path_count, cut
