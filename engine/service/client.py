"""Ranking over gRPC."""

import re
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np

from tailrank.engine.api import Batch, Direction, Fact, Options, Query, RankingApi
from tailrank.engine.arrays import Floats
from tailrank.engine.errors import InputError, ServerError, TailrankError, UnknownNameError
from tailrank.engine.files.rows import FilePath
from tailrank.engine.results import Change, Description, Ranking, Rankings
from tailrank.engine.service import limits
from tailrank.engine.service.access import check_pems, check_token, is_loopback, read_pem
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

    TLS is on with `tls`, or with a `ca` to trust in place of the system's. Mutual TLS takes `cert` and `key`.

    Client("127.0.0.1:50051").rank_tails("Ada", "works_with")
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        timeout: float | None = 300.0,
        *,
        token: str | None = None,
        tls: bool = False,
        ca: FilePath | None = None,
        cert: FilePath | None = None,
        key: FilePath | None = None,
        allow_insecure: bool = False,
    ) -> None:
        self.address = address
        self._timeout = timeout
        self._closed = False
        tls = tls or any((ca, cert, key))
        if token is not None:
            check_token(token := token.strip())
            if not (tls or allow_insecure or is_loopback(address.rpartition(":")[0])):
                raise InputError(
                    f"the token would cross the network to {address} in the clear; pass tls=True or ca="
                )
        self._metadata = token and (("authorization", f"Bearer {token}"),)
        options = [("grpc.max_receive_message_length", -1)]
        if tls:
            check_pems(cert, key, ca)
            self._channel = grpc.secure_channel(
                address, grpc.ssl_channel_credentials(*map(read_pem, (ca, key, cert))), options
            )
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._stub = ranking_pb2_grpc.RankingStub(self._channel)

    def describe(self) -> Description:
        response = self._call(self._stub.Describe, pb.DescribeRequest())
        fields = {
            field.name: getattr(response, field.name) for field in pb.DescribeResponse.DESCRIPTOR.fields
        }
        fields.update(relations=list(response.relations), unknown_relations=dict(response.unknown_relations))
        return Description(**fields)

    def reload_model(self) -> str:
        """Have the server go on with what its model folder holds now. Returns the model's id."""
        return str(self._call(self._stub.ReloadModel, pb.ReloadModelRequest()).model_id)

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def _call(self, method: Any, request: object, first_row: int = 0) -> Any:
        if self._closed:
            raise InputError("this client is closed")
        try:
            return method(request, timeout=self._timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            details = error.details() or ""
            if error.code() not in _ERRORS:
                raise ServerError(
                    f"{self.address}: {error.code().name}: {details}", error.code().name
                ) from None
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

    def _rank_many(self, batch: Batch, options: Options, keep_going: bool) -> Rankings:
        def responses() -> Iterator[pb.RankBatchResponse]:
            longest = max(map(len, batch.candidates.values()), default=0)
            step = max(1, _NAMES_A_CALL // (2 + options.top_k + longest))
            for start in range(0, max(len(batch.entities), 1), step):
                request = pb.RankBatchRequest(
                    keep_going=keep_going, explain_as_columns=True, **options._asdict()
                )
                add, rows = (
                    request.queries.add,
                    zip(*(column[start : start + step] for column in batch[:3]), strict=True),
                )
                for place, (entity, relation, for_heads) in enumerate(rows, start):
                    query = (
                        add(tail=entity, relation=relation)
                        if for_heads
                        else add(head=entity, relation=relation)
                    )
                    if place in batch.candidates:
                        query.candidates.extend(batch.candidates[place])
                yield self._call(self._stub.RankBatch, request, start)

        return unpack_rankings(responses())

    def _score(self, facts: list[Fact], direction: Direction) -> Floats:
        numbers: dict[str, Any] = {name: number for number, name in DIRECTIONS.items()}
        scores = np.empty(len(facts), np.float32)
        step = _NAMES_A_CALL // 3
        for start in range(0, len(facts), step):
            request = _with_facts(
                pb.ScoreFactsRequest(direction=numbers[direction]), facts[start : start + step]
            )
            scores[start : start + step] = self._call(self._stub.ScoreFacts, request, start).scores
        return scores

    def _change(self, facts: list[Fact], present: bool) -> Change:
        # It is all or nothing, so it cannot go as several calls.
        limits.check("the number of facts", len(facts), limits.MAX_ROWS)
        if present:
            response = self._call(self._stub.AddFacts, _with_facts(pb.AddFactsRequest(), facts))
        else:
            response = self._call(self._stub.RemoveFacts, _with_facts(pb.RemoveFactsRequest(), facts))
        return Change(response.changed, response.revision, response.model_id)


def _with_facts(request: Any, facts: list[Fact]) -> Any:
    for head, relation, tail in facts:
        request.facts.add(head=head, relation=relation, tail=tail)
    return request
