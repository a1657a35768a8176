"""Streams a file of queries to a file of answers, in input order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrank.engine.api import DEFAULT_TOP_K, RankingApi
from tailrank.engine.arrays import owners_of
from tailrank.engine.errors import InputError
from tailrank.engine.files.columns import FACT_COLUMNS, Block, read_columns
from tailrank.engine.files.rows import FilePath
from tailrank.engine.files.writers import check_output, write_tables
from tailrank.engine.results import Rankings

SCHEMA = pa.schema(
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
    }
)
_WANTED = ("", "?")
_ANSWERS_AT_ONCE = 100_000
_NO_ANSWER = "every candidate is already a known answer; include known answers to see them"


@dataclass
class Tally:
    rows: int = 0
    errors: int = 0


def rank_file(
    ranker: RankingApi,
    queries: FilePath,
    out: FilePath,
    top_k: int = DEFAULT_TOP_K,
    candidates: list[str] | None = None,
    include_known: bool = False,
    report: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    """Write a line for each answer, and a line with an error for each row that has no answer.

    rank_file(Ranker.load("model", "facts.tsv"), "queries.tsv", "answers.parquet")
    """
    check_output(out, [queries])
    # An empty batch checks the options, which would otherwise fail only after the first rows.
    ranker.rank_batch([], top_k, candidates)
    tally = Tally()

    def tables() -> Iterator[pa.Table]:
        step = max(1, _ANSWERS_AT_ONCE // top_k)
        for block in read_columns(queries):
            for start in range(0, len(block.cells), step):
                table = _answer(ranker, block, start, step, tally.rows + 1, top_k, candidates, include_known)
                tally.rows += len(block.numbers[start : start + step])
                tally.errors += len(table) - table["error"].null_count
                report(tally)
                yield table
        if not tally.rows:
            raise InputError(f"{queries} holds no queries")

    write_tables(out, SCHEMA, tables())
    return tally


def _problem(head: str, relation: str, tail: str, own: list[str] | None) -> str | None:
    if not relation:
        return "the relation is missing"
    if head in _WANTED and tail in _WANTED:
        return "give the head or the tail"
    if own is not None and not (own and all(own)):
        return "candidates must be a list of one or more names"
    if own is not None and head not in _WANTED and tail not in _WANTED:
        return "a row with both a head and a tail cannot have candidates"
    return None


def _answer(
    ranker: RankingApi,
    block: Block,
    start: int,
    count: int,
    first_row: int,
    top_k: int,
    candidates: list[str] | None,
    include_known: bool,
) -> pa.Table:
    cells = block.cells.slice(start, count)
    own_lists = cells["candidates"].to_pylist() if "candidates" in cells.column_names else [None] * len(cells)
    errors: dict[int, str] = {}
    asked: dict[int, tuple[Any, ...]] = {}
    stated: dict[int, tuple[Any, ...]] = {}
    rows = zip(*(cells[name].to_pylist() for name in FACT_COLUMNS), own_lists, strict=True)
    for place, (head, relation, tail, own) in enumerate(rows):
        if problem := block.problems.get(start + place) or _problem(head, relation, tail, own):
            errors[place] = f"{block.place(start + place)}: {problem}"
        elif head in _WANTED:
            asked[place] = (None, relation, tail, own)
        elif tail in _WANTED:
            asked[place] = (head, relation, None, own)
        else:
            stated[place] = (head, relation, None, [tail])

    parts = []
    for group, listed, with_known in ((asked, candidates, include_known), (stated, None, True)):
        if not group:
            continue
        rankings = ranker.rank_batch(group.values(), top_k, listed, with_known, keep_going=True)
        places = np.array(list(group), np.int64)
        for query in np.flatnonzero(np.diff(rankings.offsets) == 0).tolist():
            errors[places.item(query)] = rankings.errors.get(query, _NO_ANSWER)
        parts.append(_answer_lines(cells.take(places), places + first_row, rankings, ranked=group is asked))
    failed = np.array(list(errors), np.int64)
    columns = {"row": failed + first_row, "error": pa.array(errors.values(), pa.string())}
    parts.append(pa.table({**columns, **{name: cells[name].take(failed) for name in FACT_COLUMNS}}))
    return pa.concat_tables([SCHEMA.empty_table(), *parts], promote_options="default").sort_by("row")


def _answer_lines(cells: pa.Table, rows: np.ndarray[Any, Any], rankings: Rankings, ranked: bool) -> pa.Table:
    queries = owners_of(rankings.offsets)
    distinct, places = np.unique(rankings.entities, return_inverse=True)
    answers = pa.array([rankings.names[entity] for entity in distinct.tolist()], pa.string()).take(places)
    given = {name: cells[name].take(queries) for name in FACT_COLUMNS}
    for end in ("head", "tail"):
        given[end] = pc.if_else(pc.is_in(given[end], pa.array(_WANTED)), answers, given[end])
    ranks = np.arange(len(queries)) - rankings.offsets[queries] + 1
    return pa.table(
        {
            "row": rows[queries],
            **given,
            "rank": ranks if ranked else pa.nulls(len(ranks), pa.int64()),
            "score": rankings.scores,
            "supported": rankings.supported,
            "known": rankings.known,
            "budget_cut": rankings.budget_cut[queries],
        }
    )
