"""Calls into ULTRA and PyClause, for when they can be imported. Neither is a dependency."""

import re
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from timing import Query

from tailrank.engine.arrays import Ints
from tailrank.engine.datasets import Dataset

_RULE_LENGTHS = (3, 5)
_MINING_SECONDS = 20


def has_ultra() -> bool:
    return find_spec("ultra") is not None


def has_pyclause() -> bool:
    return find_spec("c_clause") is not None


class Ultra:
    """The `ultra_4g` checkpoint of a checkout, with each relation's vectors kept once worked out."""

    def __init__(self, triples: Ints, entities: int, roles: int) -> None:
        from torch_geometric.data import Data
        from ultra import models, tasks

        shape = {
            "input_dim": 64,
            "hidden_dims": [64] * 6,
            "message_func": "distmult",
            "aggregate_func": "sum",
            "short_cut": True,
            "layer_norm": True,
        }
        self._model = models.Ultra({"class": "RelNBFNet", **shape}, {"class": "EntityNBFNet", **shape}).eval()
        checkpoint = Path(models.__file__).parents[1] / "ckpts" / "ultra_4g.pth"
        self._model.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True)["model"])
        heads, relations, tails = torch.from_numpy(triples).T
        ends = torch.stack([torch.cat([heads, tails]), torch.cat([tails, heads])])
        graph = Data(
            edge_index=ends,
            edge_type=torch.cat([relations, relations + roles // 2]),
            num_nodes=entities,
            num_relations=roles,
        )
        self._graph, self._vectors = tasks.build_relation_graph(graph), {}

    @torch.no_grad()
    def prepare(self, role: int) -> torch.Tensor:
        if role >> 1 not in self._vectors:
            with redirect_stdout(sys.stderr):
                self._vectors[role >> 1] = self._model.relation_model(
                    self._graph.relation_graph, torch.tensor([role >> 1])
                )
        return self._vectors[role >> 1]

    @torch.no_grad()
    def batch_scores(self, origins: list[int], role: int) -> torch.Tensor:
        everyone = torch.arange(self._graph.num_nodes).expand(len(origins), -1)
        ends = [torch.tensor(origins)[:, None].expand_as(everyone), everyone][:: -1 if role & 1 else 1]
        facts = torch.stack([*ends, torch.full_like(everyone, role >> 1)], -1)
        return self._model.entity_model(self._graph, self.prepare(role).expand(len(origins), -1, -1), facts)

    def scores(self, origin: int, role: int) -> torch.Tensor:
        return self.batch_scores([origin], role)[0]

    def top(self, origin: int, role: int) -> object:
        return self.scores(origin, role).topk(10)


def mined_rules(work: Path, name: str, dataset: Dataset) -> list[Path]:
    """Cyclic rules from AnyBURL, which PyClause ships, for each of two longest lengths."""
    from clause import Learner

    files = [work / "rules" / f"{name}-{length}" / "rules.txt" for length in _RULE_LENGTHS]
    for length, file in zip(_RULE_LENGTHS, files, strict=True):
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            raw = {
                "MAX_LENGTH_CYCLIC": length,
                "MAX_LENGTH_ACYCLIC": 0,
                "CONSTANTS_OFF": "true",
                "ZERO_RULES_ACTIVE": "false",
                "WORKER_THREADS": 2,
            }
            options = {"mode": "anyburl", "anyburl.time": _MINING_SECONDS, "anyburl.java_options": "[]"}
            with redirect_stdout(sys.stderr):
                Learner(options | {f"anyburl.raw.{key}": value for key, value in raw.items()}).learn_rules(
                    str(dataset.train), str(file)
                )
    return files


class PyClause:
    def __init__(self, graph: Path, rules: Path) -> None:
        from c_clause import Loader
        from clause import Options

        self._options = Options()
        for key, value in (
            ("loader.verbose", False),
            ("qa_handler.verbose", False),
            ("qa_handler.num_threads", 1),
        ):
            self._options.set(key, value)
        self._loader = Loader(self._options.get("loader"))
        self._loader.load_data(str(graph))
        self.relations = set(self._loader.get_relation_index())
        # A rule that names an entity of the training graph, or a relation that this one lacks, cannot fire.
        usable = [
            line
            for line in rules.read_text().splitlines()
            if all(
                re.fullmatch(r"[A-Z],[A-Z]", ends) and name in self.relations
                for name, ends in re.findall(r"(\S+)\((\S+)\)", line)
            )
        ]
        self._loader.load_rules(
            [line.split("\t")[3] for line in usable],
            [list(map(int, line.split("\t")[:2])) for line in usable],
        )
        self._handler = self._make_handler(10)

    def _make_handler(self, top_k: int) -> object:
        from c_clause import QAHandler

        self._options.set("qa_handler.topk", top_k)
        return QAHandler(self._options.get("qa_handler"))

    def _answers(self, handler: object, pairs: list[tuple[str, str]], direction: str) -> list:
        handler.calculate_answers(pairs, self._loader, direction)
        return handler.get_answers(True)

    def ask(self, query: Query) -> object:
        head, relation, tail = query
        return self._answers(self._handler, [(head or tail, relation)], "tail" if head else "head")

    def ask_all(self, queries: list[Query]) -> None:
        self._answers(self._handler, [(head, relation) for head, relation, _ in queries if head], "tail")
        self._answers(self._handler, [(tail, relation) for _, relation, tail in queries if tail], "head")

    def mrr(self, asked: list[tuple[str, str, str]], true: set[tuple[str, str, str]], entities: int) -> float:
        """Under the full protocol, in its own order. Answers beyond its best 200 tie for last."""
        self._options.set("qa_handler.disc_at_least", 100)
        handler, ranks = self._make_handler(200), []
        usable = [fact for fact in asked if fact[1] in self.relations]
        for direction, given in (("tail", 0), ("head", 2)):
            found = self._answers(handler, [(fact[given], fact[1]) for fact in usable], direction)
            for (head, relation, tail), answers in zip(usable, found, strict=True):
                facts = [
                    (head, relation, name) if given == 0 else (name, relation, tail) for name, _ in answers
                ]
                facts = [fact for fact in facts if fact == (head, relation, tail) or fact not in true]
                listed = (head, relation, tail) in facts
                ranks.append(
                    facts.index((head, relation, tail)) + 1 if listed else (len(facts) + 1 + entities) / 2
                )
        return float(np.sum(1 / np.array(ranks)) / (2 * len(asked)))
