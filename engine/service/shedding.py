"""Refuses single queries as they arrive, while their queue is full.

Refusing in a handler costs half as much as answering, so a server at twice its capacity would fall behind on
refusals alone. gRPC's own cap on calls is cheap, but would refuse health checks too.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc

from tailrank.engine.service.handlers import Handlers
from tailrank.engine.service.lane import FULL

_METHODS = ("RankTails", "RankHeads")


class _Inline(ThreadPoolExecutor):
    def submit(self, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(work(*arguments, **options))
        return done


class Shedder(grpc.ServerInterceptor):
    def __init__(self, service: str, handlers: Handlers) -> None:
        self._lane, self._metrics = handlers.lanes["single"], handlers.metrics
        self._refusals = {f"/{service}/{method}": self._refusal(method) for method in _METHODS}

    def intercept_service(self, continuation: Any, details: grpc.HandlerCallDetails) -> Any:
        refusal = self._refusals.get(details.method)
        return refusal if refusal and self._lane.is_full() else continuation(details)

    def _refusal(self, method: str) -> Any:
        def refuse(_: Any, context: grpc.ServicerContext) -> Any:
            self._metrics.count(method, "RESOURCE_EXHAUSTED", 0)
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, FULL)

        # As a stream it waits for no message, so it can run on the thread that takes calls in.
        refuse.experimental_thread_pool = _Inline()  # type: ignore[attr-defined]
        return grpc.stream_unary_rpc_method_handler(refuse)
