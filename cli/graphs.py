"""Commands that look at facts, and write them."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tailrank.cli import options
from tailrank.cli.display import notices, print_json, print_summary, print_table
from tailrank.engine.bundle import Bundle
from tailrank.engine.files.atomic import check_new_folder, replacing
from tailrank.engine.files.contents import read_labels
from tailrank.engine.files.header import Reading
from tailrank.engine.files.writers import check_output, first_changed_name, write_facts
from tailrank.engine.graph.facts import read_facts, read_labelled_facts
from tailrank.engine.graph.splitting import split_by_entities, split_by_facts
from tailrank.engine.graph.state import read_state
from tailrank.engine.graph.summary import summarise


def inspect(
    facts: options.FactsFiles,
    model: Annotated[
        Path | None,
        typer.Option("--model", metavar="MODEL", help="List the relations that it does not know."),
    ] = None,
    as_json: options.Json = False,
    labels: options.Labels = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Show a graph's size, degrees and hubs, and the relations that repeat or reverse others."""
    known = set(Bundle(model).manifest.relations) if model else None
    summary = summarise(
        read_facts(facts, reading=Reading.of(columns, encoding)), read_labels(labels, encoding), known
    )
    (print_json if as_json else print_summary)(summary)


def split(
    facts: options.FactsFiles,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the parts.")],
    by: Annotated[
        Literal["facts", "entities"],
        typer.Option(help="entities tests on a graph whose entities are all new."),
    ] = "facts",
    valid: Annotated[float, typer.Option(help="The share of facts that chooses the model.")] = 0.1,
    test: Annotated[float, typer.Option(help="The share of facts to measure it on.")] = 0.1,
    seed: options.Seed = 0,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Hold facts out of a graph, to measure a model on."""
    check_new_folder(out)
    whole = read_facts(facts, reading=Reading.of(columns, encoding))
    parts = (split_by_facts if by == "facts" else split_by_entities)(whole, valid, test, seed)
    suffix = ".tsv"
    if (name := first_changed_name(whole.table())) is not None:
        notices.print(f"TSV cannot keep the name {name!r} exactly, so the parts are JSON Lines.")
        suffix = ".jsonl"
    files = {f"{part}{suffix}": triples for part, triples in parts.items() if len(triples)}
    with replacing(out) as partial:
        partial.mkdir()
        for file, triples in files.items():
            write_facts(partial / file, whole.table(triples))
        check_new_folder(out)
    print_table(["file", "facts"], ((str(out / file), len(triples)) for file, triples in files.items()))
    if left_out := len(whole.triples) - sum(map(len, files.values())):
        print(
            f"{left_out:,} facts are in no part: they link the two sides, "
            "or have a relation that training lacks."
        )


def dump(
    graph: Annotated[
        list[Path], typer.Option(metavar="FACTS", help="The facts that the server was started on.")
    ],
    state: Annotated[Path, typer.Option(metavar="DIR", help="Its state folder. The server may be running.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .tsv, .csv, .jsonl or .parquet.")],
    labels: options.Labels = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Write a server's current facts to a file."""
    check_output(out, graph)
    facts, revision = read_state(
        state, read_labelled_facts(graph, Reading.of(columns, encoding), read_labels(labels, encoding))
    )
    write_facts(out, facts.table())
    print(f"Wrote {out}: {len(facts.triples):,} facts, at revision {revision}.")
