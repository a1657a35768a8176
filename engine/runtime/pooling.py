"""The fusion layer's attention as a CPU kernel. Export holds it to the ONNX graph that it stands in for."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, inline_kernel, kernel, loop_kernel
from tailrank.engine.extract.evidence import Evidence
from tailrank.engine.extract.features import PAIR_FEATURES, PATH_FEATURES
from tailrank.engine.runtime.lanes import LANES, add_scaled, divide, dot
from tailrank.engine.runtime.layout import KEY, LOGIT_LIMIT, QUERY, VALUE


class RoleWeights(NamedTuple):
    """The outputs of roles.onnx."""

    rows: Floats  # (roles, 4 * width)
    feature_logits: Floats  # (roles, path and pair features, heads)
    feature_values: Floats  # (path features, width)


class _Tokens(NamedTuple):
    """What the query tokens attend to. Each weight starts as a logit."""

    askers: Floats  # (queries, 4 * width)
    path_logits: Floats  # (paths, heads)
    path_values: Floats  # (paths, width)
    own_weights: Floats  # (queries, heads)
    context_weights: Floats  # (queries + candidates, heads)
    pair_weights: Floats  # (pairs, heads)


# The fields of `Pooled` that the evidence lacks: query states, candidate states, attended, totals, reached.
Sums = tuple[Floats, Floats, Floats, Floats, Floats]


@loop_kernel
def _exponentiate(values: Floats) -> None:
    """exp of clamped logits, in place, to a few parts in a million. Unlike libm's, it vectorises."""
    limit = np.float32(LOGIT_LIMIT)
    for place in range(len(values)):
        power = min(max(values[place], -limit), limit) * np.float32(1.4426950408889634)
        whole = np.floor(power + np.float32(0.5))
        rest = (power - whole) * np.float32(0.6931471805599453)
        series = np.float32(1 / 120) + rest * np.float32(1 / 720)
        series = np.float32(1 / 6) + rest * (np.float32(1 / 24) + rest * series)
        series = np.float32(1) + rest * (np.float32(1) + rest * (np.float32(0.5) + rest * series))
        values[place] = series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@inline_kernel
