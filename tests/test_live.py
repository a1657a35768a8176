"""Changing the facts of a loaded graph."""

import threading
from collections import Counter

import numpy as np
import pytest
from helpers import TOLERANCE, assert_same_ranking, facts_of, rows_of, scores_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tailrank.engine import InputError, Ranker, UnknownNameError
from tailrank.engine.graph import editing
from tailrank.engine.graph.adjacency import build_adjacency, has_facts, known_answers, triples_of
from tailrank.engine.ranking import answerer


@given(st.integers(0, 2**32), st.sampled_from([1, 256]), st.sampled_from([0, 10_000]))
def test_every_revision_keeps_its_own_facts_in_order(seed, longest_copy, spare):
    random = np.random.default_rng(seed)
    keys = random.permutation(1000)[:150]

    def some(count, entities):
        triples = random.integers(0, (entities, 2, entities), (count, 3))
        triples[: count * 3 // 4, 0] = 0
        return np.unique(triples, axis=0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(editing, "LONGEST_COPY", longest_copy)
        patch.setattr(editing, "SPARE", spare)
        facts = set(map(tuple, some(300, 140).tolist()))
        editor = editing.Editor(build_adjacency(np.array(list(facts)), keys[:140]), np.zeros(0, bool))
        revisions = [(editor.graph, facts)]
        for count in range(141, 151):
            graph, facts = revisions[-1]
            change = np.unique(np.vstack([some(random.integers(1, 4), count), [0, 0, count - 1]]), axis=0)
            if random.random() < 0.2:
                editor.flip(graph, some(3, count - 1), keys[:0])
            revisions.append(
                (
                    editor.flip(graph, change, keys[count - 1 : count])[0],
                    facts ^ set(map(tuple, change.tolist())),
                )
            )
    for graph, facts in revisions:
        fresh = build_adjacency(np.array(list(facts)), graph.keys)
        np.testing.assert_array_equal(triples_of(graph), triples_of(fresh))
        everyone, probes = np.arange(len(graph.keys)), some(200, len(graph.keys))
        np.testing.assert_array_equal(
            *(known_answers(each, everyone, everyone % 4)[1] for each in (graph, fresh))
        )
        assert has_facts(graph, probes).tolist() == [tuple(probe) in facts for probe in probes.tolist()]


def test_any_changes_give_the_scores_of_a_fresh_load(ranker, graph_rows, monkeypatch):
    monkeypatch.setattr(editing, "LONGEST_COPY", 2)
    monkeypatch.setattr(editing, "SPARE", 16)
    monkeypatch.setattr(answerer, "SHORTLIST_DEPTH", 6)
    # Sessions are slow to open, and hold nothing of a graph.
    monkeypatch.setattr("tailrank.engine.ranking.snapshot.open_network", lambda *_: ranker.snapshot.network)
    base, relations = [*graph_rows[:60], graph_rows[-1]], ["works_at", "works_with", "lives_in"]
    hub = Counter(fact[2] for fact in base).most_common(1)[0][0]
    names = st.sampled_from([hub, hub, hub, base[0][0], base[30][0], "Hermit", *"abcdefg"])
    some_facts = st.lists(
        st.tuples(names, st.sampled_from(relations), names) | st.sampled_from(base[:60]), max_size=6
    )

    def load(rows):
        return Ranker.load(ranker.snapshot.bundle.folder, facts_of(sorted(rows)), "cpu", warm=False)

    class Changes(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.facts, self.live, self.revision = set(base), load(base), 0

        @rule(facts=some_facts, adding=st.booleans())
        def change(self, facts, adding):
            expected = self.facts | set(facts) if adding else self.facts - set(facts)
            self.revision += expected != self.facts
            change = self.live.add_facts if adding else self.live.remove_facts
            assert change(facts)[:2] == (len(expected ^ self.facts), self.revision)
            assert change(facts)[:2] == (0, self.revision)
            self.facts = expected

        @invariant()
        def equals_a_fresh_load(self):
            fresh = load(self.facts)
            assert vars(self.live.describe()) == vars(fresh.describe()) | {"revision": self.revision}
            queries = [
                row
                for name in (hub, "Hermit", *"abc")
                for relation in relations
                for row in ((name, relation, None), (None, relation, name))
            ]
            for top_k, include_known in ((3, False), (1000, True)):
                found, expected = (
                    each.rank_batch(queries, top_k, include_known=include_known, keep_going=True)
                    for each in (self.live, fresh)
                )
                assert found.errors.keys() == expected.errors.keys()
                np.testing.assert_allclose(
                    np.sort(found.probabilities), np.sort(expected.probabilities), atol=1e-3
                )
                for one, other in zip(found, expected, strict=True):
                    assert_same_ranking(one, other)

    run_state_machine_as_test(Changes, settings=settings(max_examples=12, stateful_step_count=10))


def test_a_new_entity_is_ranked_at_once_and_goes_with_its_last_fact(model, graph, graph_rows):
    ranker = Ranker.load(model, graph, "cpu", warm=False)
    firm, _, town = next(fact for fact in graph_rows if fact[1] == "based_in")
    fact = ("Newcomer", "works_at", firm)
    assert ranker.add_facts([fact]).revision == ranker.rank_tails("Newcomer", "lives_in").revision == 1
    assert town in scores_of(ranker.rank_tails("Newcomer", "lives_in", 3))
    ranker.remove_facts([fact, ("Nobody", "works_at", firm)])
    assert "Newcomer" not in scores_of(ranker.rank_heads(firm, "works_at", 10_000))
    with pytest.raises(UnknownNameError, match=r"unknown entity 'Newcomer'(?!.*'Newcomer')"):
        ranker.rank_tails("Newcomer", "lives_in")


def test_a_change_with_a_bad_fact_changes_nothing(model, graph, graph_rows):
    ranker, good = Ranker.load(model, graph, "cpu", warm=False), ("Newcomer", "works_at", "Spoon")
    for bad, message in (
        (("a", "work_at", "b"), "unknown relation 'work_at'"),
        (("a", "works_at", ""), "tail is empty"),
    ):
        with pytest.raises(InputError, match=rf"facts\[1\]: {message}"):
            ranker.add_facts([good, bad])
    assert (rows_of(ranker.graph.facts()), ranker.describe().revision) == (set(graph_rows), 0)


def test_a_query_sees_one_whole_revision(model, graph, graph_rows, hidden, monkeypatch):
    monkeypatch.setattr(editing, "SPARE", 16)
    ranker, queries = Ranker.load(model, graph, "cpu"), [(*fact[:2], None) for fact in hidden[:40]]
    expected = [
        ranker.rank_batch(queries).scores,
        Ranker.load(model, graph_rows + hidden[:40]).rank_batch(queries).scores,
    ]
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    stop, seen = threading.Event(), set()

    def write():
        while not stop.is_set():
            ranker.add_facts(hidden[:40])
            ranker.remove_facts(hidden[:40])

    writer = threading.Thread(target=write)
    writer.start()
    try:
        while len(seen) < 30:
            rankings = ranker.rank_batch(queries)
            np.testing.assert_allclose(rankings.scores, expected[rankings.revision % 2], atol=TOLERANCE)
            seen.add(rankings.revision)
    finally:
        stop.set()
        writer.join()


def test_a_reader_does_not_wait_for_a_writer(model, graph, hidden, tmp_path, monkeypatch):
    with Ranker.load(model, graph, "cpu", state=tmp_path) as ranker:
        during = []
        monkeypatch.setattr(ranker.state, "flip", lambda *_: during.append(ranker.rank_tails(*hidden[0][:2])))
        before = ranker.rank_tails(*hidden[0][:2])
        ranker.add_facts(hidden[:1])
    assert during == [before]
