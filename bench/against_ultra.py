"""MRR beside ULTRA's `ultra_4g`, without fine-tuning, on the same sample of test queries.

ULTRA must be importable.
"""

import argparse
import json

import numpy as np
import torch
from accuracy import find_dataset
from models import add_folder_options, trained_model
from peers import Ultra
from timing import print_table, save

from tailrank.engine import Ranker
from tailrank.engine.datasets import GRAIL
from tailrank.engine.graph.adjacency import both_directions, build_adjacency, known_answers, triples_of
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.ranking.ranks import mean_rank, rank_answers


def compare(options: argparse.Namespace, name: str, count: int = 1000) -> dict[str, float]:
    file = options.work / f"ultra-{name}-{count}.json"
    if not file.exists():
        dataset = find_dataset(options, name)
        ranker = Ranker.load(trained_model(options.work, name, dataset), dataset.graph, warm=False)
        graph, facts = ranker.graph, triples_of(ranker.graph.adjacency)
        valid, test = (
            triples[(triples >= 0).all(axis=1)] for triples in map(graph.number, map(read_facts, dataset[3:]))
        )
        truth = build_adjacency(np.concatenate([facts, valid, test]), graph.adjacency.keys)
        edges = np.random.default_rng(0).permutation(
            both_directions(np.concatenate([valid, test]) if name in GRAIL else test)
        )[:count]
        ultra, theirs = Ultra(facts, len(graph.entities), 2 * len(graph.relations)), []
        for origin, role, answer in edges.tolist():
            scores = ultra.scores(origin, role).numpy()
            theirs.append(
                1
                / mean_rank(
                    np.delete(scores, known_answers(truth, np.array([origin]), np.array([role]))[1]),
                    scores[answer],
                )
            )
        ours = 1 / rank_answers(ranker.snapshot.answerer.scorer, truth, edges).ranks[:, 0]
        error = np.std(ours - theirs) / np.sqrt(len(edges))
        save(
            file,
            {
                "queries": len(edges),
                "tailrank": ours.mean(),
                "ULTRA": np.mean(theirs),
                "standard error of the gap": error,
            },
        )
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--queries", type=int, default=1000)
    add_folder_options(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)
    results = {name: compare(options, name, options.queries) for name in options.datasets}
    print_table(
        ["Graph", *next(iter(results.values()))],
        [[name, *result.values()] for name, result in results.items()],
    )


if __name__ == "__main__":
    main()
