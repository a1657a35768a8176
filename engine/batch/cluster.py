"""Answers the pieces of a batch on a Dask cluster.

Workers are sent the model and the graph, so they share no disk.
"""

import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import distributed
import pyarrow as pa

from tailrank.engine.batch.pieces import Job, Piece, answer_piece
from tailrank.engine.errors import ServerError, SetupError, TailrankError
from tailrank.engine.graph.served import ServedGraph
from tailrank.engine.ranking.ranker import Ranker

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_loading = threading.Lock()


class _Holder(distributed.WorkerPlugin):
    """Dask gives one to every worker, those that join later too. It loads on first use."""

    def __init__(self, ranker: Ranker, job: Job) -> None:
        self.name = f"tailrank-{uuid.uuid4().hex}"
        self.job = job
        snapshot = ranker.snapshot
        self._parts: Any = snapshot.bundle, snapshot.graph.facts(), snapshot.graph.annotations
        self._settings = ranker.settings._replace(threads=1, warm=False)
        self._ranker: Ranker | None = None

    def ranker(self) -> Ranker:
        with _loading:
            if self._ranker is None:
                bundle, facts, annotations = self._parts
                self._ranker = Ranker(
                    bundle,
                    ServedGraph.of(facts, bundle.manifest.relations, annotations, quiet=True),
                    self._settings,
                )
                self._parts = None
                distributed.get_worker().log_event("tailrank", "loaded")
            return self._ranker


def _answer(holder_name: str, piece: Piece) -> pa.Table:
    holder: Any = distributed.get_worker().plugins[holder_name]
    return answer_piece(holder.ranker(), holder.job, piece)


@contextmanager
def _cluster_errors() -> Iterator[None]:
    try:
        yield
    except TailrankError:
        raise
    except Exception as error:
        raise ServerError(f"the cluster failed: {error!r}. Run the same command again to resume") from error


@contextmanager
def cluster_at(
    address: str, ranker: Ranker, job: Job
) -> Iterator[tuple[Callable[[Piece], Callable[[], pa.Table]], Callable[[], int]]]:
    """A way to start a piece, which returns a way to wait for it; and how many pieces to keep started."""
    try:
        client: Any = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    holder = _Holder(ranker, job)

    @_cluster_errors()
    def start(piece: Piece) -> Callable[[], pa.Table]:
        # In a closure, or Dask would search every row for tasks.
        name = holder.name
        future = client.submit(lambda: _answer(name, piece), key=f"tailrank-{uuid.uuid4().hex}")
        return _cluster_errors()(lambda: future.result())

    @_cluster_errors()
    def threads() -> int:
        return sum(client.nthreads().values())

    with client:
        try:
            if not threads():
                log.warning("The scheduler at %s has no workers; waiting for one.", address)
            with _cluster_errors():
                client.register_plugin(holder)
            yield start, lambda: 2 * threads() + 2
        finally:
            with suppress(Exception):
                client.unregister_worker_plugin(holder.name)
