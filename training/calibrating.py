"""Fits a trained model's probabilities, on its training graph with some facts missing."""

from dataclasses import replace

import numpy as np

from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.graph.adjacency import both_directions, build_adjacency, has_edges
from tailrank.engine.graph.splitting import spare_facts
from tailrank.engine.ranking.answerer import Answerer
from tailrank.engine.ranking.probability import (
    CONSTANT,
    LOG_ODDS_LEFT,
    LOG_SHARE,
    MISSING_SHARE,
    PEERS,
    SCORE,
    Calibration,
    fit_calibration,
)
from tailrank.engine.ranking.scorer import LAST_SCORE
from tailrank.training.model import Report
from tailrank.training.validation import Split, Validation


def calibrate_on_held_out(model: Report, split: Split, validation: Validation, seed: int) -> Calibration:
    """The best answers to the validation queries count as true if they are among the missing facts.

    Those are the held-out facts, and enough training facts to make up `MISSING_SHARE` of all.
    """
    scorer, keys = validation.scorer(model), split.graph.keys
    wanted = round(MISSING_SHARE * (len(split.training) + len(split.held_out))) - len(split.held_out)
    hidden = spare_facts(split.training, len(keys), max(wanted, 0), np.random.default_rng(seed))
    graph = build_adjacency(np.delete(split.training, hidden, axis=0), keys)
    start = Calibration.of({}, scorer.extractor.search.roles, scorer.has_prior)
    answerer = Answerer(replace(scorer, extractor=Extractor(graph, scorer.extractor.search)), start)

    asked = np.concatenate(
        [validation.edges, both_directions(split.training[hidden[: len(validation.edges) // 2]])]
    )
    answers, edges = answerer.rivals(*np.unique(asked[:, :2], axis=0).T.copy())
    others = answers["score"] > LAST_SCORE
    answers, edges = answers[others], edges[others]
    roles, true = edges[:, 1], has_edges(validation.truth, edges)
    signs = [LOG_SHARE, LOG_ODDS_LEFT] if scorer.has_prior else [SCORE]
    return fit_calibration(answers, roles, true, start, [*signs, PEERS, CONSTANT], by_role=False)
