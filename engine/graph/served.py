"""One revision of a graph, under a model's numbering of relations."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from tailrank.engine.arrays import Bools, Ints
from tailrank.engine.errors import InputError, UnknownNameError
from tailrank.engine.files.writers import unescaped
from tailrank.engine.graph.adjacency import (
    PRESENT,
    Adjacency,
    build_adjacency,
    current_versions,
    has_facts,
    triples_of,
)
from tailrank.engine.graph.editing import Editor
from tailrank.engine.graph.facts import Facts
from tailrank.engine.graph.names import Names
from tailrank.engine.hashing import hash_triples, keys_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Annotations:
    labels: Mapping[str, str]  # what to show for an entity or a relation
    types: Mapping[str, list[str]]  # the entities of each type

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


class Plan(NamedTuple):
    """The facts that a change really adds or removes."""

    triples: Ints  # (facts, 3) distinct
    new_names: list[str]  # of the entities that have no number yet, in the order of those that they will get


@dataclass(frozen=True)
class ServedGraph:
    entities: Names  # shared by all revisions, so it may hold names that this one lacks
    relations: Names  # the model's
    annotations: Annotations
    adjacency: Adjacency
    editor: Editor
    fact_count: int
    entity_count: int
    unused: Ints  # (facts, 3) those whose relation the model never saw, numbered as in `unknown_relations`
    unknown_relations: dict[str, int]  # how many facts each has
    digest: int  # of the set of facts
    revision: int
    _typed: dict[str, Ints] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        facts: Facts,
        relation_names: list[str],
        annotations: Annotations,
        revision: int = 0,
        quiet: bool = False,
    ) -> "ServedGraph":
        triples = facts.renumbered(facts.entities, Names("relation", relation_names))
        usable = triples[:, 1] >= 0
        unused = facts.triples[~usable]
        numbers, unused[:, 1], counts = np.unique(unused[:, 1], return_inverse=True, return_counts=True)
        unknown = {
            facts.relations.texts[number]: count
            for number, count in zip(numbers.tolist(), counts.tolist(), strict=True)
        }
        examples = ", ".join(repr(name) for name in sorted(unknown, key=lambda name: -unknown[name])[:3])
        if unknown and not usable.any():
            raise InputError(
                f"the model knows none of the graph's relations (such as {examples}); "
                f"it was trained on relations such as {relation_names[0]!r}"
            )
        if unknown and not quiet:
            log.warning(
                "%d of %d facts are not used: the model never saw their %d relation(s), such as %s.",
                len(unused),
                len(triples),
                len(unknown),
                examples,
            )
        triples = triples[usable] if unknown else triples
        anchored = np.zeros(len(facts.keys), np.bool_)
        anchored[unused[:, ::2]] = True
        editor = Editor(build_adjacency(triples, facts.keys), anchored)
        entities = Names("entity", list(facts.entities.texts), annotations.labels)
        if annotations.labels and not quiet and entities.shown == entities.texts:
            log.warning("No entity of the graph has a label; the labels' first column must hold its names.")
        if (
            annotations.types
            and not quiet
            and entities.numbers.keys().isdisjoint(chain(*annotations.types.values()))
        ):
            log.warning("No entity of the graph has a type; the types' first column must hold its names.")
        return cls(
            entities=entities,
            relations=Names("relation", relation_names, annotations.labels),
            annotations=annotations,
            adjacency=editor.graph,
            editor=editor,
            fact_count=len(triples),
            entity_count=len(facts.keys),
            unused=unused,
            unknown_relations=unknown,
            digest=hash_triples(facts.triples, facts.keys, keys_of(facts.relations.texts)),
            revision=revision,
        )

    def facts(self) -> Facts:
        triples = np.concatenate(
            [triples_of(self.adjacency), self.unused + np.array([0, len(self.relations), 0])]
        )
        return Facts.from_numbers(
            triples,
            self.entities.texts,
            self.adjacency.keys,
            [*self.relations.texts, *self.unknown_relations],
        )

    def holds(self, entities: Ints) -> Bools:
        """Which numbers, or -1s, are entities of this revision."""
        held = (entities >= 0) & (entities < len(self.adjacency.keys))
        if self.entity_count < len(self.adjacency.keys):
            held[held] = current_versions(self.adjacency, entities[held])[:, PRESENT]
        return held

    def is_whole_range(self, lowest: int, highest: int) -> bool:
        """A quick yes for `holds`, on a graph that has lost no entity."""
        return lowest >= 0 and highest < self.entity_count == len(self.adjacency.keys)

    def find(self, names: Iterable[str]) -> Ints:
        """The number of each entity, or -1."""
        numbers = self.entities.find(names)
        numbers[~self.holds(numbers)] = -1
        return numbers

    def entity(self, name: str) -> int:
        number = self.entities.numbers.get(name, -1)
        if not self.is_whole_range(number, number) and not self._holds_one(number):
            raise self.unknown(name)
        return number

    def relation(self, name: str) -> int:
        number = self.relations.numbers.get(name)
        if number is None:
            raise self.relations.unknown(name)
        return number

    def unknown(self, name: str, suggest: bool = True) -> UnknownNameError:
        return self.entities.unknown(name, suggest, self._holds_one)

    def _holds_one(self, number: int) -> bool:
        return bool(self.holds(np.array([number]))[0])

    def of_type(self, kind: str) -> Ints:
        if kind not in self._typed:
            if not self.annotations.types:
                raise InputError(
                    "no types were loaded; give a file of them with --types, or types= in Python"
                )
            if kind not in self.annotations.types:
                raise Names("type", list(self.annotations.types)).unknown(kind)
            numbers = np.unique(self.find(self.annotations.types[kind]))
            self._typed[kind] = numbers[numbers >= 0]
        return self._typed[kind]

    def number(self, facts: Facts) -> Ints:
        """Other facts as triples of this graph's numbers, with -1 for a name that it lacks."""
        triples = facts.renumbered(facts.entities, self.relations)
        triples[:, ::2] = self.find_written(facts.entities.texts)[triples[:, ::2]]
        return triples

    def find_written(self, names: list[str]) -> Ints:
        """`find`, for names from a file. A table of tailrank's own may have put an apostrophe before one."""
        found = self.find(names)
        missing = np.flatnonzero(found < 0)
        found[missing] = self.find([unescaped(names[place]) for place in missing.tolist()])
        return found

    def plan(self, facts: list[tuple[str, str, str]], present: bool) -> Plan:
        """What it takes to make these facts present, or absent."""
        numbers, count = self.entities.numbers, len(self.adjacency.keys)
        new: dict[str, int] = {}
        rows = set()
        for place, (head, relation, tail) in enumerate(facts):
            try:
                ends = [
                    numbers[name] if name in numbers else new.setdefault(name, count + len(new))
                    for name in map(self.entities.own_name, (head, tail))
                ]
                rows.add((ends[0], self.relation(relation), ends[1]))
            except UnknownNameError as error:
                raise UnknownNameError(f"facts[{place}]: {error}") from None
        triples = np.array(list(rows), np.int64).reshape(-1, 3)
        held = np.maximum(triples[:, 0], triples[:, 2]) < count
        held[held] = has_facts(self.adjacency, triples[held])
        return Plan(triples[held != present], list(new) if present else [])

    def after(self, plan: Plan, present: bool) -> tuple["ServedGraph", Ints]:
        """The next revision, and the entities that it touches.

        Append the plan's new names before using it.
        """
        adjacency, touched = self.editor.flip(self.adjacency, plan.triples, keys_of(plan.new_names))
        gained = current_versions(adjacency, touched)[:, PRESENT].sum() - self.holds(touched).sum()
        following = replace(
            self,
            adjacency=adjacency,
            fact_count=self.fact_count + (1 if present else -1) * len(plan.triples),
            entity_count=self.entity_count + int(gained),
            digest=self.digest ^ hash_triples(plan.triples, adjacency.keys, keys_of(self.relations.texts)),
            revision=self.revision + 1,
        )
        return following, touched

    def named(self, plan: Plan) -> list[tuple[str, str, str]]:
        """A plan's facts by their own names, never their labels."""
        count = len(self.adjacency.keys)

        def name(number: int) -> str:
            return self.entities.texts[number] if number < count else plan.new_names[number - count]

        return [
            (name(head), self.relations.texts[relation], name(tail))
            for head, relation, tail in plan.triples.tolist()
        ]
