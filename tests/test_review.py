"""Splitting, labels, probabilities, discovering and auditing."""

import json
import shutil

import numpy as np
import pytest
from helpers import TOLERANCE, facts_of, json_lines, random_rows, rows_of, scores_of, write_rows

from tailrank.engine import Client, InputError, Ranker, UnknownNameError
from tailrank.engine.evaluation import evaluate
from tailrank.engine.files.header import Reading
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.graph.splitting import split_by_entities, split_by_facts
from tailrank.engine.graph.summary import summarise
from tailrank.engine.ranking.probability import Calibration, fit_calibration, probabilities_of, reliability
from tailrank.engine.ranking.top import ANSWER
from tailrank.engine.review import discover as discovering
from tailrank.engine.review.audit import audit
from tailrank.engine.review.discover import discover
from tailrank.engine.service.server import Server


def facts_in(table):
    return list(zip(*(table[name].to_pylist() for name in ("head", "relation", "tail")), strict=True))


def names_in(rows):
    return {name for head, _, tail in rows for name in (head, tail)}


def test_a_split_by_facts_is_seeded_and_keeps_every_name_in_training(tailrank, graph, graph_rows, tmp_path):
    assert "JSON Lines" in tailrank("split", graph, "--out", tmp_path / "parts", "--test", 0.2)[1].err
    train, valid, test = (
        rows_of(read_facts(tmp_path / "parts" / f"{part}.jsonl")) for part in ("train", "valid", "test")
    )
    assert sorted([*train, *valid, *test]) == sorted(graph_rows)
    assert (len(valid), len(test)) == (round(0.1 * len(graph_rows)), round(0.2 * len(graph_rows)))
    assert names_in(train) == names_in(graph_rows)
    facts = facts_of(graph_rows[::-1])
    same, other = (
        set(facts_in(facts.table(split_by_facts(facts, 0.1, 0.2, seed)["test"]))) for seed in (0, 1)
    )
    assert same == test != other
    assert "already exists" in tailrank("split", graph, "--out", tmp_path / "parts")[0]


def test_a_split_by_entities_shares_none(training_facts):
    train, valid, graph, test = (
        facts_in(training_facts.table(part)) for part in split_by_entities(training_facts).values()
    )
    assert not names_in(train) & names_in(graph)
    assert names_in(valid) <= names_in(train)
    assert names_in(test) <= names_in(graph)
    assert {fact[1] for fact in graph} <= {fact[1] for fact in train}
    assert len(train) > len(graph) > len(training_facts.triples) / 10


def test_a_graph_that_is_too_sparse_says_so():
    star = facts_of([("hub", "r", f"leaf{leaf}") for leaf in range(100)])
    with pytest.raises(InputError, match="too sparse to hold out 20 of its 100 facts: only 0"):
        split_by_facts(star)
    with pytest.raises(InputError, match="too sparse to part its entities"):
        split_by_entities(star)
    with pytest.raises(InputError, match="shares"):
        split_by_facts(star, 10, 10)


def test_inspect_finds_hubs_twins_and_unknown_relations(tailrank, model, graph):
    rows = random_rows(0, entities=100, relations=2, count=200)
    rows += [(t, "back", h) for h, r, t in rows if r == "r0"] + [
        (h, "copy", t) for h, r, t in rows if r == "r1"
    ][:20]
    rows += [
        fact for leaf in range(30) for fact in (("hub", "knows", f"e{leaf}"), (f"e{leaf}", "knows", "hub"))
    ]
    summary = summarise(facts_of(rows), {"hub": "The hub"})
    assert summary["hubs"][0] == {"entity": "The hub", "degree": 60}
    found = {
        kind: [sorted([each["relation"], each["other"]]) for each in summary[f"{kind}_relations"]]
        for kind in ("duplicate", "inverse", "symmetric")
    }
    assert found == {
        "duplicate": [["copy", "r1"]],
        "inverse": [["back", "r0"]],
        "symmetric": [["knows", "knows"]],
    }
    assert json.loads(tailrank("inspect", graph, "--model", model, "--json")[1].out)["unknown_relations"] == {
        "whittles": 1
    }
    assert "whittles" in tailrank("inspect", graph, "--model", model)[1].out


