"""What the torch model, its ONNX files and the engine agree on."""

from typing import Generic, NamedTuple, TypeVar

from tailrank.engine.arrays import Floats, Ints, owners_of
from tailrank.engine.extract.evidence import Evidence

# Attention logits are clamped to this, so that their exponentials can be summed in any order.
LOGIT_LIMIT = 30.0

# A role's or a context's row is these four vectors; a path's row is the last two.
STATE, QUERY, KEY, VALUE = range(4)

Index = TypeVar("Index")
Real = TypeVar("Real")


class FusionInputs(NamedTuple, Generic[Index, Real]):
    """Evidence with table rows in place of paths and contexts. The fields name the ONNX inputs."""

    roles: Index  # (queries,)
    origin_rows: Index  # (queries,) in the context table
    path_rows: Index  # (paths,) in the path table
    path_queries: Index  # (paths,)
    path_features: Real
    candidate_rows: Index  # (candidates,) in the context table
    candidate_queries: Index
    candidate_features: Real
    pair_paths: Index
    pair_candidates: Index
    pair_features: Real


class FusionWeights(NamedTuple):
    """What the CPU's kernel needs of the model. The fields name the outputs of roles.onnx."""

    rows: Floats  # (roles, 4 * width) the query tokens
    feature_logits: Floats  # (roles, path and pair features * heads)
    feature_values: Floats  # (path features, width)
    gates: Floats  # (width + 1, 2 * width + heads) on paths, context and amounts; the last row is the bias
    statistics: Floats  # (heads + candidate features + 1, width) likewise
    priors: Floats  # (roles, width + entity features)


def fusion_inputs(evidence: Evidence, path_rows: Ints, context_rows: Ints) -> FusionInputs[Ints, Floats]:
    return FusionInputs(
        roles=evidence.roles,
        origin_rows=context_rows[: len(evidence.roles)],
        path_rows=path_rows,
        path_queries=owners_of(evidence.first_path),
        path_features=evidence.path_features,
        candidate_rows=context_rows[len(evidence.roles) :],
        candidate_queries=evidence.candidate_queries,
        candidate_features=evidence.candidate_features,
        pair_paths=evidence.pair_paths,
        pair_candidates=owners_of(evidence.first_pair),
        pair_features=evidence.pair_features,
    )
