"""Writes a model folder."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import safetensors.torch

from tailrank.engine.bundle import FITS, MANIFEST, WEIGHTS, Bundle, Manifest, checksum
from tailrank.engine.errors import InputError
from tailrank.engine.extract.search import Search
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
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} exists and is not a model; choose another folder")
        if not overwrite:
            raise InputError(f"{folder} already holds a model; choose another folder, or pass --overwrite")
        _check_only_a_model(folder)
    check_writable(folder)


def _check_only_a_model(folder: Path) -> None:
    ours = {MANIFEST, WEIGHTS, FITS, *(f"{name}.onnx" for name in GRAPH_NAMES)}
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
        search={name: value for name, value in trained.search._asdict().items() if name != "fits"},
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
    )
    _write(
        trained.model, trained.search, manifest, build_adjacency(facts.triples, facts.keys), folder, overwrite
    )


def load_model(bundle: Bundle) -> Report:
    model = Report(Shape(**bundle.manifest.shape), bundle.search)
    model.load_state_dict(safetensors.torch.load(bundle.read(WEIGHTS)))
    return model.eval()


def export_again(folder: FilePath) -> None:
    """Write a model's ONNX files afresh from its weights."""
    bundle = Bundle(folder)
    _check_only_a_model(bundle.folder)
    _write(
        load_model(bundle),
        bundle.search,
        bundle.manifest,
        random_graph(len(bundle.manifest.relations)),
        folder,
        True,
    )


def _write(
    model: Report, search: Search, manifest: Manifest, graph: Adjacency, folder: FilePath, overwrite: bool
) -> None:
    files = {WEIGHTS: safetensors.torch.save(model.state_dict()), **export_graphs(model)}
    files[FITS] = np.packbits(search.fits).tobytes()
    manifest = replace(manifest, files={name: checksum(content) for name, content in files.items()})
    with replacing(folder) as partial:
        partial.mkdir()
        for name, content in {**files, MANIFEST: manifest.to_json().encode()}.items():
            (partial / name).write_bytes(content)
        check_parity(model, Bundle(partial), graph)
        # Another run may have finished first.
        check_destination(folder, overwrite)
