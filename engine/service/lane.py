"""A bounded queue in front of a few places to work.

A caller that finds a place free works at once, on its own thread. One that had to wait takes along those
behind it that can share its work, so batches form only under load.
"""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

import grpc

from tailrank.engine.service.access import Refusal

FULL = "the server's queue is full; try again after a pause"
_MOST_TOGETHER = 32

# From the items of some calls to a result or an error for each.
Work = Callable[[list[Any]], list[Any]]


def is_wanted(context: grpc.ServicerContext) -> bool:
    return context.is_active() and context.time_remaining() > 0


def too_late() -> Refusal:
    return Refusal(grpc.StatusCode.DEADLINE_EXCEEDED, "the call was cancelled or past its deadline")


class _Call:
    __slots__ = ("context", "done", "item", "kind", "outcome", "turn")

    def __init__(self, item: Any, kind: object, context: grpc.ServicerContext) -> None:
        self.item, self.kind, self.context = item, kind, context
        self.outcome: Any = None  # stays so if it is dropped
        self.done = False
        self.turn = threading.Lock()


class Lane:
    def __init__(self, places: int, depth: int) -> None:
        self.capacity = places + depth
        self._free, self._depth = places, depth
        self._waiting: deque[_Call] = deque()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._waiting)

    def is_full(self) -> bool:
        if self._free or len(self._waiting) < self._depth:
            return False
        with self._lock:
            return not self._drop_one()

    def run(self, work: Work, item: Any, context: grpc.ServicerContext, kind: object = None) -> Any:
        """Calls of one `kind` other than None may be given to one `work` together."""
        call = _Call(item, kind, context)
        with self._lock:
            waits = not self._free
            if not waits:
                self._free -= 1
            elif len(self._waiting) >= self._depth and not self._drop_one():
                raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, FULL)
            else:
                call.turn.acquire()
                self._waiting.append(call)
        if waits:
            call.turn.acquire()
        if not call.done:
            self._lead(work, call, waits)
        if call.outcome is None:
            raise too_late()
        if isinstance(call.outcome, Exception):
            raise call.outcome
        return call.outcome

    def _drop_one(self) -> bool:
        """Make room, if a call near the front is no longer wanted.

        To look further would slow every refusal.
        """
        for call in islice(self._waiting, 8):
            if not is_wanted(call.context):
                self._waiting.remove(call)
                call.done = True
                call.turn.release()
                return True
        return False

    def _lead(self, work: Work, leader: _Call, waited: bool) -> None:
        calls = [leader]
        if waited and leader.kind is not None:
            with self._lock:
                calls += [call for call in self._waiting if call.kind == leader.kind][: _MOST_TOGETHER - 1]
                for call in calls[1:]:
                    self._waiting.remove(call)
        wanted = [call for call in calls if not waited or is_wanted(call.context)]
        try:
            for call, outcome in zip(
                wanted, work([call.item for call in wanted]) if wanted else [], strict=True
            ):
                call.outcome = outcome
        except Exception as error:
            for call in wanted:
                call.outcome = error
        finally:
            with self._lock:
                if self._waiting:
                    self._waiting.popleft().turn.release()
                else:
                    self._free += 1
            for call in calls[1:]:
                call.done = True
                call.turn.release()