def test_labels_are_shown_and_accepted(model, graph, ranker, hidden):
    head, relation, _ = hidden[0]
    first, second, third = scores_of(ranker.rank_tails(head, relation, 3))
    labels = {
        head: "Asker",
        relation: "asks",
        first: "Twin",
        second: "Twin",
        third: "Hermit",
        "later": "Latecomer",
        "double": "Asker",
    }
    named = Ranker.load(model, graph, warm=False, labels=labels)
    ranking = named.rank_tails("Asker", "asks", 3, explain=True)
    assert list(scores_of(ranking)) == [f"Twin ({first})", f"Twin ({second})", f"Hermit ({third})"]
    assert ranking.candidates[0].explanation.paths[0].start == "Asker"
    assert named.rank_tails(head, relation, 3, explain=True) == ranking
    assert len(named.rank_tails(head, relation, candidates=[first, f"Twin ({first})"]).candidates) == 1
    for call in (lambda: named.rank_heads("Twin", "asks"), lambda: named.add_facts([("Twin", "asks", "x")])):
        with pytest.raises(UnknownNameError, match=r"ambiguous entity 'Twin'; did you mean 'Twin \("):
            call()
    assert named.add_facts([("later", "asks", "Asker"), ("Latecomer", "asks", head)]).changed == 1
    assert ("later", relation, head) in rows_of(named.graph.facts())
    assert "Latecomer" in scores_of(named.rank_heads("Asker", "asks", 1000, include_known=True))
    named.add_facts([("Asker (double)", "asks", "later")])
    assert f"Asker ({head})" in scores_of(named.rank_tails("later", "asks", 1000, include_known=True))
    with pytest.raises(UnknownNameError, match="ambiguous entity 'Asker'"):
        named.rank_tails("Asker", "asks")


def test_accepted_facts_load_back_under_labels(tailrank, model, graph, graph_rows, tmp_path):
    labels = write_rows(tmp_path / "labels.tsv", [(name, name.upper()) for name in names_in(graph_rows[:-2])])
    tailrank(
        "discover",
        model,
        "--graph",
        graph,
        "--labels",
        labels,
        "--relation",
        "lives_in",
        "--top",
        5,
        "--out",
        tmp_path / "new.csv",
    )
    both = Ranker.load(model, [graph, tmp_path / "new.csv"], labels=labels, warm=False)
    by_id = rows_of(read_facts(tmp_path / "new.csv", reading=Reading.of("head_id,relation_id,tail_id")))
    assert rows_of(both.graph.facts()) == {*graph_rows, *by_id} != set(graph_rows)


def test_a_query_can_keep_to_a_type(model, graph, graph_rows, ranker, hidden):
    towns = {tail for _, relation, tail in graph_rows if relation == "lives_in"}
    typed = Ranker.load(model, graph, warm=False, types=[(name, "town") for name in (*towns, "Atlantis")])
    query = hidden[0][0], "works_with"
    with Server(typed, port=0) as server, Client(server.address) as client:
        for api in (typed, client):
            expected = pytest.approx(scores_of(ranker.rank_tails(*query, 1000, towns)), abs=TOLERANCE)
            assert scores_of(api.rank_tails(*query, 1000, candidate_type="town")) == expected
            assert scores_of(api.rank_batch([(*query, None)], 1000, candidate_type="town")[0]) == expected
            assert api.rank_tails(*query, candidates=["Hermit"], candidate_type="town").candidates == []
            with pytest.raises(UnknownNameError, match="type 'towns'; did you mean 'town'"):
                api.rank_tails(*query, candidate_type="towns")
    with pytest.raises(InputError, match="no types were loaded"):
        ranker.rank_tails(*query, candidate_type="town")


def test_the_fit_recovers_known_weights_and_keeps_the_order():
    random, answers = np.random.default_rng(0), np.zeros(40_000, ANSWER)
    answers["score"], answers["log_share"] = (
        random.normal(size=len(answers)),
        np.log(random.random(len(answers))),
    )
    answers["peers"], roles = random.integers(0, 9, len(answers)), random.integers(0, 2, len(answers))
    for score_weight in (0.8, -0.8):
        real = Calibration(np.array([score_weight, 0.5, 0.3, -0.4, 0.2]), np.array([-1.0, 1.0]))
        true = random.random(len(answers)) < probabilities_of(real, answers, roles)
        fitted = fit_calibration(
            answers, roles, true, Calibration.of({}, 2, True), list(range(5)), by_role=True
        )
        assert fitted.weights[0] == pytest.approx(max(score_weight, 0), abs=0.05)
        assert reliability(probabilities_of(fitted, answers, roles), true)["ece"] < 0.02
    assert reliability(np.array([0.95, 0.95, 0.15]), np.array([True, False, False]))["ece"] == pytest.approx(
        0.35
    )


def test_probabilities_from_training_beat_a_constant(ranker, hidden):
    for quality in evaluate(ranker, [hidden]).calibration.values():
        assert quality["ece"] < 0.15
        assert quality["brier"] < quality["constant_brier"]


