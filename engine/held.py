"""Groups of arrays that are handed to a kernel as one pointer.

Numba inspects and unpacks every array of a tuple on every call, which would cost more than a query's work.
"""

from typing import Any, Generic, TypeVar

from numba import types
from numba.experimental import structref

from tailrank.engine.arrays import kernel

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


def hold(value: Value) -> Held[Value]:
    held: Held[Value] = _box(value)
    held.value = value
    return held
