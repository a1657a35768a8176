"""The whole job in one command, on generated graphs."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tailrank.cli import models
from tailrank.cli.sample import generate_world
from tailrank.engine import Ranker
from tailrank.engine.api import Fact
from tailrank.engine.files.atomic import check_new_folder

_ASKED = ("works_at", "reports_to", "lives_in")


def demo(
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Leave the graphs and the model in this new folder.")
    ] = None,
) -> None:
    """Train on one generated graph, serve another, and fetch answers over gRPC. It needs no network."""
    if keep is None:
        with tempfile.TemporaryDirectory() as folder:
            _run(Path(folder))
        return
    check_new_folder(keep)
    keep.mkdir(parents=True, exist_ok=True)
    _run(keep)
    print(f"\nThe graphs, the hidden facts and the model are in {keep}.")


def _write(path: Path, facts: list[Fact]) -> Path:
    path.write_text("".join("\t".join(fact) + "\n" for fact in facts), encoding="utf-8")
    return path


def _run(folder: Path) -> None:
    from tailrank.engine.service.client import Client
    from tailrank.engine.service.server import Server

    training, unseen = generate_world(0), generate_world(1)
    hidden = unseen[5::10]
    served = [fact for fact in unseen if fact not in hidden]
    print(
        "Generated two graphs of made-up people and firms, with no entity in common.\n"
        f"Training on the first ({len(training):,} facts).",
        flush=True,
    )
    models.train([_write(folder / "train.tsv", training)], folder / "model", max_minutes=0.15)
    _write(folder / "hidden.tsv", hidden)
    ranker = Ranker.load(folder / "model", _write(folder / "graph.tsv", served), warm=False)
    with Server(ranker, port=0) as server, Client(server.address) as client:
        print(f"\nServing the second over gRPC on {server.address}, with {len(hidden)} of its facts hidden.")
        for asked in _ASKED:
            head, relation, tail = next(fact for fact in hidden if fact[1] == asked)
            print(f"\n{head}, {relation}, ?   (the hidden answer is {tail})")
            ranking = client.rank_tails(head, relation, top_k=3, explain=True)
            ranking.candidates[1:] = [other._replace(explanation=None) for other in ranking.candidates[1:]]
            print(ranking)
