"""The round loop, evaluation and output files."""

import json
import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from . import losses
from .algorithm import Algorithm, lookup
from .algorithms.fedavg import FedAvg
from .config import Experiment
from .context import Context
from .data import Client
from .incentives import Ledger
from .state import State, state_of, statistics_of

_WITH_BATCH_NORM = ("fedavg", "fedprox", "scaffold", "fedbn", "local")


def save_state(state: State, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = {name: value.float() if value.is_floating_point() else value for name, value in state.items()}
    save_file({name: value.detach().contiguous().clone() for name, value in stored.items()}, path)
    path.chmod(0o644)


@dataclass
class Result:
    shared: State | None = None
    personal: dict[str, State] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    closest_call: float = math.inf  # the smallest margin behind an accuracy of the last line

    def write(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        if self.shared is not None:
            save_state(self.shared, directory / "model.safetensors")
        for name, state in self.personal.items():
            save_state(state, directory / "clients" / f"{name}.safetensors")
        (directory / "summary.json").write_text(json.dumps(self.summary, indent=1) + "\n")


def prepare(experiment: Experiment, dtype: torch.dtype) -> tuple[Context, type[Algorithm], dict[str, Any]]:
    """Loads the data and builds the model, with PyTorch's random initial weights."""
    torch.manual_seed(experiment.seed)
    ctx = Context(experiment, dtype)
    cls, options = lookup(experiment.algorithm)
    if (experiment.aggregator or experiment.server_optimizer) and not issubclass(cls, FedAvg):
        raise ValueError(f"aggregator, server_optimizer: {experiment.algorithm['name']} has its own server rule")
    if statistics_of(ctx.template.state_dict()) and experiment.algorithm["name"] not in _WITH_BATCH_NORM:
        raise ValueError(f"model.norm: the reference has batch norm under {', '.join(_WITH_BATCH_NORM)}")
    if experiment.models and experiment.algorithm["name"] not in ("heterofl", "fml"):
        raise ValueError("models: the reference has them under heterofl and fml")
    cls.extend_model(ctx, options)
    ctx.template.to(dtype)
    return ctx, cls, options


def cohort_of(ctx: Context, number: int) -> list[Client]:
    """The clients that report in round `number`: those selected, less those that drop out."""
    sampling = ctx.experiment.sampling
    by_id = {client.id: client for client in ctx.clients}
    if sampling["scheme"] == "fixed":
        selected = sampling["cohorts"][(number - 1) % len(sampling["cohorts"])]
    elif sampling["scheme"] == "window":
        count = min(sampling["clients"] or len(by_id), len(by_id))
        selected = [ctx.clients[(number - 1 + offset) % len(by_id)].id for offset in range(count)]
    elif sampling["scheme"] in ("uniform", "all") and sampling["clients"] is None:
        selected = list(by_id)
    else:
        raise ValueError("sampling: the reference takes every client, or the schemes fixed and window")
    dropped = sampling["dropped"][(number - 1) % len(sampling["dropped"])] if sampling["dropped"] else []
    return [by_id[name] for name in selected if name not in dropped]


def _score(algorithm: Algorithm, states: list[State], own: bool, result: Result) -> dict[str, float]:
    ctx = algorithm.ctx
    sizes = [len(client.test) for client in ctx.clients]
    client_losses, accuracies = [], []
    for client, state in zip(ctx.clients, states, strict=True):
        with torch.no_grad():
            outputs = algorithm.predict(state, client.test.x, client if own else None)
        client_losses.append(float(ctx.criterion(outputs, client.test.y)))
        result.closest_call = min(result.closest_call, losses.closest_call(ctx.loss_name, outputs))
        hits = losses.correct(ctx.loss_name, outputs, client.test.y)
        if hits is not None:
            accuracies.append(int(hits.sum()) / len(hits))
    metrics = {"loss": statistics.fmean(client_losses, sizes)}
    if accuracies:
        ranked, tenth = sorted(accuracies), math.ceil(len(accuracies) / 10)
        metrics |= {
            "accuracy": statistics.fmean(accuracies, sizes),
            "accuracy_mean": statistics.fmean(accuracies),
            "accuracy_variance": statistics.pvariance(accuracies),
            "accuracy_worst10": statistics.fmean(ranked[:tenth]),
            "accuracy_best10": statistics.fmean(ranked[-tenth:]),
        }
    return metrics


def _evaluate(algorithm: Algorithm, number: int, result: Result) -> dict[str, Any]:
    clients = algorithm.ctx.clients
    consumed = algorithm.ctx.train_examples
    result.closest_call = math.inf
    result.shared = algorithm.shared()
    result.personal = {c.id: state for c in clients if (state := algorithm.personal(c)) is not None}
    algorithm.ctx.train_examples = consumed  # fine-tuning for evaluation is not training
    line: dict[str, Any] = {"round": number}
    if result.shared is not None and algorithm.scores_shared:
        line["shared"] = _score(algorithm, [result.shared] * len(clients), False, result)
    if result.personal:
        line["personal"] = _score(algorithm, [result.personal[c.id] for c in clients], True, result)
    if report := algorithm.report():
        line["algorithm"] = report
    return line


def run(experiment: Experiment, dtype: torch.dtype = torch.float64, init: State | None = None) -> Result:
    """Runs the experiment. `init`, if given, stands in for the file `model.init`."""
    ctx, cls, options = prepare(experiment, dtype)
    if init is None and "init" in experiment.model:
        init = load_file(experiment.directory / experiment.model["init"])
    if init is not None:
        ctx.template.load_state_dict(init)
    algorithm = cls(ctx, options, state_of(ctx.template))
    result = Result()
    ledger = Ledger(experiment.incentives, ctx.clients)
    for number in range(1, experiment.rounds + 1):
        if cohort := cohort_of(ctx, number):
            before = algorithm.weights
            algorithm.round(number, cohort)
            ledger.credit(cohort, algorithm, before)
        if number == experiment.rounds or (experiment.eval_every and number % experiment.eval_every == 0):
            result.metrics.append(_evaluate(algorithm, number, result) | ledger.report())
    result.summary = {**result.metrics[-1], "train_examples": ctx.train_examples}
    return result
