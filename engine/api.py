"""The methods that `Ranker` and `Client` share, and the checks on their arguments."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self, get_args

from tailrank.engine.arrays import Floats
from tailrank.engine.errors import InputError
from tailrank.engine.results import Change, Description, Ranking, Rankings

DEFAULT_TOP_K = 10
# No graph has more entities than this, and it fits the request's field.
_MOST = 2**31 - 1
Direction = Literal["tail", "head", "both"]
Fact = tuple[str, str, str]


class Query(NamedTuple):
    entity: str  # the end that is given
    relation: str
    for_heads: bool


class Batch(NamedTuple):
    """Queries as columns."""

    entities: list[str]
    relations: list[str]
    for_heads: list[bool]
    candidates: dict[int, list[str]]  # of the queries that have their own


class Options(NamedTuple):
    top_k: int
    candidates: list[str] | None
    include_known: bool
    explain: bool
    candidate_type: str | None = None


class RankingApi(ABC):
    """Subclasses get arguments that are well formed; only the names in them may still be unknown."""

    def rank_tails(
        self,
        head: str,
        relation: str,
        top_k: int = DEFAULT_TOP_K,
        candidates: Iterable[str] | None = None,
        include_known: bool = False,
        explain: bool = False,
        *,
        candidate_type: str | None = None,
    ) -> Ranking:
        """The `top_k` best tails among all entities, or among `candidates`, or of one `candidate_type`.

        Tails that the graph already holds are left out, unless `include_known` is set.

            ranker.rank_tails("Ada", "works_with").candidates[0].entity
        """
        query = checked_query(head, relation, for_heads=False)
        return self._rank_one(
            query, checked_options(top_k, candidates, include_known, explain, candidate_type)
        )

    def rank_heads(
        self,
        tail: str,
        relation: str,
        top_k: int = DEFAULT_TOP_K,
        candidates: Iterable[str] | None = None,
        include_known: bool = False,
        explain: bool = False,
        *,
        candidate_type: str | None = None,
    ) -> Ranking:
        """The same for heads: `ranker.rank_heads("Acme", "works_at")`."""
        query = checked_query(tail, relation, for_heads=True)
        return self._rank_one(
            query, checked_options(top_k, candidates, include_known, explain, candidate_type)
        )

    def rank_batch(
        self,
        queries: Iterable[Sequence[Any]],
        top_k: int = DEFAULT_TOP_K,
        candidates: Iterable[str] | None = None,
        include_known: bool = False,
        explain: bool = False,
        keep_going: bool = False,
        *,
        candidate_type: str | None = None,
    ) -> Rankings:
        """A ranking for each row, in order. A fourth item in a row is that query's own candidates.

        With `keep_going`, a query with an unknown name gets an `error` instead of failing the call.

            ranker.rank_batch([("Ada", "works_with", None), (None, "works_at", "Acme")])
        """
        options = checked_options(top_k, candidates, include_known, explain, candidate_type)
        return self._rank_many(checked_batch(queries), options, keep_going)

    def score(self, facts: Iterable[Sequence[str]], direction: Direction = "tail") -> Floats:
        """Each fact's score as an answer to `rank_tails`, to `rank_heads`, or the mean of both.

        ranker.score([("Ada", "works_with", "Bob")])
        """
        if direction not in get_args(Direction):
            raise InputError(f"direction must be 'tail', 'head' or 'both', not {direction!r}")
        return self._score(checked_facts(facts), direction)

    def add_facts(self, facts: Iterable[Sequence[str]]) -> Change:
        """Add facts, all or none. Their entities may be new; facts that are already there change nothing.

        ranker.add_facts([("Cy", "works_at", "Acme")])
        """
        return self._change(checked_facts(facts), present=True)

    def remove_facts(self, facts: Iterable[Sequence[str]]) -> Change:
        """Remove facts, all or none. An entity goes with its last fact; an absent fact changes nothing.

        ranker.remove_facts([("Cy", "works_at", "Acme")])
        """
        return self._change(checked_facts(facts), present=False)

    @abstractmethod
    def describe(self) -> Description:
        """The model and the graph in use."""

    @abstractmethod
    def close(self) -> None:
        """Release threads or the connection. A `with` block calls this."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _rank_one(self, query: Query, options: Options) -> Ranking: ...

    @abstractmethod
    def _rank_many(self, batch: Batch, options: Options, keep_going: bool) -> Rankings: ...

    @abstractmethod
    def _score(self, facts: list[Fact], direction: Direction) -> Floats: ...

    @abstractmethod
    def _change(self, facts: list[Fact], present: bool) -> Change: ...


