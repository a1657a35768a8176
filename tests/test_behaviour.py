"""The promises of the interface, through every implementation of it."""

import numpy as np
import pytest
from helpers import TOLERANCE, assert_same_ranking, load_on_cuda, scores_of

from tailrank.engine import Client, InputError, Ranker, UnknownNameError
from tailrank.engine.ranking.answerer import FEW
from tailrank.engine.service.server import Server

EVERYONE = 10_000


@pytest.fixture(scope="module", params=["ranker", "client", "onnx route", "paper", "cuda"])
def api(request, model, graph, ranker):
    if request.param == "ranker":
        yield ranker
    elif request.param == "client":
        with Server(ranker, port=0) as server, Client(server.address) as client:
            yield client
    elif request.param == "onnx route":
        yield Ranker.load(model, graph, "cpu", threads=2, fusion="onnx")
    elif request.param == "paper":
        yield Ranker.load(request.getfixturevalue("paper_model"), graph, "cpu")
    else:
        yield load_on_cuda(model, graph)


@pytest.fixture(scope="module")
def everyone(graph_rows):
    return sorted({name for head, _, tail in graph_rows for name in (head, tail)})


@pytest.fixture(scope="module")
def known_fact(graph_rows):
    return next(fact for fact in graph_rows if fact[1] == "works_with")


def test_the_top_k_equals_scoring_every_entity_and_sorting(api, hidden, everyone):
    for head, relation, tail in hidden[::20]:
        for ranking, facts, direction in (
            (
                api.rank_tails(head, relation, 25, include_known=True),
                [(head, relation, e) for e in everyone],
                "tail",
            ),
            (
                api.rank_heads(tail, relation, 25, include_known=True),
                [(e, relation, tail) for e in everyone],
                "head",
            ),
        ):
            scores = dict(zip(everyone, api.score(facts, direction), strict=True))
            found = scores_of(ranking)
            np.testing.assert_allclose(
                list(found.values()), sorted(scores.values())[::-1][:25], atol=TOLERANCE
            )
            np.testing.assert_allclose(
                list(found.values()), [scores[entity] for entity in found], atol=TOLERANCE
            )


def test_a_shorter_ranking_begins_a_longer_one(api, hidden):
    # Nothing is reached from the hermit, so its ranking is full of ties.
    for head, relation in (hidden[0][:2], ("Hermit", "works_with")):
        whole = list(scores_of(api.rank_tails(head, relation, EVERYONE)))
        for top_k in (1, 5, 40):
            assert list(scores_of(api.rank_tails(head, relation, top_k))) == whole[:top_k]
    assert len(api.rank_tails(*hidden[0][:2]).candidates) == 10


def test_every_entity_is_a_candidate_and_the_querys_own_comes_last(api, known_fact, everyone):
    head, relation, _ = known_fact
    ranking = api.rank_tails(head, relation, EVERYONE, include_known=True)
    assert sorted(scores_of(ranking)) == everyone
    assert ranking.candidates[-1].entity == head
    assert np.isfinite(ranking.candidates[-1].score)


def test_a_relation_with_self_loops_scores_the_querys_own_entity(api, known_fact):
    head = known_fact[0]
    own, barred = api.score([(head, "pays", head), (head, "works_with", head)])
    assert barred < -1000 < own
    assert scores_of(api.rank_tails(head, "pays", EVERYONE))[head] == pytest.approx(own, abs=TOLERANCE)


def test_known_facts_are_hidden_unless_asked_for(api, known_fact, graph_rows):
    head, relation, tail = known_fact
    known = {fact[2] for fact in graph_rows if fact[:2] == (head, relation)}
    shown = api.rank_tails(head, relation, EVERYONE, include_known=True)
    assert {candidate.entity for candidate in shown.candidates if candidate.known} == known
    assert set(scores_of(shown)) - set(scores_of(api.rank_tails(head, relation, EVERYONE))) == known
    assert head not in scores_of(api.rank_heads(tail, relation, EVERYONE))
    assert api.rank_tails(head, relation, candidates=[tail]).candidates == []


