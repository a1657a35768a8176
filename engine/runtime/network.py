"""The exported model over one graph: its sessions and its tables."""

import logging
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np

from tailrank.engine.arrays import Floats, Ints, owners_of
from tailrank.engine.bundle import Bundle
from tailrank.engine.errors import InputError, SetupError
from tailrank.engine.extract.evidence import Evidence, open_queries
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.extract.features import path_feature_count
from tailrank.engine.extract.tokens import TAIL_CLASS
from tailrank.engine.extract.workspace import Workspace
from tailrank.engine.held import hold
from tailrank.engine.ranking.scorer import CPU_CHUNK_WORK
from tailrank.engine.runtime.layout import FusionWeights, fusion_inputs
from tailrank.engine.runtime.pooling import (
    ROW_STEP,
    UNENCODED,
    Scratch,
    finish_scores,
    make_scratch,
    pooling_kernel,
)
from tailrank.engine.runtime.sessions import Device, Session, gpu_wheel_installed
from tailrank.engine.runtime.tables import Generation, VectorTable

log = logging.getLogger(__name__)

Fusion = Literal["auto", "onnx"]

_CUDA_CHUNK_WORK = 1 << 19
# onnxruntime's arrays for this many rows stay in the CPU's cache.
_ROWS_AT_ONCE = 170 * ROW_STEP
_KEPT_RUNS = 1024


class OnnxNetwork:
    """Runs all of fusion in ONNX, with the tables bound where they lie. This is the route for CUDA."""

    def __init__(self, bundle: Bundle, device: Device, cache_bytes: int) -> None:
        self.device = device
        self.chunk_work = _CUDA_CHUNK_WORK if device == "cuda" else CPU_CHUNK_WORK
        width = bundle.manifest.shape["width"]
        self.paths = VectorTable(
            Session(bundle.read("paths.onnx"), device), 2 * width, cache_bytes // 2, device
        )
        self.contexts = VectorTable(
            Session(bundle.read("contexts.onnx"), device), 4 * width, cache_bytes // 2, device
        )
        self._fusion = Session(bundle.read("fusion.onnx"), device)
        if bundle.manifest.has_prior:
            self._prior = Session(bundle.read("prior.onnx"), device)

    def fuse(self, extractor: Extractor, space: Workspace) -> Floats:
        evidence = space.evidence
        if not space.explain:
            return self.run_fusion(extractor, evidence)[0]
        scores, totals, origins, candidates, pairs = self.run_fusion(extractor, evidence, outputs=5)
        why = space.room.value.why
        why.pair_shares[: len(pairs)] = (pairs / totals[owners_of(evidence.first_pair)]).mean(axis=1)
        for column, weights in enumerate((origins[evidence.candidate_queries], candidates)):
            why.context_shares[: len(scores), column] = (weights / totals).mean(axis=1)
        return scores

    def run_fusion(self, extractor: Extractor, evidence: Evidence, outputs: int = 1) -> list[Floats]:
        """The first outputs of fusion.onnx."""
        (paths, contexts), rows = self._look_up_all(extractor, evidence)
        tables = {"paths": paths.vectors, "contexts": contexts.vectors}
        return self._fusion.run_bound(
            [*tables.items(), *fusion_inputs(evidence, *rows)._asdict().items()], outputs
        )

    def prior(self, extractor: Extractor, entities: Ints, roles: Ints) -> Floats:
        table, rows = self.encode_entities(extractor, entities, TAIL_CLASS)
        answers = extractor.answers(entities, roles)._asdict()
        return self._prior.run_bound(
            [("contexts", table.vectors), ("rows", rows), ("roles", roles), *answers.items()]
        )[0]

    def encode_entities(
        self, extractor: Extractor, entities: Ints, class_token: int
    ) -> tuple[Generation, Ints]:
        """The table that holds these entities' whole contexts, and their rows in it."""
        contexts, keys = extractor.whole_contexts(entities, class_token)
        rows = np.empty_like(keys)
        return self.contexts.look_up(
            keys, rows, len(keys), lambda new: extractor.context_tokens(contexts[new])
        ), rows

    def encode_paths(self, extractor: Extractor, codes: Ints) -> None:
        rows = np.empty_like(codes)
        self.paths.look_up(codes, rows, len(codes), lambda new: extractor.path_tokens(codes[new]))

    def prepare(self, extractor: Extractor, evidence: Evidence) -> bool:
        """Encode what this evidence needs. Returns whether the tables have room to spare for more."""
        self._look_up_all(extractor, evidence)
        return all(2 * len(table) < table.capacity for table in (self.paths, self.contexts))

    def expect_single_queries(self, extractor: Extractor, space: Workspace) -> None:
        """Do now what the first queries in this workspace would have to."""

    def _look_up_all(
        self, extractor: Extractor, evidence: Evidence
    ) -> tuple[tuple[Generation, Generation], tuple[Ints, Ints]]:
        rows = np.empty_like(evidence.path_codes), np.empty_like(evidence.context_keys)
        return self._look_up(extractor, evidence, len(rows[0]), len(rows[1]), *rows), rows

    def _look_up(
        self,
        extractor: Extractor,
        evidence: Evidence,
        paths: int,
        contexts: int,
        path_rows: Ints,
        context_rows: Ints,
    ) -> tuple[Generation, Generation]:
        codes, keys = evidence.path_codes, evidence.context_keys
        return (
            self.paths.look_up(codes, path_rows, paths, lambda new: extractor.path_tokens(codes[new])),
            self.contexts.look_up(
                keys, context_rows, contexts, lambda new: extractor.context_tokens(evidence.contexts[new])
            ),
        )


