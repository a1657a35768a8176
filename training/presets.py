"""The recipes. Each is the same for every graph: what varies is derived from the graph's shape."""

from dataclasses import dataclass, replace

import numpy as np

from tailrank.engine.errors import InputError
from tailrank.engine.extract.search import COUNT_LEVELS, MAX_RELATIONS, Search, misfit_penalties, most_hops
from tailrank.engine.graph.adjacency import DEGREE, Adjacency
from tailrank.training.company import fitting_roles
from tailrank.training.priorities import learn_penalties


@dataclass(frozen=True)
class Shape:
    """The network's settings."""

    width: int = 32
    feed_forward: int = 64
    heads: int = 4
    encoder_layers: int = 1
    activation: str = "relu"
    dropout: float = 0.0
    # Fusion has RMS norms and no bias before them, so onnxruntime runs it in fewer and cheaper steps.
    lean: bool = True
    # Counts and walk statistics as inputs, the origin's context in the query token, and a prior.
    enriched: bool = True
    # Rare roles are the ones that overfit. These are their rates; a role with `rare_facts` facts gets half.
    role_dropout: float = 0.5
    context_dropout: float = 0.5
    rare_facts: int = 100
    # The share of relations that a step treats as nameless. The model so learns to judge from
    # precedents alone, as it must for a relation that was rare in training and is common when served.
    role_blanking: float = 0.3


@dataclass(frozen=True)
class Preset:
    shape: Shape = Shape()

    # Extraction. Hops and budget left as None are derived from the graph.
    hops: int | None = None
    budget: int | None = None
    budget_share: float = 1.0  # of the derived budget
    learned_priorities: bool = True
    precedents: int = 32  # for graphs that are searched up to 3 hops; on sparse ones they mislead
    simple_paths: bool = False
    # How alike the ends of two roles must be for one to lead to answers of the other; 0 keeps every path.
    least_likeness: float = 0.05
    count_levels: int = COUNT_LEVELS

    # Examples. A round asks for a fiftieth of the facts, or for this many if that is more, up to an eighth.
    asked_facts: int = 512
    # Served graphs are often sparser, so a round also drops a random share of the others, up to this.
    thinning: float = 0.5
    # Rivals for the softmax loss. With none reached, the loss is binary, against one uniform negative.
    reached_rivals: int = 48
    drawn_rivals: int = 16
    # The weight of the same loss on the prior alone. In a dense graph a path reaches every likely answer,
    # so without it the prior would not learn to rank them.
    prior_loss: float = 0.2

    batch: int = 128
    learning_rate: float = 5e-3
    matrix_rate: float = 0.02  # Muon's, for the layers' matrices; 0 leaves them to AdamW
    weight_decay: float = 0.05
    warm_up: float = 0.03
    averaging: float = 0.99  # the memory of the running mean of weights, which is the model that is kept
    # Steps for each unit of the square root of the facts: a larger graph needs fewer passes.
    steps_scale: float = 16.0
    most_steps: int = 6000
    validations: int = 3
    patience: int = 4  # validations without a gain that end the run


PRESETS = {
    "default": Preset(),
    "fast": Preset(shape=Shape(width=16, feed_forward=32, heads=2), budget_share=0.1, most_steps=2000),
    "paper": Preset(
        shape=Shape(
            width=64,
            feed_forward=128,
            encoder_layers=2,
            activation="gelu",
            dropout=0.4,
            lean=False,
            enriched=False,
        ),
        hops=4,
        budget=1_000_000,
        learned_priorities=False,
        precedents=0,
        simple_paths=True,
        least_likeness=0.0,
        count_levels=1,
        asked_facts=0,
        thinning=0.0,
        reached_rivals=0,
        drawn_rivals=1,
        learning_rate=1e-3,
        matrix_rate=0.0,
        weight_decay=0.01,
        warm_up=0.1,
        averaging=0.0,
        steps_scale=20.0,
        most_steps=20_000,
        validations=6,
    ),
}


def choose_preset(name: str, paths: bool = True, context: bool = True) -> Preset:
    """A preset by name; turning off paths or context gives the paper's ablations."""
    if name not in PRESETS:
        raise InputError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    preset = PRESETS[name]
    return replace(
        preset, hops=preset.hops if paths else 0, count_levels=preset.count_levels if context else 0
    )


def plan_search(preset: Preset, graph: Adjacency, relations: int) -> Search:
    """Sparse graphs need long paths; dense ones need a wide search."""
    if relations > MAX_RELATIONS:
        raise InputError(
            f"the facts have {relations:,} relations, and the limit is {MAX_RELATIONS:,}; "
            "are the columns in the order head, relation, tail?"
        )
    degrees = graph.versions[:, DEGREE]
    # The typical degree at the end of an edge: how fast walks multiply.
    branching = float(np.exp(np.average(np.log(np.maximum(degrees, 1)), weights=degrees)))
    hops = 6 if branching < 8 else 3
    hops = min(hops if preset.hops is None else preset.hops, most_hops(2 * relations))
    budget = max(round(preset.budget_share * min(max(1.5 * branching**2, 600), 4000)), 20 * hops)
    fits = fitting_roles(graph, 2 * relations, preset.least_likeness)
    search = Search(
        roles=2 * relations,
        hops=hops,
        budget=preset.budget or budget,
        max_paths=300,
        simple=preset.simple_paths,
        levels=preset.count_levels,
        fits=fits,
        penalties=misfit_penalties(fits, hops),
        precedents=preset.precedents if 0 < hops <= 3 else 0,
    )
    return (
        search._replace(penalties=learn_penalties(graph, search))
        if preset.learned_priorities and hops > 1
        else search
    )
