"""REPORT: a path encoder, a context encoder, and a fusion layer over both.

Li, Wang and Mao, "Inductive Relation Prediction from Relational Paths and Context with Hierarchical
Transformers", ICASSP 2023. Only the query token's state is read from the one fusion layer, so a candidate
needs a single row of attention. The encoders therefore end with fusion's keys and values, and what they
return can be kept in tables.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailrank.engine.extract.evidence import CANDIDATE_FEATURES, LOG_SCALE, PAIR_FEATURES, PATH_FEATURES
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.tokens import path_variants
from tailrank.engine.runtime.layout import FusionInputs
from tailrank.training.encoder import Encoder, Layer, attention_weight, take
from tailrank.training.presets import Shape


class Fused(NamedTuple):
    """Weights are those of the query token's attention, by head, before dividing by `totals`."""

    scores: Tensor  # (candidates,)
    totals: Tensor  # (candidates, heads)
    origin_weights: Tensor  # (queries, heads)
    candidate_weights: Tensor  # (candidates, heads)
    pair_weights: Tensor  # (pairs, heads)


class PerRole(nn.Module):
    """Weights that all roles share, plus each role's own correction, which starts at zero."""

    def __init__(self, roles: int, size: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(size))
        self.own = nn.Parameter(torch.zeros(roles, size))

    def forward(self) -> Tensor:
        return self.shared * 4 + self.own


