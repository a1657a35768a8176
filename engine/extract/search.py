"""How paths and contexts are extracted. Training fixes these settings and stores them in the model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrank.engine.arrays import Bools

MAX_RELATIONS = 5000
COUNT_LEVELS = 12

# A penalty counts quarters of a halving: an edge with 16 is treated as 16 times less likely.
Penalties = NDArray[np.uint8]
MOST_PENALTY = 40
NEVER = 192
_MISFIT = 16


class Search(NamedTuple):
    roles: int  # twice the number of relations
    hops: int  # the most edges in a path; 0 leaves paths out
    budget: int  # the most edges that one query may walk
    max_paths: int  # the most paths kept for one candidate
    simple: bool  # walk true simple paths, and read every fact from its head, as the paper does
    levels: int  # steps in which a context tells edge counts apart; 1 is a plain set, 0 leaves it out
    fits: Bools  # (roles, roles) an edge in the second role can end at an answer of the first
    penalties: Penalties  # (roles, hops, roles) for a query in the first role, on an edge in the last
    precedents: int = 0  # origins for each role, up to 63, whose known answers test its paths


def most_hops(roles: int) -> int:
    """The longest path whose code, one digit a role, fits in an int64."""
    hops = 1
    while (roles + 1) ** (hops + 1) < 2**63:
        hops += 1
    return hops


def misfit_penalties(fits: Bools, hops: int) -> Penalties:
    """An edge to the wrong kind of entity only leads on: late hops put it behind, and the last skips it."""
    by_hop = [0 if hop == 0 else NEVER if hop == hops - 1 else _MISFIT * (hop > 1) for hop in range(hops)]
    return ~fits[:, None, :] * np.array(by_hop, np.uint8)[:, None]
