"""Paths and contexts as the encoders read them.

A sequence starts with its class token and is padded with 0. Every other token is a role in one
variant: its place in the path, or how many edges of that role the entity has.
"""

from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Ints, inline_kernel, kernel, rough_log2
from tailrank.engine.extract.precedents import Precedents
from tailrank.engine.extract.search import Search
from tailrank.engine.graph.adjacency import SIZE, Adjacency, runs_of, version_of
from tailrank.engine.hashing import scramble
from tailrank.engine.held import Held, direct

PADDING = 0
PATH_CLASS = HEAD_CLASS = 1
TAIL_CLASS = 2
FIRST_ROLE_TOKEN = 3

# Columns of a row that names a context. WITHOUT is a role of which one edge is left out, or -1.
ENTITY, CLASS, WITHOUT = range(3)


class Source(NamedTuple):
    """What evidence is extracted from."""

    graph: Adjacency
    search: Search
    contents: Ints  # (versions or more,) the content key of each version of an entity
    precedents: Precedents


def path_variants(search: Search) -> int:
    """Each place in a path has two variants: the second is for a role that undoes the one before it."""
    return 2 * max(search.hops, 1)


@inline_kernel
def path_length(search: Search, code: int) -> int:
    length = 0
    while code:
        code, length = code // (search.roles + 1), length + 1
    return length


@direct
@kernel
def path_tokens(source: Held[Source], codes: Ints) -> Ints:
    """(paths, hops + 1) tokens."""
    search = source.value.search
    tokens = np.zeros((len(codes), max(search.hops, 1) + 1), np.int64)
    base = search.roles + 1
    for path in range(len(codes)):
        tokens[path, 0] = PATH_CLASS
        code = codes[path]
        for place in range(path_length(search, code) - 1, -1, -1):
            role, code = code % base - 1, code // base
            undoes = not search.simple and code % base - 1 == role ^ 1
            tokens[path, place + 1] = FIRST_ROLE_TOKEN + (2 * place + undoes) * search.roles + role
    return tokens


@inline_kernel
def reverse_path(search: Search, code: int) -> int:
    """The code of the same path walked from its other end."""
    base, reverse = search.roles + 1, 0
    while code:
        reverse, code = reverse * base + ((code % base - 1) ^ 1) + 1, code // base
    return reverse


@inline_kernel
def _context_token(graph: Adjacency, search: Search, run: int, without: int) -> int:
    role: int = graph.run_roles[run]
    count = graph.run_spans[run, SIZE] - (role == without)
    if count == 0 or search.levels == 0:
        return PADDING
    # Counts of 1, 2 and 3 have a level each; then each doubling has one.
    level = count - 1 if count < 4 else int(rough_log2(count)) + 1
    return FIRST_ROLE_TOKEN + min(level, search.levels - 1) * search.roles + role


@inline_kernel
def content_key(graph: Adjacency, search: Search, entity: int, without: int) -> int:
    """A hash of a context's tokens. Adding the class token gives its key in the context table."""
    key, (first, last) = 0, runs_of(graph, entity)
    for run in range(first, last):
        token = _context_token(graph, search, run, without)
        if token != PADDING:
            key ^= scramble(token)
    return key & ~3


@kernel
def note_contents(graph: Adjacency, search: Search, entities: Ints, contents: Ints) -> None:
    """Store the content key of each entity's whole context, by its version."""
    for entity in entities:
        contents[version_of(graph, entity)] = content_key(graph, search, entity, -1)


@kernel
def whole_contexts(graph: Adjacency, contents: Ints, entities: Ints, class_token: int) -> tuple[Ints, Ints]:
    """The entities' contexts and their keys, in the form that evidence has them."""
    contexts, keys = np.empty((len(entities), 3), np.int64), np.empty(len(entities), np.int64)
    for row, entity in enumerate(entities):
        contexts[row, ENTITY], contexts[row, CLASS], contexts[row, WITHOUT] = entity, class_token, -1
        keys[row] = contents[version_of(graph, entity)] + class_token
    return contexts, keys


@kernel
def context_tokens(source: Held[Source], contexts: Ints) -> Ints:
    """(contexts, longest + 1) tokens for rows of entity, class and without."""
    graph, search = source.value.graph, source.value.search
    longest = 1
    for entity in contexts[:, ENTITY]:
        first, last = runs_of(graph, entity)
        longest = max(longest, last - first)
    tokens = np.zeros((len(contexts), longest + 1), np.int64)
    for row in range(len(contexts)):
        tokens[row, 0] = contexts[row, CLASS]
        first, last = runs_of(graph, contexts[row, ENTITY])
        for run in range(first, last):
            tokens[row, run - first + 1] = _context_token(graph, search, run, contexts[row, WITHOUT])
    return tokens
