"""Times the exact top 10 of all entities beside baselines and peers, in one interleaved run on one thread.

Every timed pass has a freshly loaded ranker or server, and asks each distinct held-out query once.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import torch
from accuracy import result_of
from against_ultra import compare
from baselines import StraightforwardReport, WholeGraphNetwork
from grpc_health.v1 import health_pb2, health_pb2_grpc
from models import add_folder_options, trained_model
from peers import PyClause, Ultra, has_pyclause, has_ultra, mined_rules
from plot import draw
from stages import floor, machine_limits, scoring_seconds, stage_times
from targets import check_targets, print_figures
from timing import (
    Query,
    asking,
    held_out_queries,
    named_queries,
    numbered,
    peak_mb,
    run_command,
    save,
    seconds,
    served,
    spread_ms,
    write_queries,
)

from tailrank.engine import Ranker, SetupError
from tailrank.engine.api import RankingApi
from tailrank.engine.datasets import GRAIL, Dataset, get_dataset
from tailrank.engine.graph.adjacency import triples_of

GRAPHS = ["WN18RR_v1", "fb237_v1", "WN18RR_v4", "fb237_v4", "ilpc_small", "ilpc_large"]
_SHOWN_GRAPH = "fb237_v4"
_SINGLE_CALLS = 1000
_BATCH_QUERIES = 5000
_ROUNDS = 5
_SECONDS_A_TURN = 0.4
_MOST_BATCHES = 7
_SECONDS_OF_BATCHES = 2


def interleaved(
    routes: dict[str, Callable[[Query], object]], queries: list[Query]
) -> dict[str, dict[str, float]]:
    """The routes take turns on the same queries. A slow one answers only the first few of each turn."""
    times = defaultdict(list)
    for turn in np.array_split(np.arange(min(len(queries), _SINGLE_CALLS)), _ROUNDS):
        for name, ask in routes.items():
            spent = 0.0
            for place in turn:
                times[name].append(seconds(ask, queries[place]))
                if (spent := spent + times[name][-1]) > _SECONDS_A_TURN:
                    break
    return {name: spread_ms(each) | {"mean": 1000 * np.mean(each)} for name, each in times.items()}


def reading(api: RankingApi, **options: object) -> Callable[[list[Query]], object]:
    """A batch whose answers end as Python objects, as PyClause's do."""

    def ask(queries: list[Query]) -> object:
        found = api.rank_batch(queries, **options)
        return (
            list(map(found.names.__getitem__, found.entities.tolist())),
            found.scores.tolist(),
            found.explanations[:],
        )

    return ask


def reading_in_turn(api: RankingApi, **options: object) -> Callable[[list[Query]], object]:
    """A batch whose rankings are each made, and then let go."""
    return lambda queries: deque(api.rank_batch(queries, **options), 0)


def rule_engines(
    options: argparse.Namespace, name: str, dataset: Dataset
) -> tuple[list[PyClause], float | None]:
    """PyClause with each rule set, and the better MRR."""
    if not has_pyclause():
        return [], None
    engines = [PyClause(dataset.graph, rules) for rules in mined_rules(options.work, name, dataset)]
    file = options.work / f"pyclause-{name}.json"
    if not file.exists():
        graph, validation, test = (
            [tuple(line.split("\t")) for line in each.read_text().splitlines()] for each in dataset[2:]
        )
        asked = validation + test if name in GRAIL else test
        entities = len({entity for fact in graph for entity in fact[::2]})
        save(file, max(engine.mrr(asked, {*validation, *test}, entities) for engine in engines))
    return engines, json.loads(file.read_text())


