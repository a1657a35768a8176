"""Which edges one hop spends its share of the budget on.

A walker picks one of its entity's roles at random, then one edge in that role. A hop takes the edges that
this walker is most likely to cross, so a hub's rare roles are followed even when its large ones are not.
Edges are sorted by likelihood into bands, four to each halving. Penalties, which training learns, add to the
band of the roles that seldom lead to an answer.
"""

import numpy as np

from tailrank.engine.arrays import ONE_AS_BITS, Real, Records, inline_kernel
from tailrank.engine.extract.search import MOST_PENALTY, NEVER, Penalties
from tailrank.engine.extract.walks import OFFERS_AT_ONCE, SIEVE_SIZE, Walks
from tailrank.engine.graph.adjacency import SIZE, START, Adjacency, runs_of
from tailrank.engine.hints import choose, prefetch

_FAINTEST_BAND = 143
# A run that is never walked is never priced, and any other stays within `band_edges`.
assert _FAINTEST_BAND + MOST_PENALTY < NEVER


@inline_kernel
def _band(chance: Real) -> int:
    below_one = max(np.int32(ONE_AS_BITS - np.float32(chance).view(np.int32)), np.int32(0))
    return min(np.int64(below_one) >> 21, _FAINTEST_BAND)  # type: ignore[return-value]


@inline_kernel
def _find_runs(graph: Adjacency, walks: Walks, begin: int, end: int, sift: bool) -> None:
    for place in range(begin, end):
        state = walks.states[place]
        first, last = runs_of(graph, state["end"])
        prefetch(graph.run_roles, first, 0)
        prefetch(graph.run_spans, first, 0)
        stopped = sift and not walks.sieve[state["end"] & (SIEVE_SIZE - 1)]
        state["first_run"], state["last_run"] = first, first if stopped else last
        state["role_mass"] = state["mass"] / np.float32(last - first)


@inline_kernel
def _price(
    graph: Adjacency, walks: Walks, penalties: Penalties, count: int, listed: int, last_band: int
) -> tuple[int, int]:
    """Of the offers from `count` on, keep those within `last_band`. Returns the count, and their edges."""
    offers, edges = walks.offers, 0
    for place in range(count, listed):
        state, run, kept = offers[place]["state"], offers[place]["run"], offers[count]
        size = graph.run_spans[run, SIZE]
        chance = walks.states[state]["role_mass"] / np.float32(size)
        band = _band(chance) + penalties[graph.run_roles[run]]
        kept["state"], kept["run"], kept["band"], kept["chance"] = state, run, band, chance
        walks.band_edges[band] += size
        edges += choose(band <= last_band, size, 0)
        count += band <= last_band
    return count, edges


@inline_kernel
def _afford(graph: Adjacency, offers: Records, count: int, last_band: int, spare: int) -> int:
    """Keep the offers before the last band, and `spare` edges of that one."""
    kept = 0
    for place in range(count):
        offer = offers[place]
        band, size = offer["band"], graph.run_spans[offer["run"], SIZE]
        prefetch(graph.neighbours, graph.run_spans[offer["run"], START], 0)
        of_spare = choose(band == last_band, min(size, spare), 0)
        taken, spare = choose(band < last_band, size, of_spare), spare - of_spare
        copy = offers[kept]
        copy["state"], copy["run"], copy["chance"] = offer["state"], offer["run"], offer["chance"]
        copy["band"], copy["taken"] = band, taken
        kept += taken > 0
    return kept


@inline_kernel
def ration(
    graph: Adjacency, walks: Walks, begin: int, end: int, allowance: int, penalties: Penalties, sift: bool
) -> tuple[int, int]:
    """List the offers that these states can afford. To `sift` is to pass over those that the sieve stops.

    Returns their number, and the edges on offer, counted only until they are plainly too many.
    """
    band_edges, offers = walks.band_edges, walks.offers
    for band in range(NEVER):
        band_edges[band] = 0
    _find_runs(graph, walks, begin, end, sift)
    count, listed, last_band, offered = 0, 0, NEVER - 1, 0
    for place in range(begin, end):
        state = walks.states[place]
        most_penalty = last_band - _band(state["role_mass"])
        for run in range(state["first_run"], choose(most_penalty < 0, 0, state["last_run"])):
            offers[listed]["state"], offers[listed]["run"] = place, run
            listed += penalties[graph.run_roles[run]] <= most_penalty
        if listed - count < OFFERS_AT_ONCE and place < end - 1:
            continue
        count, edges = _price(graph, walks, penalties, count, listed, last_band)
        offered += edges
        while offered - band_edges[last_band] > allowance:
            offered -= band_edges[last_band]
            last_band -= 1
        if count + OFFERS_AT_ONCE + len(penalties) > len(offers):
            count = _afford(graph, offers, count, last_band, allowance)
        listed = count
    return _afford(graph, offers, count, last_band, allowance - offered + band_edges[last_band]), offered
