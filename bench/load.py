"""A server under open-loop load up to twice what it can take, and a soak of reads and writes.

Every answer is checked.
"""

import argparse
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import grpc
import numpy as np
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc
from models import add_folder_options, trained_model
from timing import Query, held_out_queries, print_table, save, seconds, served

from tailrank.engine import Client, Ranker
from tailrank.engine.datasets import get_dataset
from tailrank.proto import ranking_pb2 as pb
from tailrank.proto import ranking_pb2_grpc

_LOADS = (0.25, 0.5, 0.75, 1, 1.5, 2)
_QUERIES = 300
_CHANGES = 4
_DEADLINE = 2.0


def agree(found: dict[str, float], expected: dict[str, float]) -> bool:
    """The same entities and scores. One that ties with the last may stand in for it."""
    last = min(expected.values())
    return len(found) == len(expected) and all(
        max(abs(score - expected.get(entity, last)), abs(score - at_its_rank)) <= 1e-4
        for (entity, score), at_its_rank in zip(found.items(), expected.values(), strict=True)
    )


class Traffic:
    """`expected[n]` has each query's answers from a fresh load with change n; the last has no change."""

    def __init__(
        self,
        address: str,
        server: psutil.Process,
        queries: list[Query],
        expected: list[list[dict]],
        explain: bool,
    ) -> None:
        channel = grpc.insecure_channel(address)
        stub, self._expected = ranking_pb2_grpc.RankingStub(channel), expected
        self._processes = {"server": server, "sender": psutil.Process()}
        self._health = health_pb2_grpc.HealthStub(channel)
        self._calls = [
            (stub.RankTails, pb.RankTailsRequest(head=head, relation=relation, explain=explain))
            if head
            else (stub.RankHeads, pb.RankHeadsRequest(tail=tail, relation=relation, explain=explain))
            for head, relation, tail in queries
        ]

    def _send(
        self, number: int, due: float, outcomes: Counter, times: list[float], done: threading.Semaphore
    ) -> None:
        def check(future: grpc.Future) -> None:
            outcome = future.code().name
            if outcome == "OK":
                times.append(time.perf_counter() - due)
                response = future.result()
                expected = self._expected[response.revision // 2 % _CHANGES if response.revision % 2 else -1]
                found = {each.entity: each.score for each in response.candidates}
                outcome = outcome if agree(found, expected[number % len(self._calls)]) else "WRONG"
            outcomes[outcome] += 1
            done.release()

        method, request = self._calls[number % len(self._calls)]
        method.future(request, timeout=_DEADLINE).add_done_callback(check)

    def saturation(self, duration: float) -> float:
        """Answers a second when 64 calls are always in flight."""
        times, room, started = [], threading.Semaphore(64), time.perf_counter()
        numbers = count()
        while room.acquire() and time.perf_counter() - started < duration:
            self._send(next(numbers), 0, Counter(), times, room)
        return len(times) / duration

    def open_loop(self, rate: float, duration: float) -> dict[str, float]:
        """Calls are sent at random times, whatever has come back. Latency counts from when one was due."""
        outcomes, times, done, health = Counter(), [], threading.Semaphore(0), []
        started, finished = time.perf_counter(), threading.Event()

        def check_health() -> None:
            while not finished.wait(0.2):
                try:
                    health.append(
                        seconds(self._health.Check, health_pb2.HealthCheckRequest(), timeout=_DEADLINE)
                    )
                except grpc.RpcError:
                    outcomes["HEALTH FAILED"] += 1

        for process in self._processes.values():
            process.cpu_percent()
        checker = threading.Thread(target=check_health)
        checker.start()
        dues = started + np.sort(np.random.default_rng(0).uniform(0, duration, round(rate * duration)))
        for number, due in enumerate(dues.tolist()):
            if (pause := due - time.perf_counter()) > 0:
                time.sleep(pause)
            self._send(number, due, outcomes, times, done)
        sending = time.perf_counter() - started
        cores = {f"{name}'s cores": process.cpu_percent() / 100 for name, process in self._processes.items()}
        for _ in dues:
            done.acquire()
        finished.set()
        checker.join()
        return {
            "sent/s": len(dues) / sending,
            "answered/s": outcomes.pop("OK", 0) / sending,
            "refused/s": outcomes.pop("RESOURCE_EXHAUSTED", 0) / sending,
            "cancelled/s": outcomes.pop("CANCELLED", 0) / sending,
            "p50 ms": 1000 * np.median(times),
            "p99 ms": 1000 * np.percentile(times, 99),
            "slowest health check, ms": 1000 * max(health, default=np.inf),
            **cores,
            "wrong": outcomes.pop("WRONG", 0),
            "other failures": outcomes.total(),
        }


def soak(
    client: Client, traffic: Traffic, changes: list[list], rate: float, minutes: float, memory: object
) -> list[dict[str, float]]:
    stop, times = threading.Event(), []

    def write() -> None:
        for number in count():
            for change in (client.add_facts, client.remove_facts):
                times.append(seconds(change, changes[number % _CHANGES]))
                time.sleep(0.04)
            if stop.is_set():
                return

    writer, rows = ThreadPoolExecutor(1).submit(write), []
    try:
        for _ in range(5):
            times.clear()
            row = traffic.open_loop(rate, 12 * minutes)
            rows.append(
                row
                | {
                    "writes": len(times),
                    "write p50 ms": 1000 * np.median(times),
                    "memory over warm": memory(),
                }
            )
    finally:
        stop.set()
        writer.result()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="ilpc_large")
    parser.add_argument("--seconds", type=float, default=6, help="at each load; 0 skips the curve")
    parser.add_argument("--soak-minutes", type=float, default=10)
    parser.add_argument("--soak-rate", type=float, default=200, help="reads a second")
    parser.add_argument(
        "--explain", action="store_true", help="ask for explanations, which makes each call heavier"
    )
    add_folder_options(parser)
    options = parser.parse_args()
    dataset = get_dataset(options.dataset, options.data)
    model = trained_model(options.work, options.dataset, dataset)
    queries = held_out_queries(Ranker.load(model, dataset.graph, warm=False), [dataset.test_queries])[
        :_QUERIES
    ]
    facts = [tuple(line.split("\t")) for line in Path(dataset.graph).read_text().splitlines()]
    # Each change gives some of the queries' own entities an answer that is new to the graph.
    changes = [
        [
            (head or f"new {part}", relation, tail or f"new {part}")
            for head, relation, tail in queries[part::30]
        ]
        for part in range(_CHANGES)
    ]
    expected = [
        [
            {each.entity: each.score for each in ranking.candidates}
            for ranking in Ranker.load(model, facts + change, warm=False).rank_batch(queries)
        ]
        for change in [*changes, []]
    ]

    with (
        tempfile.TemporaryDirectory(dir=options.work) as state,
        served(model, dataset.graph, "--state", state) as (client, pid),
    ):
        server, results = psutil.Process(pid), {}
        traffic = Traffic(client.address, server, queries, expected, options.explain)
        saturation = traffic.saturation(4)
        warm = server.memory_info().rss

        def memory() -> float:
            return server.memory_info().rss / warm

        print(f"Saturation: {saturation:,.0f} answers a second. Warm memory: {warm / 2**20:,.0f} MB.")
        if options.seconds:
            results["Load"] = {
                f"{load}x": traffic.open_loop(load * saturation, options.seconds)
                | {"memory over warm": memory()}
                for load in _LOADS
            }
        if options.soak_minutes:
            rows = soak(client, traffic, changes, options.soak_rate, options.soak_minutes, memory)
            results["To minute"] = {
                f"{options.soak_minutes * fifth / 5:g}": row for fifth, row in enumerate(rows, 1)
            }
        client.describe()
    for title, rows in results.items():
        save(options.work / f"{'load' if title == 'Load' else 'soak'}.json", rows)
        print_table(
            [title, *next(iter(rows.values()))], [[name, *row.values()] for name, row in rows.items()]
        )
    rows = [row for table in results.values() for row in table.values()]
    faults = [row["wrong"] or row["other failures"] or row["memory over warm"] > 1.1 for row in rows]
    faults += [row["refused/s"] + row["cancelled/s"] for row in rows if row["sent/s"] < 0.6 * saturation]
    sys.exit(int(any(faults)))


if __name__ == "__main__":
    main()
