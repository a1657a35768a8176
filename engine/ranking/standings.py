"""A score and an entity as one number that sorts best first, and heaps of those."""

import numpy as np

from tailrank.engine.arrays import Ints, inline_kernel

ENTITY_BITS = 0xFFFFFFFF
NOBODY = np.iinfo(np.int64).max  # stands behind every entity


@inline_kernel
def standing_of(score: float, entity: int) -> int:
    """Equal scores come in the order of the entities' numbers."""
    bits = np.int64(np.float32(-score).view(np.int32))
    return ((bits ^ 0x7FFFFFFF if bits < 0 else bits) << 32) | entity  # type: ignore[return-value]


@inline_kernel
def score_of(standing: int) -> np.float32:
    bits = standing >> 32
    return -np.int32(bits ^ 0x7FFFFFFF if bits < 0 else bits).view(np.float32)


@inline_kernel
def replace_worst(heap: Ints, size: int, standing: int) -> None:
    """Put `standing` in place of the root of a heap that has its worst on top."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] <= standing:
            break
        heap[place], place = heap[child], child
    heap[place] = standing


@inline_kernel
def sort_heap(heap: Ints) -> None:
    for place in range(len(heap) - 1, 0, -1):
        worst = heap[0]
        replace_worst(heap, place, heap[place])
        heap[place] = worst
