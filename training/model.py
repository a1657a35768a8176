"""REPORT: a path encoder, a context encoder, and a fusion layer over both.

Li, Wang and Mao, "Inductive Relation Prediction from Relational Paths and Context with Hierarchical
Transformers", ICASSP 2023. Only the query token's state is read from the one fusion layer, so a candidate
needs a single row of attention. The encoders therefore end with fusion's keys and values, and what they
return can be kept in tables.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailrank.engine.extract.features import (
    CANDIDATE_FEATURES,
    ENTITY_FEATURES,
    PAIR_FEATURES,
    path_feature_count,
)
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.tokens import path_variants
from tailrank.engine.runtime.layout import FusionInputs
from tailrank.training.encoder import Encoder, Layer, attention_weight, take
from tailrank.training.presets import Shape
from tailrank.training.roles import RoleEmbedding


class Fused(NamedTuple):
    """Weights are those of the query token's attention, by head, before dividing by `totals`."""

    scores: Tensor  # (candidates,)
    totals: Tensor  # (candidates, heads)
    origin_weights: Tensor  # (queries, heads)
    candidate_weights: Tensor  # (candidates, heads)
    pair_weights: Tensor  # (pairs, heads)
    priors: Tensor  # (candidates,) the part of each score that needs no path; only training reads it


class Pooled(NamedTuple):
    """What the query token attended to."""

    roles: Tensor  # (queries,)
    query_states: Tensor  # (queries, width)
    candidate_queries: Tensor  # (candidates,)
    candidate_states: Tensor  # (candidates, width)
    candidate_features: Tensor
    attended: Tensor  # (candidates, width) the weighted mean of values
    totals: Tensor  # (candidates, heads) the sum of weights
    reached: Tensor  # (candidates, 1) 1 if it has a path, or 0


class PerRole(nn.Module):
    """Weights that all roles share, plus each role's own correction."""

    def __init__(self, roles: int, size: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(size))
        self.own = nn.Parameter(torch.zeros(roles, size))

    def forward(self, roles: RoleEmbedding) -> Tensor:
        # Adam moves every weight at about one pace; the factor lets the shared part lead.
        return self.shared * 4 + roles.unless_blanked(self.own)


