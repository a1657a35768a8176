"""The server as other languages see it. tests/test_behaviour.py covers it through `Client`."""

from itertools import islice

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from helpers import assert_same_ranking

from tailrank.engine import Client, ServerError, SetupError
from tailrank.engine.ranking.reasons import Explanations
from tailrank.engine.service.messages import unpack_rankings
from tailrank.engine.service.server import Server
from tailrank.proto import ranking_pb2 as pb
from tailrank.proto import ranking_pb2_grpc


@pytest.fixture(scope="module")
def server(ranker):
    with Server(ranker, port=0) as server:
        yield server


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return ranking_pb2_grpc.RankingStub(channel)


def test_unset_fields_mean_the_top_ten(server, stub, ranker, hidden):
    head, relation, _ = hidden[0]
    assert server.address.startswith("127.0.0.1:")
    assert_same_ranking(
        stub.RankTails(pb.RankTailsRequest(head=head, relation=relation)), ranker.rank_tails(head, relation)
    )


@pytest.mark.parametrize("as_columns", [False, True])
def test_a_batch_is_explained_in_either_form(stub, ranker, hidden, as_columns):
    rows = [(None, relation, tail) for _, relation, tail in hidden[:20]]
    rows[7] = (None, rows[7][1], "nobody at all")
    # Each call has its own names, and the second has no answers.
    parts = rows[:7], rows[7:8], rows[8:]
    responses = [
        stub.RankBatch(
            pb.RankBatchRequest(
                queries=[pb.Query(relation=relation, tail=tail) for _, relation, tail in part],
                explain=True,
                explain_as_columns=as_columns,
                keep_going=True,
            )
        )
        for part in parts
    ]
    assert [len(each.explanations) for each in responses] == ([0, 0, 0] if as_columns else [70, 0, 120])
    assert all(each.HasField("explanation_columns") == as_columns for each in responses)
    expected = [
        each for part in parts for each in ranker.rank_batch(part, explain=True, keep_going=True).explanations
    ]
    assert list(unpack_rankings(responses).explanations) == expected


def test_explanation_columns_are_laid_out_as_the_proto_says(server, stub, ranker, hidden):
    head, relation, _ = hidden[0]
    request = pb.RankBatchRequest(
        queries=[pb.Query(head=head, relation=relation)], top_k=500, explain=True, explain_as_columns=True
    )
    columns = stub.RankBatch(request).explanation_columns
    names, parts = columns.entities, zip(columns.weights, columns.lengths, strict=True)
    items = zip(columns.items[::2], columns.items[1::2], strict=True)

    def next_part(second):
        weight, length = next(parts)
        return weight, tuple(
            (columns.relations[role // 2], role % 2 == 1, second(number))
            for role, number in islice(items, length)
        )

    found = []
    for origin, answer in zip(columns.ends[::2], columns.ends[1::2], strict=True):
        paths = [next_part(names.__getitem__) for _ in range(3)]
        contexts = [(names[end], *next_part(int)) for end in (origin, answer)]
        found.append(
            (
                tuple((weight, names[origin], steps) for weight, steps in paths if steps),
                tuple((weight, entity, roles) for entity, weight, roles in contexts),
            )
        )
    rows = [(head, relation, None)]
    assert found == list(ranker.rank_batch(rows, 500, explain=True).explanations)
    with Client(server.address) as client:
        assert isinstance(client.rank_batch(rows, explain=True).explanations, Explanations)


def test_health_and_reflection(channel):
    for service in ("", "tailrank.v1.Ranking"):
        response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
        assert response.status == health_pb2.HealthCheckResponse.SERVING
    described = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol("tailrank.v1.Ranking")
    methods = [method.name for method in described.service[0].method]
    assert methods == [
        "RankTails",
        "RankHeads",
        "RankBatch",
        "ScoreFacts",
        "AddFacts",
        "RemoveFacts",
        "ReloadModel",
        "Describe",
    ]


@pytest.mark.parametrize(
    ("method", "message", "code", "details"),
    [
        ("RankTails", pb.RankTailsRequest(head="Nobody", relation="works_at"), "NOT_FOUND", "'Nobody'"),
        (
            "RankTails",
            pb.RankTailsRequest(head="x" * 10**6, relation="works_at"),
            "INVALID_ARGUMENT",
            "length of a name",
        ),
        (
            "RankTails",
            pb.RankTailsRequest(head="a", relation="b", top_k=10**6),
            "INVALID_ARGUMENT",
            "top_k is 1,000,000",
        ),
        (
            "RankHeads",
            pb.RankHeadsRequest(tail="a", relation="b", candidates=["c"] * 1_000_001),
            "INVALID_ARGUMENT",
            "candidates",
        ),
        (
            "RankBatch",
            pb.RankBatchRequest(queries=[{}] * 100_001, top_k=1),
            "INVALID_ARGUMENT",
            "number of queries",
        ),
        ("ScoreFacts", pb.ScoreFactsRequest(facts=[{}] * 100_001), "INVALID_ARGUMENT", "number of facts"),
        ("AddFacts", pb.AddFactsRequest(), "FAILED_PRECONDITION", "--state"),
        ("RankHeads", pb.RankHeadsRequest(relation="works_at"), "INVALID_ARGUMENT", "tail is empty"),
        ("RankBatch", pb.RankBatchRequest(queries=[{"relation": "pays"}]), "INVALID_ARGUMENT", "queries[0]"),
        ("RankBatch", pb.RankBatchRequest(queries=[{}] * 100_000, top_k=1000), "INVALID_ARGUMENT", "top_k"),
        ("ScoreFacts", pb.ScoreFactsRequest(direction=9), "INVALID_ARGUMENT", "direction"),
    ],
    ids=range(11),
)
def test_status_codes(stub, method, message, code, details):
    with pytest.raises(grpc.RpcError) as failure:
        getattr(stub, method)(message)
    assert failure.value.code().name == code
    assert details in failure.value.details()


def test_an_internal_error_stays_in_the_log(server, ranker, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("secret")

    monkeypatch.setattr(type(ranker.snapshot), "rank_one", fail)
    with Client(server.address) as client, pytest.raises(ServerError, match="INTERNAL") as failure:
        client.rank_tails("Hermit", "works_at")
    assert "secret" not in str(failure.value)
    assert "secret" in caplog.text


def test_a_port_is_never_shared(server, ranker):
    with pytest.raises(SetupError, match="port is in use"):
        Server(ranker, port=int(server.address.rpartition(":")[2]))


def test_a_stopped_server_is_a_clear_error(ranker):
    with Server(ranker, port=0) as server:
        client = Client(server.address)
    with client, pytest.raises(ServerError, match=f"{server.address}: UNAVAILABLE"):
        client.describe()
