"""Fusion up to its feed-forward network, as a CPU kernel.

Export holds it to the ONNX graph that it stands in for.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, aligned_floats, loop_kernel
from tailrank.engine.extract.features import CANDIDATE_FEATURES, ENTITY_FEATURES, PAIR_FEATURES
from tailrank.engine.extract.workspace import Room
from tailrank.engine.held import Held, direct
from tailrank.engine.hints import LINE_BYTES, prefetch
from tailrank.engine.runtime.lanes import clamped_exp, fold, lane, load, log, store, total
from tailrank.engine.runtime.layout import KEY, LOGIT_LIMIT, QUERY, STATE, VALUE, FusionWeights
from tailrank.engine.runtime.tables import Shelf, find_rows
from tailrank.engine.runtime.twins import Twins, find_twins, make_twins

_LANES = 8
# The network reads a multiple of this many rows, which its matrix kernel takes at once.
ROW_STEP = 6


class Scratch(NamedTuple):
    path_rows: Ints  # (paths,) in the path table
    context_rows: Ints  # (queries + candidates,) in the context table
    path_terms: Floats  # (paths, width + heads) one query's values and logits
    weights: Floats  # (candidates + pairs, heads) of one query; at first, their logits
    amounts: Floats  # (candidates, heads) the logarithm of each one's total weight
    scores: Floats  # (candidates,) at first, only the part that the network does not give
    twins: Twins
    # For the candidates that need the network:
    places: Ints
    states: Floats  # (candidates, width)
    attended: Floats  # (candidates, width)
    outputs: Floats  # (candidates, 1) what it gives


def make_scratch(room: Room, width: int, heads: int) -> Scratch:
    evidence, states = room.evidence, len(room.walks.states)
    paths, candidates = len(evidence.path_codes), len(evidence.entities)
    return Scratch(
        np.empty(paths, np.int64),
        np.empty(len(evidence.contexts), np.int64),
        np.empty((paths, width + heads), np.float32),
        np.empty((candidates + states + _LANES, heads), np.float32),
        np.empty((candidates + _LANES, heads), np.float32),
        np.empty(candidates, np.float32),
        make_twins(candidates),
        np.empty(candidates, np.int64),
        *(aligned_floats(candidates + ROW_STEP, columns) for columns in (width, width, 1)),
    )


@direct
@loop_kernel
def finish_scores(scratch: Held[Scratch], rows: int, candidates: int) -> None:
    """Add the network's outputs for this many rows, and give each twin its score."""
    scores, places, outputs = scratch.value.scores, scratch.value.places, scratch.value.outputs
    for row in range(rows):
        scores[places[row]] += outputs[row, 0]
    for candidate in range(candidates):
        scores[candidate] = scores[scratch.value.twins.eldest[candidate]]


Pool = Callable[
    [Held[FusionWeights], Held[Shelf], Held[Shelf], Held[Room], Held[Scratch], int, bool, bool], int
]
UNENCODED = -1