def _name(name: object, field: str) -> str:
    if not isinstance(name, str):
        raise InputError(f"{field} must be text, not {type(name).__name__}")
    if not name:
        raise InputError(f"{field} is empty")
    if not name.isascii() and any("\ud800" <= letter <= "\udfff" for letter in name):
        raise InputError(f"{field} is not valid Unicode")
    return name


def _all_names(names: Sequence[Any]) -> bool:
    """A quick test of many. If it fails, `_name` finds the fault."""
    try:
        "".join(names).encode()
    except (TypeError, UnicodeError):
        return False
    return all(names)


def _candidates(names: Iterable[str] | None) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise InputError(f"candidates must be a list of names, not {type(names).__name__}")
    if not (listed := list(names)):
        raise InputError("candidates is empty; leave it out to rank every entity")
    return listed if _all_names(listed) else [_name(name, "a candidate") for name in listed]


def checked_options(
    top_k: int,
    candidates: Iterable[str] | None,
    include_known: bool,
    explain: bool,
    candidate_type: str | None,
) -> Options:
    if not (isinstance(top_k, int) or isinstance(top_k, Integral)) or top_k < 1:  # noqa: SIM101
        raise InputError(f"top_k must be a whole number from 1, not {top_k!r}")
    if candidates is None and candidate_type is None:
        return _options_for_all(top_k, bool(include_known), bool(explain))
    kind = None if candidate_type is None else _name(candidate_type, "candidate_type")
    return Options(min(int(top_k), _MOST), _candidates(candidates), bool(include_known), bool(explain), kind)


@lru_cache
def _options_for_all(top_k: int, include_known: bool, explain: bool) -> Options:
    return Options(min(int(top_k), _MOST), None, include_known, explain)


def checked_query(entity: str, relation: str, for_heads: bool) -> Query:
    return Query(_name(entity, "tail" if for_heads else "head"), _name(relation, "relation"), for_heads)


def _items(row: Sequence[Any], sizes: tuple[int, ...]) -> Sequence[Any]:
    if isinstance(row, str | bytes | dict) or not hasattr(row, "__len__") or len(row) not in sizes:
        raise InputError("expected a row of head, relation, tail")
    return row


def _rows(rows: Iterable[Sequence[Any]], field: str) -> list[Sequence[Any]]:
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise InputError(f"{field} must be a list of rows, not {type(rows).__name__}")
    return list(rows)


def checked_batch(queries: Iterable[Sequence[Any]]) -> Batch:
    rows = _rows(queries, "queries")
    if set(map(type, rows)) <= {tuple, list} and set(map(len, rows)) == {3}:
        entities = [tail if head is None else head if tail is None else None for head, _, tail in rows]
        relations = [row[1] for row in rows]
        if _all_names(entities) and _all_names(relations):
            return Batch(entities, relations, [row[0] is None for row in rows], {})  # type: ignore[arg-type]
    batch = Batch([], [], [], {})
    for place, row in enumerate(rows):
        try:
            head, relation, tail, *own = _items(row, (3, 4))
            if (head is None) == (tail is None):
                raise InputError("give either the head or the tail, and leave out the one to rank")
            query = checked_query(tail if head is None else head, relation, head is None)
            if listed := own and _candidates(*own):
                batch.candidates[place] = listed
        except InputError as error:
            raise InputError(f"queries[{place}]: {error}") from None
        batch.entities.append(query.entity)
        batch.relations.append(query.relation)
        batch.for_heads.append(query.for_heads)
    return batch


def checked_facts(facts: Iterable[Sequence[str]]) -> list[Fact]:
    checked = []
    for place, row in enumerate(_rows(facts, "facts")):
        try:
            head, relation, tail = _items(row, (3,))
            checked.append((_name(head, "head"), _name(relation, "relation"), _name(tail, "tail")))
        except InputError as error:
            raise InputError(f"facts[{place}]: {error}") from None
    return checked
