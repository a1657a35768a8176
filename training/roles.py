"""The embedding of roles, which all three encoders share."""

import torch
from torch import Tensor, nn

from tailrank.engine.extract.tokens import FIRST_ROLE_TOKEN, PADDING
from tailrank.engine.graph.adjacency import Adjacency
from tailrank.training.company import company_of, facts_by_role
from tailrank.training.presets import Shape

_PROFILE_SIZE = 256


class RoleEmbedding(nn.Module):
    """A free vector for each role. When enriched, it adds what the roles found at its two ends suggest.

    Roles that keep the same company then start out alike and learn together, which helps the rare ones.
    """

    profiles: Tensor  # (roles, 2 * _PROFILE_SIZE) a random projection of the company at each end
    rarity: Tensor  # (roles,) near 1 for a role with few facts, near 0 for one with many
    named: Tensor  # (roles, 1) 0 for a role that this training step blanks, or 1

    def __init__(self, shape: Shape, roles: int) -> None:
        super().__init__()
        self.shape = shape
        # A rare role keeps much of its starting noise, so it starts with little where it has a profile.
        self.own = nn.Parameter(torch.randn(roles, shape.width) * (0.02 if shape.enriched else 0.3))
        self.register_buffer("rarity", torch.zeros(roles), persistent=False)
        self.register_buffer("named", torch.ones(roles, 1), persistent=False)
        if shape.enriched:
            self.register_buffer("profiles", torch.zeros(roles, 2 * _PROFILE_SIZE))
            self.from_profile = nn.Parameter(torch.randn(2 * _PROFILE_SIZE, shape.width) * 0.5)

    def study(self, graph: Adjacency) -> None:
        """Measure the roles in the training graph."""
        if not self.shape.enriched:
            return
        roles = len(self.own)
        facts = facts_by_role(graph, roles)
        self.rarity[:] = torch.from_numpy(self.shape.rare_facts / (self.shape.rare_facts + facts))
        near = nn.functional.normalize(
            torch.from_numpy(company_of(graph, roles)) @ torch.randn(roles, _PROFILE_SIZE)
        )
        self.profiles[:] = torch.cat([near, near[torch.arange(roles) ^ 1]], 1)

    def blank_some(self, rare_only: bool) -> None:
        """Choose the relations that the next step does without, in both directions."""
        chances = self.rarity[::2, None] if rare_only else torch.ones_like(self.named[::2])
        self.named = torch.bernoulli(1 - self.shape.role_blanking * chances).repeat_interleave(2, 0)

    def unless_blanked(self, rows: Tensor) -> Tensor:
        """(roles, n) weights, without those of the blanked roles."""
        return rows * self.named if self.training else rows

    def forward(self) -> Tensor:
        """(roles, width)."""
        if not self.shape.enriched:
            return self.own
        vectors = self.own + self.profiles @ self.from_profile
        if self.training:
            kept = 1 - self.shape.role_dropout * self.rarity[:, None].expand_as(vectors)
            vectors = vectors * torch.bernoulli(kept) / kept
        return self.unless_blanked(vectors)

    def thin(self, tokens: Tensor) -> Tensor:
        """Drop some rare roles from contexts in training, so that a context cannot stand for one entity."""
        if not (self.training and self.shape.enriched):
            return tokens
        chances = self.shape.context_dropout * self.rarity[(tokens - FIRST_ROLE_TOKEN) % len(self.own)]
        return tokens.masked_fill(
            (torch.rand_like(chances) < chances) & (tokens >= FIRST_ROLE_TOKEN), PADDING
        )
