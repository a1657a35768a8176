"""Writes a model folder."""

import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import safetensors.torch

from tailrank.engine.bundle import (
    FITS,
    MANIFEST,
    PENALTIES,
    WEIGHTS,
    Bundle,
    Manifest,
    checksum,
    search_files,
)
from tailrank.engine.errors import InputError, ModelError
from tailrank.engine.files.atomic import check_writable, replacing
from tailrank.engine.files.rows import FilePath
from tailrank.engine.graph.adjacency import Adjacency, build_adjacency
from tailrank.engine.graph.facts import Facts
from tailrank.export.graphs import GRAPH_NAMES, export_graphs
from tailrank.export.parity import check_parity, random_graph
from tailrank.training.loop import Trained
from tailrank.training.model import Report
from tailrank.training.presets import Shape


def check_destination(folder: FilePath, overwrite: bool) -> None:
    """Only an empty folder is replaced unasked, and only a model when asked."""
    folder = Path(folder)
    if folder.resolve() == Path.cwd():
        raise InputError("a model folder is replaced whole, so it cannot be the working folder; name another")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} exists and is not a model; choose another folder")
        if not overwrite:
            raise InputError(f"{folder} already holds a model; choose another folder, or pass --overwrite")
        _check_only_a_model(folder)
    check_writable(folder)


def _check_only_a_model(folder: Path) -> None:
    ours = {MANIFEST, WEIGHTS, FITS, PENALTIES, *(f"{name}.onnx" for name in GRAPH_NAMES)}
    if others := sorted(path.name for path in folder.iterdir() if path.name not in ours):
        raise InputError(
            f"{folder} also holds {others[0]}, which replacing the model would delete; move it first"
        )


def save_model(
    trained: Trained, facts: Facts, preset: str, folder: FilePath, overwrite: bool = False
) -> None:
    """Export a model that was trained on `facts`, and check it on queries of them."""
    manifest = Manifest(
        preset=preset,
        relations=facts.relations.texts,
        reflexive=np.flatnonzero(trained.reflexive).tolist(),
        search={
            name: value
            for name, value in trained.search._asdict().items()
            if not isinstance(value, np.ndarray)
        },
        shape=asdict(trained.model.shape),
        training={
            "facts": len(facts.triples),
            "seed": trained.seed,
            "steps": trained.steps,
            "seconds": round(trained.seconds, 1),
            "ended": trained.ended,
            "validation_mrr": trained.mrr,
        },
        files={},
        calibration=trained.calibration.stored("held-out facts"),
    )
    stored = {
        WEIGHTS: safetensors.torch.save(trained.model.state_dict()),
        **search_files(trained.search),
    }
    try:
        _export(
            trained.model, manifest, stored, build_adjacency(facts.triples, facts.keys), folder, overwrite
        )
    except Exception as error:
        rescue = Path(tempfile.mkdtemp(prefix="tailrank-weights-"))
        _write(rescue, manifest, stored)
        raise ModelError(
            f"{error}. The weights are kept in {rescue}; `tailrank export` makes that a model"
        ) from error


def load_model(bundle: Bundle) -> Report:
    # Formats 1 and 2 have no such setting.
    model = Report(Shape(**{"lean": False, **bundle.manifest.shape}), bundle.search)
    model.load_state_dict(safetensors.torch.load(bundle.read(WEIGHTS)))
    return model.eval()


def export_again(folder: FilePath) -> None:
    """Write a model's ONNX files afresh from its weights, in the current format."""
    bundle = Bundle(folder)
    check_destination(folder, overwrite=True)
    stored = {WEIGHTS: bundle.read(WEIGHTS), **search_files(bundle.search)}
    graph = random_graph(len(bundle.manifest.relations))
    _export(load_model(bundle), bundle.manifest, stored, graph, folder, overwrite=True)


def _export(
    model: Report,
    manifest: Manifest,
    stored: dict[str, bytes],
    graph: Adjacency,
    folder: FilePath,
    overwrite: bool,
) -> None:
    files = stored | export_graphs(model)
    with replacing(folder) as partial:
        partial.mkdir()
        _write(partial, manifest, files)
        check_parity(model, Bundle(partial), graph)
        # Another run may have finished first.
        check_destination(folder, overwrite)


def _write(folder: Path, manifest: Manifest, files: dict[str, bytes]) -> None:
    manifest = replace(manifest, files={name: checksum(content) for name, content in files.items()})
    for name, content in {**files, MANIFEST: manifest.to_json().encode()}.items():
        (folder / name).write_bytes(content)
