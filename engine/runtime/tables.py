"""Encoded paths and contexts, kept by content within a memory bound."""

import threading
from collections.abc import Callable, Iterable

import numpy as np

from tailrank.engine.arrays import Ints, SmallInts, loop_kernel
from tailrank.engine.hashing import intern, slots_for
from tailrank.engine.runtime.sessions import Device, DeviceArray, Session

# A row's key, and up to four slots of the hash table.
_INDEX_BYTES_A_ROW = 8 + 4 * 4


@loop_kernel
def _claim(slots: SmallInts, stored: Ints, count: int, keys: Ints, rows: Ints, new: Ints) -> int:
    """Find each key's row; new keys get the next ones. Returns how many were new, or -1 on overflow."""
    added = 0
    for place in range(len(keys)):
        rows[place] = intern(slots, len(slots) - 1, stored, count + added, keys[place])
        if rows[place] == count + added:
            new[added] = place
            added += 1
            if count + added == len(stored):
                return -1
    return added


class _Generation:
    """Rows are only ever appended, so a reader's rows stay valid while it holds `vectors`."""

    def __init__(self, capacity: int, width: int, device: Device) -> None:
        self.vectors = DeviceArray(capacity, width, device)
        self.slots = np.full(slots_for(capacity + 1), -1, np.int32)
        self.keys = np.empty(capacity + 1, np.int64)
        self.count = 0


class VectorTable:
    """A cache in front of an encoder, shared by all threads. When it is full it starts again, empty."""

    def __init__(self, encoder: Session, width: int, max_bytes: int, device: Device) -> None:
        self.capacity = max(1, max_bytes // (4 * width + _INDEX_BYTES_A_ROW))
        self._encoder = encoder
        self._width = width
        self._device = device
        self._lock = threading.Lock()
        self._kept: _Generation | None = None

    def __len__(self) -> int:
        return self._kept.count if self._kept else 0

    def look_up(self, keys: Ints, tokens_at: Callable[[Ints], Iterable[Ints]]) -> tuple[DeviceArray, Ints]:
        """The table, and each key's row in it. `tokens_at` is given the places of the keys to encode."""
        rows, new = np.empty_like(keys), np.empty_like(keys)
        with self._lock:
            # Put back only once it is whole again, so that an interrupt leaves no key without its vector.
            table, self._kept = self._kept, None
            added = _claim(table.slots, table.keys, table.count, keys, rows, new) if table else -1
            if table is None or added < 0:
                table = _Generation(max(self.capacity, len(keys)), self._width, self._device)
                added = _claim(table.slots, table.keys, 0, keys, rows, new)
            if added:
                for tokens in tokens_at(new[:added]):
                    self._encoder.run_into([("tokens", tokens)], table.vectors, table.count, len(tokens))
                    table.count += len(tokens)
            # One call may need more rows than the bound; those go when the call ends.
            if table.vectors.shape[0] == self.capacity:
                self._kept = table
        return table.vectors, rows
