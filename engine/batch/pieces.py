"""One piece of a batch: some rows of the query file, and the lines that answer them."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrank.engine.api import RankingApi
from tailrank.engine.arrays import Ints, owners_of
from tailrank.engine.files.header import FACTS
from tailrank.engine.results import Explanation, Rankings

_STEP = pa.struct({"relation": pa.string(), "backward": pa.bool_(), "entity": pa.string()})
_ROLE = pa.struct({"relation": pa.string(), "backward": pa.bool_(), "facts": pa.int64()})
EXPLANATION = pa.struct(
    {
        "paths": pa.list_(
            pa.struct({"weight": pa.float64(), "start": pa.string(), "steps": pa.list_(_STEP)})
        ),
        "contexts": pa.list_(
            pa.struct({"weight": pa.float64(), "entity": pa.string(), "roles": pa.list_(_ROLE)})
        ),
    }
)
_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "head": pa.string(),
        "relation": pa.string(),
        "tail": pa.string(),
        "rank": pa.int64(),
        "score": pa.float32(),
        "error": pa.string(),
        "supported": pa.bool_(),
        "known": pa.bool_(),
        "budget_cut": pa.bool_(),
        "probability": pa.float32(),
    }
)
# Names repeat from line to line, so a column holds each once.
_NAME = pa.dictionary(pa.int32(), pa.string())
_WANTED = ("", "?")
_NO_ANSWER = "every candidate is already a known answer; include known answers to see them"


class Job(NamedTuple):
    """What is asked of every row."""

    top_k: int
    candidates: list[str] | None
    candidate_type: str | None
    include_known: bool
    explain: bool
    nested: bool  # an explanation is a record, not text

    @property
    def schema(self) -> pa.Schema:
        why = pa.field("explanation", EXPLANATION if self.nested else pa.string())
        return _SCHEMA.append(why) if self.explain else _SCHEMA


class Piece(NamedTuple):
    first_row: int
    rows: list[tuple[Any, ...]]  # head, relation, tail, and its own candidates or None
    errors: dict[int, str]  # of the rows that are malformed


def problem_of(head: str, relation: str, tail: str, own: list[str] | None) -> str | None:
    if not relation:
        return "the relation is missing"
    if head in _WANTED and tail in _WANTED:
        return "give the head or the tail"
    if own is not None and not (own and all(own)):
        return "candidates must be a list of one or more names"
    if own is not None and head not in _WANTED and tail not in _WANTED:
        return "a row with both a head and a tail cannot have candidates"
    return None


def explanation_column(explanations: Sequence[Explanation], nested: bool) -> pa.Array:
    if nested:
        each = iter(explanations)
        parts = iter(lambda: list(islice(each, 20)), [])
        return pa.concat_arrays([pa.array(part, EXPLANATION) for part in chain([[]], parts)])
    return pa.array([" | ".join(map(str.strip, each.lines())) for each in explanations], pa.string())


def answer_piece(ranker: RankingApi, job: Job, piece: Piece) -> pa.Table:
    errors = dict(piece.errors)
    asked: dict[int, tuple[Any, ...]] = {}
    stated: dict[int, tuple[Any, ...]] = {}
    for place, (head, relation, tail, own) in enumerate(piece.rows):
        if place in errors:
            continue
        if head in _WANTED or tail in _WANTED:
            ends = (None, relation, tail) if head in _WANTED else (head, relation, None)
            asked[place] = (*ends, own) if own else ends
        else:
            stated[place] = (head, relation, None, [tail])

    parts = []
    scoring = job._replace(candidates=None, candidate_type=None, include_known=True)
    for group, (top_k, listed, kind, with_known, explain, _) in ((asked, job), (stated, scoring)):
        if not group:
            continue
        rankings = ranker.rank_batch(
            group.values(), top_k, listed, with_known, explain, True, candidate_type=kind
        )
        places = np.array(list(group), np.int64)
        for query in np.flatnonzero(np.diff(rankings.offsets) == 0).tolist():
            errors[places.item(query)] = rankings.errors.get(
                query, _NO_ANSWER + f", or none has the type {kind!r}" * bool(kind)
            )
        lines = _answer_lines(list(group.values()), places + piece.first_row, rankings)
        if explain:
            lines = lines.append_column("explanation", explanation_column(rankings.explanations, job.nested))
        parts.append(lines if group is asked else lines.drop_columns("rank"))
    if errors:
        cells = {
            name: pa.array([piece.rows[place][column] for place in errors], _NAME)
            for column, name in enumerate(FACTS.columns)
        }
        rows = [place + piece.first_row for place in errors]
        parts.append(pa.table({"row": rows, **cells, "error": list(errors.values())}))
    schema = pa.schema(
        field.with_type(_NAME) if field.name in FACTS.columns else field for field in job.schema
    )
    table = pa.concat_tables([schema.empty_table(), *parts], promote_options="default")
    return table.sort_by("row") if errors or len(parts) > 1 else table


def _answer_lines(queries: list[tuple[Any, ...]], rows: Ints, rankings: Rankings) -> pa.Table:
    """The end that a query leaves as None takes its answers."""
    owners, (names, places) = owners_of(rankings.offsets), rankings.distinct_names()
    cells = {}
    for column, name in enumerate(FACTS.columns):
        given = [query[column] for query in queries]
        wanted = np.array([cell is None for cell in given])
        coded = pa.array(given + names if wanted.any() else given, _NAME)
        cells[name] = coded.take(np.where(wanted[owners], len(given) + places, owners))
    return pa.table(
        {
            "row": rows[owners],
            **cells,
            "rank": np.arange(len(owners)) - rankings.offsets[owners] + 1,
            "score": rankings.scores,
            "supported": rankings.supported,
            "known": rankings.known,
            "budget_cut": rankings.budget_cut[owners],
            "probability": rankings.probabilities,
        }
    )
