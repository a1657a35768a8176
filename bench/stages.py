"""Where a query's time goes, and the least that its work could cost on this machine."""

import time
from collections import Counter
from unittest.mock import patch

import numpy as np
import torch
from timing import Query, asking, numbered, seconds

from tailrank.engine import Ranker
from tailrank.engine.extract import extractor
from tailrank.engine.extract.evidence import open_queries
from tailrank.engine.extract.expansion import expand
from tailrank.engine.extract.walks import make_walks
from tailrank.engine.ranking import answerer


def stage_times(ranker: Ranker, queries: list[Query], batch: bool) -> dict[str, float]:
    """Microseconds a query. The clocks themselves add a little, which counts as Python."""
    spent, network = Counter(), ranker.snapshot.network

    def clocked(stage: str, owner: object, name: str) -> object:
        real = getattr(owner, name)

        def timed(*arguments: object) -> object:
            started = time.perf_counter()
            result = real(*arguments)
            spent[stage] += time.perf_counter() - started
            return result

        return patch.object(owner, name, timed)

    with (
        clocked("search", extractor, "fill"),
        clocked("tables", network, "_look_up"),
        clocked("attention", network, "_pool"),
        clocked("network", network, "_run_network"),
        clocked("top k", answerer, "select_top"),
    ):
        whole = seconds(ranker.rank_batch, queries) if batch else seconds(list, map(asking(ranker), queries))
    spent["Python"] = whole - spent.total()
    return {stage: 1e6 * amount / len(queries) for stage, amount in spent.items()}


def scoring_seconds(ranker: Ranker, queries: list[Query]) -> float:
    """What a batch takes without its search and its top k, on whichever device the ranker has."""
    scorer = ranker.snapshot.answerer.scorer
    origins, roles = np.array([numbered(ranker, query) for query in queries]).T.copy()
    spent = 0.0
    for chunk in scorer.chunks(np.zeros_like(origins)):
        space = scorer.extractor.fill(open_queries(origins[chunk], roles[chunk]))
        spent += seconds(scorer.network.fuse, scorer.extractor, space)
        scorer.release(space)
    return spent


def machine_limits() -> dict[str, float]:
    """A second, on one core: multiply-adds in a large product, and bytes copied within the last cache."""
    matrix, source, target = torch.randn(512, 512), np.ones(1 << 22, np.uint8), np.ones(1 << 22, np.uint8)
    return {
        "multiply-adds": 512**3 / min(seconds(torch.mm, matrix, matrix) for _ in range(20)),
        "bytes": len(source) / min(seconds(np.copyto, target, source) for _ in range(20)),
    }


def floor(ranker: Ranker, queries: list[Query], limits: dict[str, float]) -> dict[str, float]:
    """A mean query's work, and its time if only arithmetic and reading cost, and ran at those limits."""
    source, shape = ranker.snapshot.answerer.scorer.extractor, ranker.manifest.shape
    origins, roles = np.array([numbered(ranker, query) for query in queries]).T.copy()
    walks, found = make_walks(source.search), source.evidence(open_queries(origins, roles))
    nobody = np.zeros(1, np.int32), origins[:0]
    edges = np.mean(
        [
            expand(source.graph, source.search, *query, walks, *nobody)[0] - 1
            for query in zip(origins, roles, strict=True)
        ]
    )
    paths, pairs, candidates = (
        len(each) / len(queries) for each in (found.path_codes, found.pair_paths, found.entities)
    )
    width = shape["width"]
    work = {
        "multiply-adds": width
        * (candidates * (2 * width + 2 * shape["feed_forward"] + 16) + pairs + 7 * paths),
        # An edge's end and its run; a path's two vectors; a candidate's three.
        "bytes": 16 * edges + 4 * width * (2 * paths + 3 * candidates),
    }
    least = 1e6 * sum(amount / limits[name] for name, amount in work.items())
    return {"edges": edges, "paths": paths, "candidates": candidates, **work, "floor us": least}