class Report(nn.Module):
    def __init__(self, shape: Shape, search: Search) -> None:
        super().__init__()
        self.shape = shape
        self.path_features = path_feature_count(search)
        width, heads = shape.width, shape.heads
        self.roles = RoleEmbedding(shape, search.roles)
        self.path_encoder = Encoder(shape, path_variants(search), classes=1)
        self.context_encoder = Encoder(shape, max(search.levels, 1), classes=2)
        self.fusion = Layer(shape, shape.lean)
        self.query_norm = nn.LayerNorm(width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        if shape.enriched:
            self.context_state = nn.Linear(width, width, bias=False)
            self.feature_logits = PerRole(search.roles, heads * (self.path_features + PAIR_FEATURES))
            self.feature_values = nn.Parameter(torch.zeros(self.path_features, width))
            self.gates = nn.Linear(width, 2 * width + heads)
            nn.init.ones_(self.gates.bias)
            self.statistics = nn.Linear(heads + CANDIDATE_FEATURES, width)
            nn.init.zeros_(self.statistics.weight[:, :heads])
            self.prior_direction = nn.Linear(width, width)
            self.prior_features = PerRole(search.roles, ENTITY_FEATURES)

    def encode_paths(self, blocks: list[Tensor]) -> Tensor:
        """(paths, 2 * width) rows of the path table."""
        rows: Tensor = self.fusion.to_key_value(self.path_encoder(self.roles(), blocks))
        return rows

    def encode_contexts(self, blocks: list[Tensor]) -> Tensor:
        """(contexts, 4 * width) rows of the context table."""
        states = self.context_encoder(self.roles(), [self.roles.thin(tokens) for tokens in blocks])
        return self._token_rows(self.context_state(states) if self.shape.enriched else states)

    def role_rows(self) -> Tensor:
        """(roles, 4 * width) the query token of each role."""
        return self._token_rows(self.query_norm(self.roles()))

    def _token_rows(self, states: Tensor) -> Tensor:
        return torch.cat([states, self.fusion.query(states), self.fusion.to_key_value(states)], -1)

    def feature_weights(self) -> tuple[Tensor, Tensor]:
        """What features add to attention: (roles, features, heads) to logits, (features, width) to values."""
        logits = (len(self.roles.own), self.path_features + PAIR_FEATURES, self.shape.heads)
        if not self.shape.enriched:
            return torch.zeros(logits), torch.zeros(self.path_features, self.shape.width)
        return self.feature_logits(self.roles).view(logits), self.feature_values

    def fusion_weights(self) -> tuple[Tensor, ...]:
        """The fields of `FusionWeights`. Where the model lacks a part, they leave its input as it is."""
        width, heads, roles = self.shape.width, self.shape.heads, len(self.roles.own)
        logits, values = self.feature_weights()
        if self.shape.enriched:
            gates, statistics = (
                torch.cat([layer.weight.T, layer.bias[None]]) for layer in (self.gates, self.statistics)
            )
            priors = self._prior_weights(torch.arange(roles))
        else:
            gates = torch.cat(
                [
                    torch.zeros(width, 2 * width + heads),
                    (torch.arange(2 * width + heads) < width).float()[None],
                ]
            )
            statistics, priors = (
                torch.zeros(heads + CANDIDATE_FEATURES + 1, width),
                torch.zeros(roles, width + ENTITY_FEATURES),
            )
        return self.role_rows(), logits.flatten(1), values, gates, statistics, priors

    def forward(self, paths: Tensor, contexts: Tensor, batch: FusionInputs[Tensor, Tensor]) -> Fused:
        """Fusion, from the two tables and index arrays to scores."""
        origins = take(contexts, batch.origin_rows)
        askers = take(self.role_rows(), batch.roles)
        states, queries, own_keys, own_values = (askers + origins if self.shape.enriched else askers).chunk(
            4, -1
        )
        _, _, origin_keys, origin_values = origins.chunk(4, -1)
        candidate_states, _, candidate_keys, candidate_values = take(contexts, batch.candidate_rows).chunk(
            4, -1
        )

        own_weights = attention_weight(self.fusion.logits(queries, own_keys))
        origin_weights = attention_weight(self.fusion.logits(queries, origin_keys))
        candidate_weights = attention_weight(
            self.fusion.logits(take(queries, batch.candidate_queries), candidate_keys)
        )
        pair_weights, pair_values = self._attend_to_paths(queries, paths, batch)

        def add_up(of_queries: Tensor, of_candidates: Tensor, of_pairs: Tensor) -> Tensor:
            sums = take(of_queries, batch.candidate_queries) + of_candidates
            return _add_at(sums, batch.pair_candidates, of_pairs)

        totals = add_up(own_weights + origin_weights, candidate_weights, pair_weights)
        sums = add_up(
            self.fusion.weigh(own_weights, own_values) + self.fusion.weigh(origin_weights, origin_values),
            self.fusion.weigh(candidate_weights, candidate_values),
            self.fusion.weigh(pair_weights, pair_values),
        )
        ones = torch.ones_like(batch.pair_features[:, :1])
        pooled = Pooled(
            roles=batch.roles,
            query_states=states,
            candidate_queries=batch.candidate_queries,
            candidate_states=candidate_states,
            candidate_features=batch.candidate_features,
            attended=self.fusion.normalise(sums, totals),
            totals=totals,
            reached=_add_at(torch.zeros_like(totals[:, :1]), batch.pair_candidates, ones).clamp(max=1),
        )
        scores, priors = self.read_out(pooled)
        return Fused(scores, totals, origin_weights, candidate_weights, pair_weights, priors)

    def _attend_to_paths(
        self, queries: Tensor, paths: Tensor, batch: FusionInputs[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Each pair's weight and value. What only the path decides is worked out once a query."""
        keys, values = take(paths, batch.path_rows).chunk(2, -1)
        logits = self.fusion.logits(take(queries, batch.path_queries), keys)
        if not self.shape.enriched:
            return attention_weight(take(logits, batch.pair_paths)), take(values, batch.pair_paths)
        logit_weights, value_weights = self.feature_weights()
        of_paths, of_pairs = take(logit_weights, batch.roles).split_with_sizes(
            [self.path_features, PAIR_FEATURES], 1
        )
        logits = logits + _apply(batch.path_features, of_paths, batch.path_queries)
        pair_queries = take(batch.path_queries, batch.pair_paths)
        logits = take(logits, batch.pair_paths) + _apply(batch.pair_features, of_pairs, pair_queries)
        return attention_weight(logits), take(values + batch.path_features @ value_weights, batch.pair_paths)

    def read_out(self, pooled: Pooled) -> tuple[Tensor, Tensor]:
        """(candidates,) scores and priors, from what the query token attended to."""
        queries = pooled.candidate_queries
        states = take(pooled.query_states, queries)
        if not self.shape.enriched:
            scores = self.finish(states, pooled.attended).flatten()
            return scores, torch.zeros_like(scores)
        width, heads = self.shape.width, self.shape.heads
        gates = self.gates(pooled.query_states).split_with_sizes([width, width, heads], -1)
        path_gate, context_gate, amount_gate = (take(gate, queries) for gate in gates)
        # A softmax forgets how much evidence there was; the logarithm of its denominator remembers.
        amounts = pooled.totals.log()
        states = states + pooled.candidate_states * context_gate
        states = states + self.statistics(torch.cat([amounts, pooled.candidate_features], -1))
        scores = self.finish(states, pooled.attended * path_gate)
        scores = scores + (amounts * amount_gate).mean(-1, keepdim=True)
        traits = torch.cat([pooled.candidate_states, pooled.candidate_features[:, :ENTITY_FEATURES]], -1)
        prior = (take(self._prior_weights(pooled.roles), queries) * traits).sum(-1)
        return prior + (scores * pooled.reached).flatten(), prior

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        """(candidates, 1) the network that follows attention."""
        scores: Tensor = self.head(self.fusion.finish(states, attended))
        return scores

    def prior(
        self,
        contexts: Tensor,
        rows: Tensor,
        roles: Tensor,
        degrees: Tensor,
        cell_roles: Tensor,
        cell_entities: Tensor,
        cell_features: Tensor,
    ) -> Tensor:
        """(roles, entities) the prior of `read_out` for a whole grid, whose features are an `Answers`."""
        dense, sparse = self._prior_weights(roles).split_with_sizes(
            [self.shape.width + 1, ENTITY_FEATURES - 1], -1
        )
        scores: Tensor = dense @ torch.cat([take(contexts, rows)[:, : self.shape.width], degrees], -1).T
        terms = (take(sparse, cell_roles) * cell_features[:, 1:]).sum(-1)
        cells = cell_roles * rows.shape[0] + cell_entities
        return scores.flatten().scatter_add(0, cells, terms).view_as(scores)

    def _prior_weights(self, roles: Tensor) -> Tensor:
        """The prior is the whole score of an entity that no path reaches. No origin changes it."""
        directions = self.prior_direction(self.query_norm(self.roles())) * 0.3
        return take(torch.cat([directions, self.prior_features(self.roles)], -1), roles)


def _apply(features: Tensor, weights: Tensor, queries: Tensor) -> Tensor:
    """(n, features) through the (features, heads) weights of each row's query."""
    return (features[..., None] * take(weights, queries)).sum(1)


def _add_at(sums: Tensor, rows: Tensor, terms: Tensor) -> Tensor:
    # Not index_add: it exports to ScatterND, which loses updates on several threads.
    return sums.scatter_add(0, rows[:, None].expand_as(terms), terms)
