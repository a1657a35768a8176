"""From an answer's score to the probability that it is true: a logistic regression on a few signs of it.

The main sign is the answer's *share*: the softmax of its score among the query's ten best new answers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrank.engine.arrays import Bools, Floats, Ints, Real, inline_kernel, kernel
from tailrank.engine.ranking.scorer import LAST_SCORE

RIVALS = 10
# Training fits probabilities for a graph that lacks this share of its facts.
MISSING_SHARE = 0.2
SCORE, LOG_SHARE, LOG_ODDS_LEFT, PEERS, CONSTANT = range(5)
_NEWTON_STEPS = 30


class Calibration(NamedTuple):
    weights: NDArray[np.float64]  # (5,) one for each sign
    role_offsets: NDArray[np.float64]  # (roles,)

    @classmethod
    def of(cls, stored: dict[str, Any], roles: int, has_prior: bool) -> "Calibration":
        """With nothing stored, the probability is the one that the model's loss implies."""
        weights = np.array(
            stored.get("weights", [0, 1, 1, 0, 0] if has_prior else [1, 0, 0, 0, 0]), np.float64
        )
        return cls(weights, np.array(stored.get("role_offsets") or np.zeros(roles), np.float64))

    def stored(self, fitted_on: str) -> dict[str, Any]:
        offsets = self.role_offsets.tolist() if self.role_offsets.any() else []
        return {"fitted_on": fitted_on, "weights": self.weights.tolist(), "role_offsets": offsets}


@inline_kernel
def _signs(score: Real, log_share: Real, peers: int) -> tuple[float, float, float, float, float]:
    """`peers` is the number of other answers that the graph holds for the query."""
    left = max(1 - np.exp(np.float64(log_share)), 1e-4)
    return np.float64(score), np.float64(log_share), -np.log(left), np.log(1.0 + peers), 1.0


@inline_kernel
def probability_of(calibration: Calibration, role: int, score: Real, log_share: Real, peers: int) -> float:
    # The query's own entity has the whole share when no other is left.
    if score <= LAST_SCORE:
        return 0.0
    logit = calibration.role_offsets[role]
    for place, sign in enumerate(_signs(score, log_share, peers)):
        logit += calibration.weights[place] * sign
    probability: float = 1 / (1 + np.exp(-logit))
    return probability


@kernel
def probabilities_of(calibration: Calibration, answers: NDArray[np.void], roles: Ints) -> Floats:
    found = np.empty(len(answers), np.float32)
    for row, answer in enumerate(answers):
        found[row] = probability_of(
            calibration, roles[row], answer["score"], answer["log_share"], answer["peers"]
        )
    return found


@kernel
def _sign_table(answers: NDArray[np.void]) -> NDArray[np.float64]:
    table = np.empty((len(answers), 5))
    for row, answer in enumerate(answers):
        for place, sign in enumerate(_signs(answer["score"], answer["log_share"], answer["peers"])):
            table[row, place] = sign
    return table


def fit_calibration(
    answers: NDArray[np.void], roles: Ints, true: Bools, start: Calibration, signs: list[int], by_role: bool
) -> Calibration:
    """Fit the weights of some signs to answers that are known to be true or false, and maybe role offsets.

    Each is pulled gently towards `start`, so that a few answers cannot give a wild result.
    """
    table = _sign_table(answers)
    weights, offsets = start.weights * np.isin(np.arange(5), signs), np.zeros_like(start.role_offsets)
    centre = weights.copy()
    for _ in range(_NEWTON_STEPS):
        chances = 0.5 + 0.5 * np.tanh((table @ weights + offsets[roles]) / 2)
        errors, curvature = chances - true, chances * (1 - chances)
        used = table[:, signs]
        # One Newton step for weights and offsets together, with the offsets' diagonal block eliminated.
        diagonal = (
            (1 + np.bincount(roles, curvature, len(offsets))) if by_role else np.full(len(offsets), np.inf)
        )
        coupling = np.stack([np.bincount(roles, curvature * column, len(offsets)) for column in used.T])
        pull = np.bincount(roles, errors, len(offsets)) + offsets
        hessian = (used.T * curvature) @ used + np.eye(len(signs)) - (coupling / diagonal) @ coupling.T
        step = np.linalg.solve(
            hessian, used.T @ errors + (weights - centre)[signs] - coupling @ (pull / diagonal)
        )
        damping = 1 / max(1.0, 2 * np.abs(step).max())
        weights[signs] -= damping * step
        offsets -= damping * (pull - step @ coupling) / diagonal
    # A better score must never have a lower probability.
    if backward := [sign for sign in signs if sign < PEERS and weights[sign] < 0]:
        kept = [sign for sign in signs if sign != min(backward, key=weights.item)]
        return fit_calibration(answers, roles, true, start, kept, by_role)
    return Calibration(weights, offsets)


def reliability(probabilities: Floats, true: Bools, bins: int = 10) -> dict[str, Any]:
    """Expected calibration error over equal bins of probability, the Brier score, and the bins."""
    places = np.minimum((probabilities * bins).astype(np.int64), bins - 1)
    counts, claimed, found = (np.bincount(places, each, bins) for each in (None, probabilities, true))
    return {
        "ece": float(np.abs(claimed - found).sum() / max(len(true), 1)),
        "brier": float(np.square(probabilities - true).sum() / max(len(true), 1)),
        "bins": [
            {
                "answers": int(count),
                "probability": float(sum_claimed / count),
                "true": float(sum_found / count),
            }
            for count, sum_claimed, sum_found in zip(counts, claimed, found, strict=True)
            if count
        ],
    }
