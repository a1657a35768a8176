"""Fits a model's probabilities to facts that a user knows to be true or false."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Floats, Ints
from tailrank.engine.bundle import MANIFEST, Bundle
from tailrank.engine.errors import InputError
from tailrank.engine.files.atomic import replacing
from tailrank.engine.graph.adjacency import both_directions
from tailrank.engine.graph.facts import Facts
from tailrank.engine.ranking.probability import (
    CONSTANT,
    PEERS,
    SCORE,
    Calibration,
    fit_calibration,
    probabilities_of,
    reliability,
)
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.ranking.scorer import LAST_SCORE
from tailrank.engine.ranking.top import Answers

log = logging.getLogger(__name__)

FEWEST_OF_EACH = 10
_FOLDS = 5


class _Judged(NamedTuple):
    """Each array is (2, facts): as tails, and as heads."""

    answers: Answers
    roles: Ints
    true: Bools

    def only(self, facts: Bools) -> "_Judged":
        return _Judged(self.answers[:, facts], self.roles[:, facts], self.true[:, facts])

    def probabilities(self, calibration: Calibration) -> Floats:
        means: Floats = (
            probabilities_of(calibration, self.answers.ravel(), self.roles.ravel())
            .reshape(2, -1)
            .mean(axis=0)
        )
        return means


def _judge(ranker: Ranker, true: Facts, false: Facts) -> _Judged:
    parts = []
    for facts, kind in ((true, "true"), (false, "false")):
        triples = ranker.graph.number(facts)
        parts.append(triples[(triples >= 0).all(axis=1)])
        if len(parts[-1]) < FEWEST_OF_EACH:
            raise InputError(
                f"{len(parts[-1])} of the {len(triples)} {kind} facts have names that the graph "
                f"and the model know; {FEWEST_OF_EACH} are needed"
            )
        if len(parts[-1]) < len(triples):
            log.warning(
                "%d %s facts are left out: they have unknown names.", len(triples) - len(parts[-1]), kind
            )
    for head, relation, tail in set(map(tuple, parts[0].tolist())) & set(map(tuple, parts[1].tolist())):
        names = ranker.graph.entities.shown
        raise InputError(
            f"({names[head]!r}, {ranker.graph.relations.shown[relation]!r}, "
            f"{names[tail]!r}) is given as both true and false"
        )
    edges = both_directions(np.concatenate(parts))
    answers = ranker.snapshot.answerer.judge(edges, ranker.spread)
    if leaks := answers["known"].sum() // 2:
        log.warning("%d of the facts are in the graph, which makes them look a little likelier.", leaks)
    labels = np.repeat([True, False], list(map(len, parts)))
    return _Judged(answers.reshape(2, -1), edges[:, 1].reshape(2, -1), np.stack([labels, labels]))


def _fit(ranker: Ranker, judged: _Judged) -> Calibration:
    has_prior = ranker.manifest.has_prior
    start = Calibration.of({}, ranker.snapshot.bundle.search.roles, has_prior)
    # A barred self-loop's score is no measurement.
    scored = judged.answers["score"] > LAST_SCORE
    signs = list(range(CONSTANT + 1)) if has_prior else [SCORE, PEERS, CONSTANT]
    return fit_calibration(
        judged.answers[scored], judged.roles[scored], judged.true[scored], start, signs, by_role=True
    )


def _quality(probabilities: Floats, true: Bools) -> dict[str, Any]:
    return {"accuracy": float(np.mean((probabilities >= 0.5) == true)), **reliability(probabilities, true)}


def calibrate(
    ranker: Ranker, true: Facts, false: Facts, tests: tuple[Facts, Facts] | None = None
) -> tuple[Calibration, dict[str, Any]]:
    """The fitted calibration, and how it and the old one do: on `tests`, or else cross-validated."""
    judged = _judge(ranker, true, false)
    fitted, tested = _fit(ranker, judged), _judge(ranker, *tests) if tests else judged
    probabilities = tested.probabilities(fitted)
    folds = np.random.default_rng(0).permutation(len(probabilities)) % _FOLDS
    for fold in range(0 if tests else _FOLDS):
        probabilities[folds == fold] = judged.only(folds == fold).probabilities(
            _fit(ranker, judged.only(folds != fold))
        )
    return fitted, {
        "fitted_on": judged.true.shape[1],
        "measured_on": len(probabilities),
        "method": "test facts" if tests else f"{_FOLDS}-fold cross-validation",
        "before": _quality(tested.answers["probability"].mean(axis=0), tested.true[0]),
        "after": _quality(probabilities, tested.true[0]),
    }


def store_calibration(bundle: Bundle, calibration: Calibration | None) -> None:
    """Write it to the model's manifest. The one from training is kept there, and None goes back to it."""
    now = bundle.manifest.calibration
    stored = original = now.get("from_training", now)
    if calibration:
        stored = {**calibration.stored("true and false facts"), "from_training": original}
    with replacing(bundle.folder / MANIFEST) as partial:
        partial.write_text(
            replace(bundle.manifest, calibration=stored).to_json(bundle.version), encoding="utf-8"
        )
