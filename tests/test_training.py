import threading
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import facts_of, random_rows, rows_of, write_rows

from tailrank.engine import InputError, Ranker
from tailrank.engine.evaluation import evaluate
from tailrank.engine.extract.evidence import open_queries
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import (
    both_directions,
    build_adjacency,
    has_edges,
    known_answers,
    triples_of,
)
from tailrank.export.folder import save_model
from tailrank.training import validation
from tailrank.training.company import fitting_roles
from tailrank.training.examples import Examples
from tailrank.training.loop import _pace, train
from tailrank.training.model import Report
from tailrank.training.presets import PRESETS, choose_preset, plan_search

SHORT = replace(PRESETS["default"], most_steps=6, batch=16, validations=2)
WITH_PRECEDENTS = replace(SHORT, hops=3)


def examples_of(facts, preset):
    search = plan_search(preset, build_adjacency(facts.triples, facts.keys), len(facts.relations))
    return Examples(facts.triples, facts.keys, np.zeros(len(facts.relations), bool), search, preset, seed=0)


def weights_of(trained):
    return torch.cat([tensor.flatten() for tensor in trained.model.state_dict().values()])


def test_it_predicts_facts_of_entities_that_it_never_saw(ranker, hidden, tmp_path):
    assert evaluate(ranker, [write_rows(tmp_path / "hidden.tsv", hidden)]).summary()["mrr"] > 0.6


