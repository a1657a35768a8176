"""Candidates that the model cannot tell apart, such as the leaves of one hub. The network reads only one."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Ints, SmallInts, loop_kernel
from tailrank.engine.extract.evidence import Evidence
from tailrank.engine.extract.features import ENTITY_FEATURES, PAIR_FEATURES
from tailrank.engine.hashing import clear_slots, extend_key, intern, slots_for

# A query with fewer candidates has too few twins to repay the search.
_FEWEST_CANDIDATES = 256


class Twins(NamedTuple):
    eldest: Ints  # (candidates,) the first of its query with the same evidence; most often itself
    # Of one query's distinct evidence:
    slots: SmallInts
    keys: Ints
    owners: Ints


def make_twins(candidates: int) -> Twins:
    eldest, keys, owners = np.empty((3, candidates), np.int64)
    return Twins(eldest, np.empty(slots_for(2 * candidates), np.int32), keys, owners)


@loop_kernel
def find_twins(found: Evidence, queries: int, query: int, twins: Twins) -> None:
    first, last = found.first_candidate[query], found.first_candidate[query + 1]
    if last - first < _FEWEST_CANDIDATES:
        for candidate in range(first, last):
            twins.eldest[candidate] = candidate
        return
    mask, count = clear_slots(twins.slots, 2 * (last - first)), 0
    for candidate in range(first, last):
        key = found.context_keys[queries + candidate]
        for feature in range(ENTITY_FEATURES):
            key = extend_key(key, np.float32(found.candidate_features[candidate, feature]).view(np.int32))
        for pair in range(found.first_pair[candidate], found.first_pair[candidate + 1]):
            key = extend_key(key, found.pair_paths[pair])
            for feature in range(PAIR_FEATURES):
                key = extend_key(key, np.float32(found.pair_features[pair, feature]).view(np.int32))
        twins.owners[count] = candidate
        place = intern(twins.slots, mask, twins.keys, count, key)
        twins.eldest[candidate] = twins.owners[place]
        count += place == count
