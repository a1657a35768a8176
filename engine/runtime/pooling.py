"""Fusion up to its feed-forward network, as a CPU kernel.

Export holds it to the ONNX graph that it stands in for.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Floats, Ints, aligned_floats
from tailrank.engine.extract.features import CANDIDATE_FEATURES, ENTITY_FEATURES, PAIR_FEATURES
from tailrank.engine.extract.workspace import Room
from tailrank.engine.held import Held, direct_kernel
from tailrank.engine.runtime.lanes import clamped_exp, fold, lane, load, log, prefetch, store, total
from tailrank.engine.runtime.layout import KEY, LOGIT_LIMIT, QUERY, STATE, VALUE, FusionWeights
from tailrank.engine.runtime.tables import Shelf, find_rows


class Scratch(NamedTuple):
    path_rows: Ints  # (paths,) in the path table
    context_rows: Ints  # (queries + candidates,) in the context table
    path_terms: Floats  # (paths, width + heads) one query's values and logits
    pair_weights: Floats  # (most paths a candidate, heads)
    scores: Floats  # (candidates,) at first, only the part that the network does not give
    # For the candidates that need the network:
    places: Ints
    states: Floats  # (candidates, width)
    attended: Floats  # (candidates, width)


def make_scratch(room: Room, width: int, heads: int) -> Scratch:
    evidence, states = room.evidence, len(room.walks.ends)
    paths, candidates = len(evidence.path_codes), len(evidence.entities)
    return Scratch(
        np.empty(paths, np.int64),
        np.empty(len(evidence.contexts), np.int64),
        np.empty((paths, width + heads), np.float32),
        np.empty((states, heads), np.float32),
        np.empty(candidates, np.float32),
        np.empty(candidates, np.int64),
        aligned_floats(candidates, width),
        aligned_floats(candidates, width),
    )


@direct_kernel
def add_read(scratch: Held[Scratch], first: int, read: Floats) -> None:
    """Add what the network `read` from the rows of `states` and `attended` that start at `first`."""
    scores, places = scratch.value.scores, scratch.value.places
    for row in range(len(read)):
        scores[places[first + row]] += read[row, 0]


Pool = Callable[
    [Held[FusionWeights], Held[Shelf], Held[Shelf], Held[Room], Held[Scratch], int, bool, bool], int
]
UNENCODED = -1


@cache
def pooling_kernel(width: int, heads: int, enriched: bool, path_features: int) -> Pool:
    """The kernel for one shape of model. It returns the number of candidates that need the network.

    Asked to `find` the rows of the tables itself, it returns UNENCODED if they lack any.
    """

    path_row, context_row = 2 * width, 4 * width

    @direct_kernel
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
        path_rows, context_rows, path_terms, pair_weights, scores, places, states, attended = scratch.value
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
            state = state + load(statistics, heads + CANDIDATE_FEATURES, 0, width)

            for path in range(first_path, found.first_path[query + 1]):
                prefetch(paths, path_rows[min(path + 6, last_path)], path_row)
                logits = fold(asker * load(paths, path_rows[path], 0, width), heads)
                values = load(paths, path_rows[path], width, width)
                for feature in range(path_features * enriched):
                    amount = found.path_features[path, feature]
                    logits = logits + load(feature_logits, role, feature * heads, heads) * amount
                    values = values + load(feature_values, feature, 0, width) * amount
                store(path_terms, path - first_path, 0, values)
                store(path_terms, path - first_path, width, logits)

            for candidate in range(found.first_candidate[query], found.first_candidate[query + 1]):
                prefetch(contexts, context_rows[min(queries + candidate + 3, last_context)], context_row)
                context = context_rows[queries + candidate]
                first, last = found.first_pair[candidate], found.first_pair[candidate + 1]
                weight = clamped_exp(
                    fold(asker * load(contexts, context, KEY * width, width), heads), LOGIT_LIMIT
                )
                totals = own_weight + origin_weight + weight
                sums = shared_sums + weight * load(contexts, context, VALUE * width, width)
                for pair in range(first, last):
                    path = found.pair_paths[pair] - first_path
                    logits = load(path_terms, path, width, heads)
                    for feature in range(PAIR_FEATURES * enriched):
                        by_head = load(feature_logits, role, (path_features + feature) * heads, heads)
                        logits = logits + by_head * found.pair_features[pair, feature]
                    pair_weight = clamped_exp(logits, LOGIT_LIMIT)
                    totals, sums = totals + pair_weight, sums + pair_weight * load(path_terms, path, 0, width)
                    if explain:
                        store(pair_weights, pair - first, 0, pair_weight)
                scale = 1 / totals
                if explain:
                    why.context_shares[candidate, 0] = total(origin_weight * scale) / heads
                    why.context_shares[candidate, 1] = total(weight * scale) / heads
                    for pair in range(first, last):
                        why.pair_shares[pair] = (
                            total(load(pair_weights, pair - first, 0, heads) * scale) / heads
                        )

                own_state, features = load(contexts, context, STATE * width, width), found.candidate_features
                offset = total(load(priors, role, 0, width) * own_state)
                for feature in range(ENTITY_FEATURES):
                    offset += priors[role, width + feature] * features[candidate, feature]
                if last > first or not enriched:
                    amounts = log(totals)
                    offset += total(amounts * amount_gate) / np.float32(heads)
                    mixed = state + own_state * context_gate
                    for head in range(heads):
                        mixed = mixed + load(statistics, head, 0, width) * lane(amounts, head)
                    for feature in range(CANDIDATE_FEATURES):
                        mixed = (
                            mixed + load(statistics, heads + feature, 0, width) * features[candidate, feature]
                        )
                    store(states, count, 0, mixed)
                    store(attended, count, 0, sums * scale * path_gate)
                    places[count] = candidate
                    count += 1
                scores[candidate] = offset
        return count

    return pool
