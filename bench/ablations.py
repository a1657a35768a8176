"""What each of `default`'s differences from the paper is worth: the MRR with that one undone. It resumes.

The queries come from a split of each training graph into disjoint entities, so no test fact is used.
"""

import argparse
import json
from dataclasses import replace

import numpy as np
from models import add_folder_options
from timing import print_table, save

from tailrank.engine.datasets import get_dataset
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import both_directions, build_adjacency
from tailrank.engine.graph.facts import Facts, read_facts
from tailrank.engine.graph.splitting import split_by_entities
from tailrank.engine.ranking.ranks import rank_answers
from tailrank.engine.ranking.scorer import Scorer
from tailrank.training.loop import train
from tailrank.training.network import TorchNetwork
from tailrank.training.presets import PRESETS

BASE = replace(PRESETS["default"], steps_scale=8, validations=1)
VARIANTS = {
    "`default`": BASE,
    "`default`, another seed": BASE,
    "binary loss against one negative": replace(BASE, reached_rivals=0, drawn_rivals=1),
    "no other inputs, gates, profiles or prior": replace(BASE, shape=replace(BASE.shape, enriched=False)),
    "no precedents": replace(BASE, precedents=0),
    "contexts without counts": replace(BASE, count_levels=1),
    "no dropout on rare roles": replace(BASE, shape=replace(BASE.shape, role_dropout=0, context_dropout=0)),
    "no blanking of relations": replace(BASE, shape=replace(BASE.shape, role_blanking=0)),
    "paths of any kind, without learned priorities": replace(
        BASE, least_likeness=0, learned_priorities=False
    ),
    "no thinning": replace(BASE, thinning=0),
    "no loss on the prior alone": replace(BASE, prior_loss=0),
    "AdamW alone, without averaging": replace(BASE, matrix_rate=0, averaging=0),
}


def mrr_of(options: argparse.Namespace, name: str, variant: str) -> float:
    file = options.work / "ablations" / f"{name}-{variant}.json"
    if not file.exists():
        whole = read_facts(get_dataset(name, options.data).train)
        parts = split_by_entities(whole, 0.02, 0.2)
        facts = {part: Facts.from_table(whole.table(triples)) for part, triples in parts.items()}
        trained = train(
            facts["train"], VARIANTS[variant], facts["valid"], seed=int("seed" in variant), device="cpu"
        )
        keys = facts["graph"].keys
        graph, test = (
            facts[part].renumbered(facts["graph"].entities, facts["train"].relations)
            for part in ("graph", "test")
        )
        extractor = Extractor(build_adjacency(graph, keys), trained.search)
        scorer = Scorer(
            extractor, TorchNetwork(trained.model), trained.reflexive, trained.model.shape.enriched
        )
        ranks = rank_answers(
            scorer, build_adjacency(np.concatenate([graph, test]), keys), both_directions(test)
        ).ranks
        save(file, np.mean(1 / ranks))
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["fb237_v2", "nell_v2"])
    add_folder_options(parser)
    options = parser.parse_args()
    print_table(
        ["Variant", *options.datasets],
        [[variant, *(mrr_of(options, name, variant) for name in options.datasets)] for variant in VARIANTS],
    )


if __name__ == "__main__":
    main()
