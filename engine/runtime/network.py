"""The exported model over one graph: its sessions and its tables."""

import logging
from typing import Literal, NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, owners_of
from tailrank.engine.bundle import Bundle
from tailrank.engine.errors import InputError, SetupError
from tailrank.engine.extract.evidence import Evidence
from tailrank.engine.extract.extractor import Extractor, open_queries
from tailrank.engine.extract.tokens import TAIL_CLASS
from tailrank.engine.ranking.scorer import CPU_CHUNK_WORK
from tailrank.engine.runtime.layout import Pooled, fusion_inputs
from tailrank.engine.runtime.pooling import RoleWeights, pooling_kernel
from tailrank.engine.runtime.sessions import Device, DeviceArray, Session, gpu_wheel_installed
from tailrank.engine.runtime.tables import VectorTable

log = logging.getLogger(__name__)

Fusion = Literal["auto", "onnx"]

_CUDA_CHUNK_WORK = 1 << 19


class Attention(NamedTuple):
    """Shares of the query token's attention, averaged over heads. The rest is on that token itself."""

    origins: Floats  # (candidates,) on the origin's context
    candidates: Floats  # (candidates,) on the candidate's context
    pairs: Floats  # (pairs,)


class OnnxNetwork:
    """Runs all of fusion in ONNX, with the tables bound where they lie. This is the route for CUDA."""

    def __init__(self, bundle: Bundle, extractor: Extractor, device: Device, cache_bytes: int) -> None:
        self.extractor = extractor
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

    def fuse(self, evidence: Evidence) -> Floats:
        return self._run_fusion(evidence, outputs=1)[0]

    def attention(self, evidence: Evidence) -> Attention:
        _, totals, origins, candidates, pairs = self._run_fusion(evidence, outputs=5)
        return Attention(
            (origins[evidence.candidate_queries] / totals).mean(axis=1),
            (candidates / totals).mean(axis=1),
            (pairs / totals[owners_of(evidence.first_pair)]).mean(axis=1),
        )

    def prior(self, entities: Ints, roles: Ints) -> Floats:
        table, rows = self._context_rows(*self.extractor.whole_contexts(entities, TAIL_CLASS))
        answers = self.extractor.answers(entities, roles)._asdict()
        return self._prior.run_bound(
            [("contexts", table), ("rows", rows), ("roles", roles), *answers.items()]
        )[0]

    def prepare(self, evidence: Evidence) -> bool:
        """Encode what this evidence needs. Returns whether the tables have room to spare for more."""
        self._path_rows(evidence.path_codes)
        self._context_rows(evidence.contexts, evidence.context_keys)
        return all(2 * len(table) < table.capacity for table in (self.paths, self.contexts))

    def _path_rows(self, codes: Ints) -> tuple[DeviceArray, Ints]:
        return self.paths.look_up(codes, lambda new: self.extractor.path_tokens(codes[new]))

    def _context_rows(self, contexts: Ints, keys: Ints) -> tuple[DeviceArray, Ints]:
        return self.contexts.look_up(keys, lambda new: self.extractor.context_tokens(contexts[new]))

    def _run_fusion(self, evidence: Evidence, outputs: int) -> list[Floats]:
        paths, path_rows = self._path_rows(evidence.path_codes)
        contexts, context_rows = self._context_rows(evidence.contexts, evidence.context_keys)
        batch = fusion_inputs(evidence, path_rows, context_rows)
        return self._fusion.run_bound(
            [("paths", paths), ("contexts", contexts), *batch._asdict().items()], outputs
        )


class KernelNetwork(OnnxNetwork):
    """The faster route on a CPU: a kernel sums the attention, and ONNX does what follows it."""

    def __init__(self, bundle: Bundle, extractor: Extractor, cache_bytes: int) -> None:
        super().__init__(bundle, extractor, "cpu", cache_bytes)
        shape = bundle.manifest.shape
        self._pool = pooling_kernel(shape["width"], shape["heads"], shape["enriched"])
        self._roles = RoleWeights(*Session(bundle.read("roles.onnx"), "cpu").run({}))
        self._read_out = Session(bundle.read("readout.onnx"), "cpu")

    def fuse(self, evidence: Evidence) -> Floats:
        paths, path_rows = self._path_rows(evidence.path_codes)
        contexts, context_rows = self._context_rows(evidence.contexts, evidence.context_keys)
        query_states, states, attended, totals, reached = self._pool(
            self._roles, paths.host, contexts.host, path_rows, context_rows, evidence
        )
        queries, features = evidence.candidate_queries, evidence.candidate_features
        pooled = Pooled(evidence.roles, query_states, queries, states, features, attended, totals, reached)
        return self._read_out.run(pooled._asdict())[0]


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
    if fusion == "onnx":
        return OnnxNetwork(bundle, extractor, "cpu", cache_bytes)
    return KernelNetwork(bundle, extractor, cache_bytes)


def _working_cuda_network(bundle: Bundle, extractor: Extractor, cache_bytes: int) -> OnnxNetwork:
    network = OnnxNetwork(bundle, extractor, "cuda", cache_bytes)
    first = np.zeros(1, np.int64)
    try:
        # Sessions can open on a GPU that then lacks the memory or the kernels to run them.
        network.fuse(extractor.evidence(open_queries(first, first)))
        if bundle.manifest.has_prior:
            network.prior(first, first)
    except Exception as error:
        raise SetupError(f"CUDA started but could not run the model: {error}") from None
    return network
