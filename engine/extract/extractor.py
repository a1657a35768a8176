"""A graph together with the settings that it is searched under."""

import copy
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from tailrank.engine.arrays import Ints
from tailrank.engine.extract.evidence import Evidence, Queries
from tailrank.engine.extract.features import Answers, describe_answers
from tailrank.engine.extract.filling import fill, study_role
from tailrank.engine.extract.precedents import make_precedents, revise_origins, sample_origins
from tailrank.engine.extract.search import Search
from tailrank.engine.extract.tokens import (
    ENTITY,
    Source,
    context_tokens,
    note_contents,
    path_tokens,
    whole_contexts,
)
from tailrank.engine.extract.workspace import Workspace, Workspaces
from tailrank.engine.graph.adjacency import FIRST_RUN, LAST_RUN, Adjacency, current_versions
from tailrank.engine.held import hold

_TOKENS_AT_ONCE = 16_384


class Extractor:
    """The one source of the model's inputs, in training and in serving. Safe to share between threads."""

    def __init__(self, graph: Adjacency, search: Search) -> None:
        self.search = search
        self.spaces = Workspaces(search)
        self._read(graph, sample_origins(graph, search))

    def after(self, graph: Adjacency, touched: Ints) -> "Extractor":
        """The extractor of the next revision, in which these entities have new versions."""
        following = copy.copy(self)
        origins = revise_origins(graph, self.search, self.source.value.precedents.origins, touched)
        following._read(graph, origins, touched if graph.older is self.graph.older else None)
        return following

    def _read(self, graph: Adjacency, precedent_origins: Ints, touched: Ints | None = None) -> None:
        if touched is None:
            self._contents = np.empty(max(len(graph.versions), len(graph.older)), np.int64)
            touched = np.arange(len(graph.keys))
        note_contents(graph, self.search, touched, self._contents)
        self.graph = graph
        self.entity_count = len(graph.keys)
        precedents = make_precedents(self.search, precedent_origins)
        self.source = hold(Source(graph, self.search, self._contents, precedents))
        self._unstudied = set(range(self.search.roles if self.search.precedents else 0))
        self._studying = threading.Lock()

    def study(self, roles: Iterable[int]) -> None:
        """Find the precedents of these roles, unless that is done."""
        for role in self._unstudied.intersection(roles):
            space = self.spaces.borrow(self.entity_count, 0, 0)
            with self._studying:
                if role in self._unstudied:
                    study_role(self.source, space.room, role)
                    self._unstudied.remove(role)
            self.spaces.give_back(space)

    def fill(self, queries: Queries, explain: bool = False) -> Workspace:
        """A workspace that holds these queries' evidence. Give it back to `spaces` to have it reused."""
        if self._unstudied:
            self.study(queries.roles.tolist())
        count = len(queries.origins)
        space = self.spaces.borrow(self.entity_count, count, len(queries.listed))
        space.paths, space.candidates = fill(self.source, space.room, explain, *queries)
        space.queries, space.explain = count, explain
        return space

    def evidence(self, queries: Queries) -> Evidence:
        return self.fill(queries).evidence

    def answers(self, entities: Ints, roles: Ints) -> Answers:
        return describe_answers(self.graph, self.search, entities, roles)

    def whole_contexts(self, entities: Ints, class_token: int) -> tuple[Ints, Ints]:
        return whole_contexts(self.graph, self._contents, entities, class_token)

    def context_lengths(self, entities: Ints) -> Ints:
        versions = current_versions(self.graph, np.ascontiguousarray(entities))
        return (versions[:, LAST_RUN] - versions[:, FIRST_RUN]).astype(np.int64)

    def path_tokens(self, codes: Ints) -> Iterator[Ints]:
        """Tokens for the paths, in order, in blocks that are small enough to encode at once."""
        step = _TOKENS_AT_ONCE // (self.search.hops + 1)
        for start in range(0, max(len(codes), 1), step):
            yield path_tokens(self.source, np.ascontiguousarray(codes[start : start + step]))

    def context_tokens(self, contexts: Ints) -> Iterator[Ints]:
        """The same for contexts. A block is padded to its longest, so sorting them by length saves work."""
        lengths = self.context_lengths(contexts[:, ENTITY]) + 1
        start = 0
        while start < len(contexts):
            padded = np.maximum.accumulate(lengths[start : start + _TOKENS_AT_ONCE])
            padded *= np.arange(1, len(padded) + 1)
            end = start + max(1, int(np.searchsorted(padded, _TOKENS_AT_ONCE)))
            yield context_tokens(self.source, contexts[start:end])
            start = end
