"""The `tailrank` command, and the one place where errors become messages."""

import io
import logging
import signal
import sys

import typer

from tailrank.cli import datasets, demo, models, queries
from tailrank.engine.errors import TailrankError

_TRAINING_PACKAGES = {"torch", "onnx", "onnxscript", "safetensors"}

app = typer.Typer(
    help="Predict the missing facts of a knowledge graph, for entities that the model has never seen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    models.inspect,
    models.train,
    models.export,
    models.evaluate,
    queries.rank,
    queries.batch,
    queries.serve,
    datasets.datasets,
):
    app.command()(command)


def main() -> None:
    # A name that the terminal's encoding lacks is still worth printing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Leaving by an exception removes half-written output.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("tailrank").addHandler(handler)
    try:
        app(prog_name="tailrank")
    except TailrankError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_PACKAGES:
            raise
        sys.exit(f"error: this command needs {error.name}; install tailrank with its `train` extra")


if __name__ == "__main__":
    main()
