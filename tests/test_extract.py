"""The kernels against slow, obvious oracles."""

import random
from collections import Counter, defaultdict
from itertools import pairwise, product

import networkx as nx
import numpy as np
import pytest
from helpers import facts_of
from hypothesis import given
from hypothesis import strategies as st

from tailrank.engine.extract import precedents
from tailrank.engine.extract.evidence import listed_queries, narrowed, open_queries
from tailrank.engine.extract.expansion import expand
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.extract.features import LOG_SCALE, OWN_PATH_FEATURES, log_count
from tailrank.engine.extract.search import COUNT_LEVELS, NEVER, Search, misfit_penalties
from tailrank.engine.extract.tokens import FIRST_ROLE_TOKEN, TAIL_CLASS
from tailrank.engine.extract.walks import make_walks
from tailrank.engine.graph.adjacency import both_directions, build_adjacency, has_edges, triples_of
from tailrank.engine.graph.editing import Editor
from tailrank.engine.ranking.warming import possible_paths
from tailrank.engine.runtime.twins import find_twins, make_twins

ROLES = 6
ALL_FIT = np.ones((ROLES, ROLES), bool)

# Few names give parallel edges, cycles, self-loops and duplicates; favouring e0 gives a hub.
entities = st.one_of(st.just(0), st.integers(0, 11)).map("e{}".format)
graphs = st.lists(st.tuples(entities, st.sampled_from("abc"), entities), min_size=1, max_size=30)
roles = st.integers(0, ROLES - 1)


def extractor_of(rows, **settings):
    facts = facts_of(rows)
    usual = {
        "hops": 4,
        "budget": 200_000,
        "max_paths": 10_000,
        "simple": False,
        "levels": COUNT_LEVELS,
        "fits": ALL_FIT,
    }
    settings = usual | settings
    settings.setdefault("penalties", misfit_penalties(settings["fits"], settings["hops"]))
    return facts, Extractor(
        build_adjacency(facts.triples, facts.keys), Search(len(settings["fits"]), **settings)
    )