def test_calibrate_fits_a_users_facts_and_can_be_undone(
    tailrank, model, graph, graph_rows, ranker, hidden, tmp_path
):
    folder = shutil.copytree(model, tmp_path / "model")
    tails = {relation: tail for _, relation, tail in graph_rows}
    false = {(head, relation, tails[relation]) for head, relation, _ in hidden} - {*hidden, *graph_rows}
    arguments = (
        "calibrate",
        folder,
        "--graph",
        graph,
        "--true",
        write_rows(tmp_path / "true.tsv", hidden),
        "--false",
    )
    assert "both true and false" in tailrank(*arguments, tmp_path / "true.tsv")[0]
    summary = json.loads(tailrank(*arguments, write_rows(tmp_path / "false.tsv", false), "--json")[1].out)
    assert summary["after"]["brier"] < summary["before"]["brier"]
    assert summary["after"]["accuracy"] > 0.8
    before, after = (
        each.rank_tails(*hidden[0][:2]).to_arrow()
        for each in (ranker, Ranker.load(folder, graph, warm=False))
    )
    assert before["entity"] == after["entity"]
    assert before["probability"] != after["probability"]
    tailrank("calibrate", folder, "--reset")
    assert (folder / "manifest.json").read_text() == (model / "manifest.json").read_text()


def test_discover_finds_hidden_facts(ranker, graph_rows, hidden, monkeypatch):
    monkeypatch.setattr(discovering, "_FEWEST_QUERIES", 2000)
    table, explanations = discover(ranker, 30, {fact[1] for fact in hidden} - {"pays"}, explained=5)
    found = facts_in(table)
    assert len(set(found) - set(graph_rows)) == 30
    assert len(set(found) & set(hidden)) >= 12
    np.testing.assert_allclose(table["score"], ranker.score(found, "both"), atol=TOLERANCE)
    assert table["strength"].to_pylist() == sorted(table["strength"].to_pylist(), reverse=True)
    assert [each.contexts[1].entity for each in explanations] == [fact[2] for fact in found[:5]]
    assert {fact[1] for fact in facts_in(discover(ranker, 5, ["lives_in"]).table)} == {"lives_in"}


def test_audit_hides_each_fact_and_finds_the_wrong_ones(model, graph_rows):
    rows = list(graph_rows)
    places = [place for place, fact in enumerate(rows) if fact[1] == "works_at"][:-1:10]
    for place, other in zip(places, np.roll(places, len(places) // 2), strict=True):
        rows[place] = (*graph_rows[place][:2], graph_rows[other][2])
    wrong = set(rows) - set(graph_rows)
    with Ranker.load(model, rows, threads=2, warm=False) as ranker:
        table = audit(ranker, None, ["works_at"]).table
        assert ranker.describe().revision == 0
    found = facts_in(table)
    assert sorted(found) == sorted(fact for fact in rows if fact[1] == "works_at")
    assert len(wrong & set(found[: 2 * len(wrong)])) >= 0.8 * len(wrong) > 3
    for place in (1, len(found) // 2, len(found) - 1):
        without = Ranker.load(model, set(rows) - {found[place]}, warm=False)
        assert without.score([found[place]], "both")[0] == pytest.approx(
            table["score"][place].as_py(), abs=TOLERANCE
        )


def test_batch_explains(tailrank, model, graph, ranker, hidden, tmp_path):
    queries = write_rows(
        tmp_path / "queries.tsv", [hidden[0][:2], ("Nobody", "pays"), ("Hermit", "works_at")]
    )
    for name in ("out.jsonl", "out.tsv"):
        tailrank(
            "batch",
            model,
            "--graph",
            graph,
            "--queries",
            queries,
            "--out",
            tmp_path / name,
            "--top-k",
            1,
            "--explain",
        )
    path = ranker.rank_tails(*hidden[0][:2], explain=True).candidates[0].explanation.paths[0]
    lines = json_lines((tmp_path / "out.jsonl").read_text())
    assert lines[0]["explanation"]["paths"][0]["steps"] == [step._asdict() for step in path.steps]
    assert lines[1]["explanation"] is None
    _, reached, _, unreached = (tmp_path / "out.tsv").read_text().splitlines()
    assert str(path) in reached
    assert "no path reaches it" in unreached


def test_a_ranking_prints_and_converts(ranker):
    query = 'Zoë, "the" 007', "lives_in"
    ranking = ranker.rank_tails(*query, 1000, explain=True)
    assert "-works_at-> =Island Ltd" in str(ranking)
    assert "own entity" in str(ranking).splitlines()[-1]
    assert "&quot;the&quot; 007 -works_at-&gt;" in ranking._repr_html_()
    frame = ranker.rank_batch([(*query, None)] * 2, 1000).to_pandas()
    assert (
        list(frame[frame["query"] == 1]["entity"])
        == list(ranking.to_pandas()["entity"])
        == list(scores_of(ranking))
    )


def test_a_query_s_own_entity_is_improbable_even_when_no_other_is_left(model):
    (only,) = Ranker.load(model, [("a", "works_at", "b")], "cpu").rank_tails("a", "works_at").candidates
    assert (only.entity, only.probability) == ("a", 0)
