"""The server's command: its options, its signals and its log."""

import json
import logging
import os
import signal
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from tailrank.cli import options
from tailrank.cli.signals import stop_requests
from tailrank.engine import Ranker
from tailrank.engine.files.contents import read_names
from tailrank.engine.ranking.ranker import DEFAULT_CACHE_MB
from tailrank.engine.service.limits import DEFAULT_QUEUE

log = logging.getLogger("tailrank.serve")

_ACCESS = "Access"
_USUAL_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _USUAL_FIELDS},
        }
        return json.dumps(
            line | ({"trace": self.formatException(record.exc_info)} if record.exc_info else {})
        )


def _tokens(file: Path | None, variable: str) -> tuple[str, ...]:
    """A variable that is set but empty is a token too, and so an error rather than an open door."""
    if file:
        return tuple(read_names(file))
    return (os.environ[variable].strip(),) if variable in os.environ else ()


def _file(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="FILE", help=text, rich_help_panel=_ACCESS)
    return option


def serve(
    model: options.Model,
    graph: options.Graph,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 50051,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Accept changes to the facts, and keep them here.")
    ] = None,
    max_queue: Annotated[
        int, typer.Option(min=0, max=4096, help="Calls that may wait; more are refused.")
    ] = DEFAULT_QUEUE,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve Prometheus metrics here.")
    ] = None,
    metrics_host: Annotated[
        str, typer.Option(help="The address for metrics, which have no access control.")
    ] = "127.0.0.1",
    device: options.Device = "auto",
    threads: options.Threads = options.ALL_CORES,
    cache_mb: options.CacheMb = DEFAULT_CACHE_MB,
    tls_cert: Annotated[Path | None, _file("The server's PEM certificate.")] = None,
    tls_key: Annotated[Path | None, _file("Its key.")] = None,
    tls_client_ca: Annotated[Path | None, _file("Demand client certificates that this signed.")] = None,
    read_token_file: Annotated[
        Path | None, _file("Tokens that may read, one a line. Or set TAILRANK_READ_TOKEN.")
    ] = None,
    write_token_file: Annotated[
        Path | None, _file("Tokens that may also write. Or set TAILRANK_WRITE_TOKEN.")
    ] = None,
    allow_insecure: Annotated[
        bool,
        typer.Option(
            "--allow-insecure",
            help="Listen beyond loopback without TLS or authentication.",
            rich_help_panel=_ACCESS,
        ),
    ] = False,
    labels: options.Labels = None,
    types: options.Types = None,
    columns: options.Columns = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Answer queries over gRPC until Ctrl-C or SIGTERM. SIGHUP loads the model folder again."""
    # gRPC's own notes, such as one for each failed handshake, are not JSON.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from tailrank.engine.service.access import Access
    from tailrank.engine.service.server import Server

    logging.getLogger("tailrank").setLevel(logging.INFO)
    for handler in logging.getLogger("tailrank").handlers:
        handler.setFormatter(_JsonLines())
    tokens = (
        _tokens(read_token_file, "TAILRANK_READ_TOKEN"),
        _tokens(write_token_file, "TAILRANK_WRITE_TOKEN"),
    )
    access = Access(tls_cert, tls_key, tls_client_ca, *tokens, allow_insecure)
    access.check_host(host)
    reload = threading.Event()
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: reload.set())

    ranker = Ranker.load(
        model,
        graph,
        device,
        threads,
        cache_mb=cache_mb,
        labels=labels,
        types=types,
        columns=columns,
        encoding=encoding,
        state=state,
    )
    with ranker, stop_requests() as stop, Server(ranker, host, port, access, max_queue) as server:
        metrics = None if metrics_port is None else server.serve_metrics(metrics_host, metrics_port)
        about = ranker.describe()
        fields = {name: getattr(about, name) for name in ("model_id", "revision", "facts", "device")}
        log.info(
            "serving", extra={"address": server.address, "metrics": metrics, "tls": bool(tls_cert), **fields}
        )
        print(f"Serving {about.facts:,} facts ({about.device}) on {server.address}", flush=True)
        # A signal that lands on one of gRPC's threads is handled only when this one wakes.
        while not stop.wait(0.2):
            if reload.is_set():
                reload.clear()
                threading.Thread(target=server.handlers.reload_model).start()
        log.info("draining")
    log.info("stopped", extra={"revision": ranker.graph.revision})
