"""Results to protobuf messages, and back."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tailrank.engine.api import Direction
from tailrank.engine.arrays import offsets_of
from tailrank.engine.ranking.reasons import PARTS, Explanations, Reasons
from tailrank.engine.results import Candidate, Context, Explanation, Path, Ranking, Rankings, Role, Step
from tailrank.proto import ranking_pb2 as pb

DIRECTIONS: dict[int, Direction] = {
    pb.DIRECTION_UNSPECIFIED: "tail",
    pb.DIRECTION_TAIL: "tail",
    pb.DIRECTION_HEAD: "head",
    pb.DIRECTION_BOTH: "both",
}

RankResponse = pb.RankTailsResponse | pb.RankHeadsResponse


def _pack_explanation(explanation: Explanation, message: pb.Explanation) -> None:
    for weight, start, steps in explanation.paths:
        add_step = message.paths.add(weight=weight, start=start).steps.add
        for relation, backward, entity in steps:
            add_step(relation=relation, backward=backward, entity=entity)
    for weight, entity, roles in explanation.contexts:
        add_role = message.contexts.add(weight=weight, entity=entity).roles.add
        for relation, backward, facts in roles:
            add_role(relation=relation, backward=backward, facts=facts)


def _unpack_explanation(message: pb.Explanation) -> Explanation:
    paths = (
        Path(
            path.weight,
            path.start,
            tuple(Step(step.relation, step.backward, step.entity) for step in path.steps),
        )
        for path in message.paths
    )
    contexts = (
        Context(
            each.weight,
            each.entity,
            tuple(Role(role.relation, role.backward, role.facts) for role in each.roles),
        )
        for each in message.contexts
    )
    return Explanation(tuple(paths), tuple(contexts))


def _pack_columns(explanations: Explanations, message: pb.ExplanationColumns) -> None:
    compact = explanations.compacted()
    message.SetInParent()
    message.entities.extend(compact.entities)
    message.relations.extend(compact.relations)
    for field, array in compact.reasons._asdict().items():
        getattr(message, field).extend(array.ravel().tolist())


def _unpack_columns(message: pb.ExplanationColumns) -> Explanations:
    reasons = Reasons(
        np.fromiter(message.ends, np.int32).reshape(-1, 2),
        np.fromiter(message.weights, np.float32).reshape(-1, PARTS),
        np.fromiter(message.lengths, np.int32).reshape(-1, PARTS),
        np.fromiter(message.items, np.int32).reshape(-1, 2),
    )
    return Explanations(reasons, list(message.entities), list(message.relations))


def _join_explanations(parts: list[Sequence[Explanation]]) -> Sequence[Explanation]:
    lazy = [part for part in parts if isinstance(part, Explanations)]
    return Explanations.joined(lazy) if len(lazy) == len(parts) else list(chain(*parts))


def pack_ranking(ranking: Ranking, response: RankResponse) -> None:
    response.budget_cut, response.revision, response.model_id = (
        ranking.budget_cut,
        ranking.revision,
        ranking.model_id,
    )
    add = response.candidates.add
    for entity, score, supported, known, why, probability in ranking.candidates:
        candidate = add(entity=entity, score=score, supported=supported, known=known, probability=probability)
        if why:
            _pack_explanation(why, candidate.explanation)


def unpack_ranking(response: RankResponse, explain: bool) -> Ranking:
    candidates = [
        tuple.__new__(
            Candidate,
            (
                each.entity,
                each.score,
                each.supported,
                each.known,
                _unpack_explanation(each.explanation) if explain else None,
                each.probability,
            ),
        )
        for each in response.candidates
    ]
    return Ranking(candidates, response.budget_cut, None, response.revision, response.model_id)


def pack_rankings(rankings: Rankings, as_columns: bool) -> pb.RankBatchResponse:
    names, places = rankings.distinct_names()
    response = pb.RankBatchResponse(
        counts=np.diff(rankings.offsets).tolist(),
        budget_cut=rankings.budget_cut.tolist(),
        names=names,
        entities=places.tolist(),
        scores=rankings.scores.tolist(),
        supported=rankings.supported.tolist(),
        known=rankings.known.tolist(),
        errors=rankings.errors,
        probabilities=rankings.probabilities.tolist(),
        revision=rankings.revision,
        model_id=rankings.model_id,
    )
    if as_columns and isinstance(rankings.explanations, Explanations):
        _pack_columns(rankings.explanations, response.explanation_columns)
    else:
        for explanation in rankings.explanations:
            _pack_explanation(explanation, response.explanations.add())
    return response


def unpack_rankings(responses: Iterable[pb.RankBatchResponse]) -> Rankings:
    """Join the responses to consecutive parts of one batch."""
    kinds = {
        "counts": np.int64,
        "scores": np.float32,
        "probabilities": np.float32,
        "supported": bool,
        "known": bool,
        "budget_cut": bool,
    }
    columns: dict[str, list[Any]] = {field: [] for field in (*kinds, "entities", "explanations")}
    names: dict[str, int] = {}
    errors: dict[int, str] = {}
    done = 0
    for response in responses:
        for field, kind in kinds.items():
            columns[field].append(np.fromiter(getattr(response, field), kind))
        numbers = np.array([names.setdefault(name, len(names)) for name in response.names], np.int64)
        columns["entities"].append(numbers[np.fromiter(response.entities, np.int64)])
        columns["explanations"].append(
            _unpack_columns(response.explanation_columns)
            if response.HasField("explanation_columns")
            else [_unpack_explanation(each) for each in response.explanations]
        )
        errors.update((done + query, error) for query, error in sorted(response.errors.items()))
        done += len(response.counts)
    explanations = _join_explanations(columns.pop("explanations"))
    joined = {field: np.concatenate(parts) for field, parts in columns.items()}
    offsets = offsets_of(joined.pop("counts"))
    return Rankings(
        names=list(names),
        offsets=offsets,
        explanations=explanations,
        errors=errors,
        revision=response.revision,
        model_id=response.model_id,
        **joined,
    )
