"""Clocks, queries and servers that the benchmarks share."""

import json
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from models import COMMAND

from tailrank.engine import Client, Ranker
from tailrank.engine.api import RankingApi
from tailrank.engine.graph.facts import read_facts

Query = tuple[str | None, str, str | None]


def held_out_queries(ranker: Ranker, files: list[Path]) -> list[Query]:
    """Distinct, for heads and for tails, in a seeded order."""
    entities, relations = ranker.graph.entities.texts, ranker.graph.relations.texts
    triples = ranker.graph.number(read_facts(*files))
    queries: dict[Query, None] = {}
    for head, relation, tail in triples[(triples >= 0).all(axis=1)]:
        queries[entities[head], relations[relation], None] = None
        queries[None, relations[relation], entities[tail]] = None
    return random.Random(0).sample(list(queries), len(queries))


def named_queries(ranker: Ranker, origins: np.ndarray, roles: np.ndarray) -> list[Query]:
    entities, relations = ranker.graph.entities.texts, ranker.graph.relations.texts
    return [
        (None, relations[role >> 1], entities[origin])
        if role & 1
        else (entities[origin], relations[role >> 1], None)
        for origin, role in zip(origins.tolist(), roles.tolist(), strict=True)
    ]


def numbered(ranker: Ranker, query: Query) -> tuple[int, int]:
    head, relation, tail = query
    return ranker.graph.entity(head or tail), 2 * ranker.graph.relation(relation) + (head is None)


def write_queries(path: Path, queries: list[Query]) -> Path:
    path.write_text(
        "".join(f"{head or '?'}\t{relation}\t{tail or '?'}\n" for head, relation, tail in queries)
    )
    return path


def seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def asking(api: RankingApi, **options: object) -> Callable[[Query], object]:
    return lambda query: (api.rank_tails if query[0] else api.rank_heads)(
        query[0] or query[2], query[1], **options
    )


def spread_ms(times: list[float]) -> dict[str, float]:
    return {
        "first": 1000 * times[0],
        **{f"p{share}": 1000 * np.percentile(times, share) for share in (50, 95, 99)},
    }


def peak_mb(pid: int) -> float:
    """The most memory that a process has had resident.

    Only Linux keeps that; elsewhere it is the present figure.
    """
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        return psutil.Process(pid).memory_info().rss / 2**20
    return next(
        (int(line.split()[1]) / 1024 for line in status.read_text().splitlines() if line.startswith("VmHWM")),
        0.0,
    )


def run_command(*arguments: object) -> dict[str, float]:
    """A whole `tailrank` command, start-up included."""
    started, peak = time.perf_counter(), 0.0
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak = max(peak, peak_mb(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"tailrank {arguments[0]} failed")
    return {"seconds": time.perf_counter() - started, "peak MB": peak}


@contextmanager
def served(model: Path, graph: Path, *options: object) -> Iterator[tuple[Client, int]]:
    """A client of a server on one thread, and that server's process id."""
    arguments = [
        *COMMAND,
        "serve",
        model,
        "--graph",
        graph,
        "--port",
        "0",
        "--threads",
        "1",
        "--device",
        "cpu",
        *options,
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            with Client(process.stdout.readline().split()[-1]) as client:
                client.describe()  # connects
                yield client, process.pid
        finally:
            process.terminate()


def save(path: Path, results: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=2, default=float))


def print_table(headings: list[str], rows: list[list[object]]) -> None:
    """As Markdown, with three figures to a number."""

    def cell(value: object) -> str:
        if isinstance(value, float | np.floating):
            return (
                f"{value:,.0f}"
                if abs(value) >= 100
                else f"{value:#.3g}"
                if abs(value) >= 1
                else f"{value:.3f}"
            )
        return "" if value is None else str(value)

    print("", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", sep="\n")
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)
