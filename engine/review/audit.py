"""The facts of a graph that look most wrong."""

from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np

from tailrank.engine.arrays import Floats, Ints
from tailrank.engine.errors import InputError
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import triples_of
from tailrank.engine.graph.editing import Editor
from tailrank.engine.ranking.answerer import Answerer, Wanted
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.ranking.snapshot import Snapshot
from tailrank.engine.ranking.top import ANSWER, Answers
from tailrank.engine.review.findings import (
    Findings,
    Progress,
    baselines_of,
    chosen_relations,
    explain_fact,
    findings_table,
)

_NO_KEYS = np.empty(0, np.int64)
_AS_LISTED = Wanted(1)


def _each_hidden(snapshot: Snapshot, triples: Ints) -> Iterator[Answerer]:
    """For each fact, an answerer over a private copy of the graph that lacks it."""
    entities = np.arange(len(snapshot.graph.adjacency.keys))
    editor = Editor(snapshot.graph.adjacency, snapshot.graph.holds(entities))
    extractor = Extractor(editor.graph, snapshot.bundle.search)
    for row in range(len(triples)):
        # One change puts the last fact back, and takes this one out.
        extractor = extractor.after(*editor.flip(editor.graph, triples[max(row - 1, 0) : row + 1], _NO_KEYS))
        yield snapshot.answerer.over(extractor)


def _strengths(judged: Answers, priors: Floats, baselines: Floats) -> Floats:
    """Each argument is (2, facts). A mistake is usually a likely entity, so being one is no evidence."""
    shares = judged["log_share"]
    # Where one direction has many answers, the other says more.
    by_direction = (
        (shares + shares.max(axis=0)) / 2 + (judged["score"] - baselines) / 4 - (priors - baselines)
    )
    strengths: Floats = by_direction.mean(axis=0)
    return strengths


def audit(
    ranker: Ranker,
    top: int | None = 100,
    relations: Iterable[str] | None = None,
    explained: int = 0,
    progress: Progress = lambda *_: None,
) -> Findings:
    """The `top` weakest facts, or all of them, each judged on the graph without it.

    audit(Ranker.load("model", "facts.tsv")).table.to_pandas()
    """
    if top is not None and top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    snapshot, graph = ranker.snapshot, ranker.graph
    triples = triples_of(graph.adjacency)
    triples = triples[np.isin(triples[:, 1], chosen_relations(graph, relations))]
    judged, done = np.empty((2, len(triples)), ANSWER), count(1)
    priors, baselines = np.zeros(judged.shape, np.float32), baselines_of(snapshot.answerer.scorer)

    def judge(part: slice) -> None:
        for row, answerer in enumerate(_each_hidden(snapshot, triples[part]), part.start):
            ends, roles = triples[row, ::2].copy(), 2 * triples[row, 1] + np.arange(2)
            judged[:, row] = answerer.top_of_chunk(ends, roles, [ends[1:], ends[:1]], _AS_LISTED).answers
            if answerer.scorer.has_prior:
                priors[:, row] = snapshot.network.prior(
                    answerer.scorer.extractor, ends[::-1].copy(), roles
                ).diagonal()
            progress(next(done), len(triples))

    step = max(1, -(-len(triples) // ranker.settings.threads))
    list(ranker.spread(judge, [slice(start, start + step) for start in range(0, len(triples), step)]))
    strengths = _strengths(judged, priors, baselines.reshape(-1, 2)[triples[:, 1]].T)
    order = np.argsort(strengths, kind="stable")[:top]
    shown = triples[order[:explained]]
    explanations = [
        explain_fact(graph, answerer, fact)
        for fact, answerer in zip(shown, _each_hidden(snapshot, shown), strict=True)
    ]
    return Findings(findings_table(graph, triples, judged, order, strengths), explanations)
