"""What Prometheus sees of a server. No metric holds a name from the graph."""

from collections.abc import Iterator, Mapping, Sized
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrank.engine.ranking.ranker import Ranker

_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_SIZES = (1, 2, 4, 8, 16, 32, 128, 1024, 8192)


class Metrics(Collector):
    def __init__(self, ranker: Ranker, lanes: Mapping[str, Sized]) -> None:
        self._ranker, self._lanes = ranker, lanes
        self.registry = registry = CollectorRegistry()
        calls = Counter("tailrank_calls", "Calls that ended.", ["method", "code"], registry=registry)
        seconds = Histogram(
            "tailrank_call_seconds",
            "Time in the server, queueing included.",
            ["method"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.batch_size = Histogram(
            "tailrank_batch_size", "Queries ranked together.", buckets=_SIZES, registry=registry
        )
        self._calls, self._seconds = cache(calls.labels), cache(seconds.labels)
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, method: str, code: str, seconds: float) -> None:
        self._calls(method, code).inc()
        self._seconds(method).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        snapshot = self._ranker.snapshot
        graph, network = snapshot.graph, snapshot.network
        yield InfoMetricFamily(
            "tailrank_model", "The model in use.", {"id": snapshot.model_id, "device": network.device}
        )
        yield GaugeMetricFamily("tailrank_graph_facts", "Facts in use.", graph.fact_count)
        yield GaugeMetricFamily("tailrank_graph_entities", "Entities.", graph.entity_count)
        yield GaugeMetricFamily("tailrank_graph_revision", "Changes made to the graph.", graph.revision)
        queued = GaugeMetricFamily("tailrank_queued_calls", "Calls that are waiting.", labels=["lane"])
        for name, lane in self._lanes.items():
            queued.add_metric([name], len(lane))
        lookups = CounterMetricFamily("tailrank_table_lookups", "Vectors asked of a table.", labels=["table"])
        misses = CounterMetricFamily(
            "tailrank_table_misses", "Vectors that had to be encoded.", labels=["table"]
        )
        rows = GaugeMetricFamily("tailrank_table_rows", "Vectors in a table.", labels=["table"])
        for name, table in (("paths", network.paths), ("contexts", network.contexts)):
            for family, value in ((lookups, table.lookups), (misses, table.misses), (rows, len(table))):
                family.add_metric([name], value)
        yield from (queued, lookups, misses, rows)
