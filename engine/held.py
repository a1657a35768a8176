"""Groups of arrays that are handed to a kernel as one pointer.

Numba inspects and unpacks every array of a tuple on every call, which would cost more than a query's work.
"""

from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numba import typeof, types
from numba.experimental import structref

from tailrank.engine.arrays import Function, kernel

Value = TypeVar("Value")


@structref.register
class _HeldType(types.StructRef):  # type: ignore[misc]
    pass


class Held(structref.StructRefProxy, Generic[Value]):  # type: ignore[misc]
    """`value` is the same tuple in Python and in a kernel."""

    value: Value


structref.define_proxy(Held, _HeldType, ["value"])


@kernel
def _box(value: Any) -> Any:
    return Held(value)


def _plain(value: Any) -> Any:
    """Arrays in C order and writable, so that a kind of tuple always has the same type."""
    if isinstance(value, np.ndarray):
        return value if value.flags.carray else value.copy()
    return type(value)(*map(_plain, value)) if isinstance(value, tuple) else value


def hold(value: Value) -> Held[Value]:
    held: Held[Value] = _box(value := _plain(value))
    held.value = value
    return held


def direct_kernel(function: Function) -> Function:
    """A kernel that is called for every query, and never has its arguments' types checked after the first.

    Give it only scalars, held tuples, and arrays in C order of one type each.
    """
    compiled: Any = kernel(function)

    def first_call(*arguments: Any) -> Any:
        # From now on the partial leads straight to the machine code, with no Python frame between.
        call.__setstate__((compiled.compile(tuple(map(typeof, arguments))), (), None, None))
        return call(*arguments)

    call: Any = partial(first_call)
    return cast(Function, call)
