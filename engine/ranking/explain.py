"""Why an answer scored as it did: the fusion layer's attention, told as chains of real facts."""

import numpy as np

from tailrank.engine.arrays import Ints
from tailrank.engine.extract.extractor import listed_queries
from tailrank.engine.extract.walks import Walks, expand, make_walks
from tailrank.engine.graph.served import ServedGraph
from tailrank.engine.results import Context, Explanation, Path, Role, Step
from tailrank.engine.runtime.network import OnnxNetwork

PATHS_SHOWN = 3
ROLES_SHOWN = 5


def explain_answers(
    graph: ServedGraph, network: OnnxNetwork, origin: int, role: int, answers: Ints
) -> list[Explanation]:
    extractor = network.extractor
    evidence = extractor.evidence(listed_queries(np.array([origin]), np.array([role]), [answers]))
    attention = network.attention(evidence)
    # The expansion is repeatable, so these are the states that the evidence came from.
    walks = make_walks(extractor.search)
    expand(extractor.graph, extractor.search, origin, role, walks)

    names, first_pair = graph.entities.texts, evidence.first_pair.tolist()
    origin_roles = _roles_of(graph, origin)
    explanations = []
    for place, answer in enumerate(answers.tolist()):
        weights = attention.pairs[first_pair[place] : first_pair[place + 1]]
        heaviest = np.argsort(-weights, kind="stable")[: PATHS_SHOWN if answer != origin else 0].tolist()
        states = evidence.pair_states[first_pair[place] :]
        paths = (
            Path(weights.item(pair), names[origin], _steps(graph, walks, states.item(pair)))
            for pair in heaviest
        )
        contexts = (
            Context(attention.origins.item(place), names[origin], origin_roles),
            Context(attention.candidates.item(place), names[answer], _roles_of(graph, answer)),
        )
        explanations.append(Explanation(tuple(paths), contexts))
    return explanations


def _steps(graph: ServedGraph, walks: Walks, state: int) -> tuple[Step, ...]:
    """One of the walks that a state stands for."""
    base = 2 * len(graph.relations) + 1
    code, following, steps = walks.codes.item(walks.paths.item(state)), -1, []
    while code:
        code, digit = divmod(code, base)
        relation, backward = divmod(digit - 1, 2)
        entity = walks.ends.item(state)
        steps.append(Step(graph.relations.texts[relation], bool(backward), graph.entities.texts[entity]))
        # Of two ways here, take the one that the next step does not simply undo.
        parent, other = walks.parents[state].tolist()
        state, following = other if walks.ends.item(parent) == following else parent, entity
    return tuple(reversed(steps))


def _roles_of(graph: ServedGraph, entity: int) -> tuple[Role, ...]:
    first, last = graph.adjacency.first_run[entity : entity + 2].tolist()
    edges = graph.adjacency.first_edge[first : last + 1].tolist()
    roles = [
        Role(graph.relations.texts[role >> 1], bool(role & 1), edges[run + 1] - edges[run])
        for run, role in enumerate(graph.adjacency.run_roles[first:last].tolist())
    ]
    return tuple(sorted(roles, key=lambda role: -role.facts)[:ROLES_SHOWN])
