"""Changes that outlive the server."""

import random
import resource
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from itertools import count

import pytest
from helpers import rows_of, serving, write_rows

from tailrank.engine import Client, Ranker, ServerError, StateError
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.graph.state import State, read_state


def change_of(name):
    return [(f"{name} {part}", "works_with", f"{name} friend") for part in range(5)]


def test_every_acknowledged_change_survives_sigkill_and_none_is_half_made(model, graph, graph_rows, tmp_path):
    added, removed, tried = set(), set(), set()

    def write(address, writer):
        with Client(address) as client, suppress(ServerError):
            for number in count():
                tried.add(name := f"{writer}-{number}")
                client.add_facts(change_of(name))
                if number % 3:
                    added.add(name)
                else:
                    client.remove_facts(change_of(name))
                    removed.add(name)

    for attempt in range(4):
        with serving(model, graph, "--state", tmp_path, stderr=subprocess.DEVNULL) as (process, address):
            assert (
                Client(address).describe().facts
                == len(rows_of(read_state(tmp_path, read_facts(graph))[0])) - 1
            )
            writers = [
                threading.Thread(target=write, args=(address, f"{attempt}{writer}")) for writer in "abc"
            ]
            for writer in writers:
                writer.start()
            time.sleep(random.Random(attempt).uniform(0.2, 0.6))
            process.kill()
            for writer in writers:
                writer.join()
        stored = rows_of(read_state(tmp_path, read_facts(graph))[0])
        whole = {name for name in tried if change_of(name)[0] in stored}
        assert stored == {*graph_rows, *(fact for name in whole for fact in change_of(name))}
        assert added <= whole
        assert not removed & whole
    assert added
    assert removed


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_refuses_the_change_and_loses_nothing(model, graph, graph_rows, tmp_path):
    kept = list(graph_rows)
    with (
        serving(model, graph, "--state", tmp_path, stderr=subprocess.DEVNULL) as (process, address),
        Client(address) as client,
    ):
        # Past this size, the system refuses the server's writes.
        _, most = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (200_000, most))
        with pytest.raises(ServerError, match=r"UNAVAILABLE.*could not be stored") as failure:
            for number in range(1000):
                client.add_facts(change_of(number))
                kept += change_of(number)
        assert str(tmp_path) not in str(failure.value)
        assert (client.describe().facts, client.describe().revision) == (len(kept) - 1, number)
        assert client.rank_batch([(f"{number} friend", "works_with", None)], keep_going=True).errors
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most, most))
        kept += change_of("later")
        assert client.add_facts(change_of("later")).changed == 5
        live = client.score(kept[-10:])
        process.kill()
    with Ranker.load(model, graph, state=tmp_path, warm=False) as ranker:
        assert rows_of(ranker.graph.facts()) == set(kept)
        assert ranker.score(kept[-10:]) == pytest.approx(live, abs=1e-4)


def test_a_state_has_one_writer_and_one_base(model, graph, graph_rows, tmp_path):
    def load(facts):
        return Ranker.load(model, facts, state=tmp_path / "state", warm=False)

    with load(graph) as ranker:
        ranker.remove_facts(graph_rows[:2])
        ranker.add_facts(graph_rows[1:2])
        with pytest.raises(StateError, match="in use by another"):
            load(graph)
    with pytest.raises(StateError, match="facts have changed since"):
        load(graph_rows[1:])
    with load(write_rows(tmp_path / "reordered.tsv", graph_rows[::-1])) as ranker:
        assert (rows_of(ranker.graph.facts()), ranker.describe().revision) == (set(graph_rows[1:]), 2)

    with closing(sqlite3.connect(tmp_path / "state" / "state.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StateError, match=r"format 99.*upgrade"):
        load(graph)
    (tmp_path / "state" / "state.sqlite").write_text("not a database" * 100)
    with pytest.raises(StateError, match="cannot use the state"):
        load(graph)


def test_dump_writes_the_current_facts_beside_a_running_writer(tailrank, model, graph, graph_rows, tmp_path):
    dump = ("dump", "--graph", graph, "--state", tmp_path / "state", "--out")
    assert "not a state folder" in tailrank(*dump, tmp_path / "now.tsv")[0]
    with Ranker.load(
        model, graph, state=tmp_path / "state", warm=False, labels={"Spoon": "A spoon"}
    ) as ranker:
        ranker.add_facts([("new", "works_at", "A spoon")])
        assert "cannot keep the name '=Island Ltd'" in tailrank(*dump, tmp_path / "now.tsv")[0]
        assert tailrank(*dump, tmp_path / "now.jsonl")[0] == 0
        ranker.remove_facts([graph_rows[-2]])
        assert tailrank(*dump, tmp_path / "now.csv")[0] == 0
    expected = {*graph_rows, ("new", "works_at", "Spoon")}
    assert rows_of(read_facts(tmp_path / "now.jsonl")) == expected
    assert rows_of(read_facts(tmp_path / "now.csv")) == expected - {graph_rows[-2]}


@pytest.mark.parametrize("fact", [("head", "relation", "tail"), (" padded ", "relation", "'=x")])
def test_a_stored_fact_is_never_read_as_a_header_or_tidied(fact, tmp_path):
    rows = [("x", "relation", "y")]
    with closing(State(tmp_path)) as state:
        state.resume(base := read_facts(rows))
        state.flip([fact, ("y", "relation", "z")], 1)
    assert rows_of(read_state(tmp_path, base)[0]) == {*rows, fact, ("y", "relation", "z")}
