"""The training loop."""

import copy
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailrank.engine.arrays import Bools
from tailrank.engine.errors import SetupError
from tailrank.engine.extract.extractor import Extractor
from tailrank.engine.extract.search import Search
from tailrank.engine.graph.facts import Facts
from tailrank.engine.ranking.probability import Calibration
from tailrank.training.calibrating import calibrate_on_held_out
from tailrank.training.examples import Batch, Examples
from tailrank.training.model import Report
from tailrank.training.network import run_model, tensors_for
from tailrank.training.optimiser import Optimiser
from tailrank.training.presets import Preset, plan_search
from tailrank.training.validation import Validation, hold_out


class Progress(NamedTuple):
    step: int
    steps: int
    loss: float
    best_mrr: float | None


@dataclass(frozen=True)
class Trained:
    """The best model of a run, on the CPU and in eval mode."""

    model: Report
    search: Search
    reflexive: Bools  # (relations,) the relation had self-loops
    calibration: Calibration
    mrr: float  # on the validation facts
    seed: int
    steps: int
    seconds: float
    ended: str  # "finished", "no longer improving", "time limit" or "interrupted"


def _loss(model: Report, batch: Batch, preset: Preset) -> Tensor:
    fused = run_model(model, batch.inputs)
    scores = fused.scores
    answers, weights, queries = tensors_for(
        model, batch.answers, batch.weights, batch.inputs.fusion.candidate_queries
    )
    if not preset.reached_rivals:
        truth = torch.zeros_like(scores).index_fill(0, answers, 1)
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, truth, weights)
    places = torch.arange(len(scores), device=scores.device) - answers[queries]
    empty = scores.new_full((len(answers), int(places.max()) + 1), -math.inf)

    def softmax_loss(logits: Tensor) -> Tensor:
        return -empty.index_put((queries, places), logits + weights.log()).log_softmax(1)[:, 0].mean()

    return softmax_loss(scores) + preset.prior_loss * softmax_loss(fused.priors)


def _pace(preset: Preset, step: int, steps: int, time_spent: float) -> float:
    """The share of the full rate: a warm-up, then a linear decay to the last step or the time limit."""
    # Time counts only when it is clearly ahead, so that a run which fits its limit is repeatable.
    done = min(max(step / steps, (time_spent - 0.05) / 0.95), 1)
    return min((done + 1 / steps) / preset.warm_up, (1 - done) / (1 - preset.warm_up))


def _prepare_torch(device: str, threads: int, seed: int) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise SetupError("torch finds no CUDA device; it needs a GPU, a driver and a CUDA build of torch")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        # CUDA's scatters and matrix products repeat under a seed only when asked to.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    # One thread extracts the next batch.
    torch.set_num_threads(max(1, threads - 1))
    torch.manual_seed(seed)
    return device


def train(
    facts: Facts,
    preset: Preset,
    valid: Facts | None = None,
    *,
    seed: int = 0,
    max_seconds: float = math.inf,
    device: str = "auto",
    threads: int = 1,
    stop: threading.Event | None = None,
    report: Callable[[Progress], None] = lambda progress: None,
) -> Trained:
    """Train until the plan is done, validation stalls, time runs out or `stop` is set."""
    device = _prepare_torch(device, threads, seed)
    reflexive = np.zeros(len(facts.relations), np.bool_)
    reflexive[facts.triples[facts.triples[:, 0] == facts.triples[:, 2], 1]] = True
    split = hold_out(facts, valid, seed)
    search = plan_search(preset, split.graph, len(facts.relations))
    batches = Examples(split.training, facts.keys, reflexive, search, preset, seed).batches()
    validation = Validation(split, Extractor(split.graph, search), reflexive, seed)

    model = Report(preset.shape, search).to(device)
    model.roles.study(split.graph)
    averaged = copy.deepcopy(model).eval().requires_grad_(False)
    steps = min(math.ceil(preset.steps_scale * math.sqrt(len(split.training))), preset.most_steps)
    optimiser = Optimiser(model, preset)

    best, best_mrr, stalled, ended = averaged, None, 0, ""
    step = 0
    with ThreadPoolExecutor(1) as extraction:
        upcoming = extraction.submit(next, batches)
        # The first batch may have to compile the kernels, and that is not training.
        upcoming.result()
        started = time.monotonic()
        while not ended:
            batch, upcoming = upcoming.result(), extraction.submit(next, batches)
            if preset.shape.enriched:
                # Without precedents, nothing could make up for the loss of a common relation.
                model.roles.blank_some(rare_only=not search.precedents)
            loss = _loss(model, batch, preset)
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step(_pace(preset, step, steps, (time.monotonic() - started) / max_seconds))
            step += 1
            with torch.no_grad():
                memory = min(preset.averaging, step / (step + 10))
                torch._foreach_lerp_(list(averaged.parameters()), list(model.parameters()), 1 - memory)

            if stop is not None and stop.is_set():
                ended = "interrupted"
            elif step == steps:
                ended = "finished"
            elif time.monotonic() - started + validation.seconds >= max_seconds:
                ended = "time limit"
            if ended or step % math.ceil(steps / preset.validations) == 0:
                mrr = validation.mrr(averaged)
                stalled += 1
                if best_mrr is None or mrr > best_mrr:
                    best, best_mrr, stalled = copy.deepcopy(averaged), mrr, 0
                if stalled >= preset.patience:
                    ended = ended or "no longer improving"
            report(Progress(step, steps, loss.item(), best_mrr))
    assert best_mrr is not None
    seconds, calibration = time.monotonic() - started, calibrate_on_held_out(best, split, validation, seed)
    return Trained(best.cpu(), search, reflexive, calibration, best_mrr, seed, step, seconds, ended)
