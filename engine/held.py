"""Groups of arrays that are handed to a kernel as one pointer.

Numba inspects, unpacks and counts references to every array of a tuple on every call, which would cost more
than a query's work.
"""

from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numba import typeof, types
from numba.core.registry import cpu_target
from numba.extending import (
    NativeValue,
    intrinsic,
    models,
    overload_attribute,
    register_model,
    typeof_impl,
    unbox,
)

from tailrank.engine.arrays import Function, loop_kernel

Value = TypeVar("Value")


class Held(int, Generic[Value]):
    """The address of a tuple in Numba's own layout. `value` is the same tuple in Python and in a kernel.

    A kernel only borrows the arrays, so it must not return them.
    """

    value: Value
    kind: Any
    memory: Any


class _HeldType(types.Type):  # type: ignore[misc]
    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(f"Held({content})")

    @property
    def key(self) -> Any:
        return self.content


# The Numba type of each class of tuple, and its size in bytes.
_KINDS: dict[type, tuple[_HeldType, int]] = {}

register_model(_HeldType)(models.OpaqueModel)
typeof_impl.register(Held)(lambda held, _: held.kind)
unbox(_HeldType)(lambda _, held, call: NativeValue(call.pyapi.long_as_voidptr(held)))


def _pointer(context: Any, builder: Any, kind: _HeldType, address: Any) -> Any:
    return builder.bitcast(address, context.get_data_type(kind.content).as_pointer())


def _define_read(_: Any, held: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.unpack_value(builder, held.content, _pointer(context, builder, held, arguments[0]))

    return held.content(held), generate


def _define_write(_: Any, held: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        context.pack_value(
            builder, held.content, arguments[1], _pointer(context, builder, held, arguments[0])
        )

    return types.void(held, held.content), generate


_read, _write = intrinsic(_define_read), intrinsic(_define_write)
overload_attribute(_HeldType, "value", jit_options={"forceinline": True})(
    lambda held: lambda held: _read(held)
)


@loop_kernel
def _store(held: Any, value: Any) -> None:
    """A loop kernel's arrays have no reference counts, so no kernel that reads them will keep any."""
    _write(held, value)


def _plain(value: Any) -> Any:
    """Arrays in C order and writable, so that a kind of tuple always has the same type."""
    if isinstance(value, np.ndarray):
        return value if value.flags.carray else value.copy()
    return type(value)(*map(_plain, value)) if isinstance(value, tuple) else value


def hold(value: Value) -> Held[Value]:
    value = _plain(value)
    if type(value) not in _KINDS:
        content, context = typeof(value), cpu_target.target_context
        _KINDS[type(value)] = _HeldType(content), context.get_abi_sizeof(context.get_data_type(content))
    kind, size = _KINDS[type(value)]
    memory = np.empty(size, np.uint8)
    held: Held[Value] = Held(memory.ctypes.data)
    held.value, held.kind, held.memory = value, kind, memory
    _store(held, value)
    return held


def direct(function: Function) -> Function:
    """For a kernel that is called for every query: never check its arguments' types after the first call.

    Give it only scalars, held tuples, and arrays in C order of one type each.
    """
    compiled: Any = function

    def first_call(*arguments: Any) -> Any:
        # From now on the partial leads straight to the machine code, with no Python frame between.
        call.__setstate__((compiled.compile(tuple(map(typeof, arguments))), (), None, None))
        return call(*arguments)

    call: Any = partial(first_call)
    return cast(Function, call)
