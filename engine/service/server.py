"""The gRPC server: `tailrank.v1.Ranking`, with health checks, reflection and metrics."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc
from prometheus_client import start_http_server

from tailrank.engine.errors import InputError, SetupError
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.service.access import Access
from tailrank.engine.service.handlers import Handlers
from tailrank.engine.service.limits import DEFAULT_QUEUE, MAX_REQUEST_BYTES
from tailrank.engine.service.shedding import Shedder
from tailrank.proto import ranking_pb2 as pb
from tailrank.proto import ranking_pb2_grpc

SERVICE = pb.DESCRIPTOR.services_by_name["Ranking"].full_name
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 50051
GRACE_SECONDS = 10.0
# Every queued call holds a thread. These are left for refusals and health checks.
_SPARE_THREADS = 64
_HEALTH_WATCHERS = 1024  # they hold no thread
_REFLECTION_STREAMS = 16


class _Reflection(reflection.ReflectionServicer):
    """An open stream holds a thread, and needs no token, so only a few may be open."""

    def __init__(self) -> None:
        super().__init__([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME])
        self._room = threading.Semaphore(_REFLECTION_STREAMS)

    def ServerReflectionInfo(self, requests: Any, context: Any) -> Any:
        if not self._room.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many reflection streams are open")
        try:
            yield from super().ServerReflectionInfo(requests, context)
        finally:
            self._room.release()


class Server:
    """Serves a ranker from the moment it is made. Port 0 takes any free port.

    with Server(ranker, port=0) as server:
        Client(server.address).describe()
    """

    def __init__(
        self,
        ranker: Ranker,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        access: Access | None = None,
        max_queue: int = DEFAULT_QUEUE,
    ) -> None:
        if not 0 <= port <= 65535:
            raise InputError(f"port must be from 0 to 65535, not {port}")
        if not host.strip():
            raise InputError("host is empty")
        access = access or Access()
        access.check_host(host)
        self.handlers = Handlers(ranker, access, max_queue)
        threads = sum(lane.capacity for lane in self.handlers.lanes.values()) + _SPARE_THREADS
        # Without the first option, two servers share a port in silence.
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]
        # Calls that come faster than Python can take them in wait within gRPC, up to these limits.
        options += [
            ("grpc.server.max_pending_requests", 512),
            ("grpc.server.max_pending_requests_hard_limit", 640),
        ]
        self._threads = ThreadPoolExecutor(threads, "tailrank-grpc")
        self._server = grpc.server(
            self._threads,
            interceptors=[Shedder(SERVICE, self.handlers)],
            options=options,
            maximum_concurrent_rpcs=threads + _HEALTH_WATCHERS,
        )
        self._health = health.HealthServicer()
        self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        self._stop_metrics: Callable[[], None] = lambda: None
        ranking_pb2_grpc.add_RankingServicer_to_server(self.handlers, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(_Reflection(), self._server)  # type: ignore[no-untyped-call]

        host = f"[{host}]" if ":" in host and not host.startswith("[") else host
        wanted, credentials = f"{host}:{port}", access.credentials()
        try:
            port = (
                self._server.add_secure_port(wanted, credentials)
                if credentials
                else self._server.add_insecure_port(wanted)
            )
        except RuntimeError:
            raise _cannot_listen(wanted) from None
        self.address = f"{host}:{port}"
        self._server.start()

    def serve_metrics(self, host: str, port: int) -> str:
        """Answer Prometheus over HTTP until the server stops. Returns the address."""
        try:
            http, _ = start_http_server(port, host, self.handlers.metrics.registry)
        except OSError:
            raise _cannot_listen(f"{host}:{port}") from None

        def stop() -> None:
            http.shutdown()
            http.server_close()

        self._stop_metrics = stop
        return f"{host}:{http.server_port}"

    def stop(self) -> None:
        """Refuse new calls, and give those in progress time to finish."""
        self._health.enter_graceful_shutdown()
        self._server.stop(GRACE_SECONDS).wait()
        self._threads.shutdown()
        self.handlers.writer.shutdown()
        self._stop_metrics()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _cannot_listen(address: str) -> SetupError:
    return SetupError(f"cannot listen on {address}: the port is in use, or the address is not this machine's")
