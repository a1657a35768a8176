"""The best answers to queries by number, on one revision of a graph."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, starts_a_run
from tailrank.engine.extract.evidence import Queries, listed_queries, open_queries
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import Adjacency, known_answers
from tailrank.engine.held import hold
from tailrank.engine.ranking.explain import find_reasons
from tailrank.engine.ranking.probability import RIVALS, Calibration
from tailrank.engine.ranking.reasons import Reasons, join_reasons
from tailrank.engine.ranking.scorer import Scorer
from tailrank.engine.ranking.shortlist import Shortlist, make_shortlist, revise_shortlist
from tailrank.engine.ranking.top import ANSWER, ANYONE, UNSURE, Answers, select_top

SHORTLIST_DEPTH = 256
FEW = 100  # answers that `top_of_one` keeps room for
# A shortlist that had to be deepened is kept, up to this many entries.
_MOST_SHORTLISTED = 1 << 21

# Each query's distinct candidates, or None for every entity. None in place of the list is None for each.
Lists = list[Ints | None] | None
Mapper = Callable[[Callable[[slice], Any], list[slice]], Iterable[Any]]


class Wanted(NamedTuple):
    top_k: int
    include_known: bool = False
    explain: bool = False


class Top(NamedTuple):
    answers: Answers  # in the order of the queries, and best first within each
    cut: list[bool]  # of each query
    reasons: Reasons | None


class _OneQuery(threading.local):
    def __init__(self) -> None:
        queries, out = open_queries(np.zeros(1, np.int64), np.zeros(1, np.int64)), np.empty(FEW, ANSWER)
        self.arrays = queries, np.full(1, ANYONE), np.empty(FEW, np.int64), out, out.view(np.uint8).data


_one_query = _OneQuery()


class Answerer:
    def __init__(self, scorer: Scorer, calibration: Calibration, shortlist: Shortlist | None = None) -> None:
        self.scorer = scorer
        self.calibration = hold(calibration)
        self._every_role = np.arange(scorer.extractor.search.roles)
        self._shortlist = hold(shortlist or make_shortlist(scorer, self._every_role, SHORTLIST_DEPTH))

    def after(self, graph: Adjacency, touched: Ints) -> "Answerer":
        """The answerer of the next revision, in which these entities have new versions."""
        scorer = replace(self.scorer, extractor=self.scorer.extractor.after(graph, touched))
        return Answerer(
            scorer, self.calibration.value, revise_shortlist(self._shortlist.value, scorer, touched)
        )

    def over(self, extractor: Extractor) -> "Answerer":
        """The same on a graph that differs only at entities which every query will have as candidates."""
        return Answerer(
            replace(self.scorer, extractor=extractor), self.calibration.value, self._shortlist.value
        )

    @cached_property
    def _open_list(self) -> Ints:
        return self.scorer.open_list()

    def top(self, origins: Ints, roles: Ints, lists: Lists, wanted: Wanted, spread: Mapper = map) -> Top:
        """Any number of queries. `spread` may share their chunks among threads."""
        sizes = np.full(len(origins), len(self._open_list))
        for query, listed in enumerate(lists or ()):
            sizes[query] = sizes[query] if listed is None else len(listed)
        chunks = self.scorer.chunks(sizes) or [slice(0, 0)]

        def work(chunk: slice) -> Top:
            top = self.top_of_chunk(origins[chunk], roles[chunk], lists and lists[chunk], wanted)
            top.answers["query"] += chunk.start
            return top

        answers, cuts, reasons = zip(*spread(work, chunks), strict=True)
        # As bytes, since NumPy would copy records field by field.
        joined = np.concatenate([part.view(np.uint8) for part in answers]).view(ANSWER)
        return Top(joined, list(chain(*cuts)), join_reasons(reasons) if wanted.explain else None)

    def top_of_chunk(self, origins: Ints, roles: Ints, lists: Lists, wanted: Wanted) -> Top:
        queries, choices = self._queries(origins, roles, lists, wanted.include_known)
        top_k = min(wanted.top_k, self.scorer.extractor.entity_count)
        room = (
            top_k * len(origins)
            if not lists
            else sum(top_k if each is None else min(top_k, len(each)) for each in lists)
        )
        heap, out = np.empty(max(top_k, RIVALS), np.int64), np.empty(room, ANSWER)
        count, cut, reasons = self._answer(queries, choices, wanted._replace(top_k=top_k), heap, out)
        return Top(out[:count], cut, reasons)

    def top_of_one(
        self, origin: int, role: int, listed: Ints | None, wanted: Wanted
    ) -> tuple[memoryview, bool, Reasons | None]:
        """One query's answers as bytes, which last only until this thread's next call; its cut; its reasons.

        Making its arrays afresh, as a chunk does, would add a sixth to a query.
        """
        if wanted.top_k > FEW or not self.scorer.has_prior or (wanted.include_known and listed is None):
            lists: Lists = None if listed is None else [listed]
            answers, (cut,), reasons = self.top_of_chunk(np.array([origin]), np.array([role]), lists, wanted)
            return answers.view(np.uint8).data, cut, reasons
        queries, choices, heap, out, out_bytes = _one_query.arrays
        queries.origins[0], queries.roles[0] = origin, role
        if listed is None:
            choices[0], queries.first_listed[1] = ANYONE, 0
        else:
            choices[0] = queries.first_listed[1] = len(listed)
            queries = queries._replace(listed=np.ascontiguousarray(listed))
        count, (cut,), reasons = self._answer(queries, choices, wanted, heap, out)
        return out_bytes[: count * ANSWER.itemsize], cut, reasons

    def rivals(self, origins: Ints, roles: Ints, spread: Mapper = map) -> tuple[Answers, Ints]:
        """The best new answers that probabilities rest on; and the same as rows of origin, role, end."""
        answers = self.top(origins, roles, None, Wanted(RIVALS), spread).answers
        return answers, np.column_stack(
            [origins[answers["query"]], roles[answers["query"]], answers["entity"]]
        )

    def scores(self, edges: Ints, spread: Mapper = map) -> Floats:
        """The score of each row of origin, role, end."""
        origins, roles, lists, places = _by_query(edges)
        chunks = self.scorer.chunks(np.array([len(listed) for listed in lists], np.int64))
        parts = spread(
            lambda chunk: self.scorer.score_listed(origins[chunk], roles[chunk], lists[chunk]), chunks
        )
        scores: Floats = np.concatenate([np.empty(0, np.float32), *parts])[places]
        return scores

    def judge(self, edges: Ints, spread: Mapper = map) -> Answers:
        """Each row of origin, role, end as an answer, with its probability."""
        origins, roles, lists, places = _by_query(edges)
        wanted = Wanted(max(map(len, lists), default=1), include_known=True)
        answers = self.top(origins, roles, list(lists), wanted, spread).answers
        judged: Answers = answers[np.lexsort((answers["entity"], answers["query"]))[places]]
        return judged

    def _answer(
        self, queries: Queries, choices: Ints, wanted: Wanted, heap: Ints, out: Answers
    ) -> tuple[int, list[bool], Reasons | None]:
        """Write the best answers to `out`. Returns their number, each query's cut, and their reasons."""
        scorer, (top_k, include_known, explain) = self.scorer, wanted
        space, scores = scorer.score(queries, explain)
        source, room, shortlist = scorer.extractor.source, space.room, self._shortlist
        while (
            count := select_top(
                source, room, shortlist, self.calibration, scores, choices, top_k, include_known, heap, out
            )
        ) == UNSURE:
            depth = max(4 * shortlist.value.standings.shape[1], 2 * top_k)
            shortlist = self._deeper(space.evidence.asked_roles, depth)
        reasons = find_reasons(scorer, space, out[:count]) if explain else None
        cut = room.value.evidence.cut[: len(choices)].tolist()
        scorer.release(space)
        return count, cut, reasons

    def _deeper(self, roles: Ints, depth: int) -> Any:
        depth = min(depth, self.scorer.extractor.entity_count + 1)
        if depth * len(self._every_role) > _MOST_SHORTLISTED:
            return hold(make_shortlist(self.scorer, np.unique(roles), depth))
        shortlist = self._shortlist = hold(make_shortlist(self.scorer, self._every_role, depth))
        return shortlist

    def _queries(self, origins: Ints, roles: Ints, lists: Lists, include_known: bool) -> tuple[Queries, Ints]:
        has_prior = self.scorer.has_prior
        if has_prior and not (lists or include_known):
            return open_queries(origins, roles), np.full(len(origins), ANYONE)
        lists = lists or [None] * len(origins)
        open_lists = [self._open_list] * len(lists)
        if has_prior and include_known and any(listed is None for listed in lists):
            offsets, answers = known_answers(self.scorer.extractor.graph, origins, roles)
            open_lists = np.split(answers, offsets[1:-1])
        filled = [open_lists[query] if listed is None else listed for query, listed in enumerate(lists)]
        choices = np.array([ANYONE if listed is None else len(listed) for listed in lists], np.int64)
        # A probability depends on the best of all answers, so a query that lists candidates is open too.
        return listed_queries(origins, roles, filled, is_open=has_prior), choices


def _by_query(edges: Ints) -> tuple[Ints, Ints, list[Ints], Ints]:
    """Rows that share an origin and a role share one search. Also returns each row's place in the lists."""
    # `np.unique` takes several times as long on rows.
    order = np.lexsort(edges.T[::-1])
    ordered, places = edges[order], np.empty_like(order)
    changed = starts_a_run(ordered)
    is_new = changed.any(axis=1)
    places[order] = is_new.cumsum() - 1
    distinct, starts = ordered[is_new], np.flatnonzero(changed[is_new, :2].any(axis=1))
    origins, roles = distinct[starts, :2].T.copy()
    bounds = pairwise([*starts.tolist(), len(distinct)])
    return origins, roles, [distinct[start:end, 2] for start, end in bounds], places
