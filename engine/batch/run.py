"""Streams a file of queries to a file of answers, in input order. Run again, it resumes where it stopped."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrank.engine.api import DEFAULT_TOP_K, RankingApi
from tailrank.engine.batch.journal import journal_for
from tailrank.engine.batch.pieces import Job, Piece, answer_piece, problem_of
from tailrank.engine.errors import InputError
from tailrank.engine.files.columns import read_columns
from tailrank.engine.files.header import FACTS, Reading
from tailrank.engine.files.rows import FilePath
from tailrank.engine.files.writers import check_output, holds_records, write_tables
from tailrank.engine.ranking.ranker import Ranker

_ANSWERS_AT_ONCE = 20_480


@dataclass
class Tally:
    rows: int = 0
    errors: int = 0
    resumed: int = 0  # rows that an earlier run had answered


def rank_file(
    ranker: RankingApi,
    queries: FilePath,
    out: FilePath,
    top_k: int = DEFAULT_TOP_K,
    candidates: list[str] | None = None,
    include_known: bool = False,
    report: Callable[[Tally], None] = lambda tally: None,
    *,
    explain: bool = False,
    candidate_type: str | None = None,
    scheduler: str | None = None,
    reading: Reading = Reading(),  # noqa: B008
) -> Tally:
    """Write a line for each answer, and a line with an error for each row that has no answer.

    rank_file(Ranker.load("model", "facts.tsv"), "queries.tsv", "answers.parquet")
    """
    check_output(out, [queries])
    # An empty batch checks the options, which would otherwise fail only after the first rows.
    ranker.rank_batch([], top_k, candidates, candidate_type=candidate_type)
    job = Job(
        top_k, candidates and list(candidates), candidate_type, include_known, explain, holds_records(out)
    )
    tally, about = Tally(), ranker.describe()
    started: deque[tuple[int, Path | None, Callable[[], pa.Table]]] = deque()
    with (
        journal_for(out, f"{about.fingerprint} {job}") as journal,
        _workers(scheduler, ranker, job) as (start, ahead),
    ):

        def finish() -> pa.Table:
            rows, place, wait = started.popleft()
            table = wait()
            # If the facts have changed meanwhile, these answers are not those that its place stands for.
            if place and ranker.describe() == about:
                journal.write(place, table)
            tally.rows += rows
            tally.resumed += 0 if place else rows
            tally.errors += len(table) - table["error"].null_count
            report(tally)
            return table

        def tables() -> Iterator[pa.Table]:
            for piece in _pieces(queries, reading, max(1, _ANSWERS_AT_ONCE // int(top_k))):
                kept = journal.read(place := journal.place_of(piece))
                started.append(
                    (len(piece.rows), place, start(piece))
                    if kept is None
                    else (len(piece.rows), None, kept.combine_chunks)
                )
                while len(started) >= ahead():
                    yield finish()
            while started:
                yield finish()
            if not tally.rows:
                raise InputError(f"{queries} holds no queries")

        write_tables(out, job.schema, tables(), journal.scratch)
    return tally


@contextmanager
def _one_ahead(ranker: RankingApi, job: Job) -> Iterator[Any]:
    """Ranks the next piece while the last is written."""
    ranking = ThreadPoolExecutor(1)
    try:
        yield lambda piece: ranking.submit(answer_piece, ranker, job, piece).result, lambda: 2
    finally:
        ranking.shutdown(cancel_futures=True)


def _workers(scheduler: str | None, ranker: RankingApi, job: Job) -> AbstractContextManager[Any]:
    if scheduler is None:
        if isinstance(ranker, Ranker) and ranker.settings.threads > 1:
            return _one_ahead(ranker, job)
        return nullcontext((lambda piece: partial(answer_piece, ranker, job, piece), lambda: 1))
    if not isinstance(ranker, Ranker):
        raise InputError("a cluster is sent the model and the graph, so it needs a Ranker and not a Client")
    from tailrank.engine.batch.cluster import cluster_at

    return cluster_at(scheduler, ranker, job)


def _pieces(queries: FilePath, reading: Reading, size: int) -> Iterator[Piece]:
    first_row = 1
    for block in read_columns(queries, FACTS, reading):
        for start in range(0, len(block.cells), size):
            cells = block.cells.slice(start, size).to_pydict()
            rows = list(
                zip(
                    *(cells[name] for name in FACTS.columns),
                    cells.get("candidates", repeat(None)),
                    strict=False,
                )
            )
            problems = (
                (place, block.problems.get(start + place) or problem_of(*row))
                for place, row in enumerate(rows)
            )
            yield Piece(
                first_row,
                rows,
                {place: f"{block.place(start + place)}: {problem}" for place, problem in problems if problem},
            )
            first_row += len(rows)
