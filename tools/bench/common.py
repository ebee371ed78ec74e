"""What the peers need: the experiment, its data, the timed loop, and clients split over lanes or stacked side by side."""

import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from .workloads import Spec

Arrays = tuple[np.ndarray, np.ndarray]  # x and y
Lane = list[tuple[str, float]]  # clients, each with its share of the round's average


class Stack(NamedTuple):
    """Clients side by side, longest first."""

    rows: Any  # [steps, clients, batch], in `Experiment.pooled`
    shares: Any  # like rows: each example's share of its batch's loss, and 0 for padding
    weights: Any  # [clients]: their shares of the round's average


class Experiment:
    """A file that `prepare.py` wrote."""

    def __init__(self, path: Path) -> None:
        file = yaml.load(path.read_text(), yaml.CSafeLoader)
        self.model, self.init = file["model"], path.with_name("init.safetensors")
        self.network: Spec | None = json.loads(path.with_name("network.json").read_text()) if "onnx" in self.model else None
        self.alpha: float | None = file["algorithm"].get("alpha")
        self.cohorts: list[list[str]] = file["sampling"]["cohorts"]
        self.eval_every: int = file["eval"]["every"]
        self.clip: float = file["train"]["clip_norm"]
        optimizer = file["train"]["optimizer"]
        self.lr: float = optimizer["lr"]
        self.momentum: float = optimizer.get("momentum", 0.0)
        self.adam: bool = optimizer["name"] == "adam"  # with PyTorch's default betas and eps
        self.moments = 2 if self.adam else int(self.momentum > 0)  # buffers a weight needs
        if optimizer["name"] not in ("sgd", "adam") or set(optimizer) - {"name", "lr", "momentum"}:
            raise ValueError(f"the peers have sgd, with or without momentum, and adam; not {optimizer}")

        self.train = _read(path.parent / "data/train")
        self.sizes = {name: len(y) for name, (_, y) in self.train.items()}
        self.batch: int = file["train"]["batch_size"] or max(self.sizes.values())
        if steps := file["train"].get("steps"):
            self.train = {name: (x[: steps * self.batch], y[: steps * self.batch]) for name, (x, y) in self.train.items()}
        x, y = zip(*_read(path.parent / "data/test").values(), strict=True)
        self.test: Arrays = np.concatenate(x), np.concatenate(y)

    def work(self, clients: Iterable[str]) -> int:
        return sum(len(self.train[name][1]) for name in clients)

    def balance(self, cohort: list[str], count: int) -> list[Lane]:
        """Longest first, each to the least loaded lane."""
        lanes: list[Lane] = [[] for _ in range(count)]
        loads, total = [0] * count, sum(self.sizes[name] for name in cohort)
        for work, name in sorted(((self.work([name]), name) for name in cohort), reverse=True):
            least = loads.index(min(loads))
            lanes[least].append((name, self.sizes[name] / total))
            loads[least] += work
        return lanes

    def require_plain_sgd(self) -> None:
        if self.moments or self.clip or self.alpha is not None or self.model.get("norm") == "batch":
            raise ValueError("this peer has FedAvg with plain SGD, and no batch norm")

    def pooled(self) -> Arrays:
        x, y = zip(*self.train.values(), strict=True)
        return np.concatenate(x), np.concatenate(y)

    def stack(self, cohort: list[str]) -> Stack:
        (lane,) = self.balance(cohort, 1)
        lengths = [self.work([name]) for name in self.train]
        starts = dict(zip(self.train, np.cumsum(lengths) - lengths, strict=True))
        first, length = np.array([(starts[name], self.work([name])) for name, _ in lane]).T[..., None]
        position = np.arange(length.max() + -length.max() % self.batch).reshape(-1, 1, self.batch)
        is_example = position < length
        shares = is_example / np.maximum(is_example.sum(2, keepdims=True), 1)
        return Stack(first + position * is_example, shares.astype(np.float32), np.array([share for _, share in lane], np.float32))

    def test_shares(self, count: int) -> list[Arrays]:
        return list(zip(*(np.array_split(array, count) for array in self.test), strict=True))

    def run(
        self,
        train_round: Callable[[int], None],
        evaluate: Callable[[], Iterable[tuple[float, int]]],
        measure_resources: Callable[[], dict[str, int]] = dict,
    ) -> None:
        """Times the rounds and prints a summary like Starling's. `evaluate` yields loss sums and correct counts."""
        rounds, eval_seconds = [], 0.0
        for number in range(1, len(self.cohorts) + 1):
            start = time.perf_counter()
            train_round(number - 1)
            rounds.append((trained := time.perf_counter()) - start)
            if self.eval_every or number == len(self.cohorts):
                loss, accuracy = np.sum(list(evaluate()), 0, float) / self.test[1].size
                eval_seconds += time.perf_counter() - trained
        print(json.dumps({
            "train_seconds": sum(rounds), "first_round_seconds": rounds[0], "eval_seconds": eval_seconds,
            "train_examples": sum(map(self.work, self.cohorts)), "shared": {"loss": loss, "accuracy": accuracy},
        } | measure_resources()))


def _read(directory: Path) -> dict[str, Arrays]:
    archives = ((file.stem, dict(np.load(file))) for file in sorted(directory.glob("*.npz")))
    return {name: (arrays["x"], arrays["y"]) for name, arrays in archives}
