import copy
import shutil
import tempfile

import numpy as np
import onnx
import pytest
import torch
from helpers import TOLERANCE

from tailrank.engine import InputError, ModelError, Ranker
from tailrank.engine.bundle import Bundle
from tailrank.export import folder
from tailrank.export.parity import check_parity, random_graph

# Each has a CUDA kernel at opset 18. ScatterND is absent on purpose: it loses updates on several threads.
ALLOWED_OPERATORS = """
    Add Cast Clip Concat ConstantOfShape Div Equal Erf Exp Expand Gather Gemm Identity LayerNormalization
    Log MatMul Min Mul Not Pow ReduceMean ReduceSum Relu Reshape ScatterElements Shape Slice Softmax Split
    Sqrt Squeeze Sub Transpose Unsqueeze Where
"""


@pytest.mark.parametrize("which", ["model", "paper_model"])
def test_graphs_keep_to_opset_18_and_allowed_operators(request, which):
    files = list(request.getfixturevalue(which).glob("*.onnx"))
    assert len(files) >= 5
    for path in files:
        graph = onnx.load(path)
        assert [(each.domain, each.version) for each in graph.opset_import] == [("", 18)]
        assert {node.op_type for node in graph.graph.node} <= set(ALLOWED_OPERATORS.split())


def test_a_model_holds_no_entity_no_pickle_and_no_source_path(model, training_facts):
    assert {path.suffix for path in model.iterdir()} == {".bits", ".json", ".onnx", ".safetensors", ".zlib"}
    content = b"".join(path.read_bytes() for path in model.iterdir())
    assert not any(name.encode() in content for name in training_facts.entities.texts)
    assert b"model.py" not in content


def test_parity_fails_on_a_mismatch(trained, model):
    other = copy.deepcopy(trained.model)
    with torch.no_grad():
        other.head[-1].bias += 0.001
    graph = random_graph(trained.search.roles // 2)
    check_parity(trained.model, Bundle(model), graph)
    with pytest.raises(ModelError, match="onnxruntime and torch differ"):
        check_parity(other, Bundle(model), graph)


def test_a_failed_export_leaves_the_old_model(model, tmp_path, monkeypatch):
    target = shutil.copytree(model, tmp_path / "model")
    before = {path.name: path.read_bytes() for path in target.iterdir()}
    graphs = {name: content for name, content in before.items() if name.endswith(".onnx")}

    def disagree(*_):
        raise ModelError("differ")

    monkeypatch.setattr(folder, "export_graphs", lambda model: graphs)
    monkeypatch.setattr(folder, "check_parity", disagree)
    with pytest.raises(ModelError):
        folder.export_again(target)
    assert {path.name: path.read_bytes() for path in target.iterdir()} == before
    assert list(tmp_path.iterdir()) == [target]


def test_a_failed_export_keeps_weights_that_export_finishes(
    tailrank, trained, training_facts, graph, ranker, hidden, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(ModelError, match="weights are kept in"):
        patch.setattr(folder, "export_graphs", lambda model: {})
        folder.save_model(trained, training_facts, "default", tmp_path / "model")
    (rescued,) = tmp_path.iterdir()
    assert tailrank("export", rescued)[0] == 0
    restored = Ranker.load(rescued, graph)
    assert restored.describe().model_id == ranker.describe().model_id
    np.testing.assert_allclose(restored.score(hidden), ranker.score(hidden), atol=TOLERANCE)


def test_nothing_is_overwritten_unasked(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="working folder"):
        patch.chdir(tmp_path)
        folder.check_destination(".", overwrite=False)
    folder.check_destination(tmp_path, overwrite=False)
    folder.check_destination(model, overwrite=True)
    with pytest.raises(InputError, match="already holds a model"):
        folder.check_destination(model, overwrite=False)
    target = shutil.copytree(model, tmp_path / "model")
    (target / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"also holds notes\.txt"):
        folder.check_destination(target, overwrite=True)
    for other in (tmp_path, target / "notes.txt"):
        with pytest.raises(InputError, match="is not a model"):
            folder.check_destination(other, overwrite=True)
    with pytest.raises(InputError, match="cannot write"):
        folder.check_destination(target / "notes.txt" / "model", overwrite=False)
