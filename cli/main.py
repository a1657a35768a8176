"""The `tailrank` command, and the one place where errors become messages."""

import atexit
import gc
import io
import logging
import signal
import sys

import typer

from tailrank.cli import datasets, demo, graphs, models, queries, review, serve
from tailrank.engine.errors import TailrankError

_EXTRAS = {
    "torch": "train",
    "onnx": "train",
    "onnxscript": "train",
    "safetensors": "train",
    "distributed": "cluster",
}

app = typer.Typer(
    help="Predict the missing facts of a knowledge graph, for entities that the model has never seen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    graphs.inspect,
    graphs.split,
    models.train,
    models.export,
    models.evaluate,
    models.calibrate,
    queries.rank,
    queries.batch,
    review.discover,
    review.audit,
    serve.serve,
    graphs.dump,
    datasets.datasets,
):
    app.command()(command)


def main() -> None:
    # What the imports made lasts to the end, so the collector need not walk it; nor anything, on the way out.
    gc.freeze()
    atexit.register(gc.freeze)
    # A name that the terminal's encoding lacks is still worth printing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Leaving by an exception removes half-written output.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("tailrank").handlers = [handler]
    try:
        app(prog_name="tailrank")
    except TailrankError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        sys.exit(
            f"error: this command needs {error.name}; install tailrank with its `{_EXTRAS[error.name]}` extra"
        )


if __name__ == "__main__":
    main()
