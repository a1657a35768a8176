"""Commands that go through a whole graph."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from tailrank.cli import options
from tailrank.cli.display import notices, print_json, print_table
from tailrank.cli.progress import progress_bar
from tailrank.engine import Ranker
from tailrank.engine.batch.pieces import explanation_column
from tailrank.engine.files.header import Reading
from tailrank.engine.files.writers import check_output, holds_records, write_tables
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.review import audit as auditing
from tailrank.engine.review import discover as discovering
from tailrank.engine.review.findings import Findings
from tailrank.engine.review.report import MOST_ROWS, check_report, report_findings


def _command(kind: str, find: Callable[..., Findings], unit: str, summary: str) -> Callable[..., None]:
    def command(
        model: options.Model,
        graph: options.Graph,
        top: Annotated[int, typer.Option(min=1, help="How many facts to give.")] = 100,
        relation: Annotated[list[str] | None, typer.Option(help="Keep to this relation. Repeatable.")] = None,
        out: Annotated[
            Path | None, typer.Option(metavar="FILE", help="Write a .tsv, .csv, .jsonl or .parquet file.")
        ] = None,
        explain: Annotated[bool, typer.Option("--explain", help="Add a column of evidence.")] = False,
        report: options.Report = None,
        held_out: Annotated[
            Path | None,
            typer.Option(metavar="FILE", help="True facts that the graph lacks, for the report's accuracy."),
        ] = None,
        as_json: options.Json = False,
        device: options.Device = "auto",
        threads: options.Threads = options.ALL_CORES,
        labels: options.Labels = None,
        columns: options.Columns = None,
        encoding: options.Encoding = "utf-8",
    ) -> None:
        if out:
            check_output(out, [*graph, labels, held_out])
        if report:
            check_report(report, [*graph, labels, held_out])
        elif held_out:
            raise typer.BadParameter("--held-out is for the page that --report writes")
        checks = (
            read_facts(held_out, reading=Reading.of(columns, encoding).for_other_files())
            if held_out
            else None
        )
        with Ranker.load(
            model, graph, device, threads, warm=False, labels=labels, columns=columns, encoding=encoding
        ) as ranker:
            with progress_bar() as show:
                explained = top if explain else MOST_ROWS * bool(report)
                findings = find(
                    ranker,
                    top,
                    relation,
                    explained,
                    lambda done, total: show(f"{done:,}/{total:,} {unit}", done, total),
                )
            table = findings.table
            if explain:
                nested = holds_records(out) if out else as_json
                table = table.append_column("explanation", explanation_column(findings.explanations, nested))
            if out:
                write_tables(out, table.schema, [table])
            if as_json:
                print_json(table.to_pylist())
            elif not out:
                print_table(table.column_names, (list(row.values()) for row in table.to_pylist()))
            if report:
                report_findings(report, kind, ranker, findings, checks)
        for written in filter(None, (out, report)):
            notices.print(f"Wrote {written}.")

    command.__name__, command.__doc__ = kind, summary
    return command


discover = _command(
    "discover", discovering.discover, "queries", "List the most likely missing facts of a graph."
)
audit = _command(
    "audit", auditing.audit, "facts", "List the facts that look most wrong, each judged with itself hidden."
)
