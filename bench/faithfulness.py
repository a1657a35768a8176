"""Whether the path that an explanation puts first matters most, by taking paths out of the evidence."""

import argparse
from itertools import pairwise

import numpy as np
from models import add_folder_options, trained_model
from timing import held_out_queries, numbered, print_table

from tailrank.engine import Ranker
from tailrank.engine.datasets import get_dataset
from tailrank.engine.extract.evidence import listed_queries, narrowed
from tailrank.engine.ranking.answerer import Wanted


def drops(ranker: Ranker, origin: int, role: int) -> tuple[float, float, float] | None:
    """How far the best answer's score falls without its heaviest path, a random one, and its best one."""
    answerer, query = ranker.snapshot.answerer, (np.array([origin]), np.array([role]))
    best = answerer.top_of_chunk(*query, None, Wanted(1)).answers["entity"]
    paths = len(answerer.scorer.extractor.evidence(listed_queries(*query, [best])).pair_paths)
    if paths < 3:
        return None
    # The same query once for each path, each time without that path.
    space, scores = answerer.scorer.score(
        listed_queries(*(each.repeat(paths) for each in query), [best] * paths), explain=True
    )
    evidence, heaviest = space.evidence, space.room.value.why.pair_shares[:paths].argmax()
    kept = np.concatenate(
        [
            np.arange(last - first) != left_out
            for left_out, (first, last) in enumerate(pairwise(evidence.first_pair))
        ]
    )
    without = narrowed(evidence, np.ones(paths, np.bool_), kept)
    falls = scores - ranker.snapshot.network.run_fusion(answerer.scorer.extractor, without)[0]
    return falls[heaviest], falls.mean(), falls.max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "datasets", nargs="*", default=["WN18RR_v1", "fb237_v1", "fb237_v4", "nell_v2", "ilpc_small"]
    )
    add_folder_options(parser)
    options, rows = parser.parse_args(), []
    for name in options.datasets:
        dataset = get_dataset(name, options.data)
        ranker = Ranker.load(trained_model(options.work, name, dataset), dataset.graph, warm=False)
        queries = held_out_queries(ranker, [dataset.validation_queries, dataset.test_queries])[:600]
        found = [each for query in queries if (each := drops(ranker, *numbered(ranker, query)))]
        heaviest, random, best = np.mean(found, axis=0)
        rows.append([name, len(found), heaviest, random, heaviest / random, best / random])
    print_table(
        [
            "Graph",
            "Answers",
            "Fall without the top path",
            "Without a random path",
            "Ratio",
            "Ratio for the best path",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
