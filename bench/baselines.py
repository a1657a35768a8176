"""Two designs to time against. Their weights are random, since only their speed is measured."""

from itertools import islice, pairwise, product

import networkx as nx
import numpy as np
import torch
from torch import nn

from tailrank.engine.arrays import Floats, Ints, loop_kernel, offsets_of
from tailrank.engine.graph.adjacency import both_directions

_WIDTH = 64


@loop_kernel
def _gather_messages(
    first_edge: Ints, sources: Ints, roles: Ints, relations: Floats, states: Floats, out: Floats
) -> None:
    for entity in range(len(states)):
        sums = out[entity]
        for column in range(_WIDTH):
            sums[column] = 0
        for edge in range(first_edge[entity], first_edge[entity + 1]):
            state, relation = states[sources[edge]], relations[roles[edge]]
            for column in range(_WIDTH):
                sums[column] += state[column] * relation[column]


class WholeGraphNetwork:
    """ULTRA's shape: 6 layers of width 64 that sum products over every edge, then an MLP on every entity.

    Its relation vectors are cached, its edges sorted once and its buffers reused, so it does less than ULTRA.
    """

    def __init__(self, triples: Ints, entities: int, roles: int) -> None:
        edges = both_directions(triples)
        edges = edges[np.argsort(edges[:, 2], kind="stable")]
        self._edges = (
            offsets_of(np.bincount(edges[:, 2], minlength=entities)),
            edges[:, 0].copy(),
            edges[:, 1].copy(),
        )
        self._relations = torch.randn(6, roles, _WIDTH) * 0.1
        self._weights = torch.randn(6, 2, _WIDTH, _WIDTH) * 0.1
        self._hidden, self._last = torch.randn(2, _WIDTH, 2 * _WIDTH) * 0.1, torch.randn(2 * _WIDTH)
        self._states, self._sums, self._mixed = torch.zeros(3, entities, _WIDTH)

    @torch.inference_mode()
    def top(self, origin: int, role: int) -> object:
        query, states, sums = self._relations[0, role], self._states.zero_(), self._sums
        states[origin] = query
        for relations, (own, incoming) in zip(self._relations, self._weights, strict=True):
            _gather_messages(*self._edges, relations.numpy(), states.numpy(), sums.numpy())
            sums[origin] += query
            torch.mm(states, own, out=self._mixed).addmm_(sums, incoming)
            states += nn.functional.layer_norm(self._mixed, [_WIDTH]).relu_()
        return (torch.addmm(query @ self._hidden[1], states, self._hidden[0]).relu_() @ self._last).topk(10)


class StraightforwardReport:
    """The paper's model as it is described: a search for each candidate, then a padded batch."""

    def __init__(self, triples: Ints, entities: int, roles: int) -> None:
        self._graph = nx.empty_graph(entities, nx.DiGraph)
        for origin, role, end in both_directions(triples).tolist():
            self._graph.add_edge(origin, end)
            self._graph[origin][end].setdefault("roles", []).append(role + 2)
        self._embedding, self._places = nn.Embedding(roles + 2, _WIDTH), torch.randn(5, _WIDTH)
        layer = nn.TransformerEncoderLayer(_WIDTH, 4, 128, activation="gelu", batch_first=True)
        self._paths, self._contexts, self._fusion = (
            nn.TransformerEncoder(layer, depth, enable_nested_tensor=False).eval() for depth in (2, 2, 1)
        )
        self._head = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def _paths_between(self, origin: int, end: int) -> list[tuple[int, ...]]:
        # Keeping to the entities that can lie on a path makes the search many times quicker.
        near, far = (nx.single_source_shortest_path_length(self._graph, each, 2) for each in (origin, end))
        if origin == end or not (middle := near.keys() & far.keys()):
            return []
        kept = {
            origin,
            end,
            *middle,
            *(each for side in (near, far) for each, steps in side.items() if steps == 1),
        }
        small = nx.DiGraph((one, other) for one in kept for other in self._graph[one] if other in kept)
        found = {
            roles
            for walk in nx.all_simple_paths(small, origin, end, 4)
            for roles in product(*(self._graph[one][other]["roles"] for one, other in pairwise(walk)))
        }
        return list(islice(found, 300))

    def _encode(self, encoder: nn.Module, sequences: list, placed: bool) -> torch.Tensor:
        longest = max(map(len, sequences), default=0)
        tokens = torch.tensor([[1, *each, *[0] * (longest - len(each))] for each in sequences] or [[1]])
        states = self._embedding(tokens) + (self._places[: longest + 1] if placed else 0)
        return encoder(states, src_key_padding_mask=tokens == 0)[: len(sequences), 0]

    @torch.inference_mode()
    def scores(self, origin: int, role: int, candidates: list[int]) -> torch.Tensor:
        paths = [self._paths_between(origin, end) for end in candidates]
        around = [
            {each for link in self._graph[entity].values() for each in link["roles"]}
            for entity in (origin, *candidates)
        ]
        contexts = self._encode(self._contexts, around, placed=False)
        vectors = self._encode(self._paths, [path for found in paths for path in found], placed=True).split(
            list(map(len, paths))
        )
        query = self._embedding.weight[role + 2]
        rows = [
            torch.cat([torch.stack([query, contexts[0], own]), found])
            for own, found in zip(contexts[1:], vectors, strict=True)
        ]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        padding = torch.arange(tokens.shape[1]) >= torch.tensor(list(map(len, rows)))[:, None]
        return self._head(self._fusion(tokens, src_key_padding_mask=padding)[:, 0])
