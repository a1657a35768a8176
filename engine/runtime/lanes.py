"""Arithmetic on eight floats at a time. A head is too short for LLVM to vectorise a loop over it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())


def _spread(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


@intrinsic  # type: ignore[untyped-decorator]
def divide(_: Any, values: Any, at: Any, divisor: Any) -> Any:
    """`values.flat[at:][:8] /= divisor`, for a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _pointer(context, builder, values, *arguments[:2])
        builder.store(
            builder.fdiv(builder.load(target, align=4), _spread(builder, arguments[2])), target, align=4
        )

    return types.void(values, types.intp, types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_scaled(_: Any, sums: Any, sums_at: Any, terms: Any, terms_at: Any, scale: Any) -> Any:
    """`sums.flat[sums_at:][:8] += scale * terms.flat[terms_at:][:8]`, for contiguous arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _pointer(context, builder, sums, *arguments[:2])
        source = builder.load(_pointer(context, builder, terms, *arguments[2:4]), align=4)
        scaled = builder.fmul(source, _spread(builder, arguments[4]), flags=["contract"])
        builder.store(
            builder.fadd(builder.load(target, align=4), scaled, flags=["contract"]), target, align=4
        )

    return types.void(sums, types.intp, terms, types.intp, types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def dot(_: Any, left: Any, left_at: Any, right: Any, right_at: Any) -> Any:
    """`left.flat[left_at:][:8] @ right.flat[right_at:][:8]`, for contiguous arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = builder.fmul(
            builder.load(_pointer(context, builder, left, *arguments[:2]), align=4),
            builder.load(_pointer(context, builder, right, *arguments[2:]), align=4),
        )
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        total = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(total, [ir.FloatType()(-0.0), products], fastmath=["reassoc"])

    return types.float32(left, types.intp, right, types.intp), generate