def test_random_facts_teach_nothing(tmp_path):
    facts = facts_of(random_rows(0, entities=200, relations=4, count=1200))
    trained = train(facts, replace(PRESETS["default"], most_steps=150, validations=1), device="cpu")
    save_model(trained, facts, "default", tmp_path / "model")
    held_out = set(random_rows(1, entities=200, relations=4, count=600)) - rows_of(facts)
    result = evaluate(
        Ranker.load(tmp_path / "model", facts), [write_rows(tmp_path / "held_out.tsv", held_out)]
    )
    chance = np.mean(1 / np.arange(1, 199))
    assert result.summary()["mrr"] == pytest.approx(chance, abs=0.012)
    assert result.ranks.mean() == pytest.approx(99, abs=8)
    assert trained.mrr < 2 * chance


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_hidden_fact_leaves_no_trace(preset):
    facts = facts_of(random_rows(0, entities=30, relations=3, count=200))
    examples = examples_of(facts, replace(PRESETS[preset], thinning=0))
    asked = set()
    for extractor, edges in examples.rounds():
        hidden = {(origin, role // 2, end) for origin, role, end in edges.tolist() if role % 2 == 0}
        assert len(edges) == 2 * len(hidden)
        never_had = np.array([fact for fact in facts.triples.tolist() if tuple(fact) not in hidden])
        expected = Extractor(build_adjacency(never_had, extractor.graph.keys), extractor.search)
        queries = open_queries(*edges[:4, :2].T.copy())
        for found, wanted in zip(extractor.evidence(queries), expected.evidence(queries), strict=True):
            np.testing.assert_array_equal(found, wanted)
        assert not has_edges(extractor.graph, edges).any()
        assert not asked & hidden
        asked |= hidden
        if len(asked) == len(facts.triples):
            break


def test_rounds_thin_the_graph_and_ask_only_about_entities_that_it_keeps():
    facts = facts_of(random_rows(0, entities=300, relations=2, count=600))
    sizes = []
    for extractor, edges in islice(examples_of(facts, WITH_PRECEDENTS).rounds(), 40):
        kept = triples_of(extractor.graph)
        assert set(edges[:, ::2].flat) <= set(kept[:, ::2].flat)
        assert not has_edges(extractor.graph, edges).any()
        sizes.append(len(kept) / len(facts.triples))
    assert 0.35 < min(sizes) < 0.55
    assert 0.8 < max(sizes) < 0.9


@pytest.mark.parametrize(("preset", "leaves"), [(WITH_PRECEDENTS, {"email"}), (SHORT, {"email", "r0"})])
def test_the_facts_of_leaves_are_asked_where_they_cannot_be_spared(preset, leaves):
    rows = random_rows(0, entities=100, relations=2, count=200)
    rows += [
        (head, relation, f"{relation} {head}") for head, _, _ in rows[:30] for relation in ("email", "r0")
    ]
    facts = facts_of(rows)
    edges = np.concatenate([each.edges for each in islice(examples_of(facts, preset).rounds(), 8)])
    ends = {facts.entities.texts[end].split()[0] for end in edges[:, 2]}
    assert ends & {"email", "r0"} == leaves


@pytest.mark.parametrize("hops", [3, 6])
def test_blanking_and_the_loss_on_the_prior_each_change_what_is_learned(hops):
    facts, preset = facts_of(random_rows(0, entities=50, relations=4, count=200)), replace(SHORT, hops=hops)
    variants = replace(preset, prior_loss=0), replace(preset, shape=replace(preset.shape, role_blanking=0))
    usual, *others = (weights_of(train(facts, each, device="cpu")) for each in (preset, *variants))
    assert not any(map(usual.equal, others))


def test_a_graph_of_lone_facts_still_gives_queries():
    facts = facts_of([(f"a{pair}", "r", f"b{pair}") for pair in range(9)])
    assert len(next(examples_of(facts, WITH_PRECEDENTS).batches()).answers) == 2


def test_a_blanked_relation_keeps_no_weight_of_its_own_until_training_ends():
    facts = facts_of(random_rows(0, entities=50, relations=20, count=600))
    torch.manual_seed(0)
    model = Report(SHORT.shape, examples_of(facts, SHORT).search)
    torch.nn.init.ones_(model.feature_logits.own)
    model.roles.blank_some(rare_only=False)
    blanked = ~model.roles().any(1)
    assert 0 < blanked.sum() < len(blanked) / 2
    assert blanked[::2].equal(blanked[1::2])
    assert blanked.equal(~model.feature_weights()[0].flatten(1).any(1))
    assert model.eval().roles().any(1).all()
    assert model.feature_weights()[0].all()


def test_a_rare_relation_rules_out_no_path():
    rows = [(f"{kind}{each}", kind, f"{kind}-end{each}") for kind in "ab" for each in range(20)]
    facts = facts_of([*rows, ("x", "rare", "y")])
    fits = examples_of(facts, SHORT).search.fits
    a, b, rare = (2 * facts.relations.texts.index(name) for name in ("a", "b", "rare"))
    assert not fits[a, b]
    assert fits[rare].all()
    assert fits[:, rare].all()


def test_a_rare_relation_rules_out_paths_if_its_ends_have_many_roles():
    rows = [(f"a{each}", "a", f"a-end{each}") for each in range(20)]
    rows += [(f"x{each}", "rare", f"y{each}") for each in range(8)]
    rows += [(f"y{each}", kind, kind) for each in range(8) for kind in "bcde"]
    facts = facts_of(rows)
    fits = fitting_roles(build_adjacency(facts.triples, facts.keys), 12, 0.05)
    a, b, rare = (2 * facts.relations.texts.index(name) for name in ("a", "b", "rare"))
    assert not fits[a, rare]
    assert fits[b ^ 1, rare]
    # Nothing else is known of its heads.
    assert fits[a, rare ^ 1]


def test_rivals_are_false_and_their_weights_estimate_all_false_answers():
    facts = facts_of(random_rows(0, entities=300, relations=2, count=600))
    examples = examples_of(facts, SHORT)
    extractor, edges = next(examples.rounds())
    edges = np.repeat(edges[:1], 2000, axis=0)
    origins, roles, answers = edges.T.copy()
    reached = extractor.evidence(open_queries(origins[:1], roles[:1]))
    assert 10 < len(reached.entities) < len(facts.entities) - 10
    examples.preset = replace(SHORT, reached_rivals=8, drawn_rivals=8)
    evidence, weights = examples.against_rivals(extractor, edges)
    first = evidence.first_candidate[:-1]
    assert (evidence.entities[first] == answers).all()
    rivals, weights = np.delete(evidence.entities, first), np.delete(weights, first)
    true = {origins[0], *known_answers(examples.truth, origins[:1], roles[:1])[1]}
    assert not true & set(rivals)
    assert weights.sum() / 2000 == pytest.approx(len(facts.entities) - len(true), rel=0.03)


def test_the_paper_leaves_out_facts_without_a_path():
    facts = facts_of(random_rows(0, entities=300, relations=2, count=500))
    counted = []
    for batch in islice(examples_of(facts, PRESETS["paper"]).batches(), 5):
        has_path = np.isin(batch.answers, batch.inputs.fusion.pair_candidates)
        np.testing.assert_array_equal(batch.weights.reshape(-1, 2).T, [has_path, has_path])
        counted += has_path.tolist()
    assert set(counted) == {False, True}


def test_a_seed_repeats_whatever_the_row_order(training_facts):
    shuffled = facts_of(sorted(rows_of(training_facts), reverse=True))
    first, again, other = (
        weights_of(train(facts, SHORT, seed=seed))
        for facts, seed in ((training_facts, 1), (shuffled, 1), (shuffled, 2))
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_best_model_is_kept_when_stopped(training_facts, monkeypatch):
    seen, stop = [], threading.Event()

    def scripted(self, model):
        seen.append(model.roles.own.clone())
        return [0.2, 0.5, 0.3, 0.1][len(seen) - 1]

    monkeypatch.setattr(validation.Validation, "mrr", scripted)
    preset = replace(SHORT, most_steps=20, validations=10)
    trained = train(
        training_facts, preset, device="cpu", stop=stop, report=lambda now: now.step == 6 and stop.set()
    )
    assert (trained.ended, trained.steps, trained.mrr) == ("interrupted", 7, 0.5)
    assert torch.equal(trained.model.roles.own, seen[1])
    assert not torch.equal(seen[1], seen[3])


def test_the_time_limit_ends_training(training_facts):
    trained = train(training_facts, SHORT, max_seconds=1e-9)
    assert (trained.ended, trained.steps) == ("time limit", 1)


@pytest.mark.parametrize(
    ("preset", "paths", "context"), [("default", False, True), ("default", True, False), ("fast", True, True)]
)
def test_ablations_and_fast_train(training_facts, preset, paths, context):
    trained = train(
        training_facts, replace(choose_preset(preset, paths, context), most_steps=2, validations=1)
    )
    assert (trained.search.hops > 0, trained.search.levels > 0) == (paths, context)
    assert 0 < trained.mrr <= 1


def test_validation_facts_are_never_trained_on(training_facts, caplog):
    split = validation.hold_out(training_facts, None, seed=0)
    assert len(split.held_out) == len(training_facts.triples) - len(split.training) > 0
    assert not has_edges(split.graph, both_directions(split.held_out)).any()

    head, relation, tail = leaked = min(rows_of(training_facts))
    given = facts_of([leaked, (tail, relation, head), ("Stranger", relation, tail)])
    assert len(validation.hold_out(training_facts, given, seed=0).held_out) == 1
    assert (
        "1 name an entity or relation that the training facts lack, and 1 are training facts" in caplog.text
    )
    with pytest.raises(InputError, match="no validation fact can be used"):
        validation.hold_out(training_facts, facts_of([leaked]), seed=0)


def test_roles_fit_when_they_end_at_the_same_kind_of_entity(trained, training_facts):
    def fits(asked, walked, backward=False):
        numbers = training_facts.relations.numbers
        return trained.search.fits[2 * numbers[asked], 2 * numbers[walked] + backward]

    assert fits("lives_in", "based_in")
    assert fits("works_with", "member_of", backward=True)
    assert not fits("lives_in", "works_at")
    assert not fits("works_with", "member_of")


def test_the_search_learns_which_edges_lead_to_answers():
    rows = [(f"p{n}", "works_at", f"f{n % 40}") for n in range(200)] + [
        (f"p{n}", "lives_in", f"c{n % 40}") for n in range(200)
    ]
    rows += [(f"f{n}", "based_in", f"c{n}") for n in range(40)] + [
        (f"f{n}", "ships_to", f"c{(n + 7) % 40}") for n in range(40)
    ]
    facts = facts_of(rows)
    search = plan_search(replace(SHORT, hops=2), build_adjacency(facts.triples, facts.keys), 4)
    asked, useful, useless = 2 * facts.relations.find(["lives_in", "based_in", "ships_to"])
    assert search.penalties[asked, 1, useful] + 8 <= search.penalties[asked, 1, useless]


@pytest.mark.parametrize(("entities", "budgets"), [(3, [600, 120]), (12, [600, 60]), (41, [2400, 240])])
def test_budgets_grow_with_the_density_of_the_graph(entities, budgets):
    facts = facts_of([(f"e{head}", "knows", f"e{tail}") for head in range(entities) for tail in range(head)])
    graph = build_adjacency(facts.triples, facts.keys)
    assert [plan_search(PRESETS[name], graph, 1).budget for name in ("default", "fast")] == budgets


def test_the_learning_rate_decays_to_the_time_limit_only_when_that_will_cut_the_run():
    assert _pace(SHORT, 500, 1000, time_spent=0.5) == _pace(SHORT, 500, 1000, time_spent=0) > 0.5
    assert _pace(SHORT, 100, 1000, time_spent=0.99) < 0.02


def test_too_few_facts_are_refused():
    with pytest.raises(InputError, match="10 facts or more"):
        train(facts_of([("a", "r", "b")]), SHORT)
