"""Array types, and the decorators that compile kernels."""

import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from tailrank.engine.compiling import EDITION, Pipeline

Bools = NDArray[np.bool_]
Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Real = float | np.floating[Any]
Records = NDArray[Any]
SmallInts = NDArray[np.int32]

ONE_AS_BITS = 0x3F800000

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: object) -> Function:
    # Numba names the files of its cache after this.
    function.__qualname__ += f"_{EDITION}"
    jit = numba.njit(
        nogil=True, error_model="numpy", pipeline_class=Pipeline, no_cfunc_wrapper=True, **options
    )(function)
    # With no writable cache folder, as in a read-only container, each process compiles for itself.
    with suppress(RuntimeError):
        jit.enable_caching()
    return cast(Function, jit)


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL. It checks no bounds, and no sign of a variable index."""
    return _compile(function)


def loop_kernel(function: Function) -> Function:
    """A kernel that makes no array. It skips reference counting, which is an atomic write for each use."""
    return _compile(function, _nrt=False)


def inline_kernel(function: Function) -> Function:
    """A loop kernel that is pasted into those that call it."""
    return _compile(function, _nrt=False, forceinline=True)


@inline_kernel
def rough_log2(value: Real) -> np.float32:
    """log2, exact at powers of two and straight between them: a float's bits are just that."""
    return np.float32(np.int32(np.float32(value).view(np.int32) - ONE_AS_BITS)) * np.float32(2.0**-23)


def record(**fields: str) -> np.dtype[np.void]:
    """A type of row. A kernel reaches its fields in fewer steps than the columns of a table."""
    return np.dtype(list(fields.items()), align=True)


def offsets_of(sizes: Ints | Bools) -> Ints:
    """Where each of several runs starts when they are laid end to end, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def owners_of(offsets: Ints | SmallInts) -> Ints:
    """For each item of such runs, the run that it is in."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def sorted_distinct(codes: Ints) -> Ints:
    """Sorts in place, which is far quicker and smaller than `np.unique`."""
    codes.sort()
    return codes.compress(starts_a_run(codes))


def starts_a_run(values: Ints) -> Bools:
    starts = np.ones(values.shape, np.bool_)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def used_names(names: Sequence[str], numbers: Ints | SmallInts) -> tuple[list[str], Ints]:
    """The names that these numbers stand for, once each, and each number's place among them."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return list(map(names.__getitem__, distinct.tolist())), places


def mapped_array(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """An array whose pages cost nothing until written, and go back to the system when it is freed."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY))


def aligned_floats(rows: int, width: int) -> Floats:
    """An empty table that starts on a cache line, so that no vector is read from two."""
    room = np.empty(rows * width + 16, np.float32)
    skip = -room.ctypes.data % 64 // 4
    return room[skip : skip + rows * width].reshape(rows, width)
