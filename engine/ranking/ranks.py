"""Where true answers rank among their rivals. Training and `evaluate` both count with this."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrank.engine.arrays import Bools, Floats, Ints, owners_of
from tailrank.engine.extract.extractor import listed_queries
from tailrank.engine.graph.adjacency import Adjacency, has_edges, known_answers
from tailrank.engine.ranking.scorer import Scorer

SAMPLED_RIVALS = 49
SAMPLED_DRAWS = 5
# Equal inputs can differ in their last bits between rows of a matrix product; that is still a tie.
_TIE = 1e-5
_SCORES_AT_ONCE = 1 << 24


class Ranks(NamedTuple):
    ranks: NDArray[np.float64]  # (queries, draws) from 1; a tie takes its mean rank
    reached: Bools  # (queries,) a path reached the answer


def _mean_rank(rivals: Floats, answer: float) -> float:
    return 1 + (np.count_nonzero(rivals > answer + _TIE) + np.count_nonzero(rivals >= answer - _TIE)) / 2


def rank_answers(scorer: Scorer, truth: Adjacency, edges: Ints, sampled: bool = False) -> Ranks:
    """Rank the end of each row of origin, role, end. Whatever `truth` holds is no rival."""
    ranks = np.empty((len(edges), SAMPLED_DRAWS if sampled else 1))
    reached = np.empty(len(edges), np.bool_)
    random = np.random.default_rng(0)
    step = max(1, _SCORES_AT_ONCE // scorer.extractor.entity_count)
    for start in range(0, len(edges), step):
        block = edges[start : start + step]
        origins, roles, answers = np.ascontiguousarray(block.T)
        scores, supported = scorer.score_everyone(origins, roles)
        for row in np.flatnonzero(has_edges(scorer.extractor.graph, block)):
            one = slice(row, row + 1)
            known = listed_queries(origins[one], roles[one], [answers[one]])
            scores[row, answers[row]] = scorer.score(known)[1][0]
        rows = np.arange(len(block))
        reached[start : start + step] = supported[rows, answers]
        is_rival = np.ones(scores.shape, np.bool_)
        offsets, true_answers = known_answers(truth, origins, roles)
        is_rival[owners_of(offsets), true_answers] = is_rival[rows, answers] = False
        for row in rows:
            rivals, answer = scores[row][is_rival[row]], scores[row, answers[row]]
            for draw in range(ranks.shape[1]):
                few = sampled and len(rivals) > SAMPLED_RIVALS
                drawn = random.choice(rivals, SAMPLED_RIVALS, replace=False) if few else rivals
                ranks[start + row, draw] = _mean_rank(drawn, answer)
    return Ranks(ranks, reached)
