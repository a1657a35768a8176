"""The fusion layer's attention as a CPU kernel. Export holds it to the ONNX graph that it stands in for."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, vector_kernel
from tailrank.engine.extract.evidence import PAIR_FEATURES, PATH_FEATURES, Evidence
from tailrank.engine.runtime.lanes import LANES, add_scaled, dot
from tailrank.engine.runtime.layout import KEY, LOGIT_LIMIT, QUERY, VALUE


class RoleWeights(NamedTuple):
    """The outputs of roles.onnx."""

    rows: Floats  # (roles, 4 * width)
    feature_logits: Floats  # (roles, path and pair features, heads)
    feature_values: Floats  # (path features, width)


Sums = tuple[Floats, Floats, Floats, Floats, Floats]


@vector_kernel
def _exponentiate(values: Floats) -> None:
    """exp of clamped logits, in place, to a few parts in ten million. Unlike libm's, it vectorises."""
    limit = np.float32(LOGIT_LIMIT)
    for place in range(len(values)):
        power = min(max(values[place], -limit), limit) * np.float32(1.4426950408889634)
        whole = np.floor(power + np.float32(0.5))
        rest = (power - whole) * np.float32(0.6931471805599453)
        series = np.float32(1 / 120) + rest * np.float32(1 / 720)
        series = np.float32(1 / 6) + rest * (np.float32(1 / 24) + rest * series)
        series = np.float32(1) + rest * (np.float32(1) + rest * (np.float32(0.5) + rest * series))
        values[place] = series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@cache
def pooling_kernel(
    width: int, heads: int, enriched: bool
) -> Callable[[RoleWeights, Floats, Floats, Ints, Ints, Evidence], Sums]:
    """The kernel for one shape of model. With constant sizes its inner loops unroll."""
    head_width = width // heads
    key, value, row_width = KEY * width, VALUE * width, 4 * width

    @vector_kernel
    def pool(
        roles: RoleWeights,
        paths: Floats,
        contexts: Floats,
        path_rows: Ints,
        context_rows: Ints,
        evidence: Evidence,
    ) -> Sums:
        """The inputs of readout.onnx: query states, candidate states, attended, totals and reached."""
        first_path, first_candidate, first_pair = (
            evidence.first_path,
            evidence.first_candidate,
            evidence.first_pair,
        )
        queries, candidates, pairs = len(evidence.roles), len(evidence.entities), len(evidence.pair_paths)
        askers = np.empty((queries, row_width), np.float32)
        path_logits = np.zeros((len(path_rows), heads), np.float32)
        path_values = np.empty((len(path_rows), width), np.float32)
        # A row for each pair, each context (origins first), and each query token.
        weights = np.zeros((pairs + len(context_rows) + queries, heads), np.float32)
        first_context, first_own = pairs, pairs + len(context_rows)

        for query in range(queries):
            role, asking = evidence.roles[query], query * row_width + QUERY * width
            for at in range(row_width):
                askers[query, at] = roles.rows[role, at] + (
                    contexts[context_rows[query], at] if enriched else 0
                )
            for at in range(0, width, LANES):
                head = at // head_width
                weights[first_own + query, head] += dot(
                    askers, asking + at, askers, query * row_width + key + at
                )
                weights[first_context + query, head] += dot(
                    askers, asking + at, contexts, context_rows[query] * row_width + key + at
                )
            for context in range(queries + first_candidate[query], queries + first_candidate[query + 1]):
                keys = context_rows[context] * row_width + key
                for at in range(0, width, LANES):
                    weights[first_context + context, at // head_width] += dot(
                        askers, asking + at, contexts, keys + at
                    )

            feature_logits = roles.feature_logits[role]
            for path in range(first_path[query], first_path[query + 1]):
                keys = path_rows[path] * 2 * width
                for at in range(width):
                    path_values[path, at] = paths[path_rows[path], width + at]
                for at in range(0, width, LANES):
                    path_logits[path, at // head_width] += dot(askers, asking + at, paths, keys + at)
                for feature in range(PATH_FEATURES if enriched else 0):
                    amount = evidence.path_features[path, feature]
                    for head in range(heads):
                        path_logits[path, head] += amount * feature_logits[feature, head]
                    for at in range(0, width, LANES):
                        add_scaled(
                            path_values, path * width + at, roles.feature_values, feature * width + at, amount
                        )
            for pair in range(first_pair[first_candidate[query]], first_pair[first_candidate[query + 1]]):
                path = evidence.pair_paths[pair]
                for head in range(heads):
                    logit = path_logits[path, head]
                    for feature in range(PAIR_FEATURES if enriched else 0):
                        logit += (
                            evidence.pair_features[pair, feature]
                            * feature_logits[PATH_FEATURES + feature, head]
                        )
                    weights[pair, head] = logit
        _exponentiate(weights.reshape(-1))

        states = np.empty((candidates, width), np.float32)
        attended = np.zeros((candidates, width), np.float32)
        totals = np.empty((candidates, heads), np.float32)
        reached = np.empty((candidates, 1), np.float32)
        for candidate in range(candidates):
            query = evidence.candidate_queries[candidate]
            own, origin, context = (
                first_own + query,
                first_context + query,
                first_context + queries + candidate,
            )
            row = context_rows[queries + candidate]
            for at in range(width):
                states[candidate, at] = contexts[row, at]
            first, last = first_pair[candidate], first_pair[candidate + 1]
            reached[candidate, 0] = last > first
            for head in range(heads):
                total = weights[own, head] + weights[origin, head] + weights[context, head]
                for pair in range(first, last):
                    total += weights[pair, head]
                totals[candidate, head], share = total, np.float32(1) / total
                for at in range(head * head_width, (head + 1) * head_width, LANES):
                    out = candidate * width + at
                    add_scaled(
                        attended, out, askers, query * row_width + value + at, weights[own, head] * share
                    )
                    add_scaled(
                        attended,
                        out,
                        contexts,
                        context_rows[query] * row_width + value + at,
                        weights[origin, head] * share,
                    )
                    add_scaled(
                        attended, out, contexts, row * row_width + value + at, weights[context, head] * share
                    )
                    for pair in range(first, last):
                        add_scaled(
                            attended,
                            out,
                            path_values,
                            evidence.pair_paths[pair] * width + at,
                            weights[pair, head] * share,
                        )
        return askers[:, :width].copy(), states, attended, totals, reached

    return pool
