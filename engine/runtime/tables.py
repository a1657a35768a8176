"""Encoded paths and contexts, kept by content within a memory bound."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, SmallInts, kernel, loop_kernel
from tailrank.engine.hashing import home_of, intern, probe, slots_for
from tailrank.engine.held import Held, direct, hold
from tailrank.engine.runtime.sessions import Device, DeviceArray, Session

# A row's key, and up to four slots of the hash table.
_INDEX_BYTES_A_ROW = 8 + 4 * 4


class Shelf(NamedTuple):
    slots: SmallInts
    keys: Ints  # (rows,)
    vectors: Floats  # (rows, width); empty on CUDA


@loop_kernel
def find_rows(shelf: Shelf, keys: Ints, rows: Ints, count: int) -> int:
    """The row of each of the first keys, or -1. Returns how many are missing."""
    slots, stored, _ = shelf
    mask, missing = len(slots) - 1, 0
    # Each of these loops waits on memory once, for many keys at a time.
    for place in range(count):
        rows[place] = slots[home_of(keys[place], mask)]
    for place in range(count):
        if rows[place] < 0 or stored[rows[place]] != keys[place]:
            rows[place] = probe(slots, mask, stored, keys[place])[1]
        missing += rows[place] < 0
    return missing


@direct
@loop_kernel
def _find(shelf: Held[Shelf], keys: Ints, rows: Ints, count: int) -> int:
    return find_rows(shelf.value, keys, rows, count)


@kernel
def _number_missing(keys: Ints, rows: Ints, count: int, missing: int) -> Ints:
    """The places of the distinct missing keys. The row of the nth becomes ~n."""
    slots, seen = np.full(slots_for(missing), -1, np.int32), np.empty(missing, np.int64)
    new, added = np.empty(missing, np.int64), 0
    for place in range(count):
        if rows[place] < 0:
            number = intern(slots, len(slots) - 1, seen, added, keys[place])
            if number == added:
                new[added], added = place, added + 1
            rows[place] = ~number
    return new[:added]


@loop_kernel
def _index(slots: SmallInts, stored: Ints, first: int, last: int) -> None:
    for row in range(first, last):
        slots[probe(slots, len(slots) - 1, stored, stored[row])[0]] = row


@direct
@loop_kernel
def _publish(shelf: Held[Shelf], first: int, last: int, rows: Ints, count: int) -> None:
    _index(shelf.value.slots, shelf.value.keys, first, last)
    for place in range(count):
        rows[place] = rows[place] if rows[place] >= 0 else first + ~rows[place]


class Generation:
    """Rows are only ever appended, and are indexed once they are whole, so readers take no lock."""

    def __init__(self, capacity: int, width: int, device: Device) -> None:
        self.vectors = DeviceArray(capacity, width, device)
        slots = np.full(slots_for(capacity + 1), -1, np.int32)
        self.shelf = hold(Shelf(slots, np.empty(capacity, np.int64), self.vectors.host))
        self.count = 0


class VectorTable:
    """A cache in front of an encoder, shared by all threads. When it is full it starts again, empty."""

    def __init__(self, encoder: Session, width: int, max_bytes: int, device: Device) -> None:
        self.capacity = max(1, max_bytes // (4 * width + _INDEX_BYTES_A_ROW))
        self.lookups = self.misses = 0
        self._encoder = encoder
        self._width = width
        self._device = device
        self._lock = threading.Lock()
        self.kept = Generation(self.capacity, width, device)

    def __len__(self) -> int:
        return self.kept.count

    def look_up(
        self, keys: Ints, rows: Ints, count: int, tokens_at: Callable[[Ints], Iterable[Ints]]
    ) -> Generation:
        """Write the rows of the first `count` keys. `tokens_at` is given the places of the keys to encode."""
        self.lookups += count
        table = self.kept
        while missing := _find(table.shelf, keys, rows, count):
            new = _number_missing(keys, rows, count, missing)
            with self._lock:
                first = table.count
                if first + len(new) > table.vectors.shape[0]:
                    table = self._successor(table, count)
                    continue
                table.count += len(new)
            self.misses += len(new)
            table.shelf.value.keys[first : first + len(new)] = keys[new]
            last = first
            for tokens in tokens_at(new):
                self._encoder.run_into({"tokens": tokens}, table.vectors, last, len(tokens))
                last += len(tokens)
            with self._lock:
                _publish(table.shelf, first, last, rows, count)
            break
        return table

    def _successor(self, full: Generation, rows: int) -> Generation:
        # One call may need more rows than the bound; those go when the call ends.
        if rows > self.capacity:
            return Generation(rows, self._width, self._device)
        if full is self.kept:
            self.kept = Generation(self.capacity, self._width, self._device)
        return self.kept
