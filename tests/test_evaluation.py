import copy
from dataclasses import replace

import numpy as np
import pytest
from helpers import scores_of, write_rows

from tailrank.engine import ModelError, Ranker
from tailrank.engine.evaluation import evaluate
from tailrank.export.folder import save_model


@pytest.fixture
def queries(hidden, tmp_path):
    return write_rows(tmp_path / "queries.tsv", hidden[:40])


def test_ranks_are_those_of_the_rankings_that_users_get(ranker, queries, hidden, tmp_path):
    result = evaluate(ranker, [queries], [write_rows(tmp_path / "known.tsv", hidden[40:])])
    ranks = []
    for row in result.table().to_pylist():
        head, relation, tail = row["head"], row["relation"], row["tail"]
        if row["direction"] == "tail":
            scores, answer = scores_of(ranker.rank_tails(head, relation, 10_000)), tail
            true = {t for h, r, t in hidden if (h, r) == (head, relation)}
        else:
            scores, answer = scores_of(ranker.rank_heads(tail, relation, 10_000)), head
            true = {h for h, r, t in hidden if (r, t) == (relation, tail)}
        gaps = np.array([score - scores[answer] for entity, score in scores.items() if entity not in true])
        ranks.append(1 + np.sum(gaps > 1e-5) + np.sum(np.abs(gaps) <= 1e-5) / 2)
        assert row["rank"] == ranks[-1]
    summary, ranks = result.summary(), np.array(ranks)
    assert (summary["queries"], summary["leaked_queries"], summary["unknown_queries"]) == (80, 0, 0)
    assert summary["mrr"] == pytest.approx(np.mean(1 / ranks))
    assert summary["hits@1"] == pytest.approx(np.mean(ranks == 1))
    assert summary["by_direction"]["head"]["mrr"] == pytest.approx(np.mean(1 / ranks[40:]))
    by_relation = summary["by_relation"].values()
    assert sum(each["mrr"] * each["queries"] for each in by_relation) == pytest.approx(80 * summary["mrr"])


def test_a_constant_model_scores_at_chance(trained, training_facts, graph, queries, tmp_path):
    constant = copy.deepcopy(trained.model)
    for parameter in constant.parameters():
        parameter.data.zero_()
    save_model(replace(trained, model=constant), training_facts, "default", tmp_path / "model")
    ranker = Ranker.load(tmp_path / "model", graph)
    entities = ranker.describe().entities
    full = evaluate(ranker, [queries])
    assert full.ranks.mean() == pytest.approx(entities / 2, rel=0.05)
    assert full.summary()["hits@10"] == 0
    sampled = evaluate(ranker, [queries], protocol="sampled")
    assert sampled.ranks.shape == (80, 5)
    assert set(sampled.ranks.ravel()) <= {25, 25.5}  # 25 when the query's own entity was drawn


def test_the_sampled_protocol_is_seeded_and_easier(ranker, queries):
    first, again = (evaluate(ranker, [queries], protocol="sampled") for _ in range(2))
    np.testing.assert_array_equal(first.ranks, again.ranks)
    assert (first.ranks <= evaluate(ranker, [queries]).ranks).all()


def test_unknown_names_are_misses_and_leaks_are_reported(ranker, hidden, graph_rows, tmp_path):
    rows = [hidden[0], graph_rows[0], ("Nobody", *hidden[0][1:]), ("Hermit", "whittles", "Spoon")]
    result = evaluate(ranker, [write_rows(tmp_path / "queries.tsv", rows)])
    summary = result.summary()
    assert (summary["queries"], summary["unknown_queries"], summary["leaked_queries"]) == (8, 4, 2)
    assert summary["unknown_names"] == ["whittles", "Nobody"]
    assert 0 < summary["mrr"] <= 0.5
    assert evaluate(ranker, [write_rows(tmp_path / "queries.tsv", rows[2:])]).summary()["mrr"] == 0


@pytest.mark.parametrize("part", ["fuse", "prior"])
def test_a_score_that_is_not_finite_is_an_error(ranker, queries, monkeypatch, part):
    real = getattr(ranker.snapshot.network, part)
    monkeypatch.setattr(
        ranker.snapshot.network, part, lambda *arguments: real(*arguments) * np.float32("nan")
    )
    with pytest.raises(ModelError, match="not finite"):
        evaluate(ranker, [queries])
