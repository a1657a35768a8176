"""Stable hashes, and the one hash table that every kernel uses."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrank.engine.arrays import Ints, SmallInts, inline_kernel, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline_kernel
def scramble(value: int) -> int:
    """The SplitMix64 finaliser, cut to a non-negative int64."""
    bits = np.uint64(value) + _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline_kernel
def extend_key(key: int, value: int | np.integer[Any]) -> int:
    """A key for a sequence, from that of all but its last value."""
    bits = (np.uint64(key) ^ np.uint64(value)) * _GOLDEN
    return np.int64(bits ^ (bits >> np.uint64(32)))  # type: ignore[return-value]


@kernel
def _hash_texts(offsets: Ints, utf8: NDArray[np.uint8]) -> Ints:
    """A key for each text of an Arrow string array. Samples depend on it, so a change moves scores."""
    keys = np.empty(len(offsets) - 1, np.int64)
    for text in range(len(keys)):
        key = 0
        for at in range(offsets[text], offsets[text + 1]):
            key = scramble(key ^ utf8[at])
        keys[text] = key
    return keys


def keys_of(texts: pa.Array | list[str]) -> Ints:
    array = pa.array(texts, pa.large_string()) if isinstance(texts, list) else texts.cast(pa.large_string())
    _, offsets, utf8 = array.buffers()
    return _hash_texts(
        np.frombuffer(offsets, np.int64, len(array) + 1).copy(), np.frombuffer(utf8, np.uint8).copy()
    )


@kernel
def hash_triples(triples: Ints, entity_keys: Ints, relation_keys: Ints) -> int:
    """A hash of a set of facts, whatever their order and numbering."""
    total = 0
    for head, relation, tail in triples:
        total ^= scramble(entity_keys[head] ^ scramble(relation_keys[relation] ^ scramble(entity_keys[tail])))
    return total


@inline_kernel
def slots_for(keys: int) -> int:
    """The power of two that holds this many keys at most half full."""
    size = 16
    while size < 2 * keys:
        size *= 2
    return size


@inline_kernel
def clear_slots(slots: SmallInts, keys: int) -> int:
    """Empty as much of `slots` as this many keys need, and return the mask to use it with."""
    size = slots_for(keys)
    for slot in range(size):
        slots[slot] = -1
    return size - 1


@inline_kernel
def home_of(key: int, mask: int) -> int:
    return int(np.int64((np.uint64(key) * _GOLDEN) >> np.uint64(34)) & mask)


@inline_kernel
def probe(slots: SmallInts, mask: int, keys: Ints, key: int) -> tuple[int, int]:
    """The slot where `key` belongs, and what it holds: the key's place in `keys`, or -1."""
    slot = home_of(key, mask)
    while True:
        # Read once, since another thread may be filling it.
        place = slots[slot]
        if place < 0 or keys[place] == key:
            return slot, place
        slot = (slot + 1) & mask


@inline_kernel
def intern(slots: SmallInts, mask: int, keys: Ints, count: int, key: int) -> int:
    """The place of `key` in `keys`. A new key is kept at `count`, which the caller then advances."""
    # An empty slot is read as `count`, where the key now is. So the only branch is for a collision.
    slot, keys[count] = home_of(key, mask), key
    while True:
        place: int = min(np.int64(np.uint32(slots[slot])), count)  # type: ignore[assignment]
        if keys[place] == key:
            slots[slot] = place
            return place
        slot = (slot + 1) & mask
