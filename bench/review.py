"""How good the probabilities, `discover` and `audit` are, on graphs of new entities."""

import argparse
import time

import numpy as np
from models import add_folder_options, trained_model
from timing import print_table, run_command

from tailrank.engine import Ranker
from tailrank.engine.datasets import GRAIL, Dataset, get_dataset
from tailrank.engine.evaluation import evaluate
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.review.audit import audit
from tailrank.engine.review.discover import discover


def facts_in(table: object) -> list[tuple[str, str, str]]:
    return list(zip(*(table[name].to_pylist() for name in ("head", "relation", "tail")), strict=True))


def audit_auc(model: object, dataset: Dataset) -> float:
    """Swap the tails of a twentieth of the facts for other tails of their relation, and look for those."""
    random, facts = np.random.default_rng(0), facts_in(read_facts(dataset.graph).table())
    true, tails = set(facts_in(read_facts(*dataset[2:]).table())), {}
    for _, relation, tail in facts:
        tails.setdefault(relation, []).append(tail)
    for place in random.choice(len(facts), len(facts) // 20, replace=False):
        head, relation, _ = facts[place]
        if others := [
            tail for tail in tails[relation] if tail != head and (head, relation, tail) not in true
        ]:
            facts[place] = head, relation, others[random.integers(len(others))]
    wrong = np.array(
        [fact not in true for fact in facts_in(audit(Ranker.load(model, facts, warm=False), None).table)]
    )
    return float(np.cumsum(wrong)[~wrong].mean() / wrong.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["calibration", "findings", "time"])
    parser.add_argument("datasets", nargs="*")
    add_folder_options(parser)
    options, rows = parser.parse_args(), []
    defaults = {
        "calibration": GRAIL,
        "findings": ["WN18RR_v1", "fb237_v1", "fb237_v4", "nell_v2"],
        "time": ["ilpc_large"],
    }
    for name in options.datasets or defaults[options.part]:
        dataset = get_dataset(name, options.data)
        model, held_out = trained_model(options.work, name, dataset), dataset[3:]
        if options.part == "time":
            headings = ["discover, s", "peak MB"]
            rows.append(
                [name, *run_command("discover", model, "--graph", dataset.graph, "--threads", 2).values()]
            )
        elif options.part == "calibration":
            found = evaluate(Ranker.load(model, dataset.graph, warm=False), held_out).calibration
            keys = [(depth, key) for depth in found for key in ("ece", "brier", "constant_brier")]
            headings = [f"{depth} {key}" for depth, key in keys]
            rows.append([name, *(found[depth][key] for depth, key in keys)])
        else:
            headings, started = (
                ["Held-out facts in discover's top 100", "Audit's AUC", "Both, s"],
                time.perf_counter(),
            )
            found = facts_in(discover(Ranker.load(model, dataset.graph, warm=False)).table)
            hits = len(set(found) & set(facts_in(read_facts(*held_out).table())))
            rows.append([name, hits, audit_auc(model, dataset), time.perf_counter() - started])
    if options.part == "calibration":
        rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    print_table(["Graph", *headings], rows)


if __name__ == "__main__":
    main()
