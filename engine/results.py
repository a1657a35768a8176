"""What `Ranker` and `Client` return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, overload

from tailrank.engine.arrays import Bools, Floats, Ints


class Step(NamedTuple):
    relation: str
    backward: bool  # it goes from the fact's tail to its head
    entity: str  # where it arrives


class Path(NamedTuple):
    """One real chain of facts. It prints as `Ada -works_at-> Acme <-works_at- Bob`."""

    weight: float
    start: str
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return " ".join(
            [self.start, *(f"{_arrow(step.relation, step.backward)} {step.entity}" for step in self.steps)]
        )


class Role(NamedTuple):
    relation: str
    backward: bool  # the entity is the tail of these facts
    facts: int


class Context(NamedTuple):
    """The relations around an entity, most frequent first."""

    weight: float
    entity: str
    roles: tuple[Role, ...]

    def __str__(self) -> str:
        roles = (f"{_arrow(role.relation, role.backward)} x{role.facts}" for role in self.roles)
        return f"{self.entity}: {', '.join(roles) or 'no facts'}"


def _arrow(relation: str, backward: bool) -> str:
    return f"<-{relation}-" if backward else f"-{relation}->"


class Explanation(NamedTuple):
    """Weights are shares of the query token's attention, averaged over its heads."""

    paths: tuple[Path, ...]  # heaviest first; empty when no path reaches the answer
    contexts: tuple[Context, ...]  # of the query's entity, then of the answer


class Candidate(NamedTuple):
    entity: str
    score: float  # higher is more likely; not a probability
    supported: bool  # a path from the query's entity reaches it
    known: bool  # the graph already holds this fact
    explanation: Explanation | None = None


def make_candidates(
    names: Sequence[str],
    entities: Ints,
    scores: Floats,
    supported: Bools,
    known: Bools,
    why: list[Explanation],
) -> list[Candidate]:
    rows = zip(
        map(names.__getitem__, entities.tolist()),
        scores.tolist(),
        supported.tolist(),
        known.tolist(),
        why or repeat(None),
        strict=False,
    )
    return list(map(Candidate._make, rows))


@dataclass(slots=True)
class Ranking:
    candidates: list[Candidate]  # best first
    budget_cut: bool  # the search spent its budget before it had walked every path
    error: str | None = None  # why there are no candidates, under `keep_going`


@dataclass(frozen=True, eq=False, repr=False)
class Rankings(Sequence[Ranking]):
    """The answers of many queries as columns. Indexing builds one query's `Ranking`."""

    names: Sequence[str]
    offsets: Ints  # (queries + 1,) start of each query's answers
    entities: Ints  # (answers,) index into `names`
    scores: Floats  # (answers,)
    supported: Bools  # (answers,)
    known: Bools  # (answers,)
    budget_cut: Bools  # (queries,)
    explanations: list[Explanation]  # (answers,), or empty
    errors: dict[int, str]  # by query

    def __len__(self) -> int:
        return len(self.budget_cut)

    @overload
    def __getitem__(self, query: int) -> Ranking: ...
    @overload
    def __getitem__(self, query: slice) -> list[Ranking]: ...
    def __getitem__(self, query: int | slice) -> Ranking | list[Ranking]:
        chosen = range(len(self))[query]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        part = slice(self.offsets[chosen], self.offsets[chosen + 1])
        columns = self.entities[part], self.scores[part], self.supported[part], self.known[part]
        candidates = make_candidates(self.names, *columns, self.explanations[part])
        return Ranking(candidates, self.budget_cut.item(chosen), self.errors.get(chosen))

    def __iter__(self) -> Iterator[Ranking]:
        return (self[query] for query in range(len(self)))

    def __repr__(self) -> str:
        return f"<Rankings: {len(self)} queries, {len(self.scores)} answers, {len(self.errors)} errors>"


@dataclass(frozen=True)
class Description:
    model_id: str  # changes whenever the weights do
    preset: str
    device: str
    entities: int
    facts: int  # distinct, and in use
    relations: list[str]  # those that the model knows
    unknown_relations: dict[str, int]  # facts of the graph that are not used, by relation
    hops: int
    budget: int
