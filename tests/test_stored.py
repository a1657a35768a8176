"""A model folder of every released format opens, and scores as it did. The facts are generated."""

from pathlib import Path

import numpy as np
import pytest
from helpers import TOLERANCE

from tailrank.engine import Ranker
from tailrank.engine.bundle import FORMAT_VERSION, Bundle
from tailrank.export.folder import load_model
from tailrank.export.parity import check_parity


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_scores_as_it_did(version):
    folder = Path(__file__).parent / "stored" / f"format-{version}"
    rows = [line.split("\t") for line in (folder / "scores.tsv").read_text().splitlines()]
    ranker = Ranker.load(folder / "model", folder / "graph.tsv")
    np.testing.assert_allclose(
        ranker.score(row[:3] for row in rows), [float(row[3]) for row in rows], atol=TOLERANCE
    )
    bundle = Bundle(folder / "model")
    check_parity(load_model(bundle), bundle, ranker.graph.adjacency)
