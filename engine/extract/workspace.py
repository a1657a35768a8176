"""The arrays that one chunk of queries is worked in.

They are reused, so a query allocates next to nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, SmallInts
from tailrank.engine.extract.evidence import Evidence, make_evidence, trimmed
from tailrank.engine.extract.features import path_feature_count
from tailrank.engine.extract.groups import Groups, make_groups
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.walks import Walks, make_walks
from tailrank.engine.held import hold

# A workspace with room for more listed candidates than this is not kept.
_MOST_KEPT = 5 << 15


class Why(NamedTuple):
    """What explanations need. It is filled only when they are asked for."""

    trails: SmallInts  # (queries, states, 3) each state's end and its two parents
    pair_shares: Floats  # (pairs,) of the query token's attention, averaged over heads
    context_shares: Floats  # (candidates, 2) the same for the origin's context and the candidate's


class Room(NamedTuple):
    walks: Walks
    groups: Groups
    evidence: Evidence
    why: Why


class Workspace:
    def __init__(self, search: Search, entities: int, queries: int, listed: int) -> None:
        self.limits = entities, queries, listed
        states = search.budget + 1
        candidates = listed + queries * min(states, entities)
        pairs = min(queries * states, candidates * search.max_paths)
        why = Why(
            np.empty((queries, states, 3), np.int32),
            np.empty(pairs, np.float32),
            np.empty((candidates, 2), np.float32),
        )
        groups = make_groups(entities, states, states + listed)
        evidence = make_evidence(queries, candidates, pairs, path_feature_count(search))
        self.room = hold(Room(make_walks(search), groups, evidence, why))
        self.scratch: Any = None  # the network's own arrays
        # Of the chunk that it holds now:
        self.queries = self.paths = self.candidates = 0
        self.explain = False

    @property
    def evidence(self) -> Evidence:
        """Views, which the next chunk overwrites."""
        return trimmed(self.room.value.evidence, self.queries)


class Workspaces:
    """Lends workspaces to any number of threads."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._free: list[Workspace] = []
        self.least_listed = 0  # candidates that any new workspace has room for

    def borrow(self, entities: int, count: int, listed: int) -> Workspace:
        """Room for `count` queries, which list that many candidates in all."""
        try:
            space = self._free.pop()
        except IndexError:
            limits = 0, 0, 0
        else:
            limits = space.limits
            if entities <= limits[0] and count <= limits[1] and listed <= limits[2]:
                return space
        # Room to spare costs nothing until it is written, and saves mapping all of it again.
        needs = zip((entities, count, max(listed, self.least_listed)), limits, strict=True)
        return Workspace(
            self._search, *(limit if need <= limit else need + need // 4 for need, limit in needs)
        )

    def give_back(self, space: Workspace) -> None:
        if space.limits[2] <= _MOST_KEPT:
            self._free.append(space)
