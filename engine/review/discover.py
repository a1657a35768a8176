"""The most likely missing facts of a whole graph."""

from collections.abc import Iterable, Iterator

import numpy as np

from tailrank.engine.arrays import Floats, Ints
from tailrank.engine.errors import InputError
from tailrank.engine.graph.adjacency import both_directions, distinct_triples, triples_of
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.ranking.scorer import LAST_SCORE, Scorer
from tailrank.engine.ranking.top import Answers
from tailrank.engine.review.findings import (
    Findings,
    Progress,
    baselines_of,
    chosen_relations,
    explain_fact,
    findings_table,
)

MAX_TOP = 1_000_000
_FEWEST_QUERIES = 100_000
_QUERIES_A_FACT = 3
_QUERIES_AT_ONCE = 4096
# Answers kept to be judged from their other end, for each that is wanted.
_POOL = 10
_SMALLEST_POOL = 10_000
_STEPS = np.linspace(-40, 20, 1201)


def _promising_queries(
    scorer: Scorer, roles: Ints, offsets: Floats, wanted: int
) -> tuple[int, Iterator[tuple[Ints, Ints]]]:
    """About `wanted` origins and roles: those whose origin is most like an answer in the opposite role."""

    def promise() -> Iterator[tuple[Ints, Floats]]:
        return ((entities, priors + offsets[:, None]) for entities, priors in scorer.priors(roles ^ 1))

    counts = sum(
        np.histogram(values.clip(_STEPS[0], _STEPS[-1]), len(_STEPS) - 1, _STEPS[[0, -1]].tolist())[0]
        for _, values in promise()
    )
    above = np.cumsum(np.array(counts)[::-1])
    step = int(np.searchsorted(above, wanted))
    least = _STEPS[-2 - step] if step < len(above) - 1 else -np.inf

    def blocks() -> Iterator[tuple[Ints, Ints]]:
        for entities, values in promise():
            rows, columns = np.nonzero(values >= least)
            for start in range(0, len(rows), _QUERIES_AT_ONCE):
                yield (
                    entities[columns[start : start + _QUERIES_AT_ONCE]],
                    roles[rows[start : start + _QUERIES_AT_ONCE]],
                )

    return int(above[min(step, len(above) - 1)]), blocks()


def discover(
    ranker: Ranker,
    top: int = 100,
    relations: Iterable[str] | None = None,
    explained: int = 0,
    progress: Progress = lambda *_: None,
) -> Findings:
    """The `top` missing facts, by the mean of their strength as a tail and as a head.

    discover(Ranker.load("model", "facts.tsv"), relations=["works_at"]).table.to_pandas()
    """
    snapshot = ranker.snapshot
    graph, answerer, scorer = snapshot.graph, snapshot.answerer, snapshot.answerer.scorer
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"top must be from 1 to {MAX_TOP:,}, not {top}")
    if not scorer.has_prior:
        raise InputError(
            "discover needs a model of the default or fast preset; paper would score every pair of entities"
        )
    facts = np.bincount(triples_of(graph.adjacency)[:, 1], minlength=len(graph.relations))
    roles = (2 * chosen_relations(graph, relations)[:, None] + (0, 1)).ravel()
    baselines = baselines_of(scorer)
    offsets = (np.log(facts[roles >> 1] + 0.1) - baselines[roles ^ 1]).astype(np.float32)
    count, blocks = _promising_queries(
        scorer, roles, offsets, max(_FEWEST_QUERIES, _QUERIES_A_FACT * facts[roles[::2] >> 1].sum())
    )

    def strengths_of(answers: Answers, asked: Ints) -> Floats:
        # A score is against its role's baseline; a relation with more facts is missing more.
        found: Floats = (
            answers["score"] - baselines[asked] + answers["log_share"] + np.log(facts[asked >> 1] + 0.1)
        )
        return found

    # A fact's better direction is at least its mean, so the best by one direction hold the best by both.
    edges, strengths = np.empty((0, 3), np.int64), np.empty(0)
    size, least, done = max(_SMALLEST_POOL, _POOL * top), LAST_SCORE / 2, 0
    for origins, asked in blocks:
        answers, found = answerer.rivals(origins, asked, ranker.spread)
        theirs = strengths_of(answers, found[:, 1])
        edges, strengths = (
            np.concatenate([edges, found[theirs > least]]),
            np.append(strengths, theirs[theirs > least]),
        )
        if len(edges) > 2 * size:
            best = np.argpartition(-strengths, size)[:size]
            edges, strengths, least = edges[best], strengths[best], strengths[best].min()
        progress(done := done + len(origins), max(count, done))

    triples = distinct_triples(*(np.where(edges[:, 1:2] & 1, edges[:, ::-1], edges) // (1, 2, 1)).T)
    judged = answerer.judge(edges := both_directions(triples), ranker.spread)
    means = strengths_of(judged, edges[:, 1]).reshape(2, -1).mean(axis=0)
    order = np.argsort(-means, kind="stable")[:top]
    explanations = [explain_fact(graph, answerer, fact) for fact in triples[order[:explained]]]
    return Findings(findings_table(graph, triples, judged, order, means), explanations)
