"""How kernels are compiled: under which name they are cached, and with no index that counts from the end.

Numba otherwise tests the sign of every index that it cannot prove positive, which is a sixth of a search.
"""

import hashlib
from pathlib import Path
from typing import Any

from numba import config, types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NoPythonSupportedFeatureValidation


def _edition() -> str:
    """Changes with any code that a kernel may hold.

    Numba looks only at a kernel's own file, and fails on what it cached for types that have since changed.
    """
    texts = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    code = b"".join(text for text in texts if b"numba" in text or b"engine.arrays" in text)
    return hashlib.sha256(code + bytes([bool(config.BOUNDSCHECK)])).hexdigest()[:12]


EDITION = _edition()


def _unsigned(index: Any) -> Any:
    if isinstance(index, types.BaseTuple) and all(isinstance(each, types.Integer) for each in index):
        return types.UniTuple(types.uintp, len(index))
    return types.uintp if isinstance(index, types.Integer) else index


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):  # type: ignore[misc]
    _name = "tailrank_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for node, signature in list(state.calltypes.items()):
            # A constant index, such as -1, is another kind of node and keeps its meaning.
            indexes = isinstance(node, ir.SetItem) or (isinstance(node, ir.Expr) and node.op == "getitem")
            if indexes and isinstance(signature.args[0], types.Array):
                array, index, *value = signature.args
                del state.calltypes[node]
                state.calltypes[node] = signature.replace(args=(array, _unsigned(index), *value))
        return True


class Pipeline(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UnsignedIndices, NoPythonSupportedFeatureValidation)
        passes.finalize()
        return [passes]
