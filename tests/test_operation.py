"""The server under load, under guard, and as an operator sees it."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.request import urlopen

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2_grpc
from helpers import assert_same_ranking, json_lines, serving
from prometheus_client.parser import text_string_to_metric_families

from tailrank.engine import Client, InputError, Ranker, ServerError, UnknownNameError
from tailrank.engine.ranking.scorer import Scorer
from tailrank.engine.service.access import Access
from tailrank.engine.service.server import Server

READER, WRITER = "reader-0123456789", "writer-0123456789"
FACT = [("Newcomer", "works_at", "Spoon")]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def code_of(call, *arguments):
    try:
        call(*arguments)
    except ServerError as error:
        return error.code
    return "OK"


@contextmanager
def held_up(monkeypatch):
    """Ranking waits for the event.

    Also gives the size of each chunk that was ranked.
    """
    release, sizes, real = threading.Event(), [], Scorer.score

    def slow(self, queries, *rest):
        sizes.append(len(queries.origins))
        release.wait(30)
        return real(self, queries, *rest)

    monkeypatch.setattr(Scorer, "score", slow)
    try:
        yield release, sizes
    finally:
        release.set()


def test_waiting_calls_are_batched_and_a_full_queue_refuses(ranker, hidden, monkeypatch):
    with (
        Server(ranker, port=0, max_queue=4) as server,
        Client(server.address) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        lane = server.handlers.lanes["single"]
        with held_up(monkeypatch) as (_, sizes):
            calls = [pool.submit(client.rank_tails, *hidden[0][:2])]
            wait_until(lambda: sizes)
            calls += [pool.submit(client.rank_tails, *fact[:2]) for fact in hidden[1:4]]
            unknown = pool.submit(client.rank_tails, "Nobody", "pays")
            wait_until(lambda: len(lane) == 4)
            assert code_of(client.rank_tails, *hidden[5][:2]) == "RESOURCE_EXHAUSTED"
            with grpc.insecure_channel(server.address) as channel:
                health = health_pb2_grpc.HealthStub(channel).Check(
                    health_pb2.HealthCheckRequest(), timeout=10
                )
            assert health.status == health.SERVING
        rankings = [call.result() for call in calls]
        assert isinstance(unknown.exception(), UnknownNameError)
    assert sizes == [1, 3]
    for fact, ranking in zip(hidden, rankings, strict=False):
        assert_same_ranking(ranking, ranker.rank_tails(*fact[:2]))


def test_a_call_past_its_deadline_gives_up_its_place(ranker, hidden, monkeypatch):
    with Server(ranker, port=0, max_queue=1) as server, held_up(monkeypatch) as (_, sizes):
        for _ in range(3):
            assert (
                code_of(Client(server.address, timeout=0.3).rank_tails, *hidden[0][:2]) == "DEADLINE_EXCEEDED"
            )
            time.sleep(0.1)
    assert sizes == [1]


def test_idle_reflection_streams_leave_room_for_calls(ranker):
    closing = threading.Event()
    with Server(ranker, port=0, max_queue=0) as server, grpc.insecure_channel(server.address) as channel:
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        streams = [stub.ServerReflectionInfo(iter(closing.wait, True)) for _ in range(80)]
        try:
            wait_until(lambda: sum(stream.done() for stream in streams) >= 64)
            assert code_of(Client(server.address, timeout=10).describe) == "OK"
        finally:
            closing.set()


def test_a_batch_past_its_deadline_stops(ranker, hidden, monkeypatch):
    with Server(ranker, port=0) as server, held_up(monkeypatch) as (_, sizes):
        assert (
            code_of(Client(server.address, timeout=0.5).rank_batch, [(*hidden[0][:2], None)] * 2000)
            == "DEADLINE_EXCEEDED"
        )
        time.sleep(0.1)
    # Only the chunk that had begun.
    assert len(sizes) == 1
    assert sizes[0] < 200


def test_stopping_drains(ranker, hidden, monkeypatch):
    server = Server(ranker, port=0)
    with Client(server.address) as client, ThreadPoolExecutor(2) as pool:
        with held_up(monkeypatch) as (_, sizes):
            call = pool.submit(client.rank_tails, *hidden[0][:2])
            wait_until(lambda: sizes)
            stopping = pool.submit(server.stop)
            wait_until(lambda: code_of(Client(server.address).describe) != "OK")
        assert len(call.result().candidates) == 10
        stopping.result()


def test_a_model_is_swapped_under_load_and_a_bad_one_is_refused(model, paper_model, graph, hidden, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    stop, ids = threading.Event(), []
    with (
        Ranker.load(folder, graph, state=tmp_path / "state") as ranker,
        Server(ranker, port=0) as server,
        Client(server.address) as client,
    ):

        def ask():
            while not stop.is_set():
                ids.append(client.rank_tails("Newcomer", "lives_in").model_id)

        old = client.add_facts(FACT).model_id
        with ThreadPoolExecutor(2) as pool:
            askers = [pool.submit(ask) for _ in range(2)]
            try:
                manifest = json.loads((folder / "manifest.json").read_text())
                for name, content in (
                    ("paths.onnx", b"\x08"),
                    ("manifest.json", json.dumps(manifest | {"format_version": 99}).encode()),
                ):
                    (folder / name).write_bytes(content)
                    with pytest.raises(ServerError, match="FAILED_PRECONDITION") as failure:
                        client.reload_model()
                    assert str(tmp_path) not in str(failure.value)
                assert client.describe().model_id == old
                shutil.copytree(paper_model, folder, dirs_exist_ok=True)
                new = client.reload_model()
                wait_until(lambda: new in ids)
            finally:
                stop.set()
            for asker in askers:
                asker.result()
        assert set(ids) == {old, new} != {old}
        assert client.remove_facts(FACT)[:2] == (1, 2)
        assert client.describe().unknown_relations == {"whittles": 1}


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    for name, issuer in (("server", authority), ("client", authority), ("stranger", trustme.CA())):
        issued = issuer.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / name)
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


def test_tokens_over_tls(model, graph, pems, tmp_path, caplog):
    access = Access(pems / "server", pems / "server.key", None, (READER,), (WRITER,))
    with Ranker.load(model, graph, state=tmp_path) as ranker, Server(ranker, port=0, access=access) as server:
        for token, reads, writes in (
            (None, "UNAUTHENTICATED", "UNAUTHENTICATED"),
            (READER[:-1], "UNAUTHENTICATED", "UNAUTHENTICATED"),
            (READER, "OK", "PERMISSION_DENIED"),
            (WRITER, "OK", "OK"),
        ):
            client = Client(server.address, token=token, ca=pems / "ca")
            assert {
                code_of(client.describe),
                code_of(client.rank_batch, []),
                code_of(client.rank_tails, "Spoon", "pays"),
            } == {reads}
            assert {
                code_of(client.add_facts, FACT),
                code_of(client.remove_facts, FACT),
                code_of(client.reload_model),
            } == {writes}
        assert code_of(Client(server.address, token=READER).describe) == "UNAVAILABLE"
    assert "call refused" in caplog.text
    assert "0123456" not in repr(access) + repr([vars(record) for record in caplog.records])


def test_mutual_tls_admits_readers_only(model, graph, pems, tmp_path):
    access = Access(pems / "server", pems / "server.key", pems / "ca")
    with Ranker.load(model, graph, state=tmp_path) as ranker, Server(ranker, port=0, access=access) as server:
        known, stranger = (
            Client(server.address, ca=pems / "ca", cert=pems / name, key=pems / f"{name}.key")
            for name in ("client", "stranger")
        )
        assert (code_of(known.describe), code_of(known.add_facts, FACT)) == ("OK", "PERMISSION_DENIED")
        assert (
            code_of(stranger.describe)
            == code_of(Client(server.address, ca=pems / "ca").describe)
            == "UNAVAILABLE"
        )


def test_unsafe_settings_are_refused_before_anything_listens(pems):
    tls = pems / "server", pems / "server.key"
    for access in (
        Access(),
        Access(*tls),
        Access(read_tokens=(READER,)),
        Access(*tls, write_tokens=(WRITER,)),
    ):
        access.check_host("::1")
        with pytest.raises(InputError, match="--allow-insecure"):
            access.check_host("0.0.0.0")
    for access in (
        Access(allow_insecure=True),
        Access(*tls, pems / "ca"),
        Access(*tls, read_tokens=(READER,)),
    ):
        access.check_host("0.0.0.0")
    for make, message in (
        (lambda: Access(read_tokens=("",)), "16 or more"),
        (lambda: Access(read_tokens=(READER,), write_tokens=(READER,)), "also a write token"),
        (lambda: Access(pems / "server"), "go together"),
        (lambda: Access(pems / "server", pems / "client.key"), "not a PEM certificate and its"),
        (lambda: Client("graph.invalid:1", token=READER), "in the clear"),
    ):
        with pytest.raises(InputError, match=message):
            make()


def test_the_command_logs_measures_reloads_and_stops(model, graph, ranker, hidden, tmp_path):
    (tmp_path / "tokens").write_text(f"{WRITER}\r\n")
    options = "--state", tmp_path / "state", "--metrics-port", 0, "--write-token-file", tmp_path / "tokens"
    environment = os.environ | {"TAILRANK_READ_TOKEN": READER}
    with serving(model, graph, *options, stderr=subprocess.PIPE, env=environment) as (process, address):
        lines = map(json.loads, process.stderr)
        metrics = next(line for line in lines if line["event"] == "serving")["metrics"]
        assert code_of(Client(address).describe) == "UNAUTHENTICATED"
        assert_same_ranking(
            Client(address, token=READER).rank_tails(*hidden[0][:2]), ranker.rank_tails(*hidden[0][:2])
        )
        Client(address, token=WRITER).add_facts(FACT)
        with urlopen(f"http://{metrics}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        values = {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }
        assert (
            values["tailrank_calls_total", "OK", "RankTails"]
            == values["tailrank_calls_total", "UNAUTHENTICATED", "Describe"]
            == 1
        )
        assert values["tailrank_call_seconds_count", "AddFacts"] == values["tailrank_batch_size_count",] == 1
        assert values["tailrank_graph_facts",] == ranker.describe().facts + 1
        assert (
            values["tailrank_table_lookups_total", "paths"]
            > values["tailrank_table_misses_total", "paths"]
            > 0
        )
        process.send_signal(signal.SIGHUP)
        events = [next(lines)["event"] for _ in range(4)]
        assert [*events[:2], events[3]] == ["call refused", "facts changed", "model loaded"]
        process.terminate()
        assert [line["event"] for line in json_lines(process.stderr.read())] == ["draining", "stopped"]
        assert process.wait() == 0
