"""A model folder of every released format opens, and scores as it did. The facts are generated."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TOLERANCE, rows_of

from tailrank.engine import Ranker
from tailrank.engine.bundle import FORMAT_VERSION, Bundle
from tailrank.engine.graph.state import STATE_VERSION
from tailrank.export.folder import export_again

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_scores_as_it_did(version, tmp_path):
    folder = STORED / f"format-{version}"
    rows = [line.split("\t") for line in (folder / "scores.tsv").read_text().splitlines()]
    models = [folder / "model"]
    if version < FORMAT_VERSION:
        models.append(shutil.copytree(models[0], tmp_path / "model"))
        export_again(models[1])
        assert Bundle(models[1]).version == FORMAT_VERSION
    for model in models:
        scores = Ranker.load(model, STORED / "graph.tsv", warm=False).score(row[:3] for row in rows)
        np.testing.assert_allclose(scores, [float(row[3]) for row in rows], atol=TOLERANCE)


@pytest.mark.parametrize("version", range(1, STATE_VERSION + 1))
def test_a_stored_state_opens_whole(version, tmp_path):
    state = shutil.copytree(STORED / f"state-{version}", tmp_path / "state")
    base = [tuple(line.split("\t")) for line in (STORED / "graph.tsv").read_text().splitlines()]
    with Ranker.load(STORED / f"format-{FORMAT_VERSION}" / "model", base, warm=False, state=state) as ranker:
        assert rows_of(ranker.graph.facts()) == {*base[1:], ("Zoë New", *base[0][1:])}
        assert ranker.describe().revision == 2
