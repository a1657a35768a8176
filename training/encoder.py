"""The Transformer layer, and the encoder of paths and of contexts that is built from it."""

import torch
from torch import Tensor, nn

from tailrank.engine.extract.tokens import FIRST_ROLE_TOKEN, PADDING
from tailrank.engine.runtime.layout import LOGIT_LIMIT
from tailrank.training.presets import Shape


def attention_weight(logits: Tensor) -> Tensor:
    """The numerator of a softmax. Clamping stands in for subtracting the maximum, so sums can be split."""
    return logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, with a fast backward pass, and a plain Gather when exported."""
    return table.index_select(0, rows)


class Dropout(nn.Dropout):
    """Cuts four draws from each random number. torch's own draws were a fifth of a `paper` step."""

    def forward(self, states: Tensor) -> Tensor:
        if not (self.training and self.p):
            return states
        bits = states.new_empty(states.numel() // 4, dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16).view_as(states) >= round((self.p - 0.5) * 2**16)
        return states * (kept * (1 / (1 - self.p)))


class RmsNorm(nn.Module):
    """Written in the form that onnxruntime fuses, which torch's own does not export to."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, states: Tensor) -> Tensor:
        return states / (states.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * self.weight


class Product(nn.Linear):
    """A layer without a bias, in the form that onnxruntime fuses with the sum that follows it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        return states @ self.weight.T


class Layer(nn.Module):
    """A post-norm Transformer layer, in parts, so that callers can attend from one token only."""

    head_columns: Tensor  # (heads, width) 1 where a column is that head's

    def __init__(self, shape: Shape, lean: bool = False) -> None:
        super().__init__()
        norm, linear = (RmsNorm, Product) if lean else (nn.LayerNorm, nn.Linear)
        self.heads = shape.heads
        self.head_width = shape.width // shape.heads
        # A product with this sums or spreads by head far faster than a broadcast over a short axis.
        columns = torch.eye(shape.heads).repeat_interleave(self.head_width, 1)
        self.register_buffer("head_columns", columns, persistent=False)
        self.to_query = nn.Linear(shape.width, shape.width)
        self.to_key_value = nn.Linear(shape.width, 2 * shape.width)
        self.mix_heads = linear(shape.width, shape.width)
        self.attention_norm = norm(shape.width)
        self.feed_forward = nn.Sequential(
            nn.Linear(shape.width, shape.feed_forward),
            nn.GELU() if shape.activation == "gelu" else nn.ReLU(),
            linear(shape.feed_forward, shape.width),
        )
        self.output_norm = norm(shape.width)
        self.dropout = Dropout(shape.dropout)

    def query(self, states: Tensor) -> Tensor:
        queries: Tensor = self.to_query(states) * self.head_width**-0.5
        return queries

    def logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        """(..., heads) each query against the key beside it."""
        return (queries * keys) @ self.head_columns.T

    def weigh(self, weights: Tensor, values: Tensor) -> Tensor:
        return (weights @ self.head_columns) * values

    def normalise(self, sums: Tensor, totals: Tensor) -> Tensor:
        return sums / (totals @ self.head_columns)

    def by_head(self, vectors: Tensor) -> Tensor:
        return torch.unflatten(vectors, -1, (self.heads, self.head_width))

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        """All that follows attention."""
        states = self.attention_norm(states + self.dropout(self.mix_heads(attended)))
        finished: Tensor = self.output_norm(states + self.dropout(self.feed_forward(states)))
        return finished

    def forward(self, askers: Tensor, states: Tensor, padding: Tensor) -> Tensor:
        """New states for (n, askers, width), which attend to (n, tokens, width)."""
        queries = self.by_head(self.query(askers)).transpose(1, 2)
        keys, values = (self.by_head(part).transpose(1, 2) for part in self.to_key_value(states).chunk(2, -1))
        logits = (queries @ keys.transpose(2, 3)).masked_fill(padding[:, None, None, :], -1e9)
        return self.finish(askers, (logits.softmax(-1) @ values).transpose(1, 2).flatten(2))


class Encoder(nn.Module):
    """Token sequences to the final state of their class token."""

    def __init__(self, shape: Shape, variants: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.special = nn.Parameter(torch.randn(FIRST_ROLE_TOKEN, shape.width))
        self.variant_shift = nn.Parameter(torch.randn(variants, 1, shape.width) * 0.3)
        # Scaling as well as shifting lets a single layer tell which role stood in which place.
        scale = 1 + torch.randn(variants, 1, shape.width) * 0.3
        self.variant_scale = nn.Parameter(scale) if shape.enriched else None
        self.norm = nn.LayerNorm(shape.width)
        self.dropout = Dropout(shape.dropout)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.encoder_layers))

    def vocabulary(self, roles: Tensor) -> Tensor:
        """The embedding of every token, from that of each role."""
        scaled = roles if self.variant_scale is None else roles * self.variant_scale
        tokens: Tensor = self.norm(torch.cat([self.special, (scaled + self.variant_shift).flatten(0, 1)]))
        return tokens

    def forward(self, roles: Tensor, blocks: list[Tensor]) -> Tensor:
        """`blocks` are (n, tokens) arrays, which may differ in length."""
        vocabulary = self.vocabulary(roles)
        if len(self.layers) == 1:
            return self._attend_by_table(vocabulary, blocks)
        return torch.cat([self._attend_in_full(vocabulary, tokens) for tokens in blocks])

    def _attend_in_full(self, vocabulary: Tensor, tokens: Tensor) -> Tensor:
        states: Tensor = self.dropout(nn.functional.embedding(tokens, vocabulary))
        for depth, layer in enumerate(self.layers, 1):
            states = layer(states[:, :1] if depth == len(self.layers) else states, states, tokens == PADDING)
        return states[:, 0]

    def _attend_by_table(self, vocabulary: Tensor, blocks: list[Tensor]) -> Tensor:
        """The same for one layer, where what a class token takes from a token depends on those two alone."""
        layer = self.layers[0]
        assert isinstance(layer, Layer)
        keys, values = layer.to_key_value(vocabulary).chunk(2, -1)
        queries = layer.query(vocabulary[1 : 1 + self.classes])
        weights = attention_weight(layer.logits(queries[:, None], keys))
        weights = weights * (torch.arange(len(vocabulary), device=weights.device) != PADDING)[:, None]
        # (classes * vocabulary, width + heads) the terms of a softmax's numerator and of its denominator
        terms = torch.cat([layer.weigh(weights, values), weights], -1).flatten(0, 1)
        states = vocabulary[1:2]
        if self.classes > 1:
            states = take(vocabulary, torch.cat([tokens[:, 0] for tokens in blocks]))
            blocks = [tokens + (tokens[:, :1] - 1) * len(vocabulary) for tokens in blocks]
        sums = torch.cat([_sum_rows(terms, tokens) for tokens in blocks])
        return layer.finish(
            states, layer.normalise(*sums.split_with_sizes([values.shape[1], layer.heads], -1))
        )


def _sum_rows(table: Tensor, rows: Tensor) -> Tensor:
    # An embedding exports as one operator, but is slow to differentiate.
    if torch.compiler.is_exporting():
        return nn.functional.embedding(rows, table).sum(1)
    return take(table, rows.flatten()).view(-1, rows.shape[1], table.shape[1]).sum(1)
