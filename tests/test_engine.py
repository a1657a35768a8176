"""What must not change a score, and the limits that the engine keeps."""

import json
import os
import random
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TOLERANCE, assert_same_ranking, facts_of, load_on_cuda, write_rows
from hypothesis import given
from hypothesis import strategies as st

from tailrank.engine import InputError, ModelError, Ranker, SetupError, compiling
from tailrank.engine.ranking import answerer, warming
from tailrank.engine.runtime import network, sessions


@pytest.fixture(scope="module")
def queries(hidden):
    return [
        row for head, relation, tail in hidden for row in ((head, relation, None), (None, relation, tail))
    ]


def assert_same_answers(other, ranker, queries, top_k=10):
    for found, expected in zip(
        other.rank_batch(queries, top_k), ranker.rank_batch(queries, top_k), strict=True
    ):
        assert_same_ranking(found, expected)


@pytest.mark.parametrize(
    "settings",
    [{"threads": 3}, {"warm": False}, {"fusion": "onnx"}, {"cache_mb": 0.01}],
    ids=str,
)
def test_settings_change_no_score(model, graph, ranker, queries, settings):
    with Ranker.load(model, graph, "cpu", **settings) as other:
        assert_same_answers(other, ranker, queries)


def test_with_few_relations_loading_leaves_a_query_no_path_to_encode(model, graph_rows, monkeypatch):
    rows = [row for row in graph_rows if row[1] in ("works_at", "lives_in")]
    monkeypatch.setattr(warming, "_MOST_QUERIES", 2)
    ranker = Ranker.load(model, rows, "cpu")
    misses = ranker.snapshot.network.paths.misses
    found = [ranker.rank_tails(head, relation) for head, relation, _ in rows]
    assert any(ranking.candidates[0].supported for ranking in found)
    assert ranker.snapshot.network.paths.misses == misses


def test_loading_leaves_a_query_nothing_to_bind(model, graph, hidden, monkeypatch):
    ranker = Ranker.load(model, graph, "cpu")
    monkeypatch.setattr(sessions.Session, "prepared", lambda *_: pytest.fail("a run was bound"))
    for head, relation, tail in hidden:
        ranker.score([(head, relation, tail)])
        ranker.rank_tails(head, relation)


def test_both_routes_give_the_same_attention(model, graph, ranker, queries):
    found, expected = (
        each.rank_batch(queries, explain=True).explanations
        for each in (ranker, Ranker.load(model, graph, "cpu", fusion="onnx"))
    )
    weights = [
        [part.weight for each in side for part in each.paths + each.contexts] for side in (found, expected)
    ]
    np.testing.assert_allclose(*weights, atol=TOLERANCE)


def test_twins_and_many_rows_score_as_onnx_does(model, graph_rows):
    firm = next(tail for _, relation, tail in graph_rows if relation == "works_at")
    rows = graph_rows + [(f"worker {number}", "works_at", firm) for number in range(400)]
    asked = [(f"worker {number}", "works_with", None) for number in range(3)]
    asked += [(head, relation, None) for head, relation, _ in graph_rows[:100]]
    found, expected = (Ranker.load(model, rows, "cpu", warm=False, fusion=each) for each in ("auto", "onnx"))
    assert sum(each.supported for each in found.rank_batch(asked, 2000)[0].candidates) > 256
    assert_same_answers(found, expected, asked, top_k=2000)


@given(st.lists(st.sampled_from([0, 0, 0, 50, 30_000, 10**6]), max_size=400), st.integers(1, 8))
def test_chunks_cover_a_batch_and_bound_their_work(ranker, sizes, threads):
    scorer = replace(ranker.snapshot.answerer.scorer, threads=threads)
    work = np.array(sizes, np.int64) + scorer.extractor.search.budget + 1
    chunks = scorer.chunks(np.array(sizes, np.int64))
    assert [query for chunk in chunks for query in range(len(sizes))[chunk]] == list(range(len(sizes)))
    assert all(len(work[chunk]) and work[chunk][:-1].sum() <= scorer.network.chunk_work for chunk in chunks)


@pytest.mark.parametrize("threads", [2, 3, 5])
def test_each_thread_gets_an_equal_share_of_a_short_batch(ranker, threads):
    scorer = replace(ranker.snapshot.answerer.scorer, threads=threads)
    sizes = [chunk.stop - chunk.start for chunk in scorer.chunks(np.zeros(700, np.int64))]
    assert len(sizes) >= 4 * threads
    assert len(sizes) % threads == 0
    assert max(sizes) - min(sizes) <= 1


