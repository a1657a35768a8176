"""Short vectors of floats for kernels.

LLVM keeps them in registers, which it will not do for a loop over a head.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FLAGS = ("contract", "nsz", "arcp")


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _floats(kind.count))


def _floats(count: int) -> Any:
    return ir.VectorType(ir.FloatType(), count)


def _integers(count: int) -> Any:
    return ir.VectorType(cgutils.int32_t, count)


def _shuffle(builder: Any, vector: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, _integers(len(places))(places))


def _pointer(context: Any, builder: Any, kind: Any, arguments: Any, count: int) -> Any:
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(
        context, builder, kind, array, arguments[1:3], boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(first, _floats(count).as_pointer())


def _literal(define: Callable[..., Any]) -> Any:
    """An intrinsic whose counts are known when it is compiled."""
    return intrinsic(prefer_literal=True)(define)


@_literal
def load(_: Any, table: Any, row: Any, column: Any, count: Any) -> Any:
    """`table[row, column:][:count]` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, table, arguments, count.literal_value), align=4)

    return Lanes(count.literal_value)(table, types.intp, types.intp, count), generate


@_literal
def store(_: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, table, arguments, lanes.count), align=4)

    return types.void(table, types.intp, types.intp, lanes), generate


def _widen(builder: Any, value: Any, count: int) -> Any:
    if not isinstance(value.type, ir.VectorType):
        value = builder.insert_element(_floats(1)(ir.Undefined), value, cgutils.int32_t(0))
    return _shuffle(builder, value, [place * value.type.count // count for place in range(count)])


def _define(symbol: Any, instruction: str) -> None:
    """A scalar, or each lane of the shorter side, is repeated to fit: a head's weight scales its columns."""

    @_literal
    def combine(_: Any, left: Any, right: Any) -> Any:
        kinds = [kind if isinstance(kind, Lanes) else types.float32 for kind in (left, right)]
        count = max(kind.count for kind in kinds if isinstance(kind, Lanes))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(
                *(_widen(builder, each, count) for each in arguments), flags=_FLAGS
            )

        return Lanes(count)(*kinds), generate

    @overload(symbol, jit_options={"forceinline": True})
    def choose(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: combine(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _fold(builder: Any, vector: Any, count: int) -> Any:
    while (size := vector.type.count) > count:
        group = size // count
        firsts = [place for place in range(size) if place % group < group // 2]
        halves = (_shuffle(builder, vector, [place + shift for place in firsts]) for shift in (0, group // 2))
        vector = builder.fadd(*halves, flags=_FLAGS)
    return vector


@_literal
def fold(_: Any, lanes: Any, count: Any) -> Any:
    """The sums of `count` equal stretches, each a power of two long."""
    return Lanes(count.literal_value)(lanes, count), lambda _, builder, __, arguments: _fold(
        builder, arguments[0], count.literal_value
    )


@_literal
def total(_: Any, lanes: Any) -> Any:
    return types.float32(lanes), lambda _, builder, __, arguments: builder.extract_element(
        _fold(builder, arguments[0], 1), cgutils.int32_t(0)
    )


@_literal
def lane(_: Any, lanes: Any, place: Any) -> Any:
    return types.float32(lanes, types.intp), lambda _, builder, __, arguments: builder.extract_element(
        *arguments
    )


def _polynomial(builder: Any, at: Any, coefficients: list[float]) -> Any:
    value = at.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = builder.fadd(builder.fmul(value, at, flags=_FLAGS), at.type(coefficient), flags=_FLAGS)
    return value


@_literal
def clamped_exp(_: Any, lanes: Any, limit: Any) -> Any:
    """`exp(clip(lanes, -limit, limit))`, to a few parts in ten million. The limit must be below 87."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, high = arguments[0], _widen(builder, arguments[1], lanes.count)
        floats, integers = value.type, _integers(lanes.count)
        for comparison, bound in ((">", high), ("<", builder.fneg(high))):
            value = builder.select(builder.fcmp_ordered(comparison, value, bound), bound, value)
        # Adding this rounds to a whole number, and leaves that number in the low bits.
        shifted = builder.fadd(builder.fmul(value, floats(1.4426950408889634)), floats(1.5 * 2**23))
        whole = builder.fsub(shifted, floats(1.5 * 2**23))
        rest = builder.fsub(
            value, builder.fmul(whole, floats(0.6931471805599453), flags=_FLAGS), flags=_FLAGS
        )
        exponent = builder.shl(builder.add(builder.bitcast(shifted, integers), integers(127)), integers(23))
        series = _polynomial(builder, rest, [1.0, 1.0, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720])
        return builder.fmul(series, builder.bitcast(exponent, floats))

    return lanes(lanes, types.float32), generate


@_literal
def log(_: Any, lanes: Any) -> Any:
    """The logarithm of positive, normal numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, integers = arguments[0].type, _integers(lanes.count)
        bits = builder.bitcast(arguments[0], integers)
        # Split off a power of two, so that the rest lies within a factor of the square root of 2 from 1.
        power = builder.ashr(builder.sub(bits, integers(0x3F3504F3)), integers(23))
        rest = builder.bitcast(builder.sub(bits, builder.shl(power, integers(23))), floats)
        ratio = builder.fdiv(builder.fsub(rest, floats(1.0)), builder.fadd(rest, floats(1.0)))
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2.0, 2 / 3, 2 / 5, 2 / 7])
        return builder.fadd(
            builder.fmul(series, ratio),
            builder.fmul(builder.sitofp(power, floats), floats(0.6931471805599453)),
        )

    return lanes(lanes), generate