def _match(
    width: int, heads: int, askers: Floats, query: int, keys: Floats, keys_at: int, out: Floats, row: int
) -> None:
    """A query token against one key, by head."""
    for head in range(heads):
        logit = np.float32(0)
        for at in range(head * (width // heads), (head + 1) * (width // heads), LANES):
            logit += dot(askers, (4 * query + QUERY) * width + at, keys, keys_at + at)
        out[row, head] = logit


@inline_kernel
def _add(
    width: int,
    heads: int,
    sums: Floats,
    totals: Floats,
    candidate: int,
    values: Floats,
    values_at: int,
    weights: Floats,
    row: int,
) -> None:
    """One token's weighted value into a candidate's sum."""
    for head in range(heads):
        weight = weights[row, head]
        totals[candidate, head] += weight
        for at in range(head * (width // heads), (head + 1) * (width // heads), LANES):
            add_scaled(sums, candidate * width + at, values, values_at + at, weight)


@inline_kernel
def _context_logits(
    width: int,
    heads: int,
    enriched: bool,
    roles: RoleWeights,
    contexts: Floats,
    rows: Ints,
    evidence: Evidence,
    tokens: _Tokens,
) -> None:
    askers, queries = tokens.askers, len(evidence.roles)
    for query in range(queries):
        for at in range(4 * width):
            askers[query, at] = roles.rows[evidence.roles[query], at] + enriched * contexts[rows[query], at]
        _match(width, heads, askers, query, askers, (4 * query + KEY) * width, tokens.own_weights, query)
    for context in range(len(rows)):
        query = context if context < queries else evidence.candidate_queries[context - queries]
        _match(
            width,
            heads,
            askers,
            query,
            contexts,
            (4 * rows[context] + KEY) * width,
            tokens.context_weights,
            context,
        )


@inline_kernel
def _path_logits(
    width: int,
    heads: int,
    enriched: bool,
    roles: RoleWeights,
    paths: Floats,
    rows: Ints,
    evidence: Evidence,
    tokens: _Tokens,
) -> None:
    logits, values, first_pair = tokens.path_logits, tokens.path_values, evidence.first_pair
    for query in range(len(evidence.roles)):
        weights = roles.feature_logits[evidence.roles[query]]
        for path in range(evidence.first_path[query], evidence.first_path[query + 1]):
            _match(width, heads, tokens.askers, query, paths, 2 * rows[path] * width, logits, path)
            for at in range(0, width, LANES):
                add_scaled(values, path * width + at, paths, (2 * rows[path] + 1) * width + at, np.float32(1))
            for feature in range(PATH_FEATURES * enriched):
                amount = evidence.path_features[path, feature]
                if amount:
                    for head in range(heads):
                        logits[path, head] += amount * weights[feature, head]
                    for at in range(0, width, LANES):
                        add_scaled(
                            values, path * width + at, roles.feature_values, feature * width + at, amount
                        )
        for pair in range(
            first_pair[evidence.first_candidate[query]], first_pair[evidence.first_candidate[query + 1]]
        ):
            for head in range(heads):
                logit = logits[evidence.pair_paths[pair], head]
                for feature in range(PAIR_FEATURES * enriched):
                    logit += evidence.pair_features[pair, feature] * weights[PATH_FEATURES + feature, head]
                tokens.pair_weights[pair, head] = logit


@inline_kernel
def _sum_values(
    width: int, heads: int, contexts: Floats, rows: Ints, evidence: Evidence, tokens: _Tokens, out: Sums
) -> None:
    query_states, states, sums, totals, reached = out
    queries = len(evidence.roles)
    for query in range(queries):
        for at in range(width):
            query_states[query, at] = tokens.askers[query, at]
    for candidate in range(len(evidence.entities)):
        query = evidence.candidate_queries[candidate]
        _add(
            width,
            heads,
            sums,
            totals,
            candidate,
            tokens.askers,
            (4 * query + VALUE) * width,
            tokens.own_weights,
            query,
        )
        for context in (query, queries + candidate):
            values_at = (4 * rows[context] + VALUE) * width
            _add(width, heads, sums, totals, candidate, contexts, values_at, tokens.context_weights, context)
        first, last = evidence.first_pair[candidate], evidence.first_pair[candidate + 1]
        for pair in range(first, last):
            values_at = evidence.pair_paths[pair] * width
            _add(
                width,
                heads,
                sums,
                totals,
                candidate,
                tokens.path_values,
                values_at,
                tokens.pair_weights,
                pair,
            )
        reached[candidate, 0] = last > first
        for at in range(0, width, LANES):
            divide(sums, candidate * width + at, totals[candidate, at // (width // heads)])
            add_scaled(
                states,
                candidate * width + at,
                contexts,
                4 * rows[queries + candidate] * width + at,
                np.float32(1),
            )


@cache
def pooling_kernel(
    width: int, heads: int, enriched: bool
) -> Callable[[RoleWeights, Floats, Floats, Ints, Ints, Evidence], Sums]:
    """The kernel for one shape of model. With constant sizes its inner loops unroll."""

    @kernel
    def pool(
        roles: RoleWeights,
        paths: Floats,
        contexts: Floats,
        path_rows: Ints,
        context_rows: Ints,
        evidence: Evidence,
    ) -> Sums:
        queries, candidates = len(evidence.roles), len(evidence.entities)
        first_pair = queries + len(context_rows)
        weights = np.empty((first_pair + len(evidence.pair_paths), heads), np.float32)
        tokens = _Tokens(
            np.empty((queries, 4 * width), np.float32),
            np.empty((len(path_rows), heads), np.float32),
            np.zeros((len(path_rows), width), np.float32),
            weights[:queries],
            weights[queries:first_pair],
            weights[first_pair:],
        )
        out = (
            np.empty((queries, width), np.float32),
            np.zeros((candidates, width), np.float32),
            np.zeros((candidates, width), np.float32),
            np.zeros((candidates, heads), np.float32),
            np.empty((candidates, 1), np.float32),
        )
        _context_logits(width, heads, enriched, roles, contexts, context_rows, evidence, tokens)
        _path_logits(width, heads, enriched, roles, paths, path_rows, evidence, tokens)
        _exponentiate(weights.reshape(-1))
        _sum_values(width, heads, contexts, context_rows, evidence, tokens, out)
        return out

    return pool