def measure(options: argparse.Namespace, name: str, limits: dict[str, float]) -> dict[str, object]:
    dataset = get_dataset(name, options.data)
    models = {preset: trained_model(options.work, name, dataset, preset) for preset in ("default", "fast")}

    def load(preset: str = "default", device: str = "cpu", **settings: object) -> Ranker:
        return Ranker.load(models[preset], dataset.graph, device, **settings)

    ranker = load()
    queries = held_out_queries(ranker, [dataset.validation_queries, dataset.test_queries])
    engines, rule_mrr = rule_engines(options, name, dataset)
    queries = [query for query in queries if all(query[1] in engine.relations for engine in engines)][
        :_BATCH_QUERIES
    ]
    numbers = {query: numbered(ranker, query) for query in queries}
    sizes = triples_of(ranker.graph.adjacency), len(ranker.graph.entities), 2 * len(ranker.graph.relations)
    fifty = random.Random(0).sample(range(sizes[1]), 50)
    network = WholeGraphNetwork(*sizes)
    network.top(0, 0)
    routes = {
        "default": asking(load()),
        "default, cold tables": asking(load(warm=False)),
        "default, 50 candidates": asking(
            load(), candidates=[ranker.graph.entities.texts[each] for each in fifty]
        ),
        "default, explained": asking(load(), explain=True),
        "fast": asking(load("fast")),
        "stand-in network": lambda query: network.top(*numbers[query]),
        **{f"PyClause {place}": engine.ask for place, engine in enumerate(engines)},
    }
    if name in GRAIL:
        plain = StraightforwardReport(*sizes)
        routes["straightforward REPORT"] = lambda query: plain.scores(*numbers[query], fifty)
    if has_ultra():
        ultra = Ultra(*sizes)
        # Its vectors for each relation are left out of its time, so it is asked one relation for all origins.
        ultra.top(*numbers[queries[0]])
        routes["ULTRA"] = lambda query: ultra.top(numbers[query][0], numbers[queries[0]][1])

    with (
        served(models["default"], dataset.graph) as (client, _),
        grpc.insecure_channel(client.address) as channel,
    ):
        # With a deadline, as every call of `Client` has.
        check = partial(
            health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest(), timeout=300
        )
        check()
        single = interleaved(
            routes | {"gRPC": asking(client), "gRPC, empty call": lambda _: check()}, queries
        )

    # The first calls of each turn above find the CPU's caches full of another route's data, and so set p99.
    ask = asking(load())
    single["default, alone"] = spread_ms([seconds(ask, query) for query in queries[:_SINGLE_CALLS]])

    batches = {
        "default": lambda: reading(load()),
        "default, explained": lambda: reading(load(), explain=True),
        "default, explained, not kept": lambda: reading_in_turn(load(), explain=True),
        "default, 2 threads": lambda: reading(load(threads=2)),
        "fast": lambda: reading(load("fast")),
        **{f"PyClause {place}": lambda engine=engine: engine.ask_all for place, engine in enumerate(engines)},
    }
    try:
        load(device="cuda")
        batches |= {
            "CUDA": lambda: reading(load(device="cuda")),
            "CUDA, 2 threads": lambda: reading(load(device="cuda", threads=2)),
        }
        scoring = {device: scoring_seconds(load(device=device), queries) for device in ("cpu", "cuda")}
    except SetupError:
        scoring = None
    times = defaultdict(list)
    for _ in range(_MOST_BATCHES):
        for route, make in batches.items():
            if sum(times[route]) < _SECONDS_OF_BATCHES:
                times[route].append(seconds(make(), queries))
    for route, read in (
        ("gRPC", reading),
        ("gRPC, explained", partial(reading, explain=True)),
        ("gRPC, explained, not kept", partial(reading_in_turn, explain=True)),
    ):
        with served(models["default"], dataset.graph) as (client, _):
            times[route].append(seconds(read(client), queries))
    batch = {route: len(queries) / median(each) for route, each in times.items()}
    batch["stand-in network"] = 1000 / single["stand-in network"]["p50"]
    if has_ultra():
        origins, role = [numbers[query][0] for query in queries[:8]], numbers[queries[0]][1]
        together = min(seconds(ultra.batch_scores, origins, role) for _ in range(2)) / len(origins)
        batch["ULTRA"] = 1 / min(together, single["ULTRA"]["p50"] / 1000)
    if engines:
        # Each figure is that of the rule set which does better on it.
        single["PyClause"] = min(
            (single.pop(f"PyClause {place}") for place in range(len(engines))), key=lambda each: each["p50"]
        )
        batch["PyClause"] = max(batch.pop(f"PyClause {place}") for place in range(len(engines)))

    head, relation, _ = next(query for query in queries if query[0])
    first = "rank", models["default"], "--graph", dataset.graph, "--head", head, "--relation", relation
    mrr = {
        preset: result_of(
            argparse.Namespace(**vars(options), preset=preset, threads=2, minutes=None), name, 0
        )["full"]["mrr"]
        for preset in models
    }
    if has_ultra() and name == _SHOWN_GRAPH:
        mrr["ULTRA"] = compare(options, name)["ULTRA"]
    return {
        "entities": sizes[1],
        "queries": len(queries),
        "mrr": mrr | {"PyClause": rule_mrr},
        "single ms": single,
        "batch queries/s": batch,
        "stages us": {
            kind: stage_times(load(), queries[:_SINGLE_CALLS], kind == "batch")
            for kind in ("single", "batch")
        },
        "work": floor(ranker, queries[:_SINGLE_CALLS], limits),
        "scoring seconds": scoring,
        "load seconds": seconds(load),
        "tailrank rank": run_command(*first),
        "long run": long_run(models["default"], dataset.graph) if name == _SHOWN_GRAPH else None,
    }


def long_run(model: Path, graph: Path) -> dict[str, object]:
    """100,000 distinct queries of any entity and relation, through each interface; and 10,000, for memory."""
    ranker = Ranker.load(model, graph, "cpu")
    roles = 2 * len(ranker.graph.relations)
    queries = named_queries(
        ranker,
        *np.divmod(
            np.random.default_rng(0).choice(len(ranker.graph.entities) * roles, 100_000, replace=False), roles
        ),
    )
    results = defaultdict(dict, {"Python": {100_000: {"seconds": seconds(ranker.rank_batch, queries)}}})
    results["2 threads"][100_000] = {
        "seconds": seconds(Ranker.load(model, graph, "cpu", 2).rank_batch, queries)
    }
    for count in (10_000, 100_000):
        with served(model, graph) as (client, pid):
            results["gRPC"][count] = {
                "seconds": seconds(client.rank_batch, queries[:count]),
                "peak MB": peak_mb(pid),
            }
        with tempfile.TemporaryDirectory() as folder:
            files = (
                "--queries",
                write_queries(Path(folder, "queries.tsv"), queries[:count]),
                "--out",
                Path(folder, "answers.tsv"),
            )
            results["tailrank batch"][count] = run_command(
                "batch", model, "--graph", graph, *files, "--threads", 1, "--device", "cpu"
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=GRAPHS)
    parser.add_argument("--check", action="store_true", help="exit with status 1 if a target is missed")
    add_folder_options(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)
    limits = machine_limits()
    results = {name: measure(options, name, limits) for name in options.datasets}
    save(options.work / "speed.json", {"machine": limits, "graphs": results})
    print_figures(results)
    missed = check_targets(results)
    if _SHOWN_GRAPH in results:
        draw(results[_SHOWN_GRAPH], options.work / "speed.svg")
    sys.exit(int(options.check and missed > 0))


if __name__ == "__main__":
    main()
