"""Feeds the torch model from the extractor, encoding each distinct path and context once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailrank.engine.arrays import Floats, Ints
from tailrank.engine.extract.evidence import Evidence
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.extract.tokens import ENTITY, TAIL_CLASS
from tailrank.engine.extract.workspace import Workspace
from tailrank.engine.runtime.layout import FusionInputs, fusion_inputs
from tailrank.training.model import Fused, Report


class ModelInputs(NamedTuple):
    path_tokens: list[Ints]
    context_tokens: list[Ints]
    fusion: FusionInputs[Ints, Floats]


def _distinct_contexts(extractor: Extractor, contexts: Ints, keys: Ints) -> tuple[list[Ints], Ints]:
    """Tokens of the distinct contexts, shortest first, and the row of each given context among them."""
    _, first, rows = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(extractor.context_lengths(contexts[first, ENTITY]), kind="stable")
    return list(extractor.context_tokens(contexts[first[order]])), np.argsort(order)[rows]


def model_inputs(extractor: Extractor, evidence: Evidence) -> ModelInputs:
    codes, path_rows = np.unique(evidence.path_codes, return_inverse=True)
    context_tokens, context_rows = _distinct_contexts(extractor, evidence.contexts, evidence.context_keys)
    fusion = fusion_inputs(evidence, path_rows, context_rows)
    return ModelInputs(list(extractor.path_tokens(codes)), context_tokens, fusion)


def tensors_for(model: Report, *arrays: Ints | Floats) -> list[Tensor]:
    return [torch.from_numpy(array).to(model.roles.own.device) for array in arrays]


def run_model(model: Report, inputs: ModelInputs) -> Fused:
    paths = model.encode_paths(tensors_for(model, *inputs.path_tokens))
    contexts = model.encode_contexts(tensors_for(model, *inputs.context_tokens))
    fused: Fused = model(paths, contexts, FusionInputs(*tensors_for(model, *inputs.fusion)))
    return fused


class TorchNetwork:
    """The engine's `Network` over a torch model in eval mode. It does not explain."""

    chunk_work = 1 << 17

    def __init__(self, model: Report) -> None:
        self.model = model

    @torch.no_grad()
    def fuse(self, extractor: Extractor, space: Workspace) -> Floats:
        return run_model(self.model, model_inputs(extractor, space.evidence)).scores.cpu().numpy()

    @torch.no_grad()
    def prior(self, extractor: Extractor, entities: Ints, roles: Ints) -> Floats:
        tokens, rows = _distinct_contexts(extractor, *extractor.whole_contexts(entities, TAIL_CLASS))
        contexts = self.model.encode_contexts(tensors_for(self.model, *tokens))
        features = extractor.answers(entities, roles)
        return self.model.prior(contexts, *tensors_for(self.model, rows, roles, *features)).cpu().numpy()
