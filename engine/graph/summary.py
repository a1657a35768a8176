"""What `tailrank inspect` reports."""

import numpy as np

from tailrank.engine.graph.facts import Facts


def summarise(facts: Facts) -> dict[str, int]:
    heads, _, tails = facts.triples.T
    degrees = np.bincount(facts.triples[:, ::2].ravel())
    return {
        "facts": len(facts.triples),
        "entities": len(facts.entities),
        "relations": len(facts.relations),
        "duplicates": facts.duplicates,
        "self_loops": int(np.count_nonzero(heads == tails)),
        "median_degree": int(np.median(degrees)),
        "max_degree": int(degrees.max()),
    }
