"""The arrays that one expansion from a query's entity is worked in."""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Ints, Records, SmallInts, inline_kernel, record
from tailrank.engine.extract.search import NEVER, Search
from tailrank.engine.hashing import slots_for

SIEVE_SIZE = 1 << 15
OFFERS_AT_ONCE = 64

# The walks that share a path and an end; when paths must be simple, one walk.
_STATE = record(
    end="i4",
    path="i4",
    parent="i4",  # the first state that led here, or -1
    other_parent="i4",  # the last, if there was another
    previous="i4",  # the entity that it may not step back to
    count="f4",  # walks merged
    mass="f4",  # the walker's chance of them
    flow="f4",  # that chance, given the path
    # Set when its hop begins:
    first_run="i4",
    last_run="i4",
    role_mass="f4",  # the mass that each run gets
)
_PATH = record(
    first_role="i4",
    last_role="i4",
    length="i4",
    counts="?",  # it is evidence: it ends at the kind of entity asked for, and is no known answer's own edge
)
# A run that a state may walk. Its `chance` and `flow` are those of each edge, of which `taken` are walked.
_OFFER = record(state="i4", run="i4", band="i4", chance="f4", taken="i4", flow="f4", path="i8")
_STEP = record(offer="i4", target="i4")


class Walks(NamedTuple):
    """State 0 is the origin, and path 0 is the empty path."""

    states: Records
    paths: Records
    codes: Ints  # (paths,) the path's roles, each plus one, as digits in base roles + 1
    state_keys: Ints  # (states,) path and end, for merging
    state_slots: SmallInts
    path_slots: SmallInts
    # Of one hop:
    band_edges: Ints  # (bands,) edges on offer
    offers: Records
    steps: Records
    sieve: Bools  # by an entity's number, wrapped round: it may be one edge from a wanted entity


def make_walks(search: Search) -> Walks:
    states = search.budget + 1
    return Walks(
        np.empty(states, _STATE),
        np.empty(states, _PATH),
        np.empty(states, np.int64),
        np.empty(states, np.int64),
        np.empty(2 * slots_for(states), np.int32),
        np.empty(2 * slots_for(states), np.int32),
        np.empty(NEVER, np.int64),
        np.empty(4 * states + search.roles + OFFERS_AT_ONCE, _OFFER),
        np.empty(states, _STEP),
        np.empty(SIEVE_SIZE, np.bool_),
    )


@inline_kernel
def place_among(places: SmallInts, entities: Ints, first: int, last: int, entity: int) -> int:
    """Where `entity` is in `entities[first:last]`, or -1.

    `places` is right for those, and junk for others.
    """
    place: int = places[entity]
    return place if (place >= first) & (place < last) and entities[place] == entity else -1
