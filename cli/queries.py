"""Commands that answer queries."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tailrank.cli import options
from tailrank.cli.display import notices, print_json, print_ranking
from tailrank.engine import Ranker, UnknownNameError
from tailrank.engine.api import DEFAULT_TOP_K
from tailrank.engine.batch import rank_file
from tailrank.engine.files.contents import read_names
from tailrank.engine.files.header import Reading
from tailrank.engine.files.writers import check_output
from tailrank.engine.ranking.ranker import DEFAULT_CACHE_MB


def _read_candidates(path: Path | None, ranker: Ranker, encoding: str) -> list[str] | None:
    if path is None:
        return None
    names = read_names(path, encoding)
    for name, line in names.items():
        if name not in ranker.graph.entities.numbers:
            raise UnknownNameError(f"{path}, line {line}: {ranker.graph.unknown(name)}")
    return list(names)


def rank(
    model: options.Model,
    graph: options.Graph,
    relation: Annotated[str, typer.Option()],
    head: Annotated[str | None, typer.Option(help="Rank the tails of this head.")] = None,
    tail: Annotated[str | None, typer.Option(help="Rank the heads of this tail.")] = None,
    top_k: options.TopK = DEFAULT_TOP_K,
    candidates: options.Candidates = None,
    candidate_type: options.CandidateType = None,
    include_known: options.IncludeKnown = False,
    explain: options.Explain = False,
    as_json: options.Json = False,
    device: options.Device = "auto",
    labels: options.Labels = None,
    types: options.Types = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Rank the answers to one query."""
    if (head is None) == (tail is None):
        raise typer.BadParameter("give one of --head and --tail")
    ranker = Ranker.load(
        model, graph, device, warm=False, labels=labels, types=types, columns=columns, encoding=encoding
    )
    listed = _read_candidates(candidates, ranker, encoding)
    ask = ranker.rank_heads if head is None else ranker.rank_tails
    ranking = ask(
        head or tail or "", relation, top_k, listed, include_known, explain, candidate_type=candidate_type
    )
    if as_json:
        print_json({"head": head, "relation": relation, "tail": tail, **asdict(ranking)})
    else:
        print_ranking(ranking)


def batch(
    model: options.Model,
    graph: options.Graph,
    queries: Annotated[
        Path,
        typer.Option(metavar="FILE", help="Rows of head, relation, tail, with the wanted cell empty or ?."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .tsv, .csv, .jsonl or .parquet.")],
    top_k: options.TopK = DEFAULT_TOP_K,
    candidates: options.Candidates = None,
    candidate_type: options.CandidateType = None,
    include_known: options.IncludeKnown = False,
    explain: options.Explain = False,
    device: options.Device = "auto",
    threads: options.Threads = options.ALL_CORES,
    cache_mb: options.CacheMb = DEFAULT_CACHE_MB,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    labels: options.Labels = None,
    types: options.Types = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Answer a file of queries, in order. A row that cannot be answered gets a line with its error.

    If it is interrupted, the same command resumes where it stopped.
    """
    check_output(out, [*graph, queries, candidates, labels, types])
    ranker = Ranker.load(
        model,
        graph,
        device,
        threads,
        cache_mb=cache_mb,
        warm=False,
        labels=labels,
        types=types,
        columns=columns,
        encoding=encoding,
    )
    listed = _read_candidates(candidates, ranker, encoding)
    with ranker, notices.status("Ranking") as status:
        tally = rank_file(
            ranker,
            queries,
            out,
            top_k,
            listed,
            include_known,
            lambda now: status.update(f"{now.rows:,} rows"),
            explain=explain,
            candidate_type=candidate_type,
            scheduler=scheduler,
            reading=Reading.of(columns, encoding).for_other_files(),
        )
    if tally.resumed:
        notices.print(f"Resumed: an earlier run had answered {tally.resumed:,} rows.")
    print(f"Wrote {out}: {tally.rows - tally.errors:,} of {tally.rows:,} rows answered.")
    if tally.errors:
        notices.print(f"warning: {tally.errors:,} rows have no answer; the error column says why.")
