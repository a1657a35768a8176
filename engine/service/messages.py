"""Results to protobuf messages, and back."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from tailrank.engine.api import Direction
from tailrank.engine.arrays import offsets_of
from tailrank.engine.results import Candidate, Context, Explanation, Path, Ranking, Rankings, Role, Step
from tailrank.proto import ranking_pb2 as pb

MAX_REQUEST_BYTES = 64 * 2**20

DIRECTIONS: dict[int, Direction] = {
    pb.DIRECTION_UNSPECIFIED: "tail",
    pb.DIRECTION_TAIL: "tail",
    pb.DIRECTION_HEAD: "head",
    pb.DIRECTION_BOTH: "both",
}

RankResponse = pb.RankTailsResponse | pb.RankHeadsResponse


def _pack_explanation(explanation: Explanation) -> pb.Explanation:
    message = pb.Explanation()
    for weight, start, steps in explanation.paths:
        message.paths.add(weight=weight, start=start, steps=[step._asdict() for step in steps])
    for weight, entity, roles in explanation.contexts:
        message.contexts.add(weight=weight, entity=entity, roles=[role._asdict() for role in roles])
    return message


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


def pack_ranking(ranking: Ranking, response: RankResponse) -> None:
    response.budget_cut = ranking.budget_cut
    add = response.candidates.add
    for entity, score, supported, known, why in ranking.candidates:
        add(
            entity=entity,
            score=score,
            supported=supported,
            known=known,
            explanation=why and _pack_explanation(why),
        )


def unpack_ranking(response: RankResponse, explain: bool) -> Ranking:
    candidates = [
        Candidate(
            each.entity,
            each.score,
            each.supported,
            each.known,
            _unpack_explanation(each.explanation) if explain else None,
        )
        for each in response.candidates
    ]
    return Ranking(candidates, response.budget_cut)


def pack_rankings(rankings: Rankings) -> pb.RankBatchResponse:
    distinct, places = np.unique(rankings.entities, return_inverse=True)
    return pb.RankBatchResponse(
        counts=np.diff(rankings.offsets).tolist(),
        budget_cut=rankings.budget_cut.tolist(),
        names=[rankings.names[entity] for entity in distinct.tolist()],
        entities=places.tolist(),
        scores=rankings.scores.tolist(),
        supported=rankings.supported.tolist(),
        known=rankings.known.tolist(),
        explanations=map(_pack_explanation, rankings.explanations),
        errors=rankings.errors,
    )


def unpack_rankings(responses: Iterable[pb.RankBatchResponse]) -> Rankings:
    """Join the responses to consecutive parts of one batch."""
    kinds = {"counts": np.int64, "scores": np.float32, "supported": bool, "known": bool, "budget_cut": bool}
    columns: dict[str, list[Any]] = {field: [] for field in (*kinds, "entities", "explanations")}
    names: dict[str, int] = {}
    errors: dict[int, str] = {}
    done = 0
    for response in responses:
        for field, kind in kinds.items():
            columns[field].append(np.array(getattr(response, field), kind))
        numbers = np.array([names.setdefault(name, len(names)) for name in response.names], np.int64)
        columns["entities"].append(numbers[np.array(response.entities, np.int64)])
        columns["explanations"].append([_unpack_explanation(each) for each in response.explanations])
        errors.update((done + query, error) for query, error in sorted(response.errors.items()))
        done += len(response.counts)
    explanations = list(chain.from_iterable(columns.pop("explanations")))
    joined = {field: np.concatenate(parts) for field, parts in columns.items()}
    offsets = offsets_of(joined.pop("counts"))
    return Rankings(names=list(names), offsets=offsets, explanations=explanations, errors=errors, **joined)
