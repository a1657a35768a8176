"""Results for people, and as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tailrank.engine.evaluation import PROTOCOLS
from tailrank.engine.results import Ranking, printable

# Messages about the work go to standard error, so that standard output holds only results.
notices = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def print_table(headings: list[str], rows: Iterable[Sequence[object]]) -> None:
    """Text is set left and may wrap; numbers are set right."""
    table, cells = Table(box=None, pad_edge=False), list(rows)
    for column, heading in enumerate(headings):
        if all(isinstance(row[column], str) for row in cells):
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    for row in cells:
        table.add_row(
            *(Text(f"{cell:.3f}" if isinstance(cell, float) else printable(str(cell))) for cell in row)
        )
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_ranking(ranking: Ranking) -> None:
    print(ranking)
    if not ranking.candidates:
        notices.print(
            "No candidate is left. If the graph already holds them all, --include-known shows them."
        )
    if ranking.budget_cut:
        notices.print("The search spent its budget, so only the likeliest paths were walked.")


def print_evaluation(summary: dict[str, Any], by_relation: bool) -> None:
    print(f"Protocol {summary['protocol']}: {PROTOCOLS[summary['protocol']]}.")
    metrics = ["queries", "mrr", "hits@1", "hits@3", "hits@10", "reached"]
    groups = [("all", summary), *((f"{end}s", each) for end, each in summary["by_direction"].items())]
    groups += summary["by_relation"].items() if by_relation else []
    print_table(["", *metrics], ([name, *(each[metric] for metric in metrics)] for name, each in groups))
    if calibration := summary["calibration"]:
        first, ten = calibration["top1"]["ece"], calibration["top10"]["ece"]
        print(f"Expected calibration error: {first:.3f} for best answers, {ten:.3f} for the best ten.")


def print_calibration(summary: dict[str, Any]) -> None:
    print(
        f"Fitted on {summary['fitted_on']:,} facts, and measured on "
        f"{summary['measured_on']:,} ({summary['method']})."
    )
    metrics = ["accuracy", "ece", "brier"]
    print_table(
        ["", *metrics],
        ([name, *(summary[name][metric] for metric in metrics)] for name in ("before", "after")),
    )


def print_summary(summary: dict[str, Any]) -> None:
    for key, count in summary.items():
        if isinstance(count, int):
            print(f"{key.replace('_', ' '):23}{count:12,}")
    print()
    print_table(["hub", "facts"], (list(hub.values()) for hub in summary["hubs"]))
    for kind, heading in (("duplicate", "repeats"), ("inverse", "is the inverse of"), ("symmetric", "")):
        if twins := summary[f"{kind}_relations"]:
            print()
            columns = [f"{kind} relation", *[heading] * bool(heading), "share of its facts"]
            print_table(
                columns,
                ([each["relation"], *[each["other"]] * bool(heading), each["share"]] for each in twins),
            )
    if unknown := summary.get("unknown_relations"):
        print()
        print_table(["relation that the model does not know", "facts"], unknown.items())
    elif unknown is not None:
        print("\nThe model knows every relation.")


def warn_about_queries(summary: dict[str, Any]) -> None:
    if count := summary["unknown_queries"]:
        names = ", ".join(map(repr, summary["unknown_names"][:3]))
        notices.print(f"warning: {count} queries have unknown names (such as {names}), and count as misses.")
    if count := summary["leaked_queries"]:
        notices.print(
            f"warning: {count} queries are facts of the graph. They are leaks: hold them out of it."
        )
