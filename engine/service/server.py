"""The gRPC server: `tailrank.v1.Ranking`, with health checks and reflection."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import wraps
from typing import Any, Self, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tailrank.engine.api import DEFAULT_TOP_K, RankingApi
from tailrank.engine.errors import InputError, SetupError, UnknownNameError
from tailrank.engine.service.messages import DIRECTIONS, MAX_REQUEST_BYTES, pack_ranking, pack_rankings
from tailrank.proto import ranking_pb2 as pb
from tailrank.proto import ranking_pb2_grpc

log = logging.getLogger(__name__)

SERVICE = pb.DESCRIPTOR.services_by_name["Ranking"].full_name
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 50051
MAX_ANSWERS = 10_000_000
_HANDLER_THREADS = 8
_GRACE_SECONDS = 10.0

Request = TypeVar("Request")
Response = TypeVar("Response")


def _with_status(handler: Callable[[Any, Request], Response]) -> Callable[[Any, Request, Any], Response]:
    """Turn the engine's errors into status codes. The text of any other error stays in the log."""

    @wraps(handler)
    def translated(self: Any, request: Request, context: grpc.ServicerContext) -> Response:
        try:
            return handler(self, request)
        except UnknownNameError as error:
            context.abort(grpc.StatusCode.NOT_FOUND, str(error))
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Exception:
            log.exception("%s failed", handler.__name__)
            context.abort(grpc.StatusCode.INTERNAL, "internal error; the server's log has the cause")

    return translated


def _options(
    request: pb.RankTailsRequest | pb.RankHeadsRequest | pb.RankBatchRequest,
) -> tuple[int, list[str] | None, bool, bool]:
    return (
        request.top_k or DEFAULT_TOP_K,
        list(request.candidates) or None,
        request.include_known,
        request.explain,
    )


class _Ranking(ranking_pb2_grpc.RankingServicer):
    def __init__(self, ranker: RankingApi) -> None:
        self._ranker = ranker
        self._entities = ranker.describe().entities

    @_with_status
    def RankTails(self, request: pb.RankTailsRequest) -> pb.RankTailsResponse:
        response = pb.RankTailsResponse()
        pack_ranking(self._ranker.rank_tails(request.head, request.relation, *_options(request)), response)
        return response

    @_with_status
    def RankHeads(self, request: pb.RankHeadsRequest) -> pb.RankHeadsResponse:
        response = pb.RankHeadsResponse()
        pack_ranking(self._ranker.rank_heads(request.tail, request.relation, *_options(request)), response)
        return response

    @_with_status
    def RankBatch(self, request: pb.RankBatchRequest) -> pb.RankBatchResponse:
        options = _options(request)
        if len(request.queries) * min(options[0], self._entities) > MAX_ANSWERS:
            raise InputError(f"queries times top_k may be at most {MAX_ANSWERS:,}; send smaller batches")
        rows = (
            (query.head or None, query.relation, query.tail or None, query.candidates or None)
            for query in request.queries
        )
        return pack_rankings(self._ranker.rank_batch(rows, *options, request.keep_going))

    @_with_status
    def ScoreFacts(self, request: pb.ScoreFactsRequest) -> pb.ScoreFactsResponse:
        if request.direction not in DIRECTIONS:
            raise InputError(f"direction {request.direction} is not a Direction")
        facts = ((fact.head, fact.relation, fact.tail) for fact in request.facts)
        return pb.ScoreFactsResponse(scores=self._ranker.score(facts, DIRECTIONS[request.direction]).tolist())

    @_with_status
    def Describe(self, request: pb.DescribeRequest) -> pb.DescribeResponse:
        return pb.DescribeResponse(**asdict(self._ranker.describe()))


class Server:
    """Serves a ranker from the moment it is made. Port 0 takes any free port.

    with Server(ranker, port=0) as server:
        Client(server.address).describe()
    """

    def __init__(self, ranker: RankingApi, host: str = DEFAULT_HOST, port: int = DEFAULT_PORT) -> None:
        if not 0 <= port <= 65535:
            raise InputError(f"port must be from 0 to 65535, not {port}")
        if not host.strip():
            raise InputError("host is empty")
        # Without the first option, two servers share a port in silence.
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]
        self._server = grpc.server(ThreadPoolExecutor(_HANDLER_THREADS, "tailrank-grpc"), options=options)
        self._health = health.HealthServicer()
        self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        ranking_pb2_grpc.add_RankingServicer_to_server(_Ranking(ranker), self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )

        host = f"[{host}]" if ":" in host and not host.startswith("[") else host
        try:
            self.address = f"{host}:{self._server.add_insecure_port(f'{host}:{port}')}"
        except RuntimeError:
            raise SetupError(
                f"cannot listen on {host}:{port}: the port is in use, or the address is not this machine's"
            ) from None
        self._server.start()

    def stop(self) -> None:
        """Refuse new calls, and give those in progress time to finish."""
        self._health.enter_graceful_shutdown()
        self._server.stop(_GRACE_SECONDS).wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
