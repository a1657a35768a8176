import json
import re
import signal
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import COMMAND, TOLERANCE, rows_of, scores_of, write_rows

from tailrank.engine import Ranker

ROOT = Path(__file__).parent.parent


def test_inspect(tailrank, graph, graph_rows):
    code, output = tailrank("inspect", graph, "--json")
    assert (code, json.loads(output.out)["facts"]) == (0, len(graph_rows))
    assert "self loops" in tailrank("inspect", graph)[1].out


def test_rank(tailrank, model, graph, ranker, hidden):
    _, relation, tail = hidden[0]
    arguments = (
        "rank",
        model,
        "--graph",
        graph,
        "--tail",
        tail,
        "--relation",
        relation,
        "--top-k",
        3,
        "--explain",
    )
    candidates = json.loads(tailrank(*arguments, "--json")[1].out)["candidates"]
    expected = ranker.rank_heads(tail, relation, 3, explain=True)
    assert {each["entity"]: each["score"] for each in candidates} == pytest.approx(
        scores_of(expected), abs=TOLERANCE
    )
    assert candidates[0]["explanation"]["paths"][0]["start"] == tail
    assert str(expected.candidates[0].explanation.paths[0]) in tailrank(*arguments)[1].out


def test_evaluate(tailrank, model, graph, hidden, tmp_path):
    first, second = (
        write_rows(tmp_path / "a.tsv", hidden[:5]),
        write_rows(tmp_path / "b.tsv", [("x", "y", "z")]),
    )
    arguments = ("evaluate", model, "--graph", graph, "--queries", first, "--queries", second)
    _, output = tailrank(*arguments, "--json", "--ranks", tmp_path / "ranks.parquet")
    summary = json.loads(output.out)
    assert summary["queries"] == len(pq.read_table(tmp_path / "ranks.parquet")) == 12
    assert "2 queries have unknown names" in output.err
    text = tailrank(*arguments, "--by-relation")[1].out
    assert all(part in text for part in ("Protocol full", f"{summary['mrr']:.3f}", hidden[0][1]))


def test_batch_and_the_script_in_the_docs_agree(tailrank, model, graph, hidden, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(model)
    Path("graph.tsv").symlink_to(graph)
    write_rows(tmp_path / "queries.tsv", [(head, relation, "?") for head, relation, _ in hidden[:5]])
    assert (
        tailrank("batch", model, "--graph", graph, "--queries", "queries.tsv", "--out", "command.parquet")[0]
        == 0
    )
    for script in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "batch.md").read_text(), re.DOTALL):
        exec(script, {})
    columns = ["row", "tail", "rank"]
    assert pq.read_table("answers.parquet", columns=columns) == pq.read_table(
        "command.parquet", columns=columns
    )


def test_errors_are_one_line(tailrank, model, graph, tmp_path):
    rank = ("rank", model, "--graph", graph, "--relation", "works_at")
    assert tailrank(*rank, "--head", "hermit")[0] == "error: unknown entity 'hermit'; did you mean 'Hermit'?"
    assert tailrank(*rank)[0] == 2
    names = write_rows(tmp_path / "names.txt", [["Spoon"], [""], ["Fork"]])
    assert (
        "names.txt, line 3: unknown entity 'Fork'"
        in tailrank(*rank, "--head", "Hermit", "--candidates", names)[0]
    )
    assert "already holds a model" in tailrank("train", graph, "--out", model)[0]
    assert "--max-minutes" in tailrank("train", graph, "--out", tmp_path / "new", "--max-minutes", 0)[0]
    assert (
        "also an input" in tailrank("batch", model, "--graph", graph, "--queries", "q.tsv", "--out", graph)[0]
    )


def test_ctrl_c_keeps_the_model(training_facts, graph, tmp_path):
    facts = write_rows(tmp_path / "facts.tsv", rows_of(training_facts))
    arguments = [*COMMAND, "train", facts, "--out", tmp_path / "model", "--preset", "fast"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("step ") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "(interrupted)" in process.stderr.read()
    assert process.returncode == 0
    assert Ranker.load(tmp_path / "model", graph).describe().preset == "fast"
