"""The calls of `tailrank.v1.Ranking`, and the one place where errors become status codes."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import wraps
from itertools import chain
from typing import Any, TypeVar

import grpc

from tailrank.engine.api import (
    DEFAULT_TOP_K,
    Batch,
    Fact,
    Options,
    Query,
    checked_batch,
    checked_facts,
    checked_options,
    checked_query,
)
from tailrank.engine.errors import InputError, StateError, TailrankError, UnknownNameError
from tailrank.engine.ranking.answerer import Mapper
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.results import Change, Ranking
from tailrank.engine.service import limits
from tailrank.engine.service.access import Access, Refusal
from tailrank.engine.service.lane import Lane, is_wanted, too_late
from tailrank.engine.service.messages import DIRECTIONS, pack_ranking, pack_rankings
from tailrank.engine.service.metrics import Metrics
from tailrank.proto import ranking_pb2 as pb
from tailrank.proto import ranking_pb2_grpc

log = logging.getLogger(__name__)

Context = grpc.ServicerContext
Code = grpc.StatusCode
Result = TypeVar("Result")
Response = TypeVar("Response", pb.RankTailsResponse, pb.RankHeadsResponse)
Handler = TypeVar("Handler", bound=Callable[..., Any])

_CODES: dict[type, Code] = {
    UnknownNameError: Code.NOT_FOUND,
    InputError: Code.INVALID_ARGUMENT,
    StateError: Code.UNAVAILABLE,
}
# One query that asks for more answers or candidates than this waits with the batches.
_LIGHT = 1000
_BULK_DEPTH = 32


def _call(writes: bool = False) -> Callable[[Handler], Handler]:
    """Check access, count the call, and turn errors into codes.

    The text of an unforeseen one stays in the log.
    """

    def decorate(handler: Any) -> Any:
        method = handler.__name__

        @wraps(handler)
        def guarded(self: "Handlers", request: Any, context: Context) -> Any:
            started, code = time.perf_counter(), "OK"
            try:
                self._access.admit(context, writes)
                return handler(self, request, context)
            except Exception as error:
                status = error.code if isinstance(error, Refusal) else _CODES.get(type(error), Code.INTERNAL)
                code, message = status.name, str(error)
                if status is Code.INTERNAL:
                    log.exception("call failed", extra={"method": method})
                    message = "internal error; the server's log has the cause"
                elif status in (Code.UNAVAILABLE, Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
                    log.warning(
                        "call refused",
                        extra={"method": method, "code": code, "reason": message, "peer": context.peer()},
                    )
            finally:
                self.metrics.count(method, code, time.perf_counter() - started)
            return context.abort(status, message)

        return guarded

    return decorate


def _options(request: pb.RankTailsRequest | pb.RankHeadsRequest | pb.RankBatchRequest) -> Options:
    limits.check("top_k", request.top_k, limits.MAX_TOP_K)
    limits.check("the length of candidate_type", len(request.candidate_type), limits.MAX_NAME_LENGTH)
    candidates = None
    if request.candidates:
        limits.check("the number of candidates", len(request.candidates), limits.MAX_CANDIDATES)
        limits.check_names("candidates", candidates := list(request.candidates))
    return checked_options(
        request.top_k or DEFAULT_TOP_K,
        candidates,
        request.include_known,
        request.explain,
        request.candidate_type or None,
    )


def _facts(messages: Sequence[pb.Fact]) -> list[Fact]:
    limits.check("the number of facts", len(messages), limits.MAX_ROWS)
    facts = checked_facts([(fact.head, fact.relation, fact.tail) for fact in messages])
    limits.check_names("facts", chain.from_iterable(facts))
    return facts


class Handlers(ranking_pb2_grpc.RankingServicer):
    """Single queries, batches and changes wait in separate lanes, so that none holds up the others."""

    def __init__(self, ranker: Ranker, access: Access, max_queue: int) -> None:
        self._ranker, self._access = ranker, access
        threads = ranker.settings.threads
        self.lanes = {
            "single": Lane(threads, max_queue),
            "bulk": Lane(threads, min(max_queue, _BULK_DEPTH)),
            "write": Lane(1, max_queue),
        }
        self.metrics = Metrics(ranker, self.lanes)
        # `malloc` keeps freed memory for each thread, and after an overload hundreds take turns.
        self.writer = ThreadPoolExecutor(1, "tailrank-writer")

    @_call()
    def RankTails(self, request: pb.RankTailsRequest, context: Context) -> pb.RankTailsResponse:
        return self._rank(
            request, checked_query(request.head, request.relation, False), context, pb.RankTailsResponse()
        )

    @_call()
    def RankHeads(self, request: pb.RankHeadsRequest, context: Context) -> pb.RankHeadsResponse:
        return self._rank(
            request, checked_query(request.tail, request.relation, True), context, pb.RankHeadsResponse()
        )

    @_call()
    def RankBatch(self, request: pb.RankBatchRequest, context: Context) -> pb.RankBatchResponse:
        options, count = _options(request), len(request.queries)
        limits.check("the number of queries", count, limits.MAX_ROWS)
        answers = count * min(options.top_k, self._ranker.graph.entity_count)
        limits.check(
            "queries times top_k" + " with explain" * options.explain,
            answers,
            limits.MAX_EXPLAINED if options.explain else limits.MAX_ANSWERS,
        )

        def work() -> pb.RankBatchResponse:
            own = [query.candidates for query in request.queries]
            limits.check("the number of candidates", sum(map(len, own)), limits.MAX_CANDIDATES)
            rows: Iterable[Any] = [
                (query.head or None, query.relation, query.tail or None) for query in request.queries
            ]
            batch = checked_batch(
                [(*row, listed or None) for row, listed in zip(rows, own, strict=True)] if any(own) else rows
            )
            limits.check_names("queries", chain(batch.entities, batch.relations, *batch.candidates.values()))
            self.metrics.batch_size.observe(count)
            spread = self._while_wanted(context)
            rankings = self._ranker.snapshot.rank_many(batch, options, request.keep_going, spread)
            return pack_rankings(rankings, request.explain_as_columns)

        return self._alone("bulk", work, context)

    @_call()
    def ScoreFacts(self, request: pb.ScoreFactsRequest, context: Context) -> pb.ScoreFactsResponse:
        if request.direction not in DIRECTIONS:
            raise InputError(f"direction {request.direction} is not a Direction")
        facts = _facts(request.facts)

        def work() -> pb.ScoreFactsResponse:
            snapshot = self._ranker.snapshot
            scores = snapshot.score(facts, DIRECTIONS[request.direction], self._while_wanted(context))
            return pb.ScoreFactsResponse(
                scores=scores.tolist(), revision=snapshot.graph.revision, model_id=snapshot.model_id
            )

        return self._alone("single" if len(facts) <= 10 else "bulk", work, context)

    @_call(writes=True)
    def AddFacts(self, request: pb.AddFactsRequest, context: Context) -> pb.AddFactsResponse:
        return pb.AddFactsResponse(**self._change(self._ranker.add_facts, request.facts, context)._asdict())

    @_call(writes=True)
    def RemoveFacts(self, request: pb.RemoveFactsRequest, context: Context) -> pb.RemoveFactsResponse:
        return pb.RemoveFactsResponse(
            **self._change(self._ranker.remove_facts, request.facts, context)._asdict()
        )

    @_call(writes=True)
    def ReloadModel(self, request: pb.ReloadModelRequest, context: Context) -> pb.ReloadModelResponse:
        if not self._alone("write", self.reload_model, context):
            raise Refusal(
                Code.FAILED_PRECONDITION,
                "the new model was refused, and the old one goes on; the server's log has the cause",
            )
        snapshot = self._ranker.snapshot
        return pb.ReloadModelResponse(revision=snapshot.graph.revision, model_id=snapshot.model_id)

    @_call()
    def Describe(self, request: pb.DescribeRequest, context: Context) -> pb.DescribeResponse:
        return pb.DescribeResponse(**asdict(self._ranker.describe()))

    def reload_model(self) -> bool:
        try:
            log.info("model loaded", extra={"model_id": self._ranker.swap_model().model_id})
        except Exception as error:
            log.error(
                "model refused", extra={"reason": str(error)}, exc_info=not isinstance(error, TailrankError)
            )
            return False
        return True

    def _alone(self, lane: str, work: Callable[[], Result], context: Context) -> Result:
        result: Result = self.lanes[lane].run(lambda _: [work()], None, context)
        return result

    def _while_wanted(self, context: Context) -> Mapper:
        """Shares a call's chunks among threads, and drops those that are left at its deadline."""

        def spread(work: Callable[[slice], Any], chunks: list[slice]) -> Iterable[Any]:
            def checked(chunk: slice) -> Any:
                if not is_wanted(context):
                    raise too_late()
                return work(chunk)

            return self._ranker.spread(checked, chunks)

        return spread

    def _rank(self, request: Any, query: Query, context: Context, response: Response) -> Response:
        limits.check_names("the query", query[:2])
        options = _options(request)
        light = (
            options.top_k <= _LIGHT and len(options.candidates or ()) <= _LIGHT and not options.candidate_type
        )
        kind = options if light and options.candidates is None else None
        pack_ranking(
            self.lanes["single" if light else "bulk"].run(
                self._rank_together, (query, options), context, kind
            ),
            response,
        )
        return response

    def _rank_together(self, items: list[tuple[Query, Options]]) -> list[Ranking | Exception]:
        self.metrics.batch_size.observe(len(items))
        snapshot, (query, options) = self._ranker.snapshot, items[0]
        if len(items) == 1:
            return [snapshot.rank_one(query, options)]
        entities, relations, for_heads = map(list, zip(*(query for query, _ in items), strict=True))
        rankings = snapshot.rank_many(Batch(entities, relations, for_heads, {}), options, True, map)
        return [UnknownNameError(ranking.error) if ranking.error else ranking for ranking in rankings]

    def _change(
        self, change: Callable[[list[Fact]], Change], messages: Sequence[pb.Fact], context: Context
    ) -> Change:
        if self._ranker.state is None:
            raise Refusal(
                Code.FAILED_PRECONDITION,
                "this server is read-only: it was started without --state, "
                "so it has nowhere to keep a change",
            )
        facts = _facts(messages)
        done = self._alone("write", lambda: self.writer.submit(change, facts).result(), context)
        if done.changed:
            log.info(
                "facts changed",
                extra={"method": change.__name__, "facts": done.changed, "revision": done.revision},
            )
        return done
