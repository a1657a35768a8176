"""Facts that have been judged from both ends, as a table."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrank.engine.arrays import Floats, Ints
from tailrank.engine.graph.facts import named_table
from tailrank.engine.graph.served import ServedGraph
from tailrank.engine.ranking.answerer import Answerer, Wanted
from tailrank.engine.ranking.reasons import explanations_of
from tailrank.engine.ranking.scorer import Scorer
from tailrank.engine.ranking.top import Answers
from tailrank.engine.results import Explanation

# Told how much is done, of how much.
Progress = Callable[[int, int], None]


class Findings(NamedTuple):
    table: pa.Table  # rank, head, relation, tail, strength, score, probability, supported
    explanations: list[Explanation]  # of the first rows


def chosen_relations(graph: ServedGraph, names: Iterable[str] | None) -> Ints:
    if not names:
        return np.arange(len(graph.relations))
    return np.unique([graph.relation(name) for name in ([names] if isinstance(names, str) else names)])


def baselines_of(scorer: Scorer) -> Floats:
    """(roles,) the logarithm of the sum of all entities' priors. Scores less this compare across roles."""
    roles = np.arange(scorer.extractor.search.roles)
    if not scorer.has_prior:
        return np.zeros(len(roles), np.float32)
    totals = np.full(len(roles), -np.inf, np.float32)
    for _, priors in scorer.priors(roles):
        best = priors.max(axis=1)
        totals = np.logaddexp(totals, best + np.log(np.exp(priors - best[:, None]).sum(axis=1)))
    return totals


def mean_of_ends(judged: Answers, field: str) -> Floats:
    """`judged` has all the facts as tails, then all as heads."""
    means: Floats = judged[field].reshape(2, -1).mean(axis=0)
    return means


def findings_table(
    graph: ServedGraph, triples: Ints, judged: Answers, order: Ints, strengths: Floats
) -> pa.Table:
    table = named_table(triples[order], graph.entities.shown, graph.relations.shown)
    table = table.append_column("strength", [strengths[order].astype(np.float32)])
    for name in ("score", "probability"):
        table = table.append_column(name, [mean_of_ends(judged, name)[order]])
    table = table.append_column("supported", [mean_of_ends(judged, "supported")[order] > 0])
    if graph.annotations.labels:
        ids = named_table(triples[order], graph.entities.texts, graph.relations.texts)
        for name in ids.column_names:
            table = table.append_column(f"{name}_id", ids[name])
    return table.add_column(0, "rank", [np.arange(1, len(order) + 1)])


def explain_fact(graph: ServedGraph, answerer: Answerer, fact: Ints) -> Explanation:
    """From the head, or from the tail if only that search finds a path."""
    head, relation, tail = fact
    wanted = Wanted(1, include_known=True, explain=True)
    top = answerer.top_of_chunk(
        np.array([head, tail]), 2 * relation + np.arange(2), [np.array([tail]), np.array([head])], wanted
    )
    assert top.reasons is not None
    forward, backward = explanations_of(top.reasons, graph.entities.shown, graph.relations.shown)
    return forward if forward.paths or not backward.paths else backward
