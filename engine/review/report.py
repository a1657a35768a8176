"""One self-contained page for a person to review.

Names reach it only as data, which its script sets as text.
"""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pyarrow as pa

from tailrank.engine.errors import InputError
from tailrank.engine.evaluation import Evaluation, evaluate
from tailrank.engine.files.atomic import replacing
from tailrank.engine.files.rows import FilePath
from tailrank.engine.files.writers import check_apart
from tailrank.engine.graph.facts import Facts
from tailrank.engine.graph.served import ServedGraph
from tailrank.engine.graph.splitting import spare_facts
from tailrank.engine.ranking.probability import MISSING_SHARE
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.review.findings import Findings, explain_fact

MOST_ROWS = 2000
_CHECKED_FACTS = 1000

_ABOUT = {
    "discover": (
        "Likely missing facts",
        "Facts that the graph lacks, strongest first. A "
        "probability holds if its head and its tail are each missing a fact of that relation.",
    ),
    "audit": (
        "Doubtful facts",
        "Facts of the graph, weakest first. Each was judged on the graph without it. A fact with "
        "no path may be wrong, or only lack evidence.",
    ),
    "evaluate": (
        "Held-out facts",
        "The rank of each held-out fact among the answers for its tail, and for its head.",
    ),
}


def check_report(path: FilePath, inputs: list[FilePath | None]) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm") or Path(path).is_dir():
        raise InputError(f"{path}: name a report file that ends in .html")
    check_apart(path, inputs)


def _self_check(ranker: Ranker) -> Evaluation | None:
    """Hide some of the graph's own facts, and ask for a sample of them."""
    graph, random = ranker.graph, np.random.default_rng(0)
    facts = graph.facts()
    hidden = spare_facts(facts.triples, len(facts.keys), round(MISSING_SHARE * len(facts.triples)), random)
    if not len(hidden):
        return None
    rest, asked, others = (
        Facts.from_numbers(triples, facts.entities.texts, facts.keys, facts.relations.texts)
        for triples in (
            np.delete(facts.triples, hidden, axis=0),
            facts.triples[hidden[:_CHECKED_FACTS]],
            facts.triples[hidden],
        )
    )
    thinner = ServedGraph.of(rest, graph.relations.texts, graph.annotations, quiet=True)
    with Ranker(ranker.snapshot.bundle, thinner, ranker.settings._replace(warm=False)) as checker:
        return evaluate(checker, [asked], [others])


def report_findings(
    path: FilePath, kind: str, ranker: Ranker, findings: Findings, held_out: Facts | None
) -> None:
    """Accuracy is measured on `held_out` or, failing that, on facts hidden from the graph."""
    basis = "Measured on the held-out facts that were given."
    if held_out is None:
        basis = (
            "Measured by hiding some of this graph's own facts and asking for them. If the model was "
            "trained on this graph it has seen them, so these figures are on the high side."
        )
    evaluation = _self_check(ranker) if held_out is None else evaluate(ranker, [held_out])
    _write(path, kind, ranker, findings.table, findings.explanations, evaluation, basis)


def report_evaluation(path: FilePath, ranker: Ranker, evaluation: Evaluation) -> None:
    count, snapshot = len(evaluation.facts.triples), ranker.snapshot
    table, order = evaluation.table(), np.random.default_rng(0).permutation(count)
    shown = table.take(order).select(["head", "relation", "tail"])
    for name, start in (("tail rank", 0), ("head rank", count)):
        shown = shown.append_column(name, table["rank"].take(order + start))
    triples = snapshot.graph.number(evaluation.facts)[order[:MOST_ROWS]]
    explanations = [
        explain_fact(snapshot.graph, snapshot.answerer, fact) if fact.min() >= 0 else None for fact in triples
    ]
    _write(path, "evaluate", ranker, shown, explanations, evaluation, f"Protocol {evaluation.protocol}.")


def _write(
    path: FilePath,
    kind: str,
    ranker: Ranker,
    table: pa.Table,
    explanations: list[Any],
    evaluation: Evaluation | None,
    basis: str,
) -> None:
    about, (title, lead) = ranker.describe(), _ABOUT[kind]
    columns = [name for name in table.column_names if name != "supported" and not name.endswith("_id")]
    data = {
        "title": title,
        "lead": lead,
        "source": f"Model {about.model_id} on {about.facts:,} facts among {about.entities:,} entities.",
        "total": len(table),
        "columns": columns,
        "rows": [list(row.values()) for row in table.slice(0, MOST_ROWS).select(columns).to_pylist()],
        "explanations": explanations,
        "accuracy": evaluation and evaluation.summary(),
        "basis": basis if evaluation else "Not measured: no fact can be hidden without losing an entity.",
    }
    page, style, script = (
        files(__package__).joinpath(f"report.{part}").read_text("utf-8") for part in ("html", "css", "js")
    )
    text = Template(page).substitute(
        title=title,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, the data cannot end its element.
        data=json.dumps(data).replace("<", "\\u003c"),
    )
    with replacing(path) as partial:
        partial.write_bytes(text.encode())
