"""What `Ranker` and `Client` return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import repeat
from typing import Any, NamedTuple, overload

import numpy as np
import pyarrow as pa

from tailrank.engine.arrays import Bools, Floats, Ints, owners_of, used_names

_OWN_ENTITY = "this is the query's own entity, which comes last unless the relation had self-loops"
_NO_PATH = "no path reaches it, so it was scored on context alone"
_COLUMNS = pa.schema(
    {
        "rank": pa.int64(),
        "entity": pa.string(),
        "score": pa.float32(),
        "probability": pa.float32(),
        "supported": pa.bool_(),
        "known": pa.bool_(),
    }
)


def printable(text: str) -> str:
    """A name may hold control characters, which a terminal would obey."""
    return (
        text
        if text.isprintable()
        else "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    )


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

    def lines(self) -> list[str]:
        if self.contexts[0].entity == self.contexts[1].entity:
            return [f"     {_OWN_ENTITY}"]
        paths = [f"{path.weight:4.0%} path     {path}" for path in self.paths] or [f"     {_NO_PATH}"]
        return paths + [f"{context.weight:4.0%} context  {context}" for context in self.contexts]


class Candidate(NamedTuple):
    entity: str
    score: float  # higher is more likely
    supported: bool  # a path from the query's entity reaches it
    known: bool  # the graph already holds this fact
    explanation: Explanation | None = None
    probability: float = 0.0  # that it is true, given that the query has an answer which the graph lacks

    @property
    def notes(self) -> str:
        return ", ".join(["known"] * self.known + ["no path"] * (not self.supported))


@dataclass(slots=True)
class Ranking:
    candidates: list[Candidate]  # best first
    budget_cut: bool  # the search spent its budget before it had walked every path
    error: str | None = None  # why there are no candidates, under `keep_going`
    revision: int = 0  # of the graph
    model_id: str = ""

    def to_arrow(self) -> pa.Table:
        rows = [{"rank": rank, **each._asdict()} for rank, each in enumerate(self.candidates, 1)]
        return pa.Table.from_pylist(rows, _COLUMNS)

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def __str__(self) -> str:
        names = [printable(candidate.entity) for candidate in self.candidates]
        width = min(max([6, *map(len, names)]), 60)
        lines = [f"     {'entity':{width}}    score  probability"]
        for rank, (name, each) in enumerate(zip(names, self.candidates, strict=True), 1):
            lines.append(
                f"{rank:3}. {name:{width}} {each.score:8.3f} {each.probability:12.1%}  {each.notes}".rstrip()
            )
            lines += (
                [f"     {printable(line)}" for line in each.explanation.lines()] if each.explanation else []
            )
        return "\n".join(lines) if names else printable(self.error or "no answers")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        rows = ["<tr><th></th><th>entity</th><th>score</th><th>probability</th><th></th></tr>"]
        for rank, each in enumerate(self.candidates, 1):
            why = "<br>".join(
                map(
                    escape,
                    [each.notes] * bool(each.notes) + (each.explanation.lines() if each.explanation else []),
                )
            )
            cells = rank, escape(each.entity), f"{each.score:.3f}", f"{each.probability:.1%}"
            plain = "".join(f"<td>{cell}</td>" for cell in cells)
            rows.append(f'<tr>{plain}<td style="text-align:left">{why}</td></tr>')
        # The classes keep a notebook from typesetting names that hold dollar signs.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'
            if self.candidates
            else escape(str(self))
        )


@dataclass(frozen=True, eq=False, repr=False)
class Rankings(Sequence[Ranking]):
    """The answers of many queries as columns. Indexing builds one query's `Ranking`."""

    names: Sequence[str]
    offsets: Ints  # (queries + 1,) start of each query's answers
    entities: Ints  # (answers,) index into `names`
    scores: Floats  # (answers,)
    probabilities: Floats  # (answers,)
    supported: Bools  # (answers,)
    known: Bools  # (answers,)
    budget_cut: Bools  # (queries,)
    explanations: Sequence[Explanation]  # (answers,), or empty
    errors: dict[int, str]  # by query
    revision: int
    model_id: str

    def to_arrow(self) -> pa.Table:
        """A row for each answer. `query` is its query's place in the batch, from 0."""
        queries, (names, places) = owners_of(self.offsets), self.distinct_names()
        ranks = np.arange(len(queries)) - self.offsets[queries] + 1
        columns = [
            ranks,
            pa.array(names, pa.string()).take(places),
            self.scores,
            self.probabilities,
            self.supported,
            self.known,
        ]
        return pa.table(columns, schema=_COLUMNS).add_column(0, "query", pa.array(queries))

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def distinct_names(self) -> tuple[list[str], Ints]:
        """The names that the answers use, and each answer's place among them."""
        return used_names(self.names, self.entities)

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
        rows = zip(
            map(self.names.__getitem__, self.entities[part].tolist()),
            self.scores[part].tolist(),
            self.supported[part].tolist(),
            self.known[part].tolist(),
            self.explanations[part] if self.explanations else repeat(None),
            self.probabilities[part].tolist(),
            strict=False,
        )
        return Ranking(
            list(map(Candidate._make, rows)),
            self.budget_cut.item(chosen),
            self.errors.get(chosen),
            self.revision,
            self.model_id,
        )

    def __iter__(self) -> Iterator[Ranking]:
        return (self[query] for query in range(len(self)))

    def __repr__(self) -> str:
        return f"<Rankings: {len(self)} queries, {len(self.scores)} answers, {len(self.errors)} errors>"


class Change(NamedTuple):
    changed: int  # facts that were really added or removed
    revision: int  # the graph's, once the change is in it
    model_id: str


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
    revision: int  # counts the changes made to the graph
    fingerprint: str  # changes with anything that can change an answer
