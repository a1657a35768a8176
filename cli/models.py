"""Commands that make and measure models."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from tailrank.cli import options
from tailrank.cli.display import notices, print_calibration, print_evaluation, print_json, warn_about_queries
from tailrank.cli.progress import training_progress
from tailrank.cli.signals import stop_requests
from tailrank.engine import InputError, Ranker, evaluation
from tailrank.engine.bundle import Bundle
from tailrank.engine.files.header import Reading
from tailrank.engine.files.writers import check_output, write_tables
from tailrank.engine.graph.facts import read_facts
from tailrank.engine.review import calibrate as calibrating
from tailrank.engine.review.report import check_report, report_evaluation
from tailrank.engine.runtime.sessions import onnxruntime


def train(
    facts: options.FactsFiles,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to make.")],
    valid: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Facts to choose the model on; otherwise some are held out."),
    ] = None,
    preset: Literal["default", "fast", "paper"] = "default",
    seed: options.Seed = 0,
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
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Train a model and export it. Ctrl-C stops early and keeps the best model so far."""
    if math.isnan(max_minutes) or max_minutes <= 0:
        raise InputError(f"--max-minutes must be above 0, not {max_minutes}")
    onnxruntime()  # the export will need it
    from tailrank.export.folder import check_destination, save_model
    from tailrank.training import loop
    from tailrank.training.presets import choose_preset

    check_destination(out, overwrite)
    reading = Reading.of(columns, encoding)
    training = read_facts(facts, reading=reading)
    validation = read_facts(valid, reading=reading.for_other_files()) if valid else None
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
    """Write a model's ONNX files again from its weights, in the current format.

    `train` has already done this once.
    """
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
    report: options.Report = None,
    device: options.Device = "auto",
    labels: options.Labels = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Measure how well a model ranks held-out facts."""
    if ranks:
        check_output(ranks, [*graph, *queries, *(known or []), labels])
    if report:
        check_report(report, [*graph, *queries])
    ranker = Ranker.load(model, graph, device, warm=False, labels=labels, columns=columns, encoding=encoding)
    result = evaluation.evaluate(
        ranker, queries, known or [], protocol, Reading.of(columns, encoding).for_other_files()
    )
    summary = result.summary()
    if report:
        report_evaluation(report, ranker, result)
    if ranks:
        table = result.table()
        write_tables(ranks, table.schema, [table])
    warn_about_queries(summary)
    if as_json:
        print_json(summary)
    else:
        print_evaluation(summary, by_relation)


def calibrate(
    model: options.Model,
    graph: Annotated[
        list[Path] | None, typer.Option(metavar="FACTS", help="The facts to reason over. Repeatable.")
    ] = None,
    true: Annotated[
        Path | None, typer.Option(metavar="FILE", help="True facts that the graph lacks.")
    ] = None,
    false: Annotated[Path | None, typer.Option(metavar="FILE", help="False facts.")] = None,
    test_true: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other true facts, only to measure on.")
    ] = None,
    test_false: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other false facts, likewise.")
    ] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Go back to the probabilities that training fitted.")
    ] = False,
    as_json: options.Json = False,
    device: options.Device = "auto",
    threads: options.Threads = options.ALL_CORES,
    labels: options.Labels = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Fit a model's probabilities to facts that you know to be true or false. No score or order changes."""
    if reset:
        calibrating.store_calibration(Bundle(model), None)
        print(f"{model} has the probabilities from its training again.")
        return
    if not (graph and true and false) or (test_true is None) != (test_false is None):
        raise typer.BadParameter("give --graph, --true and --false; --test-true and --test-false go together")
    read = partial(read_facts, reading=Reading.of(columns, encoding).for_other_files())
    with Ranker.load(
        model, graph, device, threads, warm=False, labels=labels, columns=columns, encoding=encoding
    ) as ranker:
        tests = (read(test_true), read(test_false)) if test_true and test_false else None
        fitted, summary = calibrating.calibrate(ranker, read(true), read(false), tests)
    calibrating.store_calibration(ranker.snapshot.bundle, fitted)
    if as_json:
        print_json(summary)
    else:
        print_calibration(summary)
        print(f"Saved in {model}; --reset undoes it.")