@cache
def pooling_kernel(width: int, heads: int, enriched: bool, path_features: int) -> Pool:
    """The kernel for one shape of model. It returns the number of candidates that need the network.

    Asked to `find` the rows of the tables itself, it returns UNENCODED if they lack any.
    """

    vector_bytes = 4 * width
    # Exponentials and logarithms are taken for this many rows at once.
    together = max(1, _LANES // heads)
    lanes = together * heads

    @direct
    @loop_kernel
    def pool(
        model: Held[FusionWeights],
        path_table: Held[Shelf],
        context_table: Held[Shelf],
        room: Held[Room],
        scratch: Held[Scratch],
        queries: int,
        explain: bool,
        find: bool,
    ) -> int:
        rows, feature_logits, feature_values, gate_weights, statistics, priors = model.value
        paths, contexts = path_table.value.vectors, context_table.value.vectors
        found, why = room.value.evidence, room.value.why
        path_rows, context_rows, path_terms, weights, amounts, scores, twins, places, states, attended, _ = (
            scratch.value
        )
        count, last_path, last_context = (
            0,
            found.first_path[queries] - 1,
            queries + found.first_candidate[queries] - 1,
        )
        if find and (
            find_rows(path_table.value, found.path_codes, path_rows, last_path + 1)
            or find_rows(context_table.value, found.context_keys, context_rows, last_context + 1)
        ):
            return UNENCODED
        for query in range(queries):
            role, origin, first_path = found.roles[query], context_rows[query], found.first_path[query]
            state = (
                load(rows, role, STATE * width, width)
                + load(contexts, origin, STATE * width, width) * enriched
            )
            asker = (
                load(rows, role, QUERY * width, width)
                + load(contexts, origin, QUERY * width, width) * enriched
            )
            key = load(rows, role, KEY * width, width) + load(contexts, origin, KEY * width, width) * enriched
            value = (
                load(rows, role, VALUE * width, width)
                + load(contexts, origin, VALUE * width, width) * enriched
            )
            own_weight = clamped_exp(fold(asker * key, heads), LOGIT_LIMIT)
            origin_weight = clamped_exp(
                fold(asker * load(contexts, origin, KEY * width, width), heads), LOGIT_LIMIT
            )
            shared_sums = own_weight * value + origin_weight * load(contexts, origin, VALUE * width, width)

            path_gate, context_gate = (
                load(gate_weights, width, 0, width),
                load(gate_weights, width, width, width),
            )
            amount_gate = load(gate_weights, width, 2 * width, heads)
            for column in range(width):
                amount = lane(state, column)
                path_gate = path_gate + load(gate_weights, column, 0, width) * amount
                context_gate = context_gate + load(gate_weights, column, width, width) * amount
                amount_gate = amount_gate + load(gate_weights, column, 2 * width, heads) * amount
            first, last = found.first_candidate[query], found.first_candidate[query + 1]
            features, first_pair, first_row = found.candidate_features, found.first_pair[first], count
            state = state + load(statistics, heads + CANDIDATE_FEATURES, 0, width)
            # The origin's features are the same for every candidate.
            for feature in range(ENTITY_FEATURES, CANDIDATE_FEATURES * (last > first)):
                state = state + load(statistics, heads + feature, 0, width) * features[first, feature]

            # Each loop below is short, so that the processor works on several of its turns at once.
            for path in range(first_path, found.first_path[query + 1]):
                for skipped in range(0, 2 * vector_bytes, LINE_BYTES):
                    prefetch(paths, path_rows[min(path + 8, last_path)], skipped)
                logits = fold(asker * load(paths, path_rows[path], 0, width), heads)
                values = load(paths, path_rows[path], width, width)
                for feature in range(path_features * enriched):
                    amount = found.path_features[path, feature]
                    logits = logits + load(feature_logits, role, feature * heads, heads) * amount
                    values = values + load(feature_values, feature, 0, width) * amount
                store(path_terms, path - first_path, 0, values)
                store(path_terms, path - first_path, width, logits)

            for candidate in range(first, last):
                ahead, context = (
                    context_rows[min(queries + candidate + 8, last_context)],
                    context_rows[queries + candidate],
                )
                for part in (STATE, KEY, VALUE):
                    for skipped in range(0, vector_bytes, LINE_BYTES):
                        prefetch(contexts, ahead, part * vector_bytes + skipped)
                store(
                    weights,
                    candidate - first,
                    0,
                    fold(asker * load(contexts, context, KEY * width, width), heads),
                )
                prior = total(load(priors, role, 0, width) * load(contexts, context, STATE * width, width))
                for feature in range(ENTITY_FEATURES):
                    prior += priors[role, width + feature] * features[candidate, feature]
                scores[candidate] = prior

            # The pairs' weights follow the candidates'.
            shift = last - first - first_pair
            for pair in range(first_pair, found.first_pair[last]):
                logits = load(path_terms, found.pair_paths[pair] - first_path, width, heads)
                for feature in range(PAIR_FEATURES * enriched):
                    by_head = load(feature_logits, role, (path_features + feature) * heads, heads)
                    logits = logits + by_head * found.pair_features[pair, feature]
                store(weights, shift + pair, 0, logits)
            for row in range(0, shift + found.first_pair[last], together):
                store(weights, row, 0, clamped_exp(load(weights, row, 0, lanes), LOGIT_LIMIT))

            find_twins(found, queries, query, twins)
            for candidate in range(first, last):
                context, weight = (
                    context_rows[queries + candidate],
                    load(weights, candidate - first, 0, heads),
                )
                begin, end = found.first_pair[candidate], found.first_pair[candidate + 1]
                totals = own_weight + origin_weight + weight
                sums = shared_sums + weight * load(contexts, context, VALUE * width, width)
                for pair in range(begin, end):
                    pair_weight = load(weights, shift + pair, 0, heads)
                    totals = totals + pair_weight
                    sums = sums + pair_weight * load(
                        path_terms, found.pair_paths[pair] - first_path, 0, width
                    )
                scale = 1 / totals
                if explain:
                    why.context_shares[candidate, 0] = total(origin_weight * scale) / heads
                    why.context_shares[candidate, 1] = total(weight * scale) / heads
                    for pair in range(begin, end):
                        why.pair_shares[pair] = total(load(weights, shift + pair, 0, heads) * scale) / heads
                store(attended, count, 0, sums * path_gate * scale)
                store(amounts, count - first_row, 0, totals)
                places[count] = candidate
                # A twin, or one that no path reaches, leaves its row to the next.
                count += ((end > begin) | (not enriched)) & (twins.eldest[candidate] == candidate)
            for row in range(0, count - first_row, together):
                store(amounts, row, 0, log(load(amounts, row, 0, lanes)))

            for row in range(first_row, count):
                candidate = places[row]
                own_state = load(contexts, context_rows[queries + candidate], STATE * width, width)
                mixed = state + own_state * context_gate
                for head in range(heads):
                    mixed = mixed + load(statistics, head, 0, width) * amounts[row - first_row, head]
                for feature in range(ENTITY_FEATURES):
                    mixed = mixed + load(statistics, heads + feature, 0, width) * features[candidate, feature]
                store(states, row, 0, mixed)
                scores[candidate] += total(
                    load(amounts, row - first_row, 0, heads) * amount_gate
                ) / np.float32(heads)
        return count

    return pool