class Report(nn.Module):
    def __init__(self, shape: Shape, search: Search) -> None:
        super().__init__()
        self.shape = shape
        width, heads = shape.width, shape.heads
        self.role_embedding = nn.Parameter(torch.randn(search.roles, width) * shape.x.get("init", 0.3))
        self.path_encoder = Encoder(shape, path_variants(search))
        self.context_encoder = Encoder(shape, max(search.levels, 1))
        self.fusion = Layer(shape)
        self.query_norm = nn.LayerNorm(width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        if shape.x.get("cooc"):
            self.register_buffer("cooc", torch.zeros(search.roles, search.roles))
            self.cooc_embedding = nn.Parameter(torch.randn(search.roles, width) * 0.5)
        if shape.enriched:
            self.context_state = nn.Linear(width, width, bias=False)
            self.feature_logits = PerRole(search.roles, heads * (PATH_FEATURES + PAIR_FEATURES))
            self.feature_values = nn.Parameter(torch.zeros(PATH_FEATURES, width))
            self.gates = nn.Linear(width, 2 * width + heads)
            self.statistics = nn.Linear(heads + CANDIDATE_FEATURES, width)
            self.prior_direction = nn.Linear(width, width)
            self.prior_counts = PerRole(search.roles, 3)

    def roles(self) -> Tensor:
        e = self.role_embedding
        if self.shape.x.get("cooc"):
            e = e + self.cooc @ self.cooc_embedding
        if self.training and self.shape.x.get("rdrop"):
            e = nn.functional.dropout(e, self.shape.x["rdrop"])
        return e

    def encode_paths(self, blocks: list[Tensor]) -> Tensor:
        """(paths, 2 * width) rows of the path table."""
        rows: Tensor = self.fusion.to_key_value(self.path_encoder(self.roles(), blocks))
        return rows

    def encode_contexts(self, blocks: list[Tensor]) -> Tensor:
        """(contexts, 4 * width) rows of the context table."""
        states = self.context_encoder(self.roles(), blocks)
        if self.shape.x.get("cdrop"):
            states = nn.functional.dropout(states, self.shape.x["cdrop"], self.training)
        return self._token_rows(self.context_state(states) if self.shape.enriched else states)

    def role_rows(self) -> Tensor:
        """(roles, 4 * width) the query token of each role."""
        return self._token_rows(self.query_norm(self.roles()))

    def _token_rows(self, states: Tensor) -> Tensor:
        return torch.cat([states, self.fusion.query(states), self.fusion.to_key_value(states)], -1)

    def feature_weights(self) -> tuple[Tensor, Tensor]:
        """What features add to attention: (roles, features, heads) to logits, (features, width) to values."""
        features = PATH_FEATURES + PAIR_FEATURES
        if not self.shape.enriched:
            zeros = self.role_embedding.new_zeros
            return zeros(len(self.role_embedding), features, self.shape.heads), zeros(
                PATH_FEATURES, self.shape.width
            )
        return self.feature_logits().view(-1, features, self.shape.heads), self.feature_values

    def forward(self, paths: Tensor, contexts: Tensor, batch: FusionInputs[Tensor, Tensor]) -> Fused:
        """Fusion, from the two tables and index arrays to scores."""
        width, by_head = self.shape.width, self.fusion.by_head
        origins = take(contexts, batch.origin_rows)
        askers = take(self.role_rows(), batch.roles)
        if self.shape.enriched:
            askers = askers + origins
        states, queries, own_keys_values = askers.split([width, width, 2 * width], -1)
        candidate_states, _, candidate_keys_values = take(contexts, batch.candidate_rows).split(
            [width, width, 2 * width], -1
        )

        def attend(queries: Tensor, keys_values: Tensor) -> tuple[Tensor, Tensor]:
            keys, values = keys_values.chunk(2, -1)
            return by_head(queries * keys).sum(-1), values

        def weigh(logits: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            weights = attention_weight(logits)
            return weights, (weights[..., None] * by_head(values)).flatten(1)

        own_weights, own_terms = weigh(*attend(queries, own_keys_values))
        origin_weights, origin_terms = weigh(*attend(queries, origins[:, 2 * width :]))
        candidate_weights, candidate_terms = weigh(
            *attend(take(queries, batch.candidate_queries), candidate_keys_values)
        )
        path_logits, path_values = attend(take(queries, batch.path_queries), take(paths, batch.path_rows))
        if self.shape.enriched:
            logit_weights, value_weights = self.feature_weights()
            of_path, of_pair = take(logit_weights, batch.roles).split([PATH_FEATURES, PAIR_FEATURES], 1)
            path_logits = path_logits + (
                batch.path_features[..., None] * take(of_path, batch.path_queries)
            ).sum(1)
            path_values = path_values + batch.path_features @ value_weights
        pair_logits = take(path_logits, batch.pair_paths)
        if self.shape.enriched:
            of_pair = take(of_pair, take(batch.path_queries, batch.pair_paths))
            pair_logits = pair_logits + (batch.pair_features[..., None] * of_pair).sum(1)
        pair_weights, pair_terms = weigh(pair_logits, take(path_values, batch.pair_paths))

        def total(of_query: Tensor, of_candidate: Tensor, of_pair: Tensor) -> Tensor:
            return _add_at(
                take(of_query, batch.candidate_queries) + of_candidate, batch.pair_candidates, of_pair
            )

        totals = total(own_weights + origin_weights, candidate_weights, pair_weights)
        attended = (
            by_head(total(own_terms + origin_terms, candidate_terms, pair_terms)) / totals[..., None]
        ).flatten(1)
        ones = torch.ones_like(batch.pair_features[:, :1])
        reached = _add_at(torch.zeros_like(totals[:, :1]), batch.pair_candidates, ones).clamp(max=1)
        scores = self.read_out(
            batch.roles,
            states,
            batch.candidate_queries,
            candidate_states,
            batch.candidate_features,
            attended,
            totals,
            reached,
        )
        return Fused(scores, totals, origin_weights, candidate_weights, pair_weights)

    def read_out(
        self,
        roles: Tensor,
        query_states: Tensor,
        candidate_queries: Tensor,
        candidate_states: Tensor,
        candidate_features: Tensor,
        attended: Tensor,
        totals: Tensor,
        reached: Tensor,
    ) -> Tensor:
        """(candidates,) scores, from what the query token attended to."""
        width = self.shape.width
        states = take(query_states, candidate_queries)
        if not self.shape.enriched:
            scores: Tensor = self.head(self.fusion.finish(states, attended))
            return scores[:, 0]
        # A softmax forgets how much evidence there was; the logarithm of its denominator remembers.
        amounts = totals.log()
        gates = self.gates(query_states).split([width, width, self.shape.heads], -1)
        path_gate, context_gate, amount_gate = (take(1 + gate, candidate_queries) for gate in gates)
        states = states + candidate_states * context_gate
        states = states + self.statistics(torch.cat([amounts * 0.25, candidate_features], -1))
        scores = self.head(self.fusion.finish(states, attended * path_gate))
        scores = scores + (amounts * amount_gate).mean(-1, keepdim=True)
        directions, counts = (take(take(part, roles), candidate_queries) for part in self._prior_weights())
        prior = (directions * candidate_states).sum(-1) + _count_term(
            counts, *candidate_features.unbind(1)[:2]
        )
        return prior + (scores * reached)[:, 0]

    def prior(
        self, contexts: Tensor, rows: Tensor, roles: Tensor, answers: Tensor, degrees: Tensor
    ) -> Tensor:
        """(roles, entities) the scores of entities that no path reaches, which no origin changes."""
        directions, counts = (take(part, roles) for part in self._prior_weights())
        states = take(contexts, rows)[:, : self.shape.width]
        return directions @ states.T + _count_term(counts[:, None], answers, degrees)

    def _prior_weights(self) -> tuple[Tensor, Tensor]:
        return self.prior_direction(self.query_norm(self.roles())) * self.shape.x.get(
            "pscale", 0.3
        ), self.prior_counts()


def _count_term(weights: Tensor, answers: Tensor, degrees: Tensor) -> Tensor:
    """Weighs how often a candidate is already an answer in this role, whether it ever is, and its degree."""
    ever = (answers / float(LOG_SCALE)).clamp(max=1)
    return weights[..., 0] * answers + weights[..., 1] * ever + weights[..., 2] * degrees


def _add_at(sums: Tensor, rows: Tensor, terms: Tensor) -> Tensor:
    # Not index_add: it exports to ScatterND, which loses updates on several threads.
    return sums.scatter_add(0, rows[:, None].expand_as(terms), terms)
