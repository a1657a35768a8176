"""Results for people, and as JSON."""

import json
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tailrank.engine.evaluation import PROTOCOLS
from tailrank.engine.results import Candidate, Ranking

# Messages about the work go to standard error, so that standard output holds only results.
notices = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """A name may hold control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def print_candidates(candidates: list[Candidate]) -> None:
    names = [printable(candidate.entity) for candidate in candidates]
    width = min(max(map(len, names), default=0), 60)
    for place, (name, candidate) in enumerate(zip(names, candidates, strict=True), 1):
        notes = ["known"] * candidate.known + ["no path"] * (not candidate.supported)
        print(f"{place:3}. {name:{width}} {candidate.score:8.3f}  {', '.join(notes)}".rstrip())
        if why := candidate.explanation:
            for path in why.paths:
                print(f"     {path.weight:4.0%} path     {printable(str(path))}")
            if not why.paths:
                print("          no path reaches it, so it was scored on context alone")
            for context in why.contexts:
                print(f"     {context.weight:4.0%} context  {printable(str(context))}")


def print_ranking(ranking: Ranking) -> None:
    print_candidates(ranking.candidates)
    if not ranking.candidates:
        notices.print("Every candidate is already a known answer; --include-known shows them.")
    if ranking.budget_cut:
        notices.print("The search spent its budget, so only the likeliest paths were walked.")


def print_evaluation(summary: dict[str, Any], by_relation: bool) -> None:
    print(f"Protocol {summary['protocol']}: {PROTOCOLS[summary['protocol']]}.")
    metrics = ["mrr", "hits@1", "hits@3", "hits@10", "reached"]
    table = Table(box=None, pad_edge=False)
    table.add_column(overflow="fold")
    for heading in ["queries", *metrics]:
        table.add_column(heading, justify="right", no_wrap=True)
    groups = [("all", summary), *((f"{end}s", each) for end, each in summary["by_direction"].items())]
    for name, each in groups + list(summary["by_relation"].items() if by_relation else []):
        table.add_row(
            Text(printable(name)), str(each["queries"]), *(f"{each[metric]:.3f}" for metric in metrics)
        )
    Console().print(table)


def warn_about_queries(summary: dict[str, Any]) -> None:
    if count := summary["unknown_queries"]:
        names = ", ".join(map(repr, summary["unknown_names"][:3]))
        notices.print(f"warning: {count} queries have unknown names (such as {names}), and count as misses.")
    if count := summary["leaked_queries"]:
        notices.print(
            f"warning: {count} queries are facts of the graph. They are leaks: hold them out of it."
        )
