import json
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

from tailrank.engine import Ranker, SetupError
from tailrank.engine.graph.facts import Facts

TOLERANCE = 1e-4
COMMAND = [sys.executable, "-m", "tailrank.cli.main"]


def facts_of(rows):
    return Facts.from_table(pa.table(list(map(list, zip(*rows, strict=True))), ["head", "relation", "tail"]))


def rows_of(facts):
    entities, relations = facts.entities.texts, facts.relations.texts
    return {(entities[head], relations[relation], entities[tail]) for head, relation, tail in facts.triples}


def write_rows(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def random_rows(seed, entities, relations, count):
    triples = np.random.default_rng(seed).integers(0, (entities, relations, entities), (count, 3))
    return sorted(
        {(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in triples if head != tail}
    )


def load_on_cuda(model, graph):
    """Skips without a GPU, but fails when there is one and the model does not run on it."""
    try:
        return Ranker.load(model, graph, "cuda")
    except SetupError as error:
        if "could not run" in str(error):
            raise
        pytest.skip(f"needs a GPU: {error}")


def scores_of(ranking):
    return {candidate.entity: candidate.score for candidate in ranking.candidates}


def assert_same_ranking(found, expected):
    """The same scores, in which only entities within the tolerance have swapped."""
    by_entity = scores_of(expected)
    np.testing.assert_allclose(list(scores_of(found).values()), list(by_entity.values()), atol=TOLERANCE)
    for entity, score in scores_of(found).items():
        assert abs(by_entity.get(entity, expected.candidates[-1].score) - score) <= TOLERANCE


@contextmanager
def serving(model, graph, *options, **settings):
    """`tailrank serve` in its own process, and its address."""
    arguments = [*COMMAND, "serve", model, "--graph", graph, "--port", "0", *map(str, options)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **settings) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