def test_a_candidate_list_changes_no_score(api, hidden, everyone):
    head, relation, _ = hidden[0]
    whole = scores_of(api.rank_tails(head, relation, EVERYONE))
    listed = [*everyone[::7], everyone[0], "Hermit"]
    ranking = api.rank_tails(head, relation, EVERYONE, candidates=iter(listed))
    assert len(ranking.candidates) == len(set(listed) & set(whole))
    assert scores_of(ranking) == pytest.approx(
        {name: whole[name] for name in scores_of(ranking)}, abs=TOLERANCE
    )


@pytest.mark.parametrize("include_known", [False, True])
def test_a_batch_equals_its_queries_one_by_one(api, hidden, everyone, include_known):
    rows = [
        row for h, r, t in hidden[:12] for row in ((h, r, None), (None, r, t), (h, r, None, everyone[:9]))
    ]
    rankings = api.rank_batch(rows, 7, include_known=include_known)
    assert len(rankings) == len(rows)
    for (head, relation, tail, *own), ranking in zip(rows, rankings, strict=True):
        ask = api.rank_tails if head else api.rank_heads
        alone = ask(head or tail, relation, 7, own[0] if own else None, include_known)
        assert_same_ranking(ranking, alone)
        assert ranking.budget_cut == alone.budget_cut
    assert rankings[-1] == rankings[len(rows) - 1 :][0]


def test_a_probability_depends_on_neither_top_k_nor_the_candidates(api, hidden, everyone):
    for head, relation in (hidden[0][:2], ("Hermit", "works_with")):
        whole = api.rank_tails(head, relation, EVERYONE, include_known=True).candidates
        new = [each.probability for each in whole if not each.known]
        assert 1 > new[0] > new[-1] >= 0
        assert new == sorted(new, reverse=True)
        expected = {each.entity: each.probability for each in whole}
        for ranking in (
            api.rank_tails(head, relation, 2),
            api.rank_tails(head, relation, 5, everyone[::9]),
            api.rank_batch([(head, relation, None)])[0],
        ):
            found = {each.entity: each.probability for each in ranking.candidates}
            assert found == pytest.approx({name: expected[name] for name in found}, abs=TOLERANCE)
            assert (ranking.revision, ranking.model_id) == (0, api.describe().model_id)


def test_empty_batches(api):
    assert len(api.rank_batch([], explain=True)) == 0
    assert api.score([]).shape == (0,)


def test_both_directions_is_their_mean(api, hidden):
    facts = hidden[:6] * 2
    tails, heads = api.score(facts), api.score(facts, "head")
    assert np.abs(tails - heads).max() > 0 or api.describe().preset == "paper"
    np.testing.assert_allclose(api.score(facts, "both"), (tails + heads) / 2, atol=TOLERANCE)
    np.testing.assert_array_equal(tails[:6], tails[6:])


def test_results_say_whether_a_path_supports_them(api):
    ranking = api.rank_tails('Zoë, "the" 007', "lives_in", EVERYONE)
    assert [each.entity for each in ranking.candidates if each.supported] == ["=Island Ltd"]
    assert not ranking.budget_cut


def test_explanations_are_chains_of_real_facts(api, hidden, graph_rows):
    facts, chains = set(graph_rows), 0
    rows = [
        row for head, relation, tail in hidden[:8] for row in ((head, relation, None), (None, relation, tail))
    ]
    rows.append(("Hermit", "works_at", None))
    for row, ranking, plain in zip(
        rows, api.rank_batch(rows, explain=True), api.rank_batch(rows), strict=True
    ):
        assert_same_ranking(ranking, plain)
        assert plain.candidates[0].explanation is None
        origin = row[0] or row[2]
        for candidate in ranking.candidates:
            paths, contexts = candidate.explanation
            assert bool(paths) == candidate.supported
            assert [context.entity for context in contexts] == [origin, candidate.entity]
            assert 0 < sum(part.weight for part in paths + contexts) <= 1 + TOLERANCE
            assert [path.weight for path in paths] == sorted((path.weight for path in paths), reverse=True)
            for path in paths:
                walk = [path.start, *(step.entity for step in path.steps)]
                assert (walk[0], walk[-1]) == (origin, candidate.entity)
                assert all(walk[place] != walk[place + 2] for place in range(len(walk) - 2))
                for here, (relation, backward, there) in zip(walk, path.steps, strict=False):
                    assert ((there, relation, here) if backward else (here, relation, there)) in facts
                chains += 1
    assert chains > 50
    assert api.rank_tails(*rows[0][:2], explain=True).candidates[0].explanation.contexts


