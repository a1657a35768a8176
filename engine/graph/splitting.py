"""Seeded splits of a graph, for measuring a model on facts that it has not seen."""

import numpy as np

from tailrank.engine.arrays import Bools, Ints, kernel
from tailrank.engine.errors import InputError
from tailrank.engine.graph.adjacency import SIZE, START, Adjacency, build_adjacency, runs_of
from tailrank.engine.graph.facts import Facts

# Of the facts that stay within a side, the training side gets about this share.
_TRAINING_SHARE = 0.6
_FEWEST_FACTS = 20


@kernel
def _spare(triples: Ints, order: Ints, entities: int, wanted: int) -> Ints:
    degrees, uses = np.zeros(entities, np.int64), np.bincount(triples[:, 1])
    for head, _, tail in triples:
        degrees[head] += 1
        degrees[tail] += 1
    chosen, count = np.empty(wanted, np.int64), 0
    for row in order:
        head, relation, tail = triples[row]
        if count < wanted and min(degrees[head], degrees[tail]) > 1 + (head == tail) and uses[relation] > 1:
            degrees[head] -= 1
            degrees[tail] -= 1
            uses[relation] -= 1
            chosen[count], count = row, count + 1
    return chosen[:count]


def spare_facts(triples: Ints, entities: int, wanted: int, random: np.random.Generator) -> Ints:
    """Up to `wanted` random rows, without which every entity and relation still has a fact."""
    return _spare(triples, random.permutation(len(triples)), entities, wanted)


def _hold_out(
    triples: Ints, entities: int, shares: list[float], random: np.random.Generator, side: str
) -> list[Ints]:
    """The facts that stay, then a part for each share."""
    sizes = [max(1, round(share * len(triples))) if share else 0 for share in shares]
    chosen = spare_facts(triples, entities, sum(sizes), random)
    if len(chosen) < sum(sizes):
        raise InputError(
            f"{side} is too sparse to hold out {sum(sizes):,} of its {len(triples):,} facts: only "
            f"{len(chosen):,} can go without taking the last fact of an entity or a relation. "
            "Ask for smaller shares, or add facts"
        )
    return [
        np.delete(triples, chosen, axis=0),
        *(
            triples[np.sort(part)]
            for part in np.split(random.permutation(chosen), np.cumsum(sizes[:-1], dtype=int))
        ),
    ]


def _check_shares(valid: float, test: float) -> None:
    if not (valid >= 0 and test > 0 and valid + test < 1):
        raise InputError(
            f"--valid and --test are shares such as 0.1, which must sum to under 1; not {valid} and {test}"
        )


def split_by_facts(facts: Facts, valid: float = 0.1, test: float = 0.1, seed: int = 0) -> dict[str, Ints]:
    """`train`, `valid` and `test`. Every entity and relation stays in `train`."""
    _check_shares(valid, test)
    parts = _hold_out(facts.triples, len(facts.keys), [valid, test], np.random.default_rng(seed), "the graph")
    return dict(zip(("train", "valid", "test"), parts, strict=True))


@kernel
def _grow_side(graph: Adjacency, seeds: Ints, share: float) -> Bools:
    """Take neighbourhoods of some entities until they hold this share of the facts that cross no border."""
    inside, facts = np.zeros(len(graph.keys), np.bool_), len(graph.neighbours) // 2
    within = crossing = 0
    queue = np.empty(len(seeds), np.int64)
    for seed in seeds:
        queue[0], done, count = seed, 0, int(not inside[seed])
        queued = {seed}
        while done < count and within < share * (facts - crossing):
            entity, done = queue[done], done + 1
            first, last = runs_of(graph, entity)
            for run in range(first, last):
                start = graph.run_spans[run, START]
                for other in graph.neighbours[start : start + graph.run_spans[run, SIZE]]:
                    within, crossing = (
                        within + inside[other],
                        crossing + (other != entity) * (1 - 2 * inside[other]),
                    )
                    # Small neighbourhoods from many seeds give both sides a bit of everything.
                    if (
                        count < max(8, len(seeds) // 50)
                        and count < len(queue)
                        and not inside[other]
                        and other not in queued
                    ):
                        queued.add(np.int64(other))
                        queue[count], count = other, count + 1
            inside[entity] = True
    return inside


def split_by_entities(facts: Facts, valid: float = 0.1, test: float = 0.1, seed: int = 0) -> dict[str, Ints]:
    """`train` and `valid` among some entities; `graph` and `test` among the others.

    Facts between the two sides are left out, and so are relations that `train` lacks.
    """
    _check_shares(valid, test)
    random, triples, entities = np.random.default_rng(seed), facts.triples, len(facts.keys)
    inside = _grow_side(build_adjacency(triples, facts.keys), random.permutation(entities), _TRAINING_SHARE)
    sides = inside[triples[:, ::2]].sum(axis=1)
    seen = triples[sides == 2]
    unseen = triples[(sides == 0) & np.isin(triples[:, 1], seen[:, 1])]
    if min(len(seen), len(unseen)) < _FEWEST_FACTS:
        raise InputError(
            "the graph is too small or too sparse to part its entities: the two sides keep "
            f"{len(seen):,} and {len(unseen):,} of its {len(triples):,} facts, "
            f"and each needs {_FEWEST_FACTS}. Split it by facts instead"
        )
    parts = [
        *_hold_out(seen, entities, [valid], random, "the training side"),
        *_hold_out(unseen, entities, [test], random, "the side of new entities"),
    ]
    return dict(zip(("train", "valid", "graph", "test"), parts, strict=True))
