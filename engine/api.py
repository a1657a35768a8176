"""The methods that `Ranker` and `Client` share, and the checks on their arguments."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self, get_args

from tailrank.engine.arrays import Floats
from tailrank.engine.errors import InputError
from tailrank.engine.results import Description, Ranking, Rankings

DEFAULT_TOP_K = 10
Direction = Literal["tail", "head", "both"]
Fact = tuple[str, str, str]


class Query(NamedTuple):
    entity: str  # the end that is given
    relation: str
    for_heads: bool
    candidates: list[str] | None


class Options(NamedTuple):
    top_k: int
    candidates: list[str] | None
    include_known: bool
    explain: bool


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
    ) -> Ranking:
        """The `top_k` best tails among all entities, or among `candidates`.

        Tails that the graph already holds are left out, unless `include_known` is set.

            ranker.rank_tails("Ada", "works_with").candidates[0].entity
        """
        query = Query(_name(head, "head"), _name(relation, "relation"), False, None)
        return self._rank_one(query, _options(top_k, candidates, include_known, explain))

    def rank_heads(
        self,
        tail: str,
        relation: str,
        top_k: int = DEFAULT_TOP_K,
        candidates: Iterable[str] | None = None,
        include_known: bool = False,
        explain: bool = False,
    ) -> Ranking:
        """The same for heads: `ranker.rank_heads("Acme", "works_at")`."""
        query = Query(_name(tail, "tail"), _name(relation, "relation"), True, None)
        return self._rank_one(query, _options(top_k, candidates, include_known, explain))

    def rank_batch(
        self,
        queries: Iterable[Sequence[Any]],
        top_k: int = DEFAULT_TOP_K,
        candidates: Iterable[str] | None = None,
        include_known: bool = False,
        explain: bool = False,
        keep_going: bool = False,
    ) -> Rankings:
        """A ranking for each row, in order. A fourth item in a row is that query's own candidates.

        With `keep_going`, a query with an unknown name gets an `error` instead of failing the call.

            ranker.rank_batch([("Ada", "works_with", None), (None, "works_at", "Acme")])
        """
        options = _options(top_k, candidates, include_known, explain)
        return self._rank_many([_query(row, place) for place, row in enumerate(queries)], options, keep_going)

    def score(self, facts: Iterable[Sequence[str]], direction: Direction = "tail") -> Floats:
        """Each fact's score as an answer to `rank_tails`, to `rank_heads`, or the mean of both.

        ranker.score([("Ada", "works_with", "Bob")])
        """
        if direction not in get_args(Direction):
            raise InputError(f"direction must be 'tail', 'head' or 'both', not {direction!r}")
        return self._score([_fact(row, place) for place, row in enumerate(facts)], direction)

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
    def _rank_many(self, queries: list[Query], options: Options, keep_going: bool) -> Rankings: ...

    @abstractmethod
    def _score(self, facts: list[Fact], direction: Direction) -> Floats: ...


def _name(name: object, field: str) -> str:
    if not isinstance(name, str):
        raise InputError(f"{field} must be text, not {type(name).__name__}")
    if not name:
        raise InputError(f"{field} is empty")
    if not name.isascii() and any("\ud800" <= letter <= "\udfff" for letter in name):
        raise InputError(f"{field} is not valid Unicode")
    return name


def _candidates(names: Iterable[str] | None) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise InputError(f"candidates must be a list of names, not {type(names).__name__}")
    checked = [_name(name, "a candidate") for name in names]
    if not checked:
        raise InputError("candidates is empty; leave it out to rank every entity")
    return checked


def _options(top_k: int, candidates: Iterable[str] | None, include_known: bool, explain: bool) -> Options:
    if not isinstance(top_k, int | Integral) or top_k < 1:
        raise InputError(f"top_k must be a whole number from 1, not {top_k!r}")
    # No graph has more entities than this, and it fits the request's field.
    return Options(min(int(top_k), 2**31 - 1), _candidates(candidates), bool(include_known), bool(explain))


def _items(row: Sequence[Any], sizes: tuple[int, ...]) -> Sequence[Any]:
    if isinstance(row, str | bytes | dict) or not hasattr(row, "__len__") or len(row) not in sizes:
        raise InputError("expected a row of head, relation, tail")
    return row


def _query(row: Sequence[Any], place: int) -> Query:
    try:
        head, relation, tail, *own = _items(row, (3, 4))
        if (head is None) == (tail is None):
            raise InputError("give either the head or the tail, and leave out the one to rank")
        entity = _name(tail, "tail") if head is None else _name(head, "head")
        return Query(entity, _name(relation, "relation"), head is None, _candidates(*own) if own else None)
    except InputError as error:
        raise InputError(f"queries[{place}]: {error}") from None


def _fact(row: Sequence[str], place: int) -> Fact:
    try:
        head, relation, tail = _items(row, (3,))
        return _name(head, "head"), _name(relation, "relation"), _name(tail, "tail")
    except InputError as error:
        raise InputError(f"facts[{place}]: {error}") from None
