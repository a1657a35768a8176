"""How well a model ranks held-out facts, measured through the engine that serves it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrank.engine.arrays import Bools
from tailrank.engine.errors import InputError
from tailrank.engine.files.rows import FilePath
from tailrank.engine.graph.adjacency import both_directions, build_adjacency, has_edges, triples_of
from tailrank.engine.graph.facts import Facts, read_facts
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.ranking.ranks import SAMPLED_DRAWS, SAMPLED_RIVALS, rank_answers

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
            "by_direction": {"tail": self._metrics(slice(count)), "head": self._metrics(slice(count, None))},
            "by_relation": {
                name: self._metrics(relations == number)
                for number, name in enumerate(self.facts.relations.texts)
            },
        }

    def table(self) -> pa.Table:
        """A row for each query. Its rank is the mean over draws, and null where a name is unknown."""
        heads, relations, tails = np.tile(self.facts.triples, (2, 1)).T
        entities = pa.array(self.facts.entities.texts)
        ranks = self.ranks.mean(axis=1)
        return pa.table(
            {
                "head": entities.take(heads),
                "relation": pa.array(self.facts.relations.texts).take(relations),
                "tail": entities.take(tails),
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
    ranker: Ranker, queries: Sequence[FilePath], known: Sequence[FilePath] = (), protocol: Protocol = "full"
) -> Evaluation:
    """Rank the facts in the `queries` files. Those in `known` are also true, so they are no rivals.

    evaluate(Ranker.load("model", "facts.tsv"), ["held_out.tsv"]).summary()["mrr"]
    """
    if protocol not in get_args(Protocol):
        raise InputError(f"protocol must be 'full' or 'sampled', not {protocol!r}")
    graph = ranker.graph
    facts = read_facts(*queries)
    triples = graph.number(facts)
    true = np.concatenate(
        [triples_of(graph.adjacency), triples, *(graph.number(read_facts(path)) for path in known)]
    )
    truth = build_adjacency(true[(true >= 0).all(axis=1)], graph.adjacency.keys)

    usable = (triples >= 0).all(axis=1)
    edges, answerable = both_directions(triples[usable]), np.tile(usable, 2)
    found = rank_answers(ranker.scorer, truth, edges, sampled=protocol == "sampled")
    ranks = np.full((len(answerable), found.ranks.shape[1]), np.inf)
    reached, in_graph = np.zeros((2, len(answerable)), np.bool_)
    ranks[answerable], reached[answerable] = found
    in_graph[answerable] = has_edges(graph.adjacency, edges)

    unknown = [name for name in facts.relations.texts if name not in graph.relations.numbers]
    unknown += sorted(name for name in facts.entities.texts if name not in graph.entities.numbers)
    return Evaluation(protocol, facts, ranks, reached, in_graph, unknown)
