"""Encodes, at load, the paths and contexts that queries are likely to need."""

import numpy as np

from tailrank.engine.arrays import Ints, kernel
from tailrank.engine.extract.evidence import open_queries
from tailrank.engine.extract.tokens import HEAD_CLASS
from tailrank.engine.graph.adjacency import Adjacency, answered_queries, runs_of
from tailrank.engine.ranking.answerer import Answerer, Mapper
from tailrank.engine.ranking.scorer import TURNS_A_THREAD
from tailrank.engine.runtime.network import OnnxNetwork

_MOST_QUERIES = 8192
_MOST_EDGES = 1 << 23
_MOST_ORIGINS = 1 << 16
_MOST_PATHS = 1 << 17
_USUAL_LIST = 4096


@kernel
def possible_paths(graph: Adjacency, roles: int, hops: int, most: int) -> Ints:
    """The code of every path whose roles meet at some entity; or of none, if they are over `most`."""
    base = roles + 1
    # By the last digit of a path's code, which is 0 for the empty path.
    follows = np.zeros((base, roles), np.bool_)
    for entity in range(len(graph.keys)):
        first, last = runs_of(graph, entity)
        for role in graph.run_roles[first:last]:
            follows[0, role] = True
            for other in graph.run_roles[first:last]:
                follows[(role ^ 1) + 1, other] = True
    codes, start, count = np.zeros(max(most, 1), np.int64), 0, 1
    for _ in range(hops):
        shorter = count
        for code in codes[start:shorter]:
            for role in np.flatnonzero(follows[code % base]):
                if count >= most:
                    return codes[:0]
                codes[count] = code * base + role + 1
                count += 1
        start = shorter
    return codes[:count]


def _likely_queries(graph: Adjacency, most: int) -> tuple[Ints, Ints]:
    """A sample of those that the graph answers. If they are few, the same origins in other roles too."""
    runs = len(graph.run_roles)
    origins, roles = answered_queries(graph, np.linspace(0, runs - 1, min(runs, most), dtype=np.int64))
    others = np.random.default_rng(0).integers(0, max(len(roles), 1), (2, min(most - len(roles), 2 * runs)))
    return np.append(origins, origins[others[0]]), np.append(roles, roles[others[1]])


def warm_tables(answerer: Answerer, network: OnnxNetwork, spread: Mapper) -> None:
    scorer, extractor = answerer.scorer, answerer.scorer.extractor
    # Otherwise the first call that lists a candidate would replace a workspace that is warm.
    extractor.spaces.least_listed = _USUAL_LIST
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
    # Few relations make few paths. With all of them encoded, no query waits for the encoder.
    search, most = extractor.search, min(_MOST_PATHS, network.paths.capacity // 4)
    network.encode_paths(extractor, possible_paths(extractor.graph, search.roles, search.hops, most))
    if scorer.has_prior and chunks:
        # Each thread then has its memory, which would take a short batch's time to map.
        some = slice(chunks[: TURNS_A_THREAD * scorer.threads][-1].stop)
        answerer.rivals(origins[some], roles[some], spread)
        space = extractor.spaces.borrow(extractor.entity_count, 1, 0)
        network.expect_single_queries(extractor, space)
        scorer.release(space)
