"""Holds the exported model to the torch one."""

import numpy as np

from tailrank.engine.arrays import Floats
from tailrank.engine.bundle import Bundle
from tailrank.engine.errors import ModelError
from tailrank.engine.extract.evidence import listed_queries
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import Adjacency, both_directions, build_adjacency, triples_of
from tailrank.engine.runtime.network import KernelNetwork, OnnxNetwork
from tailrank.training.model import Report
from tailrank.training.network import TorchNetwork

TOLERANCE = 1e-4
_CACHE_BYTES = 1 << 24
_QUERIES = 32
_EDGES = 1 << 22


def random_graph(relations: int) -> Adjacency:
    """Something to ask queries of when there are no facts at hand: a model holds none."""
    entities = 200
    triples = np.random.default_rng(0).integers(0, (entities, relations, entities), (3 * entities, 3))
    return build_adjacency(triples, np.arange(entities))


def check_parity(model: Report, bundle: Bundle, graph: Adjacency) -> None:
    """Ask for facts of the graph through torch and through both of the engine's routes."""
    search = bundle.search
    extractor = Extractor(graph, search)
    random = np.random.default_rng(0)
    edges = both_directions(
        random.choice(triples_of(graph), max(2, min(_QUERIES, _EDGES // search.budget) // 2))
    )
    origins, roles, answers = edges.T.copy()
    others = random.integers(0, extractor.entity_count, (len(edges), 8))
    many = listed_queries(
        origins, roles, [np.union1d(row, answer) for row, answer in zip(others, answers, strict=True)]
    )
    many.open[:] = model.shape.enriched
    one, none = (listed_queries(origins[:1], roles[:1], [answers[:size]]) for size in (1, 0))

    expected = TorchNetwork(model)
    for network in (
        OnnxNetwork(bundle, "cpu", _CACHE_BYTES),
        KernelNetwork(bundle, _CACHE_BYTES),
    ):
        for queries in (many, one, none):
            space = extractor.fill(queries)
            _compare(expected.fuse(extractor, space), network.fuse(extractor, space))
        if model.shape.enriched:
            scan = extractor, np.unique(others), np.unique(roles)
            _compare(expected.prior(*scan), network.prior(*scan))


def _compare(expected: Floats, found: Floats) -> None:
    gap = np.abs(expected - found).max(initial=0) if expected.shape == found.shape else np.inf
    if not gap <= TOLERANCE:
        raise ModelError(
            f"export failed: onnxruntime and torch differ by {gap:.2g} in a score, over {TOLERANCE}"
        )
