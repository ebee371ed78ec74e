"""python -m bench.python_api [ITEM...]: times the installed Python package against its baselines, on generated data."""

import argparse
import copy
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import starling
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import flower
from .simulators import CORES

CLIENT_COUNT, EXAMPLE_COUNT, BATCH_SIZE, ROUNDS, LR = 8, 200, 10, 3, 0.01
TRAIN: Any = {"batch_size": BATCH_SIZE, "shuffle": False, "optimizer": {"lr": LR}}
Batches = Iterable[tuple[Tensor, Tensor]]
Measurement = tuple[float, float]  # the seconds of the baseline, and of the package


def build_cnn(*, is_tuned: bool = False) -> nn.Module:
    """Return the built-in cnn. Tuned, it pools before the ReLU and is channels-last, with the same outputs."""
    torch.manual_seed(1)
    order = slice(None, None, -1 if is_tuned else 1)
    model: Any = nn.Sequential(
        nn.Conv2d(1, 32, 5), *[nn.ReLU(is_tuned), nn.MaxPool2d(2)][order],
        nn.Conv2d(32, 64, 5), *[nn.ReLU(is_tuned), nn.MaxPool2d(2)][order],
        nn.Flatten(), nn.Linear(1024, 512), nn.ReLU(is_tuned), nn.Linear(512, 10),
    )
    return model.to(memory_format=torch.channels_last) if is_tuned else model


def create_images() -> dict[str, tuple[Tensor, Tensor]]:
    torch.manual_seed(2)
    y, patterns = torch.arange(EXAMPLE_COUNT) % 10, torch.randn(10, 1, 28, 28)
    return {str(client): (patterns[y] + torch.randn(EXAMPLE_COUNT, 1, 28, 28), y) for client in range(CLIENT_COUNT)}


def run_package(sets: Any, **arguments: Any) -> tuple[starling.Result, float]:
    """Return a run's result, and the mean wall time of its rounds after the first and before the last, which evaluates."""
    times: list[float] = []
    with tempfile.TemporaryDirectory() as directory:
        result = starling.run(
            data=starling.FederatedDataset(sets), output_directory=directory, eval={"every": 0}, progress=False,
            callbacks=[lambda _: times.append(time.perf_counter())], **arguments)
    return result, (times[-2] - times[0]) / (len(times) - 2)


def run_pytorch(model: nn.Module, train_client: Callable[[nn.Module, nn.Module, Batches], None]) -> float:
    """Run FedAvg on model with a process for each core, and return the mean time of the rounds after the first."""
    sets, weights = list(create_images().values()), list(model.share_memory().parameters())
    totals = [[torch.zeros_like(w).share_memory_() for w in weights] for _ in range(CORES)]
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(CORES + 1, timeout=100)

    def train_lane(lane: int) -> None:
        local = copy.deepcopy(model)
        for _ in range(ROUNDS + 1):
            barrier.wait()
            torch._foreach_zero_(totals[lane])
            for x, y in sets[lane::CORES]:
                local.load_state_dict(model.state_dict())
                train_client(local, model, zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True))
                torch._foreach_add_(totals[lane], [w.detach() for w in local.parameters()], alpha=1 / len(sets))
            barrier.wait()

    processes, times = [context.Process(target=train_lane, args=(lane,)) for lane in range(CORES)], []
    for process in processes:
        process.start()
    for _ in range(ROUNDS + 1):
        barrier.wait()
        barrier.wait()
        for weight, first, *others in zip(weights, *totals, strict=True):
            weight.data.copy_(sum(others, first))
        times.append(time.perf_counter())
    for process in processes:
        process.join()
    return (times[-1] - times[0]) / ROUNDS


def check_same_work(result: starling.Result, model: nn.Module) -> None:
    torch.testing.assert_close(result.state_dict(), dict(model.state_dict()), rtol=0, atol=2e-3, check_stride=False)


def time_builtin() -> Measurement:
    """FedAvg's training time: `starling run` on the built-in cnn, and the package on the equal module."""
    sets, rounds = create_images(), 10
    with tempfile.TemporaryDirectory() as directory:
        for split in ("train", "test"):
            Path(directory, split).mkdir()
            for client, (x, y) in sets.items():
                np.savez(Path(directory, split, client), x=x.numpy(), y=y.numpy())
        data = {"format": "npz", "path": directory, "scale": "none"}
        experiment = {"data": data, "model": "cnn", "rounds": rounds, "train": TRAIN, "eval": {"every": 0}}
        Path(directory, "e.yaml").write_text(json.dumps(experiment))
        subprocess.run(["starling", "run", "e.yaml", "--out", "run"], cwd=directory, check=True, capture_output=True)
        summary = json.loads(Path(directory, "run", "summary.json").read_text())
    return summary["train_seconds"], run_package(sets, model=build_cnn(), rounds=rounds, train=TRAIN)[0].summary["train_seconds"]


