"""Arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

ALL_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_FILES = "Reading files"

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder made by `tailrank train`.")]
FactsFiles = Annotated[list[Path], typer.Argument(metavar="FACTS...", help="Files of head, relation, tail.")]
Graph = Annotated[
    list[Path],
    typer.Option(metavar="FACTS", help="The facts to reason over; its entities may be new. Repeatable."),
]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="HEAD,RELATION,TAIL",
        help="The headings or positions of the facts' columns.",
        rich_help_panel=_FILES,
    ),
]
Encoding = Annotated[
    str, typer.Option(help="Of text files, such as cp1252 or utf-16.", rich_help_panel=_FILES)
]
Labels = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Rows of id and name; names are then shown and accepted.", rich_help_panel=_FILES
    ),
]
Types = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Rows of id and type.", rich_help_panel=_FILES)
]
CandidateType = Annotated[
    str | None, typer.Option("--type", help="Rank only entities of this type, from --types.")
]
Explain = Annotated[bool, typer.Option("--explain", help="Give the evidence for each answer.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1)]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page to review.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes CUDA when it works.")]
Threads = Annotated[int, typer.Option(min=1, help="CPU threads that share the work.")]
CacheMb = Annotated[int, typer.Option(min=1, help="Memory for encoded paths and contexts.")]
TopK = Annotated[int, typer.Option(min=1, help="Answers to give for a query.")]
Candidates = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Rank only these entities, one a line.")
]
IncludeKnown = Annotated[
    bool, typer.Option("--include-known", help="Also rank answers that the graph holds.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
