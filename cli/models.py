"""Commands that look at facts, and make and measure models."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from tailrank.cli import options
from tailrank.cli.display import notices, print_evaluation, print_json, warn_about_queries
from tailrank.cli.progress import training_progress
from tailrank.cli.signals import stop_requests
from tailrank.engine import InputError, Ranker, evaluation
from tailrank.engine.files.writers import check_output, write_tables
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.graph.summary import summarise
from tailrank.engine.runtime.sessions import onnxruntime


def inspect(facts: options.FactsFile, as_json: options.Json = False) -> None:
    """Count a file's facts, entities, relations, duplicates and self-loops."""
    summary = summarise(read_facts(facts))
    if as_json:
        print_json(summary)
    else:
        for key, count in summary.items():
            print(f"{key.replace('_', ' '):14}{count:12,}")


def train(
    facts: options.FactsFile,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to make.")],
    valid: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Facts to choose the model on; otherwise some are held out."),
    ] = None,
    preset: Literal["default", "fast", "paper"] = "default",
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    max_minutes: Annotated[
        float, typer.Option(help="Stop training after this long, and export the best model.")
    ] = 30,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a model that is already there.")
    ] = False,
    paths: Annotated[bool, typer.Option(help="Turn off for the paper's ablation.")] = True,
    context: Annotated[bool, typer.Option(help="Turn off for the paper's ablation.")] = True,
    device: options.Device = "auto",
    threads: options.Threads = options.ALL_CORES,
) -> None:
    """Train a model and export it. Ctrl-C stops early and keeps the best model so far."""
    if math.isnan(max_minutes) or max_minutes <= 0:
        raise InputError(f"--max-minutes must be above 0, not {max_minutes}")
    onnxruntime()  # the export will need it
    from tailrank.export.folder import check_destination, save_model
    from tailrank.training import loop
    from tailrank.training.presets import choose_preset

    check_destination(out, overwrite)
    training, validation = read_facts(facts), read_facts(valid) if valid else None
    with stop_requests() as stop:
        with training_progress() as report:
            trained = loop.train(
                training,
                choose_preset(preset, paths, context),
                validation,
                seed=seed,
                max_seconds=60 * max_minutes,
                device=device,
                threads=threads,
                stop=stop,
                report=report,
            )
        notices.print(
            f"Trained {trained.steps} steps in {trained.seconds:.0f} s ({trained.ended}). Exporting."
        )
        save_model(trained, training, preset, out, overwrite)
    print(f"Saved {out}, with a validation MRR of {trained.mrr:.3f}.")


def export(model: options.Model) -> None:
    """Write a model's ONNX files again from its weights. `train` has already done this once."""
    from tailrank.export.folder import export_again

    export_again(model)
    print(f"Exported {model}; onnxruntime agrees with torch.")


def evaluate(
    model: options.Model,
    graph: options.Graph,
    queries: Annotated[
        list[Path], typer.Option(metavar="FILE", help="True facts that the graph lacks. Repeatable.")
    ],
    known: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Other true facts, to filter out. Repeatable.")
    ] = None,
    protocol: evaluation.Protocol = "full",
    by_relation: Annotated[bool, typer.Option("--by-relation", help="Add a row for each relation.")] = False,
    ranks: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each query's rank here.")] = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
) -> None:
    """Measure how well a model ranks held-out facts."""
    if ranks:
        check_output(ranks, [graph, *queries, *(known or [])])
    result = evaluation.evaluate(
        Ranker.load(model, graph, device, warm=False), queries, known or [], protocol
    )
    summary = result.summary()
    if ranks:
        table = result.table()
        write_tables(ranks, table.schema, [table])
    warn_about_queries(summary)
    if as_json:
        print_json(summary)
    else:
        print_evaluation(summary, by_relation)
