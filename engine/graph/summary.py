"""What `tailrank inspect` reports."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tailrank.engine.arrays import Ints, kernel
from tailrank.engine.graph.adjacency import both_directions
from tailrank.engine.graph.facts import Facts
from tailrank.engine.graph.names import Names

_HUBS = 10
# Two relations are twins when this share of one's facts, and this many, link the same pairs as the other's.
_TWIN_SHARE = 0.8
_TWIN_FACTS = 3


@kernel
def _count_overlaps(links: Ints, roles: int) -> tuple[Ints, Ints]:
    """`links` are sorted codes of a pair and a role.

    Counts the pairs that each forward role shares with another.
    """
    counts = {-1: 0}
    first = 0
    for last in range(1, len(links) + 1):
        if last == len(links) or links[last] // roles != links[first] // roles:
            for one in links[first:last]:
                for other in links[first:last]:
                    if one != other and one % 2 == 0:
                        code = one % roles * roles + other % roles
                        counts[code] = counts.get(code, 0) + 1
            first = last
    del counts[-1]
    return np.array(list(counts.keys()), np.int64), np.array(list(counts.values()), np.int64)


def _twins(facts: Facts, names: list[str]) -> dict[str, list[dict[str, Any]]]:
    roles, entities = 2 * len(names), len(facts.keys)
    origins, edge_roles, ends = both_directions(facts.triples[facts.triples[:, 0] != facts.triples[:, 2]]).T
    codes, counts = _count_overlaps(np.sort((origins * entities + ends) * roles + edge_roles), roles)
    shares = counts / np.bincount(facts.triples[:, 1])[codes // roles // 2]
    found: dict[str, list[dict[str, Any]]] = {
        "duplicate_relations": [],
        "inverse_relations": [],
        "symmetric_relations": [],
    }
    listed = set()
    for at in np.lexsort((codes, -counts, -shares)):
        relation, (other, backward) = codes.item(at) // roles // 2, divmod(codes.item(at) % roles, 2)
        pair = frozenset((relation, other)), backward
        if shares[at] >= _TWIN_SHARE and counts[at] >= _TWIN_FACTS and pair not in listed:
            listed.add(pair)
            kind = "symmetric" if other == relation else "inverse" if backward else "duplicate"
            found[f"{kind}_relations"].append(
                {"relation": names[relation], "other": names[other], "share": float(shares[at])}
            )
    return found


def summarise(
    facts: Facts, labels: Mapping[str, str] | None = None, known: Collection[str] | None = None
) -> dict[str, Any]:
    """`known` are the relations of a model."""
    heads, relations, tails = facts.triples.T
    degrees = np.bincount(facts.triples[:, ::2].ravel())
    hubs = np.argsort(-degrees, kind="stable")[:_HUBS].tolist()
    entity_names = Names("entity", facts.entities.texts, labels).shown
    names = Names("relation", facts.relations.texts, labels).shown
    summary = {
        "facts": len(facts.triples),
        "entities": len(facts.entities),
        "relations": len(facts.relations),
        "duplicates": facts.duplicates,
        "self_loops": int(np.count_nonzero(heads == tails)),
        "literals": facts.literals,
        "entities_with_one_fact": int(np.count_nonzero(degrees == 1)),
        "median_degree": int(np.median(degrees)),
        "p99_degree": int(np.percentile(degrees, 99)),
        "max_degree": int(degrees.max()),
        "hubs": [{"entity": entity_names[hub], "degree": int(degrees[hub])} for hub in hubs],
        **_twins(facts, names),
    }
    if known is not None:
        counts = zip(facts.relations.texts, names, np.bincount(relations).tolist(), strict=True)
        summary["unknown_relations"] = {name: count for text, name, count in counts if text not in known}
    return summary
