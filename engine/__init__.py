"""Ranks the missing facts of a knowledge graph. It needs onnxruntime, and never torch."""

from typing import TYPE_CHECKING

from tailrank.engine.errors import (
    InputError,
    ModelError,
    ServerError,
    SetupError,
    StateError,
    TailrankError,
    UnknownNameError,
)
from tailrank.engine.ranking.ranker import Ranker
from tailrank.engine.results import Candidate, Change, Description, Explanation, Ranking, Rankings

if TYPE_CHECKING:
    from tailrank.engine.service.client import Client

__all__ = [
    "Candidate",
    "Change",
    "Client",
    "Description",
    "Explanation",
    "InputError",
    "ModelError",
    "Ranker",
    "Ranking",
    "Rankings",
    "ServerError",
    "SetupError",
    "StateError",
    "TailrankError",
    "UnknownNameError",
]


def __getattr__(name: str) -> "type[Client]":
    # Importing gRPC would add to the start-up of every program that ranks in process.
    if name == "Client":
        from tailrank.engine.service.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
