"""A graph together with the settings that it is searched under."""

from collections.abc import Iterator

import numpy as np

from tailrank.engine.arrays import Ints, offsets_of
from tailrank.engine.extract.evidence import Evidence, Queries, extract
from tailrank.engine.extract.features import Answers, describe_answers
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.tokens import ENTITY, content_keys, context_tokens, path_tokens
from tailrank.engine.graph.adjacency import Adjacency

_TOKENS_AT_ONCE = 16_384
_NOBODY = np.empty(0, np.int64)


def open_queries(origins: Ints, roles: Ints) -> Queries:
    """Queries that list no candidates."""
    return Queries(
        origins, roles, np.ones(len(origins), np.bool_), np.zeros(len(origins) + 1, np.int64), _NOBODY
    )


def listed_queries(origins: Ints, roles: Ints, lists: list[Ints]) -> Queries:
    """Queries that only their listed candidates may answer."""
    sizes = np.array([len(listed) for listed in lists], np.int64)
    return Queries(
        origins, roles, np.zeros(len(origins), np.bool_), offsets_of(sizes), np.concatenate([_NOBODY, *lists])
    )


class Extractor:
    """The one source of the model's inputs, in training and in serving. Safe to share between threads."""

    def __init__(self, graph: Adjacency, search: Search) -> None:
        self.graph = graph
        self.search = search
        self.entity_count = len(graph.keys)
        self.contents = content_keys(graph, search)

    def evidence(self, queries: Queries) -> Evidence:
        return extract(self.graph, self.contents, self.search, queries)

    def answers(self, entities: Ints, roles: Ints) -> Answers:
        return describe_answers(self.graph, self.search, entities, roles)

    def whole_contexts(self, entities: Ints, class_token: int) -> tuple[Ints, Ints]:
        """The entities' contexts and their keys, in the form that evidence has them."""
        contexts = np.column_stack([entities, np.full((len(entities), 2), (class_token, -1))])
        return contexts, self.contents[entities] + class_token

    def context_lengths(self, entities: Ints) -> Ints:
        return (self.graph.first_run[entities + 1] - self.graph.first_run[entities]).astype(np.int64)

    def path_tokens(self, codes: Ints) -> Iterator[Ints]:
        """Tokens for the paths, in order, in blocks that are small enough to encode at once."""
        step = _TOKENS_AT_ONCE // (self.search.hops + 1)
        for start in range(0, max(len(codes), 1), step):
            yield path_tokens(self.search, codes[start : start + step])

    def context_tokens(self, contexts: Ints) -> Iterator[Ints]:
        """The same for contexts. A block is padded to its longest, so sorting them by length saves work."""
        lengths = self.context_lengths(contexts[:, ENTITY]) + 1
        start = 0
        while start < len(contexts):
            padded = np.maximum.accumulate(lengths[start : start + _TOKENS_AT_ONCE])
            padded *= np.arange(1, len(padded) + 1)
            end = start + max(1, int(np.searchsorted(padded, _TOKENS_AT_ONCE)))
            yield context_tokens(self.graph, self.search, contexts[start:end])
            start = end
