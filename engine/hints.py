"""Two things that a kernel knows and the processor cannot guess.

Wrong guesses at branches, and reads that wait on memory behind them, slow the search on dense graphs. So its
loops are short and flat: they `choose` where they would branch, and `prefetch` what the next loop will read.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE_BYTES = 64


def _choose(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other`, which LLVM will not turn into a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = builder.select(*arguments)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    kind = typing.unify_types(types.unliteral(chosen), types.unliteral(other))
    return kind(types.boolean, kind, kind), generate


def _prefetch(_: Any, array: Any, row: Any, skipped: Any) -> Any:
    """Start bringing in the cache line that lies `skipped` bytes into `array[row]`, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        held = context.make_array(array)(context, builder, arguments[0])
        offset = builder.add(builder.mul(arguments[1], builder.extract_value(held.strides, 0)), arguments[2])
        address = builder.gep(builder.bitcast(held.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.intp, types.intp), generate


choose: Any = intrinsic(_choose)
prefetch: Any = intrinsic(_prefetch)
