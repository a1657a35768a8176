"""Ranking over gRPC."""

import re
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np

from tailrank.engine.api import Direction, Fact, Options, Query, RankingApi
from tailrank.engine.arrays import Floats
from tailrank.engine.errors import InputError, ServerError, TailrankError, UnknownNameError
from tailrank.engine.results import Description, Ranking, Rankings
from tailrank.engine.service.messages import DIRECTIONS, unpack_ranking, unpack_rankings
from tailrank.proto import ranking_pb2 as pb
from tailrank.proto import ranking_pb2_grpc

_ERRORS: dict[grpc.StatusCode, type[TailrankError]] = {
    grpc.StatusCode.NOT_FOUND: UnknownNameError,
    grpc.StatusCode.INVALID_ARGUMENT: InputError,
}
# A long batch goes as several calls, each with about this many names in its request and response together.
_NAMES_A_CALL = 100_000


class Client(RankingApi):
    """The methods of `Ranker`, answered by `tailrank serve`. `timeout` is in seconds, for each call.

    Client("127.0.0.1:50051").rank_tails("Ada", "works_with")
    """

    def __init__(self, address: str = "127.0.0.1:50051", timeout: float | None = 300.0) -> None:
        self.address = address
        self._timeout = timeout
        self._channel = grpc.insecure_channel(address, options=[("grpc.max_receive_message_length", -1)])
        self._stub = ranking_pb2_grpc.RankingStub(self._channel)

    def describe(self) -> Description:
        response = self._call(self._stub.Describe, pb.DescribeRequest())
        fields = {
            field.name: getattr(response, field.name) for field in pb.DescribeResponse.DESCRIPTOR.fields
        }
        fields.update(relations=list(response.relations), unknown_relations=dict(response.unknown_relations))
        return Description(**fields)

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: Any, request: object, first_row: int = 0) -> Any:
        try:
            return method(request, timeout=self._timeout)
        except grpc.RpcError as error:
            details = error.details() or ""
            if error.code() not in _ERRORS:
                raise ServerError(f"{self.address}: {error.code().name}: {details}") from error
            # The server counts rows from the start of this call, and the caller from the start of the batch.
            details = re.sub(r"^(\w+)\[(\d+)\]", lambda row: f"{row[1]}[{int(row[2]) + first_row}]", details)
            raise _ERRORS[error.code()](details) from None

    def _rank_one(self, query: Query, options: Options) -> Ranking:
        fields = {"relation": query.relation, **options._asdict()}
        if query.for_heads:
            response = self._call(self._stub.RankHeads, pb.RankHeadsRequest(tail=query.entity, **fields))
        else:
            response = self._call(self._stub.RankTails, pb.RankTailsRequest(head=query.entity, **fields))
        return unpack_ranking(response, options.explain)

    def _rank_many(self, queries: list[Query], options: Options, keep_going: bool) -> Rankings:
        def responses() -> Iterator[pb.RankBatchResponse]:
            longest = max((len(query.candidates or ()) for query in queries), default=0)
            step = max(1, _NAMES_A_CALL // (2 + options.top_k + longest))
            for start in range(0, max(len(queries), 1), step):
                request = pb.RankBatchRequest(keep_going=keep_going, **options._asdict())
                for entity, relation, for_heads, candidates in queries[start : start + step]:
                    head, tail = (None, entity) if for_heads else (entity, None)
                    request.queries.add(head=head, relation=relation, tail=tail, candidates=candidates)
                yield self._call(self._stub.RankBatch, request, start)

        return unpack_rankings(responses())

    def _score(self, facts: list[Fact], direction: Direction) -> Floats:
        numbers: dict[str, Any] = {name: number for number, name in DIRECTIONS.items()}
        scores = np.empty(len(facts), np.float32)
        step = _NAMES_A_CALL // 3
        for start in range(0, len(facts), step):
            request = pb.ScoreFactsRequest(direction=numbers[direction])
            for head, relation, tail in facts[start : start + step]:
                request.facts.add(head=head, relation=relation, tail=tail)
            scores[start : start + step] = self._call(self._stub.ScoreFacts, request, start).scores
        return scores