def roles_in(code):
    return (*roles_in(code // (ROLES + 1)), code % (ROLES + 1) - 1) if code else ()


def pairs_of(extractor, origin, role):
    """(entity, path) -> the pair's features, with every entity listed."""
    everyone = np.arange(extractor.entity_count)
    evidence = extractor.evidence(listed_queries(np.array([origin]), np.array([role]), [everyone]))
    ends = np.repeat(evidence.entities, np.diff(evidence.first_pair)).tolist()
    paths = map(roles_in, evidence.path_codes[evidence.pair_paths].tolist())
    pairs = dict(zip(zip(ends, paths, strict=True), evidence.pair_features, strict=True))
    assert len(pairs) == len(ends)
    return pairs, evidence


def edges_of(facts):
    edges = defaultdict(lambda: defaultdict(set))
    for origin, role, end in both_directions(facts.triples).tolist():
        edges[origin][role].add(end)
    return edges


def slow_walks(facts, origin, hops):
    """(entity, path) -> walks, mass and flow, when no walk returns to the origin or its only predecessor."""
    edges = edges_of(facts)
    found = frontier = {(origin, ()): np.ones(3)}
    came_from = {}
    for _ in range(hops):
        reached, sources = defaultdict(lambda: np.zeros(3)), defaultdict(set)
        for (entity, path), amounts in frontier.items():
            previous = came_from.get((entity, path), set())
            for role, ends in edges[entity].items():
                for end in ends - {origin, entity} - (previous if len(previous) == 1 else set()):
                    reached[end, (*path, role)] += amounts / (1, len(edges[entity]) * len(ends), len(ends))
                    sources[end, (*path, role)].add(entity)
        found, frontier, came_from = found | reached, reached, sources
    return found


@given(graphs, roles)
def test_paper_paths_are_the_simple_paths_of_networkx(rows, role):
    facts, extractor = extractor_of(rows, simple=True)
    network = nx.MultiDiGraph()
    network.add_edges_from(
        (origin, end, role, {}) for origin, role, end in both_directions(facts.triples).tolist()
    )
    origin = facts.entities.numbers[rows[0][0]]
    expected = {(origin, ())}
    for end in set(network) - {origin}:
        for edges in nx.all_simple_edge_paths(network, origin, end, cutoff=4):
            path = tuple(key for *_, key in edges)
            # A fact is not its own evidence, and the paper reads every path from the fact's head.
            if path != (role,):
                expected.add((end, tuple(step ^ 1 for step in reversed(path)) if role & 1 else path))
    pairs, evidence = pairs_of(extractor, origin, role)
    assert set(pairs) == expected
    assert evidence.roles[0] == role & ~1
    assert not evidence.cut[0]


@given(graphs, roles, st.integers(0, 4))
def test_merged_walks_match_their_oracle(rows, role, hops):
    facts, extractor = extractor_of(rows, hops=hops)
    origin = facts.entities.numbers[rows[0][0]]
    expected = {
        pair: amounts for pair, amounts in slow_walks(facts, origin, hops).items() if pair[1] != (role,)
    }
    known = edges_of(facts)[origin].get(role, set())
    pairs, evidence = pairs_of(extractor, origin, role)
    assert set(evidence.entities[evidence.known]) == known
    circular = {(end, path) for end, path in expected if end in known and len(path) > 3 and path[0] == role}
    assert set(pairs) == set(expected) - circular
    for ((end, path), features), row in zip(pairs.items(), evidence.pair_paths, strict=True):
        mantissa, exponent = np.frexp(expected[end, path])
        np.testing.assert_allclose(features / LOG_SCALE, exponent + 2 * mantissa - 2, atol=1e-4)
        ends = {other for other, other_path in expected if other_path == path}
        assert evidence.path_features[row, 2] == pytest.approx(len(ends & known - {end}) / len(ends))


@given(graphs, st.integers(1, 40), st.booleans())
def test_a_budget_bounds_the_work_and_finds_only_real_paths(rows, budget, simple):
    facts, extractor = extractor_of(rows, budget=budget, simple=simple)
    origin = facts.entities.numbers[rows[0][0]]
    pairs, evidence = pairs_of(extractor, origin, 0)
    every_pair, _ = pairs_of(extractor_of(rows, simple=simple)[1], origin, 0)
    assert len(pairs) <= budget + 1
    assert set(pairs) <= set(every_pair)
    assert evidence.cut[0] or set(pairs) == set(every_pair)


@given(graphs, roles, st.integers(1, 40), st.booleans())
def test_row_order_and_duplicates_change_nothing(rows, role, budget, simple):
    results = []
    for version in (rows, random.Random(0).sample(rows * 2, 2 * len(rows))):
        facts, extractor = extractor_of(version, budget=budget, simple=simple, max_paths=3)
        origins = np.arange(len(facts.entities))
        results.append(extractor.evidence(open_queries(origins, np.full(len(origins), role))))
    for first, second in zip(*results, strict=True):
        np.testing.assert_array_equal(first, second)


@given(graphs, roles, st.integers(0, 2**32), st.integers(1, 4))
def test_only_single_edges_and_paths_that_fit_are_evidence(rows, role, seed, hops):
    fits = np.random.default_rng(seed).random((ROLES, ROLES)) < 0.5
    facts, extractor = extractor_of(rows, fits=fits, hops=hops)
    origin = facts.entities.numbers[rows[0][0]]
    every_pair, _ = pairs_of(extractor_of(rows, hops=hops)[1], origin, role)
    pairs, evidence = pairs_of(extractor, origin, role)
    assert set(pairs) == {(end, path) for end, path in every_pair if len(path) < 2 or fits[role, path[-1]]}
    assert all(np.allclose(features, every_pair[pair]) for pair, features in pairs.items())
    assert not evidence.cut[0]


@given(st.integers(0, 2**32), st.integers(1, 60))
def test_a_hop_takes_the_likeliest_edges_after_penalties(seed, budget):
    random = np.random.default_rng(seed)
    rows = [("e0", "a", f"e{1 + spoke}") for spoke in range(4)]
    rows += [
        (f"e{1 + head}", "abc"[relation], f"far{tail}")
        for head, relation, tail in random.integers(0, (4, 3, 999), (80, 3))
    ]
    penalties = np.zeros((ROLES, 2, ROLES), np.uint8)
    penalties[4, 1] = random.integers(0, 20, ROLES)
    facts, extractor = extractor_of(rows, hops=2, budget=budget + 8, penalties=penalties)
    edges, origin = edges_of(facts), facts.entities.numbers["e0"]
    chances = defaultdict(float)
    for spoke in edges[origin][0]:
        for role, ends in edges[spoke].items():
            for end in ends - {origin}:
                chance = 2 ** (-int(penalties[4, 1, role]) / 4) / len(edges[spoke]) / len(ends)
                chances[end, (0, role)] = max(chances[end, (0, role)], chance)
    taken = {pair for pair in pairs_of(extractor, origin, 4)[0] if len(pair[1]) == 2}
    # Chances are compared in bands, so within a factor that is near 1.
    assert min(map(chances.get, taken), default=1) * 1.4 >= max(
        (chances[pair] for pair in chances.keys() - taken), default=0
    )
    assert len(taken) <= budget + 4


@given(st.integers(0, 2**32), st.integers(1, 400), st.sampled_from([1, 20]))
def test_a_wide_hop_spends_its_budget_band_by_band(seed, budget, spread):
    """With no spread of penalties, more offers share a band than there is room to list."""
    random, kinds = np.random.default_rng(seed), 40
    rows = [("e0", "a", f"spoke{spoke}") for spoke in range(60)]
    ways = [*product(range(60), range(1, kinds)), *random.integers(1, (60, kinds), (300, 2))]
    rows += [(f"spoke{spoke}", f"b{kind}", f"far{far}") for far, (spoke, kind) in enumerate(ways)]
    penalties = np.zeros((2 * kinds, 2, 2 * kinds), np.uint8)
    penalties[4, 1] = random.integers(0, spread, 2 * kinds)
    penalties[4, 1, 1] = NEVER
    fits = np.ones((2 * kinds, 2 * kinds), bool)
    facts, extractor = extractor_of(rows, hops=2, budget=budget, penalties=penalties, fits=fits)
    walks, nobody = make_walks(extractor.search), (np.zeros(1, np.int32), np.empty(0, np.int64))
    count, _, cut = expand(extractor.graph, extractor.search, facts.entities.numbers["e0"], 4, walks, *nobody)
    states, edges = walks.states[:count], edges_of(facts)

    offers, spokes = [], np.flatnonzero(states["parent"] == 0).tolist()
    for state in spokes:
        runs = edges[states["end"][state]]
        for role in sorted(runs.keys() - {1}):
            chance = states["mass"][state] / np.float32(len(runs)) / np.float32(len(runs[role]))
            mantissa, exponent = np.frexp(chance)
            band = int(-4 * (exponent + 2 * float(mantissa) - 2)) + int(penalties[4, 1, role])
            offers.append((band, state, role, len(runs[role])))
    expected, left = Counter(), budget - len(spokes)
    for _, state, role, size in sorted(offers):
        expected[state, role] = max(min(size, left), 0)
        left -= size
    last = states[1 + len(spokes) :]
    assert Counter(zip(last["parent"], walks.paths["last_role"][last["path"]], strict=True)) == +expected
    assert cut


@given(graphs, roles)
def test_twins_are_the_candidates_with_the_same_evidence(rows, role):
    facts, extractor = extractor_of(rows + [("e0", "a", f"leaf{leaf}") for leaf in range(300)], hops=3)
    everyone, origins = np.arange(len(facts.entities)), facts.entities.find([rows[0][0], "leaf0"])
    found = extractor.evidence(listed_queries(origins, np.full(2, role), [everyone] * 2))
    twins, eldest, expected = make_twins(len(found.entities)), {}, []
    for query in range(2):
        find_twins(found, 2, query, twins)
    for candidate, pairs in enumerate(map(slice, found.first_pair[:-1], found.first_pair[1:])):
        parts = found.candidate_features[candidate], found.pair_paths[pairs], found.pair_features[pairs]
        seen = found.candidate_queries[candidate], found.context_keys[2 + candidate], *map(bytes, parts)
        expected.append(eldest.setdefault(seen, candidate))
    assert twins.eldest.tolist() == expected
    assert len(eldest) < len(expected) - 250


@given(graphs, roles, st.integers(1, 60), st.booleans())
def test_a_candidates_evidence_is_the_same_alone_and_narrowed(rows, role, budget, simple):
    facts, extractor = extractor_of(rows, budget=budget, simple=simple, max_paths=3)
    origin, end = facts.entities.find([rows[0][0], rows[-1][2]])
    among_all = pairs_of(extractor, origin, role)[1]
    kept = narrowed(among_all, among_all.entities == end)
    alone = extractor.evidence(listed_queries(np.array([origin]), np.array([role]), [np.array([end])]))
    np.testing.assert_array_equal(kept.path_codes[kept.pair_paths], alone.path_codes[alone.pair_paths])
    for field in ("first_candidate", "first_path", "first_pair", "pair_features", "context_keys", "cut"):
        np.testing.assert_array_equal(getattr(kept, field), getattr(alone, field))


def test_a_hub_is_sampled_and_its_rare_roles_are_kept():
    rows = [("hub", "a", f"leaf{leaf}") for leaf in range(5000)] + [
        ("hub", "b", "rare"),
        ("rare", "c", "far"),
    ]
    facts, extractor = extractor_of(rows, budget=100)
    pairs, evidence = pairs_of(extractor, facts.entities.numbers["hub"], 4)
    reached = {facts.entities.texts[end] for end, _ in pairs}
    assert evidence.cut[0]
    assert {"rare", "far"} < reached
    assert 20 < len(reached) <= 101


def test_a_candidate_keeps_a_fixed_sample_of_its_paths():
    rows = [(head, relation, tail) for head, tail in ("xy", "yz", "yw") for relation in "abc"]
    facts, extractor = extractor_of(rows, simple=True, max_paths=4)
    x, z = facts.entities.find("xz")
    among_all = {path for end, path in pairs_of(extractor, x, 0)[0] if end == z}
    alone = extractor.evidence(listed_queries(np.array([x]), np.array([0]), [np.array([z])]))
    assert len(among_all) == 4
    assert set(map(roles_in, alone.path_codes.tolist())) == among_all


def context_of(extractor, context):
    class_token, *tokens = next(extractor.context_tokens(context[None]))[0].tolist()
    return class_token, {divmod(token - FIRST_ROLE_TOKEN, ROLES) for token in tokens if token}


@given(graphs, roles, st.sampled_from([0, 1, COUNT_LEVELS]))
def test_contexts_are_the_roles_around_an_entity_without_the_fact_asked(rows, role, levels):
    facts, extractor = extractor_of(rows, levels=levels)
    edges = edges_of(facts)
    origin = facts.entities.numbers[rows[0][0]]
    _, evidence = pairs_of(extractor, origin, role)
    keys = {}
    for entity, context, key in zip(
        evidence.entities, evidence.contexts[1:], evidence.context_keys[1:], strict=True
    ):
        counts = Counter({each: len(ends) for each, ends in edges[entity].items()})
        counts -= Counter({role ^ 1: entity in edges[origin].get(role, ())})
        steps = {each: count - 1 if count < 4 else count.bit_length() for each, count in counts.items()}
        expected = {(min(step, levels - 1), each) for each, step in steps.items() if levels}
        assert context_of(extractor, context) == (TAIL_CLASS, expected)
        assert keys.setdefault(frozenset(expected), key) == key
    assert len(set(keys.values())) == len(keys)


@given(graphs)
def test_the_scan_describes_candidates_as_a_query_does(rows):
    facts, extractor = extractor_of(rows)
    answers = extractor.answers(np.arange(len(facts.entities)), np.arange(ROLES))
    grid = np.zeros((ROLES, len(facts.entities), 3), np.float32)
    grid[:, :, :1] = answers.degrees
    grid[answers.cell_roles, answers.cell_entities] = answers.cell_features
    for role in range(ROLES):
        _, evidence = pairs_of(extractor, 0, role)
        new = ~evidence.known
        np.testing.assert_array_equal(evidence.candidate_features[new, :3], grid[role, new])


def test_path_tokens_carry_role_place_and_turning_back():
    _, extractor = extractor_of([("x", "a", "y")])
    code = ((2 + 1) * 7 + (3 + 1)) * 7 + (0 + 1)
    tokens = next(extractor.path_tokens(np.array([code, 0])))
    variants_and_roles = [divmod(token - FIRST_ROLE_TOKEN, ROLES) for token in tokens[0, 1:4].tolist()]
    assert variants_and_roles == [(0, 2), (3, 3), (4, 0)]
    assert tokens[1].tolist() == [1, 0, 0, 0, 0]


@given(graphs)
def test_adjacency_holds_exactly_the_facts(rows):
    facts, extractor = extractor_of([*rows, *(("e0", "a", f"leaf{leaf}") for leaf in range(0, 40))])
    np.testing.assert_array_equal(triples_of(extractor.graph), facts.triples)
    every_edge = np.argwhere(np.ones((len(facts.entities), ROLES, len(facts.entities)))).copy()
    found = every_edge[has_edges(extractor.graph, every_edge)]
    assert set(map(tuple, found.tolist())) == set(map(tuple, both_directions(facts.triples).tolist()))


def slow_precedents(facts, role, size):
    """path -> for each sampled origin that has it, its ends and the known answers among them."""
    edges, found = edges_of(facts), defaultdict(dict)
    origins = [entity for entity in range(len(facts.keys)) if role in edges[entity]]
    for origin in sorted(origins, key=facts.keys.item)[:size]:
        for end, path in slow_walks(facts, origin, 2):
            if path not in ((), (role,)):
                ends, hits = found[path].setdefault(origin, (set(), set()))
                ends.add(end)
                hits.update({end} & edges[origin][role])
    return found


@given(graphs, roles, st.integers(1, 4))
def test_precedents_match_their_oracle_and_never_count_the_candidate(rows, role, size):
    facts, extractor = extractor_of(rows, hops=2, precedents=size)
    expected = slow_precedents(facts, role, size)
    for origin in range(len(facts.keys)):
        pairs, evidence = pairs_of(extractor, origin, role)
        for (end, path), row in zip(pairs, evidence.pair_paths, strict=True):
            counts = [
                (len(ends), len(hits - {end} if other == origin else hits))
                for other, (ends, hits) in expected[path].items()
            ]
            ends, hits = np.reshape(counts, (-1, 2)).T
            features = [
                log_count(np.count_nonzero(hits)),
                2 * np.sum(hits / ends) / (len(ends) + 2),
                np.sqrt(hits.sum() / (ends.sum() + 3)),
                log_count(len(ends)) * hits.any(),
            ]
            np.testing.assert_allclose(evidence.path_features[row, OWN_PATH_FEATURES:], features, atol=1e-5)


@given(graphs, st.integers(0, 2**32), st.integers(1, 3))
def test_the_origins_of_precedents_follow_changes(rows, seed, size):
    facts, extractor = extractor_of(rows, hops=2, precedents=size)
    random = np.random.default_rng(seed)
    editor = Editor(extractor.graph, np.zeros(0, bool))
    for _ in range(6):
        new = random.integers(0, (len(facts.keys), 3, len(facts.keys)), (1, 3))
        change = np.unique(np.vstack([new, random.choice(facts.triples, 2)]), axis=0)
        extractor = extractor.after(*editor.flip(editor.graph, change, facts.keys[:0]))
        fresh = Extractor(build_adjacency(triples_of(editor.graph), facts.keys), extractor.search)
        np.testing.assert_array_equal(*(each.source.value.precedents.origins for each in (extractor, fresh)))


def test_a_known_answer_takes_no_precedent_from_another_origin(monkeypatch):
    rows = [(origin, relation, f"{origin} {end}") for origin in "xy" for relation, end in ("a1", "b1")]
    rows += [("y", "c", f"leaf {leaf}") for leaf in range(3)] + [("y", "b", f"y {n}") for n in range(2, 40)]

    def hits_of_y(budget):
        monkeypatch.setattr(precedents, "BUDGET", budget)
        facts, extractor = extractor_of(rows, hops=1, precedents=2)
        pairs, evidence = pairs_of(extractor, facts.entities.numbers["y"], 0)
        row = evidence.pair_paths[list(pairs).index((facts.entities.numbers["y 1"], (2,)))]
        return evidence.path_features[row, OWN_PATH_FEATURES]

    # Only x's hit counts, whether or not the smaller search from y comes to its answer.
    assert hits_of_y(400) == hits_of_y(4) == log_count(1)


@given(graphs, st.integers(0, 3), roles)
def test_possible_paths_are_those_whose_roles_meet_and_hold_all_that_a_search_finds(rows, hops, role):
    facts, extractor = extractor_of(rows, hops=hops)
    around = [set(by_role) for by_role in edges_of(facts).values()]
    expected = [
        path
        for length in range(hops + 1)
        for path in product(sorted(set.union(*around)), repeat=length)
        if all(any({one ^ 1, other} <= each for each in around) for one, other in pairwise(path))
    ]
    codes = possible_paths(extractor.graph, ROLES, hops, len(expected))
    assert list(map(roles_in, codes.tolist())) == expected
    for origin in range(extractor.entity_count):
        assert np.isin(pairs_of(extractor, origin, role)[1].path_codes, codes).all()
    if hops:
        assert not len(possible_paths(extractor.graph, ROLES, hops, len(expected) - 1))
