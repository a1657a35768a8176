"""Commands that answer queries."""

import ipaddress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tailrank.cli import options
from tailrank.cli.display import notices, print_json, print_ranking
from tailrank.cli.signals import stop_requests
from tailrank.engine import Ranker, UnknownNameError
from tailrank.engine.api import DEFAULT_TOP_K
from tailrank.engine.batch import rank_file
from tailrank.engine.files.columns import read_names
from tailrank.engine.files.writers import check_output
from tailrank.engine.ranking.ranker import DEFAULT_CACHE_MB


def _read_candidates(path: Path | None, ranker: Ranker) -> list[str] | None:
    if path is None:
        return None
    names = read_names(path)
    for name, line in names.items():
        if name not in ranker.graph.entities.numbers:
            raise UnknownNameError(f"{path}, line {line}: {ranker.graph.entities.unknown(name)}")
    return list(names)


def rank(
    model: options.Model,
    graph: options.Graph,
    relation: Annotated[str, typer.Option()],
    head: Annotated[str | None, typer.Option(help="Rank the tails of this head.")] = None,
    tail: Annotated[str | None, typer.Option(help="Rank the heads of this tail.")] = None,
    top_k: options.TopK = DEFAULT_TOP_K,
    candidates: options.Candidates = None,
    include_known: options.IncludeKnown = False,
    explain: Annotated[bool, typer.Option("--explain", help="Show the evidence for each answer.")] = False,
    as_json: options.Json = False,
    device: options.Device = "auto",
) -> None:
    """Rank the answers to one query."""
    if (head is None) == (tail is None):
        raise typer.BadParameter("give one of --head and --tail")
    ranker = Ranker.load(model, graph, device, warm=False)
    listed = _read_candidates(candidates, ranker)
    ask = ranker.rank_heads if head is None else ranker.rank_tails
    ranking = ask(head or tail or "", relation, top_k, listed, include_known, explain)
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
    include_known: options.IncludeKnown = False,
    device: options.Device = "auto",
    threads: options.Threads = options.ALL_CORES,
    cache_mb: options.CacheMb = DEFAULT_CACHE_MB,
) -> None:
    """Answer a file of queries, in order. A row that cannot be answered gets a line with its error."""
    check_output(out, [graph, queries, candidates])
    ranker = Ranker.load(model, graph, device, threads, cache_mb=cache_mb, warm=False)
    listed = _read_candidates(candidates, ranker)
    with ranker, notices.status("Ranking") as status:
        tally = rank_file(
            ranker,
            queries,
            out,
            top_k,
            listed,
            include_known,
            lambda now: status.update(f"{now.rows:,} rows"),
        )
    print(f"Wrote {out}: {tally.rows - tally.errors:,} of {tally.rows:,} rows answered.")
    if tally.errors:
        notices.print(f"warning: {tally.errors:,} rows have no answer; the error column says why.")


def serve(
    model: options.Model,
    graph: options.Graph,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 50051,
    device: options.Device = "auto",
    threads: options.Threads = options.ALL_CORES,
    cache_mb: options.CacheMb = DEFAULT_CACHE_MB,
) -> None:
    """Answer queries over gRPC until Ctrl-C or SIGTERM."""
    from tailrank.engine.service.server import Server

    ranker = Ranker.load(model, graph, device, threads, cache_mb=cache_mb)
    with ranker, stop_requests() as stop, Server(ranker, host, port) as server:
        about = ranker.describe()
        print(
            f"Serving {about.facts:,} facts ({about.device}) on {server.address}",
            flush=True,
        )
        if not _is_loopback(host):
            notices.print(
                "warning: there is no TLS or authentication; whoever reaches this port can read the graph."
            )
        # A signal that lands on one of gRPC's threads is handled only when this one wakes.
        while not stop.wait(0.2):
            pass


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
