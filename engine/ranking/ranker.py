"""Ranking in this process."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar

import numpy as np

from tailrank.engine.api import Direction, Fact, Options, Query, RankingApi
from tailrank.engine.arrays import Floats, Ints, offsets_of
from tailrank.engine.bundle import Bundle
from tailrank.engine.errors import InputError
from tailrank.engine.extract.evidence import Queries
from tailrank.engine.extract.extractor import Extractor, listed_queries, open_queries
from tailrank.engine.files.rows import FilePath
from tailrank.engine.graph.adjacency import both_directions, known_answers
from tailrank.engine.graph.facts import Facts, read_facts
from tailrank.engine.graph.names import Names
from tailrank.engine.graph.served import ServedGraph
from tailrank.engine.ranking.explain import explain_answers
from tailrank.engine.ranking.numbering import number_candidates, number_facts, number_queries, number_query
from tailrank.engine.ranking.scorer import Scorer
from tailrank.engine.ranking.top import Top, make_shortlist, select_top
from tailrank.engine.results import Description, Explanation, Ranking, Rankings, make_candidates
from tailrank.engine.runtime.network import Fusion, open_network

DEFAULT_CACHE_MB = 256
_SHORTLIST_DEPTH = 512
_WARMING_QUERIES = 4096
_WARMING_EDGES = 1 << 22

Result = TypeVar("Result")


class Ranker(RankingApi):
    """A model over a graph. Any number of threads may call one ranker.

    ranker = Ranker.load("model", "facts.tsv")
    """

    def __init__(
        self, bundle: Bundle, graph: ServedGraph, device: str, threads: int, cache_mb: float, fusion: Fusion
    ) -> None:
        """Use `Ranker.load`."""
        manifest = self.manifest = bundle.manifest
        self.search = bundle.search
        self.graph = graph
        extractor = Extractor(graph.adjacency, self.search)
        self.network = open_network(bundle, extractor, device, int(cache_mb * 2**20), fusion)
        self.scorer = Scorer(
            extractor, self.network, manifest.reflexive_flags(), manifest.has_prior, self.network.chunk_work
        )
        self._open_list = self.scorer.open_list()
        self._shortlist = make_shortlist(self.scorer, np.arange(self.search.roles), _SHORTLIST_DEPTH)
        self._pool = ThreadPoolExecutor(threads, "tailrank") if threads > 1 else None

    @classmethod
    def load(
        cls,
        model: FilePath,
        facts: FilePath | Facts,
        device: Literal["auto", "cpu", "cuda"] | str = "auto",
        threads: int = 1,
        *,
        cache_mb: float = DEFAULT_CACHE_MB,
        fusion: Fusion = "auto",
        warm: bool = True,
    ) -> "Ranker":
        """Open a model folder over a file of facts, whose entities may all be new to the model.

        `device="auto"` takes CUDA when it works; `"cuda"` fails when it does not. `threads` share the work
        of a batch. `cache_mb` bounds the tables of encoded paths and contexts, which `warm` fills now rather
        than during the first queries. `fusion="onnx"` takes CUDA's route on the CPU too.
        """
        if not isinstance(threads, int) or threads < 1:
            raise InputError(f"threads must be a whole number from 1, not {threads!r}")
        if not 0 < cache_mb < 2**20:
            raise InputError(f"cache_mb must be above 0 and below 1,048,576, not {cache_mb!r}")
        bundle = Bundle(model)
        facts = facts if isinstance(facts, Facts) else read_facts(facts)
        graph = ServedGraph.of(facts, Names("relation", bundle.manifest.relations))
        ranker = cls(bundle, graph, device, threads, cache_mb, fusion)
        if warm:
            ranker._warm()
        return ranker

    def describe(self) -> Description:
        return Description(
            model_id=self.manifest.model_id,
            preset=self.manifest.preset,
            device=self.network.device,
            entities=len(self.graph.entities),
            facts=self.graph.fact_count,
            relations=list(self.manifest.relations),
            unknown_relations=dict(self.graph.unknown_relations),
            hops=self.search.hops,
            budget=self.search.budget,
        )

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown()

    def _warm(self) -> None:
        """Encode the paths of a sample of the queries that the graph answers, and load every kernel."""
        graph = self.graph.adjacency
        count = min(len(graph.run_roles), _WARMING_QUERIES, _WARMING_EDGES // self.search.budget)
        runs = np.linspace(0, len(graph.run_roles) - 1, count, dtype=np.int64)
        origins, roles = (
            np.searchsorted(graph.first_run, runs, "right") - 1,
            graph.run_roles[runs].astype(np.int64),
        )
        for chunk in self.scorer.chunks(np.zeros(count, np.int64)):
            if not self.network.prepare(
                self.scorer.extractor.evidence(open_queries(origins[chunk], roles[chunk]))
            ):
                break
        self.rank_tails(
            self.graph.entities.texts[0], self.graph.relations.texts[0], include_known=True, explain=True
        )

    def _rank_one(self, query: Query, options: Options) -> Ranking:
        origin, role = number_query(self.graph, query)
        origins, roles = np.array([origin]), np.array([role])
        top = self._top(origins, roles, [number_candidates(self.graph, options.candidates)], options)
        explanations = self._explain(origins, roles, top) if options.explain else []
        candidates = make_candidates(self.graph.entities.texts, *top[1:-1], explanations)
        return Ranking(candidates, top.cut.item(0))

    def _rank_many(self, queries: list[Query], options: Options, keep_going: bool) -> Rankings:
        shared = number_candidates(self.graph, options.candidates)
        places, origins, roles, lists, errors = number_queries(self.graph, queries, shared, keep_going)
        sizes = np.array([len(self._open_list if listed is None else listed) for listed in lists], np.int64)
        chunks = self.scorer.chunks(sizes) or [slice(0)]
        parts = self._map(
            lambda chunk: self._top(origins[chunk], roles[chunk], lists[chunk], options), chunks
        )
        top = Top(*map(np.concatenate, zip(*parts, strict=True)))
        counts, cut = np.zeros(len(queries), np.int64), np.zeros(len(queries), np.bool_)
        counts[places], cut[places] = top.counts, top.cut
        explanations = self._explain(origins, roles, top) if options.explain else []
        return Rankings(self.graph.entities.texts, offsets_of(counts), *top[1:-1], cut, explanations, errors)

    def _score(self, facts: list[Fact], direction: Direction) -> Floats:
        edges = both_directions(number_facts(self.graph, facts)).reshape(2, -1, 3)
        edges = edges[{"tail": [0], "head": [1], "both": [0, 1]}[direction]]
        if not facts:
            return np.empty(0, np.float32)
        # Facts that share an origin and a role share one search.
        distinct, places = np.unique(edges.reshape(-1, 3), axis=0, return_inverse=True)
        starts = np.flatnonzero(np.diff(distinct[:, :2], axis=0, prepend=-1).any(axis=1))
        origins, roles = distinct[starts, :2].T.copy()
        lists = np.split(distinct[:, 2], starts[1:])
        parts = self._map(
            lambda chunk: self.scorer.score(listed_queries(origins[chunk], roles[chunk], lists[chunk]))[1],
            self.scorer.chunks(np.diff(starts, append=len(distinct))),
        )
        scores: Floats = np.concatenate(list(parts))[places].reshape(-1, len(facts)).mean(axis=0)
        return scores

    def _map(self, work: Callable[[slice], Result], chunks: list[slice]) -> Iterable[Result]:
        return self._pool.map(work, chunks) if self._pool and len(chunks) > 1 else map(work, chunks)

    def _top(self, origins: Ints, roles: Ints, lists: list[Ints | None], options: Options) -> Top:
        queries = self._queries(origins, roles, lists, options.include_known)
        evidence, scores = self.scorer.score(queries)
        shortlist, depth = self._shortlist, max(options.top_k, _SHORTLIST_DEPTH)
        while True:
            top, sure = select_top(
                self.graph.adjacency,
                queries,
                evidence,
                scores,
                shortlist,
                options.top_k,
                options.include_known,
            )
            if sure:
                return top
            depth *= 8
            shortlist = make_shortlist(self.scorer, np.unique(roles), depth)

    def _queries(self, origins: Ints, roles: Ints, lists: list[Ints | None], include_known: bool) -> Queries:
        is_open = [listed is None for listed in lists]
        if self.scorer.has_prior and not include_known and all(is_open):
            return open_queries(origins, roles)
        open_lists = [self._open_list] * len(lists)
        if self.scorer.has_prior and include_known:
            offsets, answers = known_answers(self.graph.adjacency, origins, roles)
            open_lists = np.split(answers, offsets[1:-1])
        filled = [open_lists[query] if listed is None else listed for query, listed in enumerate(lists)]
        return listed_queries(origins, roles, filled)._replace(open=np.array(is_open, np.bool_))

    def _explain(self, origins: Ints, roles: Ints, top: Top) -> list[Explanation]:
        answers = np.split(top.entities, np.cumsum(top.counts)[:-1])
        return [
            explanation
            for origin, role, entities in zip(origins.tolist(), roles.tolist(), answers, strict=False)
            for explanation in explain_answers(self.graph, self.network, origin, role, entities)
        ]
