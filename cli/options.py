"""Arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

ALL_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder made by `tailrank train`.")]
FactsFile = Annotated[Path, typer.Argument(metavar="FACTS", help="A file of head, relation, tail.")]
Graph = Annotated[
    Path, typer.Option(metavar="FACTS", help="The facts to reason over; its entities may be new.")
]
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