def compute_distillation_loss(model: nn.Module, x: Tensor, y: Tensor, teacher: nn.Module) -> Tensor:
    with torch.no_grad():
        targets = (teacher(x) / 2).softmax(1)
    logits = model(x)
    return F.cross_entropy(logits, y) + F.kl_div((logits / 2).log_softmax(1), targets, reduction="batchmean")


class Distillation(starling.Algorithm):
    def train_client(self, client: starling.Client, state: dict[str, Any], message: Any) -> Any:
        return starling.Delta(client.fit(message, compute_distillation_loss, teacher=message) - message, client.example_count)


def time_distillation() -> Measurement:
    """A round of distillation from the global model: tuned PyTorch, and a Python algorithm."""

    def train_client(model: nn.Module, teacher: nn.Module, batches: Batches) -> None:
        weights: list[Tensor] = list(model.parameters())
        for x, y in batches:
            gradients = torch.autograd.grad(compute_distillation_loss(model, x, y, teacher), weights)
            with torch.no_grad():
                torch._foreach_add_(weights, gradients, alpha=-LR)

    baseline = run_pytorch(model := build_cnn(is_tuned=True), train_client)
    result, seconds = run_package(create_images(), model=build_cnn(), algorithm=Distillation(), rounds=ROUNDS + 1, train=TRAIN)
    check_same_work(result, model)
    return baseline, seconds


class FedAvg(starling.Algorithm):
    def train_client(self, client: starling.Client, state: dict[str, Any], message: Any) -> Any:
        return starling.Delta(client.fit(message) - message, client.example_count)


def time_overhead() -> Measurement:
    """A client with one step of a linear model, among 1,000: the built-in FedAvg, and the same in Python."""
    sets = {client: (torch.randn(10, 20), torch.arange(10)) for client in range(1000)}
    builtin, python = (run_package(sets, model="linear", algorithm=method, rounds=8)[1] for method in ("fedavg", FedAvg()))
    return builtin / len(sets), python / len(sets)


def train_with_sgd(model: nn.Module, batches: Batches, _: Any = None) -> None:
    optimizer = torch.optim.SGD(model.parameters(), LR)
    for x, y in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()


def time_torch_backend() -> Measurement:
    """A round with one training function: in a hand-written loop on all cores, and as train["trainer"]."""
    baseline = run_pytorch(model := build_cnn(), lambda local, _, batches: train_with_sgd(local, batches))
    train = TRAIN | {"trainer": train_with_sgd}
    result, seconds = run_package(create_images(), model=build_cnn(), rounds=ROUNDS + 1, train=train)
    check_same_work(result, model)
    return baseline, seconds


STARTUP_PROGRAM = """
import sys, time, torch
started = time.perf_counter()
import starling
from bench.python_api import build_cnn, create_images
class Timer(starling.Callback):
    def on_start(self, info): print(time.perf_counter() - started)
starling.run(data=starling.FederatedDataset(create_images()), model=build_cnn(), rounds=1, output_directory=sys.argv[1],
             callbacks=[Timer()])
"""


def time_startup() -> Measurement:
    """From the end of `import torch` to the start of round 1 on the cnn, in a new process. It has no baseline."""
    with tempfile.TemporaryDirectory() as directory:
        return float("nan"), float(subprocess.check_output([sys.executable, "-c", STARTUP_PROGRAM, directory]))


def time_flower(interpreter: str) -> Measurement:
    """A round after the first of Flower's quickstart: in Flower, and in the package."""
    seconds = json.loads(subprocess.check_output([interpreter, "-m", "bench.flower"]).splitlines()[-1])
    sets = {client: flower.create_examples(client) for client in range(flower.CLIENT_COUNT)}
    train = {"batch_size": flower.BATCH_SIZE, "optimizer": {"lr": flower.LR, "momentum": flower.MOMENTUM}}
    return statistics.mean(seconds[1:]), run_package(sets, model=flower.build_lenet, rounds=flower.ROUNDS + 1, train=train)[1]


def main() -> None:
    items = {
        "builtin": time_builtin, "distillation": time_distillation, "overhead": time_overhead,
        "torch": time_torch_backend, "startup": time_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", nargs="*", help=f"any of {', '.join(items)}, and flower; default: all")
    parser.add_argument("--flower", metavar="PYTHON", help="an interpreter with flwr[simulation] and torch, for the item flower")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many counts")
    args = parser.parse_args()
    if args.flower:
        items["flower"] = lambda: time_flower(args.flower)
    if unknown := set(args.items) - items.keys():
        parser.error(f"unknown item {min(unknown)!r}; flower needs --flower")

    torch.set_num_threads(1)
    print("| item | baseline, ms | package, ms | ratio |\n| --- | ---: | ---: | ---: |")
    for name in args.items or items:
        baseline, package = map(statistics.median, zip(*(items[name]() for _ in range(args.runs)), strict=True))
        row = f"| {name} | {1e3 * baseline:.3f} | {1e3 * package:.3f} | {baseline / package:.2f}x |"
        print(row.replace("nanx", "").replace("nan", ""), flush=True)


if __name__ == "__main__":
    main()
