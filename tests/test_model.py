"""The model's shortcuts against torch's own Transformer layer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tailrank.engine.extract.evidence import open_queries
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.extract.search import Search
from tailrank.export.parity import random_graph
from tailrank.training.encoder import Encoder
from tailrank.training.model import Report
from tailrank.training.network import model_inputs, run_model
from tailrank.training.presets import PRESETS

PAPER = PRESETS["paper"].shape


def standard_layer(layer, shape):
    twin = nn.TransformerEncoderLayer(
        shape.width, shape.heads, shape.feed_forward, 0, shape.activation, batch_first=True
    )
    twin.self_attn.in_proj_weight.data = torch.cat([layer.to_query.weight, layer.to_key_value.weight])
    twin.self_attn.in_proj_bias.data = torch.cat([layer.to_query.bias, layer.to_key_value.bias])
    twin.self_attn.out_proj = layer.mix_heads
    twin.linear1, _, twin.linear2 = layer.feed_forward
    twin.norm1, twin.norm2 = layer.attention_norm, layer.output_norm
    return twin


@pytest.mark.parametrize("shape", [PAPER, replace(PAPER, encoder_layers=1), PRESETS["default"].shape])
def test_an_encoder_is_a_transformer(shape):
    torch.manual_seed(0)
    encoder, roles = Encoder(shape, variants=3, classes=2).eval(), torch.randn(4, shape.width)
    tokens = torch.tensor([[1, 3, 8, 14], [2, 3, 8, 14], [2, 5, 0, 0], [1, 0, 0, 0]])
    states = encoder.vocabulary(roles)[tokens]
    for layer in encoder.layers:
        states = standard_layer(layer, shape)(states, src_key_padding_mask=tokens == 0)
    torch.testing.assert_close(encoder(roles, [tokens[:2], tokens[2:, :2]]), states[:, 0], atol=1e-5, rtol=0)


def test_the_papers_fusion_is_a_transformer_over_query_contexts_and_paths():
    torch.manual_seed(0)
    search = Search(
        roles=6,
        hops=3,
        budget=1000,
        max_paths=300,
        simple=True,
        levels=1,
        fits=np.ones((6, 6), bool),
        penalties=np.zeros((6, 3, 6), np.uint8),
    )
    model, extractor = Report(PAPER, search).eval(), Extractor(random_graph(3), search)
    inputs = model_inputs(extractor, extractor.evidence(open_queries(np.array([0, 1]), np.array([2, 5]))))
    batch, roles = inputs.fusion, model.roles()
    paths = model.path_encoder(roles, list(map(torch.from_numpy, inputs.path_tokens)))
    contexts = model.context_encoder(roles, list(map(torch.from_numpy, inputs.context_tokens)))
    fusion, scores = standard_layer(model.fusion, PAPER), run_model(model, inputs).scores
    assert len(scores) > 50
    for candidate, query in enumerate(batch.candidate_queries):
        tokens = [
            model.query_norm(roles[batch.roles[query]]),
            contexts[batch.origin_rows[query]],
            contexts[batch.candidate_rows[candidate]],
            *paths[batch.path_rows[batch.pair_paths[batch.pair_candidates == candidate]]],
        ]
        expected = model.head(fusion(torch.stack(tokens)[None])[0, 0])[0]
        torch.testing.assert_close(scores[candidate], expected, atol=1e-5, rtol=0)
