"""How well a model ranks held-out facts, measured through the engine that serves it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrank.engine.arrays import Bools, Ints
from tailrank.engine.errors import InputError
from tailrank.engine.files.columns import Source
from tailrank.engine.files.header import Reading
from tailrank.engine.graph.adjacency import Adjacency, both_directions, build_adjacency, has_edges, triples_of
from tailrank.engine.graph.facts import Facts, named_table, read_facts
from tailrank.engine.ranking.probability import RIVALS, reliability
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.ranking.ranks import SAMPLED_DRAWS, SAMPLED_RIVALS, rank_among_samples, rank_answers

Protocol = Literal["full", "sampled"]

_RULES = "for tails and for heads, with other true facts filtered out; a tie takes its mean rank"
PROTOCOLS = {
    "full": f"each answer against all entities, {_RULES}",
    "sampled": f"each answer against {SAMPLED_RIVALS} random entities, over {SAMPLED_DRAWS} draws, {_RULES}",
}


@dataclass(frozen=True)
class Evaluation:
    """Each held-out fact is two queries: all those for tails come first, then those for heads."""

    protocol: Protocol
    facts: Facts
    ranks: NDArray[np.float64]  # (queries, draws) infinite where a name is unknown
    reached: Bools  # (queries,) a path reached the answer
    in_graph: Bools  # (queries,) the graph already holds the fact, which makes it a leak
    unknown_names: list[str]
    shown: tuple[list[str], list[str]]  # the facts' entities and relations, by label where they have one
    calibration: dict[str, Any] | None  # only under the full protocol

    def summary(self) -> dict[str, Any]:
        """Metrics as fractions: over all queries, by direction and by relation."""
        count = len(self.facts.triples)
        relations = np.tile(self.facts.triples[:, 1], 2)
        return {
            "protocol": self.protocol,
            **self._metrics(slice(None)),
            "unknown_queries": int(np.isinf(self.ranks[:, 0]).sum()),
            "unknown_names": self.unknown_names,
            "leaked_queries": int(self.in_graph.sum()),
            "calibration": self.calibration,
            "by_direction": {"tail": self._metrics(slice(count)), "head": self._metrics(slice(count, None))},
            "by_relation": {
                name: self._metrics(relations == number) for number, name in enumerate(self.shown[1])
            },
        }

    def table(self) -> pa.Table:
        """A row for each query. Its rank is the mean over draws, and null where a name is unknown."""
        facts = named_table(np.tile(self.facts.triples, (2, 1)), *self.shown)
        ranks = self.ranks.mean(axis=1)
        return pa.table(
            {
                **dict(zip(facts.column_names, facts.columns, strict=True)),
                "direction": np.repeat(["tail", "head"], len(self.facts.triples)),
                "rank": pa.array(ranks, mask=np.isinf(ranks)),
                "reached": self.reached,
                "leaked": self.in_graph,
            }
        )

    def _metrics(self, queries: slice | Bools) -> dict[str, float]:
        ranks = self.ranks[queries]
        return {
            "queries": len(ranks),
            "mrr": float(np.mean(1 / ranks)),
            **{f"hits@{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)},
            "reached": float(self.reached[queries].mean()),
        }


def evaluate(
    ranker: Ranker,
    queries: Sequence[Source | Facts],
    known: Sequence[Source | Facts] = (),
    protocol: Protocol = "full",
    reading: Reading = Reading(),  # noqa: B008
) -> Evaluation:
    """Rank the facts in the `queries` files. Those in `known` are also true, so they are no rivals.

    evaluate(Ranker.load("model", "facts.tsv"), ["held_out.tsv"]).summary()["mrr"]
    """
    if protocol not in get_args(Protocol):
        raise InputError(f"protocol must be 'full' or 'sampled', not {protocol!r}")
    snapshot = ranker.snapshot
    graph = snapshot.graph
    facts = read_facts(*queries, reading=reading)
    triples = graph.number(facts)
    true = np.concatenate(
        [
            triples_of(graph.adjacency),
            triples,
            *(graph.number(read_facts(path, reading=reading)) for path in known),
        ]
    )
    truth = build_adjacency(true[(true >= 0).all(axis=1)], graph.adjacency.keys)

    usable = (triples >= 0).all(axis=1)
    edges, answerable = both_directions(triples[usable]), np.tile(usable, 2)
    found = (rank_answers if protocol == "full" else rank_among_samples)(
        snapshot.answerer.scorer, truth, edges
    )
    ranks = np.full((len(answerable), found.ranks.shape[1]), np.inf)
    reached, in_graph = np.zeros((2, len(answerable)), np.bool_)
    ranks[answerable], reached[answerable] = found
    in_graph[answerable] = has_edges(graph.adjacency, edges)

    unknown = [name for name in facts.relations.texts if name not in graph.relations.numbers]
    unknown += sorted(
        facts.entities.texts[number]
        for number in np.flatnonzero(graph.find_written(facts.entities.texts) < 0)
    )
    entities, relations = (
        [ours.shown[ours.numbers[name]] if name in ours.numbers else name for name in theirs.texts]
        for ours, theirs in ((graph.entities, facts.entities), (graph.relations, facts.relations))
    )
    calibration = _calibration(ranker, truth, edges) if protocol == "full" and len(edges) else None
    return Evaluation(protocol, facts, ranks, reached, in_graph, unknown, (entities, relations), calibration)


def _calibration(ranker: Ranker, truth: Adjacency, edges: Ints) -> dict[str, Any]:
    """Of the best new answers to each distinct query. Any that `truth` lacks counts as false."""
    origins, roles = np.unique(edges[:, :2], axis=0).T.copy()
    answers, found = ranker.snapshot.answerer.rivals(origins, roles, ranker.spread)
    queries, true = answers["query"], has_edges(truth, found)
    places = np.arange(len(queries)) - np.searchsorted(queries, queries)
    rates = (np.bincount(places, true) / np.bincount(places))[places]
    return {
        f"top{depth}": {
            **reliability(answers["probability"][places < depth], true[places < depth]),
            # The best that one probability for each rank could do.
            "constant_brier": reliability(rates[places < depth], true[places < depth])["brier"],
        }
        for depth in (1, RIVALS)
    }
