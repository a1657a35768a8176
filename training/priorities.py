"""Learns which edges are worth a query's budget, from the training graph's walks to known answers."""

import numpy as np

from tailrank.engine.arrays import Floats, Ints, SmallInts, kernel
from tailrank.engine.extract.expansion import expand
from tailrank.engine.extract.search import MOST_PENALTY, NEVER, Penalties, Search
from tailrank.engine.extract.walks import Walks, make_walks
from tailrank.engine.graph.adjacency import Adjacency, answered_queries, edges_in_role, leads_to

_QUERIES_A_ROLE = 100
_MOST_QUERIES = 50_000
# A role's own record counts as much as the general rule once this many answers were expected of it.
_SMOOTHING = 3.0
_CREDIT, _COST = range(2)


@kernel
def _tally(
    graph: Adjacency,
    search: Search,
    origins: Ints,
    role: int,
    walks: Walks,
    places: SmallInts,
    totals: Floats,
) -> Floats:
    """(2, hops, roles) the credit that edges earn, and the walker's mass that crosses them.

    Each known answer shares one unit of credit among the walks to it. `totals` is zero before and after.
    """
    tallies = np.zeros((2, search.hops, search.roles), np.float32)
    credit, states = np.zeros(len(walks.states), np.float32), walks.states
    for origin in origins:
        count = expand(graph, search, origin, role, walks, places, origins[:0])[0]
        start, size = edges_in_role(graph, origin, role)
        for place in range(1, count):
            state = states[place]
            before = state["parent"]
            while before > 0 and states[before]["end"] != state["end"]:
                before = states[before]["parent"]
            earns = (
                before == 0
                and walks.codes[state["path"]] != role + 1
                and leads_to(graph, start, size, state["end"])
            )
            credit[place] = earns * state["flow"]
            totals[state["end"]] += credit[place]
        for place in range(1, count):
            credit[place] /= max(totals[states[place]["end"]], 1e-30)
        for place in range(count - 1, 0, -1):
            state = states[place]
            totals[state["end"]], path = 0, walks.paths[state["path"]]
            hop, last = path["length"] - 1, path["last_role"]
            tallies[_CREDIT, hop, last] += credit[place]
            tallies[_COST, hop, last] += state["mass"] * size
            for parent in (state["parent"], state["other_parent"]):
                credit[max(parent, 0)] += credit[place] / (1 + (state["other_parent"] >= 0))
    return tallies


def learn_penalties(graph: Adjacency, search: Search) -> Penalties:
    """From the second hop on, an edge is put behind by how little credit its role earns for its mass."""
    roles, wide = search.roles, search._replace(budget=2 * search.budget)
    runs = np.random.default_rng(0).permutation(len(graph.run_roles))
    runs = runs[np.argsort(graph.run_roles[runs].astype(np.int16), kind="stable")]
    first_run = np.searchsorted(graph.run_roles[runs], np.arange(roles + 1))
    room = make_walks(wide), np.zeros(1, np.int32), np.zeros(len(graph.keys), np.float32)

    def kinds(role: int) -> Ints:
        """Each role is a misfit, a fit, or the one that was asked."""
        return np.array(search.fits[role].astype(np.int64) + (np.arange(roles) == role))

    records, by_kind = [], np.zeros((2, search.hops, 3))
    for role in range(roles):
        sample = runs[first_run[role] : first_run[role + 1]][: min(_QUERIES_A_ROLE, _MOST_QUERIES // roles)]
        tallies = _tally(graph, wide, answered_queries(graph, sample)[0], role, *room)
        by_kind += tallies @ np.eye(3)[kinds(role)]
        walked = np.flatnonzero(tallies[_COST].any(axis=0))
        records.append((walked, tallies[:, :, walked]))

    rates, penalties = (by_kind[_CREDIT] + 0.1) / (by_kind[_COST] + 1), search.penalties.copy()
    for role, (walked, (credit, cost)) in enumerate(records):
        worth = rates[:, kinds(role)]
        expected = cost * worth[:, walked]
        expected *= (credit.sum(1, keepdims=True) + _SMOOTHING) / (
            expected.sum(1, keepdims=True) + _SMOOTHING
        )
        worth[:, walked] *= (credit + _SMOOTHING) / (expected + _SMOOTHING)
        learned = np.minimum(np.round(4 * np.log2(worth.max(axis=1, keepdims=True) / worth)), MOST_PENALTY)
        penalties[role, 1:] = np.where(penalties[role] == NEVER, NEVER, learned)[1:]
    return penalties
