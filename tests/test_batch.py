import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import TOLERANCE, scores_of, write_rows

from tailrank.engine import Client, InputError, UnknownNameError
from tailrank.engine.batch import rank_file, run
from tailrank.engine.files.writers import write_tables
from tailrank.engine.service.server import Server


def read(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in file]
        dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if path.suffix == ".tsv" else {}
        return list(csv.DictReader(file, **dialect))


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".jsonl", ".parquet"])
def test_every_row_gets_answers_or_an_error_in_order(ranker, hidden, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(run, "_ANSWERS_AT_ONCE", 8)
    head, relation, tail = hidden[0]
    rows = [
        (head, relation, "?"),
        ("Nobody", relation, ""),
        ("", relation, tail),
        (head, relation, tail),
        ("?", relation, "?"),
        (head, relation),
        (head, relation, tail, "extra"),
        (head, relation, "Nobody"),
        (head,),
    ]
    queries = write_rows(tmp_path / "queries.tsv", [("head", "relation", "tail"), *rows])
    tally = rank_file(ranker, queries, tmp_path / f"out{suffix}", top_k=2)
    lines = read(tmp_path / f"out{suffix}")
    assert (tally.rows, tally.errors) == (9, 5)
    assert list(lines[0])[:7] == ["row", "head", "relation", "tail", "rank", "score", "error"]
    assert [int(line["row"]) for line in lines] == [1, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9]
    assert [int(line["rank"] or 0) for line in lines] == [1, 2, 0, 1, 2, 0, 0, 1, 2, 0, 0, 0]

    def answers(first, column):
        return pytest.approx(
            {line[column]: float(line["score"]) for line in lines[first : first + 2]}, abs=TOLERANCE
        )

    assert scores_of(ranker.rank_tails(head, relation, 2)) == answers(0, "tail")
    assert scores_of(ranker.rank_tails(head, relation, 2)) == answers(7, "tail")
    assert scores_of(ranker.rank_heads(tail, relation, 2)) == answers(3, "head")
    assert float(lines[5]["score"]) == pytest.approx(ranker.score([hidden[0]])[0], abs=TOLERANCE)
    errors = [line["error"] for line in lines if line["error"]]
    expected = ["'Nobody'", "line 6: give the head or the tail", "line 8: found 4", "'Nobody'", "line 10"]
    assert all(part in error for part, error in zip(expected, errors, strict=True))


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_rows_may_carry_their_own_candidates(ranker, tmp_path, suffix):
    query = {"head": "Hermit", "relation": "works_at", "tail": None}
    rows = [query | {"candidates": ["Spoon"]}, query | {"candidates": None}, query | {"candidates": []}]
    queries = tmp_path / f"queries{suffix}"
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), queries)
    else:
        queries.write_text("\n".join(map(json.dumps, rows)))
    with Server(ranker, port=0) as server, Client(server.address) as client:
        rank_file(client, queries, tmp_path / "out.jsonl", candidates=["=Island Ltd"])
    lines = read(tmp_path / "out.jsonl")
    assert [line["tail"] for line in lines[:2]] == ["Spoon", "=Island Ltd"]
    assert "one or more names" in lines[2]["error"]


def test_a_stray_quote_spoils_only_its_own_row(ranker, tmp_path):
    queries = tmp_path / "queries.txt"
    queries.write_text(
        'id,head,relation\n1,"Her" mit,pays\n2,"open,pays\n3,Hermit,pays\n4,Comet Labs Design,part_of\n'
    )
    rank_file(ranker, queries, tmp_path / "out.jsonl", top_k=1)
    errors = [line["error"] and line["error"][:22] for line in read(tmp_path / "out.jsonl")]
    assert errors == ["line 2: broken quoting", "line 3: broken quoting", None, None]


def test_a_row_whose_candidates_are_all_known_says_so(ranker, graph_rows, tmp_path):
    queries = write_rows(tmp_path / "queries.tsv", [graph_rows[0][:2]])
    rank_file(ranker, queries, tmp_path / "out.tsv", candidates=[graph_rows[0][2]])
    assert "already a known answer" in read(tmp_path / "out.tsv")[0]["error"]


def test_names_stay_text(tmp_path):
    names = ["=1+1", "@x", '"=1"', "a\tb\nc", 'Zoë, "the" 007', "007"]
    table = pa.table({"name": names, "score": [-1.5] * len(names)})
    found = {}
    for suffix in (".tsv", ".csv", ".jsonl", ".parquet"):
        write_tables(tmp_path / f"out{suffix}", table.schema, [table])
        lines = read(tmp_path / f"out{suffix}")
        assert {float(line["score"]) for line in lines} == {-1.5}
        found[suffix] = [line["name"] for line in lines]
    assert found[".jsonl"] == found[".parquet"] == names
    assert found[".csv"] == ["'=1+1", "'@x", '\'"=1"', *names[3:]]
    assert found[".tsv"] == [*found[".csv"][:3], r"a\tb\nc", *names[4:]]


def test_a_failure_leaves_the_old_output_and_no_partial_one(ranker, tmp_path):
    out, queries = tmp_path / "out.csv", tmp_path / "queries.csv"
    out.write_text("old")
    queries.write_bytes(b"Hermit,works_at,?\n" * 10_000 + b"\xff")
    with pytest.raises(InputError, match="not UTF-8"):
        rank_file(ranker, queries, out)
    with pytest.raises(UnknownNameError):
        rank_file(ranker, queries, out, candidates=["Nobody"])
    with pytest.raises(InputError, match="also an input"):
        rank_file(ranker, queries, queries)
    with pytest.raises(InputError, match=r"ends in \.tsv"):
        rank_file(ranker, queries, tmp_path / "out.xlsx")
    assert out.read_text() == "old"
    assert set(tmp_path.iterdir()) == {out, queries, tmp_path / ".out.csv.unfinished"}
