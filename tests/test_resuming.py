"""Batches that are interrupted, and batches on a cluster."""

import os
import signal
import subprocess
import time

import pyarrow.parquet as pq
import pytest
from distributed import Client as Dask
from distributed import LocalCluster
from helpers import COMMAND, TOLERANCE, write_rows

from tailrank.engine import InputError, Ranker, SetupError
from tailrank.engine.batch import cluster, rank_file, run


@pytest.fixture
def queries(hidden, tmp_path):
    rows = [row for head, relation, tail in hidden for row in ((head, relation, "?"), ("?", relation, tail))]
    return write_rows(tmp_path / "queries.tsv", [("Nobody", "pays", "?"), hidden[0], *(rows * 2)[:198]])


def assert_same_file(found, expected):
    found, expected = pq.read_table(found), pq.read_table(expected)
    numbers = ["score", "probability"]
    assert found.drop_columns(numbers) == expected.drop_columns(numbers)
    assert found["score"].fill_null(0).to_numpy() == pytest.approx(
        expected["score"].fill_null(0).to_numpy(), abs=TOLERANCE
    )


def stop_at(rows):
    def report(tally):
        if tally.rows >= rows:
            raise KeyboardInterrupt

    return report


def test_a_batch_resumes_only_what_is_still_right(
    model, graph, ranker, queries, hidden, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "_ANSWERS_AT_ONCE", 200)
    out, whole = tmp_path / "out.parquet", tmp_path / "whole.parquet"
    rank_file(ranker, queries, whole)

    def interrupt(ranker, **options):
        with pytest.raises(KeyboardInterrupt):
            rank_file(ranker, queries, out, report=stop_at(100), **options)

    interrupt(ranker)
    assert not out.exists()
    piece = next((tmp_path / ".out.parquet.unfinished").glob("*.piece"))
    piece.write_bytes(piece.read_bytes()[:-9])
    assert vars(rank_file(ranker, queries, out)) == {"rows": 200, "errors": 1, "resumed": 80}
    assert_same_file(out, whole)

    changed = Ranker.load(model, graph, warm=False)
    changed.add_facts(hidden[:1])
    interrupt(changed)
    changed.remove_facts(hidden[:1])
    with pytest.raises(KeyboardInterrupt):
        rank_file(
            changed, queries, out, report=lambda tally: (changed.add_facts(hidden[:1]), stop_at(100)(tally))
        )
    interrupt(ranker, include_known=True)
    assert rank_file(ranker, queries, out).resumed == 20
    assert set(tmp_path.iterdir()) == {queries, out, whole}


def test_two_batches_never_share_an_output(ranker, queries, tmp_path):
    with pytest.raises(InputError, match="another batch is writing"):
        rank_file(
            ranker,
            queries,
            tmp_path / "out.tsv",
            report=lambda _: rank_file(ranker, queries, tmp_path / "out.tsv"),
        )


def test_a_killed_command_resumes(tailrank, model, graph, tmp_path):
    rows, out = b"Hermit\tworks_at\t?\n" * 20_000, tmp_path / "out.tsv"
    arguments = ["batch", model, "--graph", graph, "--out", out, "--top-k", "4", "--queries"]
    with subprocess.Popen([*COMMAND, *arguments, "/dev/stdin"], stdin=subprocess.PIPE) as process:
        process.stdin.write(rows)
        process.stdin.flush()
        while len(list(tmp_path.glob(".*/*.piece"))) < 2 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not out.exists()
    (tmp_path / "queries.tsv").write_bytes(rows)
    assert "Resumed" in tailrank(*arguments, tmp_path / "queries.tsv")[1].err
    assert [int(line.split("\t")[0]) for line in out.read_text().splitlines()[1:]] == [
        1 + line // 4 for line in range(80_000)
    ]


def test_a_cluster_gives_the_local_output_though_a_worker_is_killed(ranker, queries, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_ANSWERS_AT_ONCE", 40)
    out, whole = tmp_path / "out.parquet", tmp_path / "whole.parquet"
    rank_file(ranker, queries, whole)
    settings = {
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
        "local_directory": tmp_path,
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as workers, Dask(workers) as dask:
        victims = list(dask.run(os.getpid).values())[:1]

        def kill(tally):
            if tally.rows >= 100 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        with pytest.raises(KeyboardInterrupt):
            rank_file(ranker, queries, out, report=stop_at(40), scheduler=workers.scheduler_address)
        before = len(dask.get_events("tailrank"))
        assert rank_file(ranker, queries, out, report=kill, scheduler=workers.scheduler_address).resumed == 40
        assert not victims
        # The two workers, and maybe the one that took the victim's place.
        assert 1 <= len(dask.get_events("tailrank")) - before <= 3
    assert_same_file(out, whole)
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(SetupError, match="cannot reach a Dask scheduler"):
        rank_file(ranker, queries, out, scheduler=workers.scheduler_address)
