"""Explanations as arrays of numbers, and how they become objects."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast, overload

import numpy as np

from tailrank.engine.arrays import Bools, Floats, SmallInts, offsets_of, used_names
from tailrank.engine.results import Context, Explanation, Path, Role, Step

PATHS_SHOWN = 3
# An answer's parts are its paths, then the origin's context and its own.
PARTS = PATHS_SHOWN + 2


class Reasons(NamedTuple):
    """The explanations of some answers, by number."""

    ends: SmallInts  # (answers, 2) the origin and the answer
    weights: Floats  # (answers, parts)
    lengths: SmallInts  # (answers, parts) each part's items; 0 for a path that is not there
    items: SmallInts  # (items, 2) a role, and the entity that a step reaches or the facts that a context has

    def steps(self) -> Bools:
        """(items,) those that belong to a path."""
        return np.repeat(np.arange(self.lengths.size) % PARTS < PATHS_SHOWN, self.lengths.ravel())


def join_reasons(parts: Iterable[Reasons]) -> Reasons:
    return Reasons(*map(np.concatenate, zip(*parts, strict=True)))


# These skip the Python frame that calling the class would make.
_step, _role, _path, _context, _explanation = (
    cast(Any, partial(tuple.__new__, kind)) for kind in (Step, Role, Path, Context, Explanation)
)


def explanations_of(reasons: Reasons, entities: Sequence[str], relations: Sequence[str]) -> list[Explanation]:
    items, explanations, at = reasons.items.tolist(), [], 0
    origin_roles: dict[int, tuple[Role, ...]] = {}

    def roles(first: int, count: int) -> tuple[Role, ...]:
        return tuple(
            [
                _role((relations[role >> 1], role & 1 == 1, facts))
                for role, facts in items[first : first + count]
            ]
        )

    for (origin, answer), weights, lengths in zip(
        reasons.ends.tolist(), reasons.weights.tolist(), reasons.lengths.tolist(), strict=True
    ):
        start, paths = entities[origin], []
        for part in range(PATHS_SHOWN):
            if length := lengths[part]:
                steps = [
                    _step((relations[role >> 1], role & 1 == 1, entities[end]))
                    for role, end in items[at : at + length]
                ]
                paths.append(_path((weights[part], start, tuple(steps))))
                at += length
        if origin not in origin_roles:
            origin_roles[origin] = roles(at, lengths[-2])
        at += lengths[-2]
        contexts = (
            _context((weights[-2], start, origin_roles[origin])),
            _context((weights[-1], entities[answer], roles(at, lengths[-1]))),
        )
        at += lengths[-1]
        explanations.append(_explanation((tuple(paths), contexts)))
    return explanations


class Explanations(Sequence[Explanation]):
    """The explanations of a batch, which become objects only when they are read."""

    def __init__(self, reasons: Reasons, entities: Sequence[str], relations: Sequence[str]) -> None:
        self.reasons, self.entities, self.relations = reasons, entities, relations
        self._first_item = offsets_of(reasons.lengths.sum(axis=1))

    def compacted(self) -> "Explanations":
        """The same, with only the names that they use."""
        ends, weights, lengths, items = self.reasons
        steps, items = self.reasons.steps(), items.copy()
        entities, places = used_names(self.entities, np.append(ends, items[steps, 1]))
        relations, relation_places = used_names(self.relations, items[:, 0] >> 1)
        items[:, 0], items[steps, 1] = 2 * relation_places + (items[:, 0] & 1), places[ends.size :]
        ends = places[: ends.size].reshape(ends.shape).astype(np.int32)
        return Explanations(Reasons(ends, weights, lengths, items), entities, relations)

    @classmethod
    def joined(cls, parts: Iterable["Explanations"]) -> "Explanations":
        """End to end, though each has its own names."""
        shifted: list[Reasons] = []
        entities: list[str] = []
        relations: list[str] = []
        for part in parts:
            items = part.reasons.items.copy()
            items[:, 0] += 2 * len(relations)
            items[part.reasons.steps(), 1] += len(entities)
            shifted.append(part.reasons._replace(ends=part.reasons.ends + len(entities), items=items))
            entities += part.entities
            relations += part.relations
        return cls(join_reasons(shifted), entities, relations)

    def __len__(self) -> int:
        return len(self.reasons.ends)

    def __iter__(self) -> Iterator[Explanation]:
        # A few at a time: many live tuples keep the garbage collector busier than making them does.
        return chain.from_iterable(self[start : start + 10] for start in range(0, len(self), 10))

    @overload
    def __getitem__(self, answer: int) -> Explanation: ...
    @overload
    def __getitem__(self, answer: slice) -> list[Explanation]: ...
    def __getitem__(self, answer: int | slice) -> Explanation | list[Explanation]:
        chosen = range(len(self))[answer]
        if not isinstance(chosen, range):
            return self[chosen : chosen + 1][0]
        if chosen.step != 1:
            return [self[one] for one in chosen]
        ends, weights, lengths, items = self.reasons
        items = items[self._first_item[chosen.start] : self._first_item[chosen.stop]]
        reasons = Reasons(ends[answer], weights[answer], lengths[answer], items)
        return explanations_of(reasons, self.entities, self.relations)