class KernelNetwork(OnnxNetwork):
    """The faster route on a CPU: a kernel sums the attention, and ONNX runs the network that follows it."""

    def __init__(self, bundle: Bundle, cache_bytes: int) -> None:
        super().__init__(bundle, "cpu", cache_bytes)
        shape = bundle.manifest.shape
        self._sizes = shape["width"], shape["heads"]
        self._pool = pooling_kernel(*self._sizes, shape["enriched"], path_feature_count(bundle.search))
        self._weights = hold(FusionWeights(*Session(bundle.read("roles.onnx"), "cpu").run({})))
        self._read_out = Session(bundle.read("readout.onnx"), "cpu")

    def expect_single_queries(self, extractor: Extractor, space: Workspace) -> None:
        _, run_for = space.scratch or self._equip(space)
        most = min(extractor.search.budget + 1, extractor.entity_count, _KEPT_RUNS * ROW_STEP)
        for start in range(0, most, ROW_STEP):
            run_for(start - start % _ROWS_AT_ONCE, start + ROW_STEP)

    def _equip(self, space: Workspace) -> Any:
        scratch = hold(make_scratch(space.room.value, *self._sizes))
        space.scratch = scratch, lru_cache(_KEPT_RUNS)(partial(_bind_rows, self._read_out, scratch.value))
        return space.scratch

    def fuse(self, extractor: Extractor, space: Workspace) -> Floats:
        scratch, run_for = space.scratch or self._equip(space)
        room, queries, explain = space.room, space.queries, space.explain
        paths, contexts, count = space.paths, queries + space.candidates, UNENCODED
        # One query seldom meets anything new, and is spared two calls. A batch nearly always does.
        if queries == 1:
            count = self._pool(
                self._weights,
                self.paths.kept.shelf,
                self.contexts.kept.shelf,
                room,
                scratch,
                1,
                explain,
                True,
            )
        if count == UNENCODED:
            rows = scratch.value.path_rows, scratch.value.context_rows
            tables = self._look_up(extractor, room.value.evidence, paths, contexts, *rows)
            count = self._pool(
                self._weights, tables[0].shelf, tables[1].shelf, room, scratch, queries, explain, False
            )
        else:
            self.paths.lookups += paths
            self.contexts.lookups += contexts
        self._run_network(run_for, count + -count % ROW_STEP)
        finish_scores(scratch, count, space.candidates)
        found: Floats = scratch.value.scores[: space.candidates]
        return found

    @staticmethod
    def _run_network(run_for: Callable[[int, int], Callable[[], None]], rows: int) -> None:
        for first in range(0, rows, _ROWS_AT_ONCE):
            run_for(first, min(first + _ROWS_AT_ONCE, rows))()


def _bind_rows(read_out: Session, scratch: Scratch, first: int, last: int) -> Callable[[], None]:
    rows = slice(first, last)
    return read_out.prepared(
        {"states": scratch.states[rows], "attended": scratch.attended[rows]}, scratch.outputs[rows]
    )


def open_network(
    bundle: Bundle, extractor: Extractor, device: str, cache_bytes: int, fusion: Fusion
) -> OnnxNetwork:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    if fusion not in ("auto", "onnx"):
        raise InputError(f"fusion must be 'auto' or 'onnx', not {fusion!r}")
    if device == "cuda" or (device == "auto" and gpu_wheel_installed()):
        try:
            return _working_cuda_network(bundle, extractor, cache_bytes)
        except SetupError as error:
            if device == "cuda":
                raise
            log.warning("Using the CPU. %s", error)
    if fusion == "auto":
        if bundle.version > 1:
            return KernelNetwork(bundle, cache_bytes)
        log.warning("This model has format 1, which ranks slowly; `tailrank export` brings it up to date.")
    return OnnxNetwork(bundle, "cpu", cache_bytes)


def _working_cuda_network(bundle: Bundle, extractor: Extractor, cache_bytes: int) -> OnnxNetwork:
    network = OnnxNetwork(bundle, "cuda", cache_bytes)
    first = np.zeros(1, np.int64)
    try:
        # Sessions can open on a GPU that then lacks the memory or the kernels to run them.
        network.fuse(extractor, extractor.fill(open_queries(first, first)))
        if bundle.manifest.has_prior:
            network.prior(extractor, first, first)
    except Exception as error:
        raise SetupError(f"CUDA started but could not run the model: {error}") from None
    return network