def test_a_kernel_is_compiled_again_when_a_callee_changes(tmp_path):
    package = tmp_path / "tailrank" / "engine"
    package.mkdir(parents=True)
    for name in ("arrays.py", "compiling.py"):
        shutil.copy(Path(compiling.__file__).with_name(name), package)
    for folder in (package, package.parent):
        (folder / "__init__.py").touch()
    head = "from tailrank.engine.arrays import kernel\n"
    caller = "from .callee import inner\n@kernel\ndef outer(): return inner()\nprint(outer())"
    (package / "caller.py").write_text(head + caller)
    for value in ("1", "22"):
        (package / "callee.py").write_text(f"{head}@kernel\ndef inner(): return {value}")
        settings = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}}
        assert int(
            subprocess.check_output([sys.executable, "-m", "tailrank.engine.caller"], **settings)
        ) == int(value)
    assert any(tmp_path.rglob("caller.outer*.nbi"))


def test_an_old_revision_is_freed(model, graph, hidden):
    live = Ranker.load(model, graph, "cpu", warm=False)
    live.rank_tails(*hidden[0][:2])
    old = weakref.ref(live.snapshot.answerer.scorer.extractor.source.value.precedents.codes)
    live.add_facts(hidden[:1])
    assert old() is None


def test_cuda_agrees_with_the_cpu(model, graph, ranker, queries):
    assert_same_answers(load_on_cuda(model, graph), ranker, queries)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_node_that_gives_floats_runs_on_the_device(
    model, graph, queries, tmp_path, monkeypatch, device
):
    runtime, opened = sessions.onnxruntime(), []
    real = runtime.InferenceSession

    def profiled(content, options, **settings):
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / f"{len(opened)}-")
        opened.append(real(content, options, **settings))
        return opened[-1]

    monkeypatch.setattr(runtime, "InferenceSession", profiled)
    ranker = (
        load_on_cuda(model, graph) if device == "cuda" else Ranker.load(model, graph, "cpu", fusion="onnx")
    )
    ranker.rank_batch(queries)
    assert len(opened) == 4
    for session in opened:
        events = [event["args"] for event in json.loads(Path(session.end_profiling()).read_text())]
        nodes = [
            each for each in events if any("float" in output for output in each.get("output_type_shape", []))
        ]
        assert {node["provider"] for node in nodes} == {f"{device.upper()}ExecutionProvider"}


def test_only_the_set_of_facts_matters(model, graph_rows, ranker, queries, tmp_path):
    rows = random.Random(0).sample(graph_rows * 2, 2 * len(graph_rows))
    assert_same_answers(Ranker.load(model, write_rows(tmp_path / "shuffled.tsv", rows)), ranker, queries)


def test_without_precedents_facts_elsewhere_change_no_score(graph_rows, hidden):
    model = Path(__file__).parent / "stored" / "format-2" / "model"
    far = [(f"far {head}", relation, f"far {tail}") for head, relation, tail in graph_rows]
    alone, larger = (
        Ranker.load(model, facts_of(rows), warm=False) for rows in (graph_rows, graph_rows + far)
    )
    np.testing.assert_allclose(larger.score(hidden, "both"), alone.score(hidden, "both"), atol=TOLERANCE)


def test_facts_elsewhere_count_only_as_precedents(model):
    def score(shift):
        rows = [(f"a{n}", "works_at", f"b{n}") for n in range(20)]
        rows += [(f"b{n}", "based_in", f"c{n}") for n in range(20)]
        rows += [
            (f"a{n}", "lives_in", f"c{1 + (n - 1 + shift) % 19}") for n in range(1, 20) if shift is not None
        ]
        return Ranker.load(model, rows, warm=False).score([("a0", "lives_in", "c0")])[0]

    # The others live where their firms are, or elsewhere, or nowhere.
    assert score(0) > score(7) + 0.1
    assert score(7) == pytest.approx(score(None), abs=TOLERANCE)


@pytest.mark.parametrize("kept", [0, 1 << 20])
def test_a_shortlist_that_runs_out_falls_back_to_a_scan(model, graph, ranker, queries, monkeypatch, kept):
    monkeypatch.setattr(answerer, "_MOST_SHORTLISTED", kept)
    monkeypatch.setattr(answerer, "SHORTLIST_DEPTH", 2)
    shallow = Ranker.load(model, graph)
    for top_k in (3, 1000):
        assert_same_answers(shallow, ranker, [*queries[:30], ("Hermit", "works_at", None)], top_k)


@pytest.mark.parametrize("fusion", ["auto", "onnx"])
def test_small_tables_stay_in_bounds_under_many_threads(model, graph, ranker, hidden, fusion):
    small = Ranker.load(model, graph, "cpu", cache_mb=0.1, fusion=fusion)
    table, width = small.snapshot.network.paths, small.manifest.shape["width"]

    def ask(fact):
        return small.rank_tails(*fact[:2]), len(table)

    with ThreadPoolExecutor(4) as pool:
        rankings, sizes = zip(*pool.map(ask, hidden * 3), strict=True)
    assert 0 < max(sizes) * 2 * width * 4 <= 0.05 * 2**20 < len(ranker.snapshot.network.paths) * 2 * width * 4
    for fact, ranking in zip(hidden * 3, rankings, strict=True):
        assert_same_ranking(ranking, ranker.rank_tails(*fact[:2]))


