"""Encodes, at load, the paths and contexts that queries are likely to need."""

import numpy as np

from tailrank.engine.arrays import Ints
from tailrank.engine.extract.evidence import open_queries
from tailrank.engine.extract.tokens import HEAD_CLASS
from tailrank.engine.graph.adjacency import Adjacency, answered_queries
from tailrank.engine.ranking.answerer import Answerer, Mapper
from tailrank.engine.ranking.scorer import TURNS_A_THREAD
from tailrank.engine.runtime.network import OnnxNetwork

_MOST_QUERIES = 8192
_MOST_EDGES = 1 << 23
_MOST_ORIGINS = 1 << 16


def _likely_queries(graph: Adjacency, most: int) -> tuple[Ints, Ints]:
    """A sample of those that the graph answers. If they are few, the same origins in other roles too."""
    runs = len(graph.run_roles)
    origins, roles = answered_queries(graph, np.linspace(0, runs - 1, min(runs, most), dtype=np.int64))
    others = np.random.default_rng(0).integers(0, max(len(roles), 1), (2, min(most - len(roles), 2 * runs)))
    return np.append(origins, origins[others[0]]), np.append(roles, roles[others[1]])


def warm_tables(answerer: Answerer, network: OnnxNetwork, spread: Mapper) -> None:
    scorer, extractor = answerer.scorer, answerer.scorer.extractor
    extractor.study(range(extractor.search.roles))
    if scorer.has_prior and extractor.entity_count <= min(_MOST_ORIGINS, network.contexts.capacity // 4):
        # The shortlist has encoded every entity as a candidate, but none as an origin.
        network.encode_entities(extractor, scorer.by_length(scorer.everyone()), HEAD_CLASS)
    origins, roles = _likely_queries(
        extractor.graph, min(_MOST_QUERIES, _MOST_EDGES // extractor.search.budget)
    )
    chunks = scorer.chunks(np.zeros_like(origins))
    for chunk in chunks:
        space = extractor.fill(open_queries(origins[chunk], roles[chunk]))
        has_room = network.prepare(extractor, space.evidence)
        scorer.release(space)
        if not has_room:
            break
    if scorer.has_prior and chunks:
        # Each thread then has its memory, which would take a short batch's time to map.
        some = slice(chunks[: TURNS_A_THREAD * scorer.threads][-1].stop)
        answerer.rivals(origins[some], roles[some], spread)