def test_unknown_names_are_errors_with_suggestions(api, hidden):
    head, relation, _ = hidden[0]
    with pytest.raises(UnknownNameError, match=f"entity '{head.lower()}'; did you mean '{head}'"):
        api.rank_tails(head.lower(), relation)
    with pytest.raises(UnknownNameError, match=r"relation 'work_at'; did you mean 'works_at'"):
        api.rank_heads(head, "work_at")
    with pytest.raises(UnknownNameError, match="entity 'Nobody'"):
        api.rank_tails(head, relation, candidates=[head, "Nobody"])
    with pytest.raises(UnknownNameError, match=r"facts\[1\]: unknown entity 'Nobody'"):
        api.score([hidden[0], (head, relation, "Nobody")])
    with pytest.raises(UnknownNameError, match=r"queries\[12\]: unknown relation 'whittles'"):
        api.rank_batch([(head, relation, None)] * 12 + [(head, "whittles", None)], EVERYONE)


def test_a_batch_can_keep_going(api, hidden):
    good, bad = (*hidden[0][:2], None), ("Nobody", "works_at", None)
    rankings = api.rank_batch([good, bad] * 6, EVERYONE, keep_going=True)
    assert sorted(rankings.errors) == list(range(1, 12, 2))
    assert (rankings[11].candidates, rankings[10].error) == ([], None)
    assert "Nobody" in rankings[11].error
    assert_same_ranking(rankings[10], api.rank_tails(*good[:2], EVERYONE))
    assert api.rank_batch([bad], keep_going=True)[0].error


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda api: api.rank_tails("Hermit", "works_at", top_k=0), "top_k"),
        (lambda api: api.rank_tails("Hermit", "works_at", top_k=2.5), "top_k"),
        (lambda api: api.rank_tails("Hermit", "works_at", candidates="Spoon"), "candidates must be a list"),
        (lambda api: api.rank_tails("Hermit", "works_at", candidates=[]), "candidates is empty"),
        (lambda api: api.rank_tails(7, "works_at"), "head must be text"),
        (lambda api: api.rank_tails("\udcff", "works_at"), "head is not valid Unicode"),
        (lambda api: api.rank_heads("Hermit", ""), "relation is empty"),
        (lambda api: api.rank_batch([("Hermit", "works_at", "Spoon")]), r"queries\[0\]: give either"),
        (lambda api: api.rank_batch(("Ada", "works_at", None)), r"queries\[0\]: expected a row"),
        (lambda api: api.score([("Hermit", "works_at", None)]), r"facts\[0\]: tail must be text"),
        (lambda api: api.score([], "up"), "direction"),
    ],
)
def test_malformed_arguments_are_named(api, call, message):
    with pytest.raises(InputError, match=message):
        call(api)


def test_describe_counts_the_facts_of_unknown_relations(api, graph_rows, everyone):
    about = api.describe()
    assert (about.entities, about.facts) == (len(everyone), len(graph_rows) - 1)
    assert about.unknown_relations == {"whittles": 1}
    assert "works_at" in about.relations


@pytest.mark.parametrize("top_k", [1, FEW, FEW + 1])
def test_one_query_answers_as_it_does_in_a_batch(api, hidden, everyone, top_k):
    # In turn with a list of candidates and without, since single queries reuse their arrays.
    lists = everyone[::2], None, everyone[:3]
    queries = [(head, relation, None, listed) for head, relation, _ in hidden[::20] for listed in lists]
    singles = [api.rank_tails(head, relation, top_k, listed) for head, relation, _, listed in queries]
    for (*_, listed), single, batched in zip(queries, singles, api.rank_batch(queries, top_k), strict=True):
        assert listed or len(single.candidates) == top_k
        assert single.budget_cut == batched.budget_cut
        assert_same_ranking(single, batched)
