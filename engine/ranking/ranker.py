"""Ranking in this process."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from tailrank.engine.api import Batch, Direction, Fact, Options, Query, RankingApi
from tailrank.engine.arrays import Floats
from tailrank.engine.bundle import Bundle, Manifest
from tailrank.engine.errors import InputError
from tailrank.engine.files.columns import Source
from tailrank.engine.files.contents import read_labels, read_types
from tailrank.engine.files.header import Reading
from tailrank.engine.files.rows import FilePath
from tailrank.engine.graph.facts import Facts, read_labelled_facts
from tailrank.engine.graph.served import Annotations, Plan, ServedGraph
from tailrank.engine.graph.state import State
from tailrank.engine.ranking.snapshot import Snapshot
from tailrank.engine.results import Change, Description, Ranking, Rankings
from tailrank.engine.runtime.network import Fusion

DEFAULT_CACHE_MB = 256


class Settings(NamedTuple):
    device: str = "auto"
    threads: int = 1
    cache_mb: float = DEFAULT_CACHE_MB
    fusion: Fusion = "auto"
    warm: bool = True


class Ranker(RankingApi):
    """A model over a graph. Any number of threads may call one ranker.

    ranker = Ranker.load("model", "facts.tsv")
    """

    def __init__(
        self, bundle: Bundle, graph: ServedGraph, settings: Settings, state: State | None = None
    ) -> None:
        """Use `Ranker.load`."""
        self.settings = settings
        self.state = state
        self._writing = threading.Lock()
        snapshot = self._open(bundle, graph)
        # One more on CUDA, so that a chunk is extracted while another waits for the device.
        threads = settings.threads + (snapshot.network.device == "cuda")
        self._pool = ThreadPoolExecutor(threads, "tailrank") if threads > 1 else None
        self.snapshot = self._warmed(snapshot)

    @classmethod
    def load(
        cls,
        model: FilePath,
        facts: Source | Facts,
        device: Literal["auto", "cpu", "cuda"] | str = "auto",
        threads: int = 1,
        *,
        cache_mb: float = DEFAULT_CACHE_MB,
        fusion: Fusion = "auto",
        warm: bool = True,
        labels: Source | Mapping[str, str] | None = None,
        types: Source | Mapping[str, str] | None = None,
        columns: str | Sequence[str] | None = None,
        encoding: str = "utf-8",
        state: FilePath | None = None,
    ) -> "Ranker":
        """Open a model folder over facts, whose entities may all be new to the model.

        `facts` is a file, a list of files, a DataFrame, an Arrow table or a list of tuples. `device="auto"`
        takes CUDA when it works; `"cuda"` fails when it does not. `threads` share the work of a batch.
        `cache_mb` bounds the tables of encoded paths and contexts, which `warm` fills now rather than during
        the first queries. `fusion="onnx"` takes CUDA's route on the CPU too. Changes to the facts are kept
        in the folder `state`, if one is given.
        """
        if not isinstance(threads, int) or threads < 1:
            raise InputError(f"threads must be a whole number from 1, not {threads!r}")
        if not 0 < cache_mb < 2**20:
            raise InputError(f"cache_mb must be above 0 and below 1,048,576, not {cache_mb!r}")
        bundle, reading = Bundle(model), Reading.of(columns, encoding)
        annotations = Annotations(read_labels(labels, encoding), read_types(types, encoding))
        with ExitStack() as on_failure:
            kept = None if state is None else State(state)
            if kept:
                on_failure.callback(kept.close)
            current = read_labelled_facts(facts, reading, annotations.labels)
            current, revision = kept.resume(current) if kept else (current, 0)
            graph = ServedGraph.of(current, bundle.manifest.relations, annotations, revision)
            del current
            ranker = cls(bundle, graph, Settings(device, threads, cache_mb, fusion, warm), kept)
            on_failure.pop_all()
        return ranker

    @property
    def graph(self) -> ServedGraph:
        return self.snapshot.graph

    @property
    def manifest(self) -> Manifest:
        return self.snapshot.bundle.manifest

    def describe(self) -> Description:
        return self.snapshot.describe()

    def swap_model(self, model: FilePath | None = None) -> Description:
        """Go on with another model, or with what its own folder holds now. If that fails, nothing changes.

        Queries are answered meanwhile; changes to the facts wait.
        """
        with self._writing:
            bundle, old = Bundle(self.snapshot.bundle.folder if model is None else model), self.graph
            graph = ServedGraph.of(old.facts(), bundle.manifest.relations, old.annotations, old.revision)
            self.snapshot = self._warmed(self._open(bundle, graph))
            return self.describe()

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown()
        with self._writing:
            if self.state:
                self.state.close()

    def spread(self, work: Callable[[slice], Any], chunks: list[slice]) -> Iterable[Any]:
        """`map`, on this ranker's threads."""
        return self._pool.map(work, chunks) if self._pool and len(chunks) > 1 else map(work, chunks)

    def _open(self, bundle: Bundle, graph: ServedGraph) -> Snapshot:
        device, threads, cache_mb, fusion, _ = self.settings
        return Snapshot.open(bundle, graph, device, threads, cache_mb, fusion)

    def _warmed(self, snapshot: Snapshot) -> Snapshot:
        if not self.settings.warm:
            return snapshot
        if self.state:
            # A change of nothing loads the kernels, so that the first real one is quick.
            graph = snapshot.graph
            following, touched = graph.after(Plan(np.empty((0, 3), np.int64), []), present=True)
            answerer = snapshot.answerer.after(following.adjacency, touched)
            snapshot = replace(snapshot, graph=replace(following, revision=graph.revision), answerer=answerer)
        snapshot.warm(self.spread)
        return snapshot

    def _rank_one(self, query: Query, options: Options) -> Ranking:
        return self.snapshot.rank_one(query, options)

    def _rank_many(self, batch: Batch, options: Options, keep_going: bool) -> Rankings:
        return self.snapshot.rank_many(batch, options, keep_going, self.spread)

    def _score(self, facts: list[Fact], direction: Direction) -> Floats:
        return self.snapshot.score(facts, direction, self.spread)

    def _change(self, facts: list[Fact], present: bool) -> Change:
        with self._writing:
            old = self.snapshot
            plan = old.graph.plan(facts, present)
            if len(plan.triples):
                graph, touched = old.graph.after(plan, present)
                new = replace(old, graph=graph, answerer=old.answerer.after(graph.adjacency, touched))
                if self.state:
                    self.state.flip(old.graph.named(plan), graph.revision)
                for name in plan.new_names:
                    graph.entities.append(name)
                self.snapshot = new
            return Change(len(plan.triples), self.graph.revision, old.model_id)
