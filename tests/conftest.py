import os
from pathlib import Path

ROOT = Path(__file__).parent.parent

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / "build" / "numba")

import logging  # noqa: E402
import sys  # noqa: E402
from dataclasses import replace  # noqa: E402

import pytest  # noqa: E402
from helpers import facts_of, write_rows  # noqa: E402
from hypothesis import settings  # noqa: E402

from tailrank.cli.main import main  # noqa: E402
from tailrank.cli.sample import generate_world  # noqa: E402
from tailrank.engine import Ranker  # noqa: E402
from tailrank.export.folder import save_model  # noqa: E402
from tailrank.training.loop import train  # noqa: E402
from tailrank.training.presets import PRESETS  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def training_facts():
    world = generate_world(0)
    # One relation has self-loops.
    return facts_of(world + [(head, "pays", head) for head, relation, _ in world if relation == "leads"])


@pytest.fixture(scope="session")
def trained(training_facts):
    return train(training_facts, replace(PRESETS["default"], most_steps=120, validations=1), device="cpu")


@pytest.fixture(scope="session")
def model(trained, training_facts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default") / "model"
    save_model(trained, training_facts, "default", folder)
    return folder


@pytest.fixture(scope="session")
def paper_model(training_facts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "model"
    preset = replace(PRESETS["paper"], most_steps=10, batch=16, validations=1)
    save_model(train(training_facts, preset, device="cpu"), training_facts, "paper", folder)
    return folder


@pytest.fixture(scope="session")
def hidden():
    return generate_world(1)[5::10]


@pytest.fixture(scope="session")
def graph_rows(hidden):
    """New entities, an island that no path leaves, and a fact whose relation the model never saw."""
    extra = [('Zoë, "the" 007', "works_at", "=Island Ltd"), ("Hermit", "whittles", "Spoon")]
    return [fact for fact in generate_world(1) if fact not in hidden] + extra


@pytest.fixture(scope="session")
def graph(graph_rows, tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("graph") / "graph.tsv", graph_rows)


@pytest.fixture(scope="session")
def ranker(model, graph):
    return Ranker.load(model, graph, "cpu")


@pytest.fixture
def tailrank(monkeypatch, capsys):
    """Runs the command in this process. Returns its exit code or error message, and its output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tailrank", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger("tailrank"), "handlers", [])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr()

    return run
