"""Loading, queries, changes and training on generated, skewed graphs of 1 and 10 million facts."""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from models import add_folder_options
from targets import print_targets
from timing import asking, named_queries, peak_mb, print_table, run_command, save, seconds, spread_ms

from tailrank.engine import Ranker
from tailrank.engine.bundle import Bundle
from tailrank.engine.files.writers import write_facts
from tailrank.engine.graph.adjacency import DEGREE, answered_queries, known_answers
from tailrank.engine.graph.facts import named_table

SIZES = (1_000_000, 10_000_000)
_KINDS, _RELATIONS = 10, 100


def generate(path: Path, facts: int) -> None:
    """A fifth as many entities, of ten kinds.

    Each relation links two kinds, and its tails follow a power law.
    """
    random, of_a_kind, drawn = np.random.default_rng(0), facts // 5 // _KINDS, facts + facts // 20
    kinds = random.integers(0, _KINDS, (_RELATIONS, 2))
    relations = (_RELATIONS * random.random(drawn) ** 2).astype(np.int64)
    heads, tails = (
        kinds[relations, end] * of_a_kind + (of_a_kind * random.random(drawn) ** skew).astype(np.int64)
        for end, skew in enumerate((1.2, 5))
    )
    shape = facts // 5, _RELATIONS, facts // 5
    codes = np.sort(np.ravel_multi_index((heads, relations, tails), shape))
    triples = np.column_stack(
        np.unravel_index(random.permutation(codes[np.diff(codes, prepend=-1) > 0])[:facts], shape)
    )
    write_facts(
        path,
        named_table(
            triples,
            [f"entity{number}" for number in range(shape[0])],
            [f"relation{number}" for number in range(_RELATIONS)],
        ),
    )


def measure(model: Path, graph: Path) -> dict[str, float]:
    """Run in a process of its own, so that its memory is this graph's alone."""
    started = time.perf_counter()
    ranker = Ranker.load(model, graph, "cpu")
    results = {
        "entities": len(ranker.graph.entities),
        "load, s": time.perf_counter() - started,
        "load, peak MB": peak_mb(os.getpid()),
    }
    adjacency, random, ask = ranker.graph.adjacency, np.random.default_rng(1), asking(ranker)
    origins, roles = answered_queries(
        adjacency, random.choice(len(adjacency.run_roles), 21_000, replace=False)
    )
    queries = named_queries(ranker, origins, roles)
    results |= {
        f"{key}, ms": value
        for key, value in spread_ms([seconds(ask, query) for query in queries[:1000]]).items()
    }

    hub = int(adjacency.versions[:, DEGREE].argmax())
    first, last = adjacency.versions[hub, :2]
    hub_roles = adjacency.run_roles[first:last].astype(np.int64)
    largest = hub_roles[adjacency.run_spans[first:last, 1].argmax(keepdims=True)]
    spokes = known_answers(adjacency, np.array([hub]), largest)[1][:200]
    for title, asked in (
        ("from", (np.full_like(hub_roles, hub), hub_roles)),
        ("through", (spokes, np.repeat(largest ^ 1, len(spokes)))),
    ):
        times = [1000 * seconds(ask, query) for query in named_queries(ranker, *asked)]
        results |= {
            f"{title} the largest hub, p50 ms": np.median(times),
            f"{title} the largest hub, worst ms": max(times),
        }
    results["the hub's facts"] = int(adjacency.versions[hub, DEGREE])

    def add_and_ask(name: str, query: tuple) -> None:
        head, relation, tail = query
        ranker.add_facts([(head or name, relation, tail or name)])
        ask((None, relation, name) if head else (name, relation, None))

    add_and_ask("the first", queries[0])
    for title, asked in (
        ("any entity", queries[1:201]),
        ("the hub", named_queries(ranker, np.array([hub]), largest) * 200),
    ):
        times = spread_ms(
            [seconds(add_and_ask, f"{title} {place}", query) for place, query in enumerate(asked)]
        )
        results |= {f"add a fact to {title} and rank, {key} ms": times[key] for key in ("p50", "p99")}

    tables, fullest = (ranker.snapshot.network.paths, ranker.snapshot.network.contexts), 0.0
    started = time.perf_counter()
    for start in range(1000, len(queries), 500):
        ranker.rank_batch(queries[start : start + 500])
        fullest = max(fullest, *(len(table) / table.capacity for table in tables))
    return results | {
        "batch, queries/s": 20_000 / (time.perf_counter() - started),
        "fullest table over its bound": fullest,
        "at the end, peak MB": peak_mb(os.getpid()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1, help="of training on each graph")
    parser.add_argument("--prepare", action="store_true", help="only generate and train")
    add_folder_options(parser)
    options = parser.parse_args()
    graphs, models = (
        [options.work / pattern.format(size) for size in SIZES]
        for pattern in ("generated-{}.tsv", "models/generated-{}")
    )
    for size, graph, model in zip(SIZES, graphs, models, strict=True):
        if not graph.exists():
            generate(graph, size)
        if not model.exists():
            print(
                size,
                "facts, tailrank train:",
                run_command("train", graph, "--out", model, "--max-minutes", options.minutes),
                flush=True,
            )
    if options.prepare:
        return
    results = []
    for graph, model in zip(graphs, models, strict=True):
        training = Bundle(model).manifest.training
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            # One model ranks on both, so that only the graph differs.
            results.append(
                process.submit(measure, models[-1], graph).result()
                | {"training, ms a step": 1000 * training["seconds"] / training["steps"]}
            )
    save(options.work / "scale.json", dict(zip(SIZES, results, strict=True)))
    small, large = results
    print_table(["Facts", *(f"{size:,}" for size in SIZES)], [[key, small[key], large[key]] for key in large])
    worst_hub = max(large[f"{title} the largest hub, worst ms"] for title in ("from", "through"))
    targets = [
        ("load, s", large["load, s"], -30),
        ("load, GB", large["load, peak MB"] / 1024, -3),
        ("p50 over that at 1 million", large["p50, ms"] / small["p50, ms"], -2),
        ("the largest hub's worst over p50", worst_hub / large["p50, ms"], -10),
        (
            "a new fact is visible, p50 ms",
            max(large[f"add a fact to {title} and rank, p50 ms"] for title in ("any entity", "the hub")),
            -10,
        ),
    ]
    sys.exit(
        int(print_targets([(title, {"10 million": value}, bound) for title, value, bound in targets]) > 0)
    )


if __name__ == "__main__":
    main()
