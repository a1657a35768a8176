"""The torch model as ONNX graphs with dynamic sizes."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tailrank.engine.errors import ModelError
from tailrank.engine.extract.features import CANDIDATE_FEATURES, ENTITY_FEATURES, PAIR_FEATURES
from tailrank.engine.runtime.layout import FusionInputs, FusionWeights
from tailrank.training.model import Fused, Report

# Newer schemas can lack CUDA kernels, and would fall to the CPU.
OPSET = 18
GRAPH_NAMES = ("paths", "contexts", "fusion", "roles", "readout", "prior")
_FUSION_OUTPUTS = tuple(name for name in Fused._fields if name != "priors")


class Input(NamedTuple):
    dtype: torch.dtype
    axes: tuple[str | int, ...]  # a name stands for a dynamic size


def _index(*axes: str | int) -> Input:
    return Input(torch.int64, axes)


def _real(*axes: str | int) -> Input:
    return Input(torch.float32, axes)


class _Part(nn.Module):
    def __init__(self, model: Report, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.model, *inputs)


def _fuse(model: Report, paths: Tensor, contexts: Tensor, *batch: Tensor) -> tuple[Tensor, ...]:
    fused = model(paths, contexts, FusionInputs(*batch))
    return tuple(getattr(fused, name) for name in _FUSION_OUTPUTS)


def export_graphs(model: Report) -> dict[str, bytes]:
    """The content of each ONNX file."""
    width = model.shape.width
    tokens = {"tokens": _index("sequences", "length")}
    tables = {"paths": _real("path_table", 2 * width), "contexts": _real("context_table", 4 * width)}
    batch = FusionInputs(
        roles=_index("queries"),
        origin_rows=_index("queries"),
        path_rows=_index("paths"),
        path_queries=_index("paths"),
        path_features=_real("paths", model.path_features),
        candidate_rows=_index("candidates"),
        candidate_queries=_index("candidates"),
        candidate_features=_real("candidates", CANDIDATE_FEATURES),
        pair_paths=_index("pairs"),
        pair_candidates=_index("pairs"),
        pair_features=_real("pairs", PAIR_FEATURES),
    )
    pooled = {"states": _real("candidates", width), "attended": _real("candidates", width)}
    scan = {
        "contexts": tables["contexts"],
        "rows": _index("entities"),
        "roles": _index("queries"),
        "degrees": _real("entities", 1),
        "cell_roles": _index("cells"),
        "cell_entities": _index("cells"),
        "cell_features": _real("cells", ENTITY_FEATURES),
    }
    parts: dict[str, tuple[Callable[..., Any], dict[str, Input], tuple[str, ...]]] = {
        "paths": (lambda model, tokens: model.encode_paths([tokens]), tokens, ("rows",)),
        "contexts": (lambda model, tokens: model.encode_contexts([tokens]), tokens, ("rows",)),
        "fusion": (
            _fuse,
            tables | batch._asdict(),
            _FUSION_OUTPUTS,
        ),
        "roles": (Report.fusion_weights, {}, FusionWeights._fields),
        "readout": (Report.finish, pooled, ("scores",)),
    }
    if model.shape.enriched:
        parts["prior"] = (Report.prior, scan, ("scores",))
    return {
        f"{name}.onnx": _export(_Part(model, function).eval(), inputs, outputs)
        for name, (function, inputs, outputs) in parts.items()
    }


def _export(part: _Part, inputs: dict[str, Input], outputs: tuple[str, ...]) -> bytes:
    names = sorted({axis for each in inputs.values() for axis in each.axes if isinstance(axis, str)})
    # Sizes of 0 or 1, or equal ones, would be fixed in the graph.
    sizes = {name: 11 + 2 * place for place, name in enumerate(names)}
    dimensions = {name: torch.export.Dim(name) for name in names}
    examples = tuple(
        torch.ones([sizes[axis] if isinstance(axis, str) else axis for axis in axes], dtype=dtype)
        for dtype, axes in inputs.values()
    )
    dynamic = tuple(
        {place: dimensions[axis] for place, axis in enumerate(axes) if isinstance(axis, str)}
        for _, axes in inputs.values()
    )
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            part,
            examples,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=(dynamic,) if inputs else None,
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for argument in proto.graph.input:
        for axis, exported in zip(
            inputs[argument.name].axes, argument.type.tensor_type.shape.dim, strict=True
        ):
            if isinstance(axis, str) and not exported.dim_param:
                raise ModelError(f"export fixed the size of {axis} in {argument.name}")
    # Notes on nodes hold stack traces, with this machine's paths in them.
    for node in proto.graph.node:
        node.ClearField("metadata_props")
    content: bytes = proto.SerializeToString()
    return content


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of torchvision and of its own internals, and users can act on neither."""
    levels = {
        logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnx_ir", "onnxscript"))
    }
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
