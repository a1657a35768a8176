"""One budgeted expansion from a query's entity, which reaches every candidate at once.

Each hop may walk a share of the budget, so work does not grow with the graph.
"""

import numpy as np

from tailrank.engine.arrays import Ints, Records, SmallInts, inline_kernel, loop_kernel
from tailrank.engine.extract.rationing import ration
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.walks import SIEVE_SIZE, Walks, place_among
from tailrank.engine.graph.adjacency import DEGREE, SIZE, START, Adjacency, edge_at, runs_of, version_of
from tailrank.engine.hashing import clear_slots, intern, scramble
from tailrank.engine.hints import choose


@loop_kernel
def _fill_sieve(graph: Adjacency, walks: Walks, wanted: Ints, begin: int, end: int, allowance: int) -> bool:
    """Returns whether these states can afford all their edges, so that none takes budget from another."""
    for place in range(SIEVE_SIZE):
        walks.sieve[place] = False
    for entity in wanted:
        first, last = runs_of(graph, entity)
        for run in range(first, last):
            for edge in range(graph.run_spans[run, SIZE]):
                neighbour = edge_at(graph.neighbours, graph.run_spans[run, START], edge)
                walks.sieve[neighbour & (SIEVE_SIZE - 1)] = True
    for state in range(begin, end):
        allowance -= graph.versions[version_of(graph, walks.states[state]["end"]), DEGREE]
    return allowance >= 0


@inline_kernel
def _visited(states: Records, state: int, entity: int) -> bool:
    while state >= 0 and states[state]["end"] != entity:
        state = states[state]["parent"]
    return state >= 0


@inline_kernel
def _list_steps(
    graph: Adjacency, simple: bool, walks: Walks, count: int, places: SmallInts, wanted: Ints
) -> tuple[int, int]:
    """Keep the offers that lead somewhere, and list their steps. Returns the number of each."""
    origin, kept, steps = walks.states[0]["end"], 0, 0
    sample_seed = scramble(graph.keys[origin])
    for place in range(count):
        offer = walks.offers[place]
        state, run, taken, before = walks.states[offer["state"]], offer["run"], offer["taken"], steps
        entity, previous = state["end"], state["previous"]
        if len(wanted) and not walks.sieve[entity & (SIEVE_SIZE - 1)]:
            continue
        start, size = graph.run_spans[run, START], graph.run_spans[run, SIZE]
        # Edges are in hash order, so a window of them is a sample.
        skip = sample_seed % size if taken < size else 0
        for edge in range(skip, skip + taken):
            target = edge_at(graph.neighbours, start, choose(edge < size, edge, edge - size))
            if len(wanted) and place_among(places, wanted, 0, len(wanted), target) < 0:
                continue
            if simple and _visited(walks.states, offer["state"], target):
                continue
            walks.steps[steps]["offer"], walks.steps[steps]["target"] = kept, target
            steps += (target != origin) & (target != previous) & (target != entity)
        copy = walks.offers[kept]
        copy["state"], copy["run"], copy["chance"] = offer["state"], run, offer["chance"]
        copy["flow"] = state["flow"] / np.float32(size)
        kept += steps > before
    return kept, steps


@inline_kernel
def _add_paths(
    graph: Adjacency, search: Search, role: int, hop: int, walks: Walks, offers: int, count: int
) -> int:
    """Give each offer its path. Returns the number of paths, which was `count`."""
    mask, fits = clear_slots(walks.path_slots, 2 * offers), search.fits[role]
    for place in range(offers):
        offer = walks.offers[place]
        before, last_role = walks.states[offer["state"]]["path"], graph.run_roles[offer["run"]]
        code = walks.codes[before] * (search.roles + 1) + last_role + 1
        offer["path"] = number = intern(walks.path_slots, mask, walks.codes, count, code)
        path = walks.paths[number]
        path["first_role"] = walks.paths[before]["first_role"] if hop else last_role
        path["last_role"], path["length"] = last_role, hop + 1
        path["counts"] = fits[last_role] if hop else last_role != role
        count += number == count
    return count


@inline_kernel
def _add_states(simple: bool, walks: Walks, steps: int, count: int) -> int:
    """Take the steps, and merge those that meet. Returns the number of states, which was `count`."""
    states, origin = walks.states, walks.states[0]["end"]
    mask = clear_slots(walks.state_slots, 0 if simple else 2 * steps)
    for place in range(steps):
        offer, target = walks.offers[walks.steps[place]["offer"]], walks.steps[place]["target"]
        path, parent, fresh = offer["path"], offer["state"], states[count]
        fresh["end"], fresh["path"], fresh["parent"] = target, path, parent
        fresh["count"] = fresh["mass"] = fresh["flow"] = 0
        key = (np.int64(path) << 32) | target
        number = count if simple else intern(walks.state_slots, mask, walks.state_keys, count, key)
        child, is_new = states[number], number == count
        child["other_parent"] = choose(is_new, -1, parent)
        # Walks that came from two different entities may each go on to the other's.
        child["previous"] = choose(is_new, states[parent]["end"], origin)
        child["count"] += states[parent]["count"]
        child["mass"] += offer["chance"]
        child["flow"] += offer["flow"]
        count += is_new
    return count


@loop_kernel
def expand(
    graph: Adjacency, search: Search, origin: int, role: int, walks: Walks, places: SmallInts, wanted: Ints
) -> tuple[int, int, bool]:
    """Fill `walks`. Returns the number of states, the number of paths, and whether the budget cut in.

    If any entities are `wanted`, the last hop keeps only the walks to them; `places` is their index.
    """
    start, empty = walks.states[0], walks.paths[0]
    start["end"] = start["previous"] = origin
    start["parent"] = start["other_parent"] = empty["first_role"] = empty["last_role"] = -1
    start["count"] = start["mass"] = start["flow"] = 1
    start["path"] = empty["length"] = walks.codes[0] = 0
    empty["counts"] = True
    begin, states, paths, left, cut = 0, 1, 1, search.budget, False
    for hop in range(search.hops):
        is_last = hop == search.hops - 1
        allowance = left if search.simple or is_last else (left + 1) // 2
        ends = wanted[: len(wanted) * is_last]
        sift = len(ends) > 0 and _fill_sieve(graph, walks, ends, begin, states, allowance)
        offers, offered = ration(graph, walks, begin, states, allowance, search.penalties[role, hop], sift)
        cut |= offered > allowance
        left -= min(offered, allowance)
        offers, steps = _list_steps(graph, search.simple, walks, offers, places, ends)
        paths = _add_paths(graph, search, role, hop, walks, offers, paths)
        begin, states = states, _add_states(search.simple, walks, steps, states)
    return states, paths, cut
