"""Where true answers rank among their rivals. Training and `evaluate` both count with this."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrank.engine.arrays import Bools, Floats, Ints
from tailrank.engine.extract.evidence import listed_queries
from tailrank.engine.graph.adjacency import Adjacency, known_answers
from tailrank.engine.ranking.scorer import Scorer

SAMPLED_RIVALS = 49
SAMPLED_DRAWS = 5
# Equal inputs can differ in their last bits between rows of a matrix product; that is still a tie.
_TIE = 1e-5
_SCORES_AT_ONCE = 1 << 25


class Ranks(NamedTuple):
    ranks: NDArray[np.float64]  # (queries, draws) from 1; a tie takes its mean rank
    reached: Bools  # (queries,) a path reached the answer


def mean_rank(rivals: Floats, answer: float) -> float:
    return 1 + (np.count_nonzero(rivals > answer + _TIE) + np.count_nonzero(rivals >= answer - _TIE)) / 2


def _true_answers(truth: Adjacency, edges: Ints) -> list[Ints]:
    offsets, answers = known_answers(truth, edges[:, 0].copy(), edges[:, 1].copy())
    return np.split(answers, offsets[1:-1])


def _score_lists(
    scorer: Scorer, edges: Ints, lists: list[Ints], is_open: bool
) -> Iterator[tuple[Ints, Floats, Bools]]:
    """For each row of origin, role, end: its candidates, their scores, and whether a path reaches each."""
    origins, roles, _ = np.ascontiguousarray(edges.T)
    for chunk in scorer.chunks(np.array([len(listed) for listed in lists], np.int64)):
        space, scores = scorer.score(listed_queries(origins[chunk], roles[chunk], lists[chunk], is_open))
        found = space.evidence
        reached = (np.diff(found.first_pair) > 0) & (found.entities != found.origins[found.candidate_queries])
        for first, last in pairwise(found.first_candidate.tolist()):
            yield found.entities[first:last], scores[first:last], reached[first:last]
        scorer.release(space)


def _priors_by_role(scorer: Scorer, roles: Ints) -> Iterator[tuple[int, Floats]]:
    """Each role's score for every entity that no path reaches."""
    entities = scorer.extractor.entity_count
    for some in np.array_split(roles, min(len(roles), 1 + len(roles) * entities // _SCORES_AT_ONCE)):
        priors = np.full((len(some), entities), -np.inf, np.float32)
        for block, scores in scorer.priors(some) if scorer.has_prior else ():
            priors[:, block] = scores
        yield from zip(some.tolist(), priors, strict=True)


def rank_answers(scorer: Scorer, truth: Adjacency, edges: Ints) -> Ranks:
    """Rank the end of each row of origin, role, end among all entities.

    Whatever `truth` holds is no rival.
    """
    ranks, reached = np.empty((len(edges), 1)), np.empty(len(edges), np.bool_)
    listed = scorer.open_list()
    for role, priors in _priors_by_role(scorer, np.unique(edges[:, 1])) if len(edges) else ():
        rows = np.flatnonzero(edges[:, 1] == role)
        lists = [np.append(answer, listed[listed != answer]) for answer in edges[rows, 2]]
        results = _score_lists(scorer, edges[rows], lists, is_open=True)
        for row, true, (entities, scores, supported) in zip(
            rows, _true_answers(truth, edges[rows]), results, strict=True
        ):
            rivals = priors.copy()
            rivals[entities] = scores
            rivals[true] = rivals[entities[0]] = -np.inf
            ranks[row], reached[row] = mean_rank(rivals, scores[0]), supported[0]
    return Ranks(ranks, reached)


def rank_among_samples(scorer: Scorer, truth: Adjacency, edges: Ints) -> Ranks:
    """The same among a few rivals, drawn uniformly."""
    ranks, reached = np.empty((len(edges), SAMPLED_DRAWS)), np.empty(len(edges), np.bool_)
    random, everyone = np.random.default_rng(0), scorer.everyone()
    lists, draws = [], []
    for answer, true in zip(edges[:, 2], _true_answers(truth, edges), strict=False):
        size = min(SAMPLED_RIVALS + len(true) + 1, len(everyone))
        drawn = [random.choice(everyone, size, replace=False) for _ in range(SAMPLED_DRAWS)]
        rivals = [each[~np.isin(each, true) & (each != answer)][:SAMPLED_RIVALS] for each in drawn]
        distinct, places = np.unique(rivals, return_inverse=True)
        lists.append(np.append(answer, distinct))
        draws.append(1 + places)
    for row, (_, scores, supported) in enumerate(_score_lists(scorer, edges, lists, is_open=False)):
        ranks[row], reached[row] = [mean_rank(scores[draw], scores[0]) for draw in draws[row]], supported[0]
    return Ranks(ranks, reached)