def test_an_interrupt_while_encoding_leaves_no_bad_rows(model, graph, ranker, hidden, monkeypatch):
    cold = Ranker.load(model, graph, "cpu", warm=False)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sessions.Session, "run_into", interrupt)
        cold.rank_tails(*hidden[0][:2])
    assert_same_ranking(cold.rank_tails(*hidden[0][:2]), ranker.rank_tails(*hidden[0][:2]))


def test_known_facts_score_like_true_ones(ranker, graph_rows):
    facts = [fact for fact in graph_rows if fact[1] == "works_at"][:-1]
    firms = sorted({tail for *_, tail in facts})
    wrong = [(head, relation, firms[firms.index(tail) - 1]) for head, relation, tail in facts]
    assert np.mean(ranker.score(facts) > ranker.score(wrong)) > 0.9


def test_a_known_fact_is_no_evidence_for_itself(model):
    ring = [
        ("a", "works_with", "b"),
        ("b", "works_with", "c"),
        ("c", "works_with", "d"),
        ("d", "works_with", "b"),
    ]
    ranking = Ranker.load(model, facts_of(ring)).rank_tails("a", "works_with", include_known=True)
    assert {each.entity: each.supported for each in ranking.candidates} == {
        "a": False,
        "b": False,
        "c": True,
        "d": True,
    }


def test_the_budget_is_reported_when_it_cuts(model):
    star = Ranker.load(
        model, [(f"worker {number}", "works_at", "Acme") for number in range(5000)], warm=False
    )
    assert star.rank_tails("worker 0", "works_with").budget_cut


def test_unknown_relations_are_reported(model, graph, caplog):
    Ranker.load(model, graph, warm=False)
    assert "1 of " in caplog.text
    assert "'whittles'" in caplog.text
    with pytest.raises(InputError, match="none of the graph's relations"):
        Ranker.load(model, facts_of([("a", "whittles", "b")]))


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_never_falls_back_in_silence(model, graph, monkeypatch, caplog):
    if sessions.gpu_wheel_installed():
        pytest.skip("needs the CPU build of onnxruntime")
    with pytest.raises(SetupError, match="gpu"):
        Ranker.load(model, graph, "cuda")
    assert Ranker.load(model, graph, "auto", warm=False).describe().device == "cpu"

    # The GPU build on a machine without a GPU lists CUDA, and then gives sessions on the CPU.
    monkeypatch.setattr(
        sessions.onnxruntime(),
        "get_available_providers",
        lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"],
    )
    with pytest.raises(SetupError, match="CUDA did not start"):
        Ranker.load(model, graph, "cuda")
    assert isinstance(Ranker.load(model, graph, "auto", warm=False).snapshot.network, network.KernelNetwork)
    assert "Using the CPU" in caplog.text


@pytest.mark.parametrize(
    ("name", "value"), [("device", "tpu"), ("threads", 0), ("cache_mb", 0), ("fusion", "x")]
)
def test_bad_settings_are_named(model, graph, name, value):
    with pytest.raises(InputError, match=name):
        Ranker.load(model, graph, **{name: value})


def _edit_manifest(**fields):
    def edit(folder):
        path = folder / "manifest.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "manifest.json").unlink(), "not a model folder"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "manifest.json is damaged"),
        (lambda folder: (folder / "fusion.onnx").write_bytes(b"\x08"), "fusion.onnx is damaged"),
        (lambda folder: (folder / "paths.onnx").unlink(), "cannot read .*paths.onnx"),
        (_edit_manifest(format_version=99), "format 99.*upgrade"),
        (_edit_manifest(relations=["works_at"]), "manifest.json is damaged"),
        (_edit_manifest(shape={"width": 512, "heads": 4, "enriched": True}), "manifest.json is damaged"),
    ],
)
def test_a_damaged_model_is_refused(model, graph, tmp_path, damage, message):
    damage(shutil.copytree(model, tmp_path / "model"))
    with pytest.raises(ModelError, match=message):
        Ranker.load(tmp_path / "model", graph)


def test_the_engine_and_the_commands_never_import_torch(model, graph):
    script = (
        "import sys, tailrank.cli.main, tailrank.engine.service.server; from tailrank.engine import *;"
        "Ranker.load(*sys.argv[1:]).rank_tails('Hermit', 'works_at', explain=True);"
        "print({'torch', 'onnx', 'safetensors'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model, graph], text=True) == "set()\n"
