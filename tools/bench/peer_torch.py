"""python -m bench.peer_torch FILE: FedAvg and APFL in PyTorch, tuned.

A process for each core, no DataLoader or optimizer objects, channels-last convolutions, pooling before ReLU,
foreach and fused updates, and weights in shared memory. Compilation, warm-up, batching and planning are not timed.
"""

import argparse
import copy
import multiprocessing as mp
import os
import re
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import Arrays, Experiment, Lane
from .simulators import CORES
from .tuned import EVALUATION_BATCH_SIZE, apply_memory_format, build_tuned_model


def measure_memory(pid: int) -> int:
    """The process's share of anonymous and shared memory, in bytes. Freed tensors stay resident, so this is its peak."""
    sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text())
    return 1024 * sum(map(int, sizes))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("experiment", type=Path)
parser.add_argument("--threads", action="store_true", help="one process with a thread for each core")
parser.add_argument("--channels-last", action="store_true", help="use that layout for any model")
parser.add_argument("--compile", action="store_true", help="train through torch.compile")
args = parser.parse_args()

torch.set_num_threads(1)
torch.set_grad_enabled(False)
library_bytes = measure_memory(os.getpid())
job, threads = Experiment(args.experiment), CORES if args.threads else 1
lanes = CORES // threads
channels_last = torch.channels_last_3d if job.test[0].ndim == 5 else torch.channels_last


def apply_layout(x: Any) -> Any:
    return x.to(memory_format=channels_last) if args.channels_last else apply_memory_format(job, x)


def batches(arrays: Arrays, size: int) -> list[tuple[Tensor, Tensor]]:
    x, y = map(torch.from_numpy, arrays)
    return list(zip(apply_layout(x).split(size), y.split(size), strict=True))


class Net:
    """A copy of the model, with flat lists of its tensors."""

    def __init__(self) -> None:
        self.module = copy.deepcopy(template)
        self.weights: list[Tensor] = list(self.module.parameters())
        self.state: list[Tensor] = self.weights + [b for b in self.module.buffers() if b.is_floating_point()]
        self.loss = torch.compile(self.compute_loss, dynamic=False) if args.compile else self.compute_loss

    def compute_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.module(x), y)

    def gradient(self, x: Tensor, y: Tensor) -> list[Tensor]:
        with torch.enable_grad():
            return list(torch.autograd.grad(self.loss(x, y), self.weights))


class Optimizer:
    def __init__(self, like: list[Tensor]) -> None:
        self.moments = [[torch.zeros_like(w) for w in like] for _ in range(job.moments)]
        self.count = torch.zeros(())

    def reset(self) -> None:
        for moment in self.moments:
            torch._foreach_zero_(moment)
        if job.adam:
            self.count.zero_()

    def step(self, weights: list[Tensor], gradient: list[Tensor], scale: float = 1.0) -> None:
        """One step along scale * gradient."""
        if job.clip:
            flat = [g.as_strided((g.numel(),), (1,)) for g in gradient]
            norm = scale * sum(float(g @ g) for g in flat) ** 0.5
            scale *= min(1.0, job.clip / (norm + 1e-6))
        if not self.moments:
            torch._foreach_add_(weights, gradient, alpha=-job.lr * scale)
            return
        gradient = [  # the fused kernels ignore strides
            g if g.stride() == w.stride() else torch.empty_like(w).copy_(g) for g, w in zip(gradient, weights, strict=True)]
        options: dict[str, Any] = {
            "lr": job.lr, "weight_decay": 0.0, "maximize": False, "grad_scale": None if scale == 1 else torch.tensor(1 / scale)}
        if job.adam:
            counts = [self.count.add_(1)] * len(weights)
            torch._fused_adam_(
                weights, gradient, self.moments[0], self.moments[1], [], counts,
                beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, **options)
        else:
            torch._fused_sgd_(
                weights, gradient, self.moments[0],
                momentum=job.momentum, dampening=0.0, nesterov=False, is_first_step=False, **options)


class Worker:
    def __init__(self, total: list[Tensor], test: Arrays) -> None:
        self.total, self.test = total, batches(test, EVALUATION_BATCH_SIZE)
        self.net = Net()
        self.mixed = self.net if job.alpha is None else Net()
        self.optimizer, self.own_optimizer = Optimizer(self.net.weights), Optimizer(self.net.weights)
        for x, y in {len(y): (x, y) for client in data.values() for x, y in client}.values():  # builds each size's kernels
            self.net.gradient(x, y)
        if job.eval_every:
            self.evaluate()

    def train(self, lane: Lane) -> None:
        net, alpha = self.net, job.alpha
        torch._foreach_zero_(self.total)
        for name, share in lane:
            torch._foreach_copy_(net.state, shared)
            self.optimizer.reset()
            if alpha is not None:
                self.own_optimizer.reset()
            for x, y in data[name]:
                if alpha is not None:
                    for out, w, v in zip(self.mixed.weights, net.weights, personal[name], strict=True):
                        torch.lerp(w, v, alpha, out=out)
                    self.own_optimizer.step(personal[name], self.mixed.gradient(x, y), alpha)
                self.optimizer.step(net.weights, net.gradient(x, y))
            torch._foreach_add_(self.total, net.state, alpha=share)

    def evaluate(self) -> tuple[float, int]:
        torch._foreach_copy_(self.net.state, shared)
        module = self.net.module.eval()
        with torch.inference_mode():
            outputs, labels = torch.cat([module(x) for x, _ in self.test]), torch.cat([y for _, y in self.test])
        module.train()
        return float(F.cross_entropy(outputs, labels, reduction="sum")), int((outputs.argmax(1) == labels).sum())


def serve(pipe: Connection, total: list[Tensor], test: Arrays) -> None:
    """Answers a lane by training it into `total`, and None by evaluating."""
    torch.set_num_threads(threads)
    worker, reply = Worker(total, test), None
    while True:
        pipe.send(reply)
        if (lane := pipe.recv()) is None:
            reply = worker.evaluate()
        else:
            worker.train(lane)
            reply = None


def send_requests(requests: list[Any]) -> list[Any]:
    for pipe, request in zip(pipes, requests, strict=True):
        pipe.send(request)
    return [pipe.recv() for pipe in pipes]


def train_round(index: int) -> None:
    send_requests(plans[index])
    torch._foreach_copy_(shared, sums[0])
    for total in sums[1:]:
        torch._foreach_add_(shared, total)


def measure_resources() -> dict[str, int]:
    pids = [os.getpid(), *(child.pid for child in mp.active_children() if child.pid)]
    return {"peak_bytes": sum(map(measure_memory, pids)) - library_bytes}


template = apply_layout(build_tuned_model(job))
data = {name: batches(job.train[name], job.batch) for name in {name for cohort in job.cohorts for name in cohort}}
plans = [job.balance(cohort, lanes) for cohort in job.cohorts]
shared = [t.clone().share_memory_() for t in Net().state]
sums = [[torch.zeros_like(t).share_memory_() for t in shared] for _ in range(lanes)]
personal = {name: [w.clone().share_memory_() for w in template.parameters()] for name in data if job.alpha is not None}

pipes = []
for total, test in zip(sums, job.test_shares(lanes), strict=True):
    ours, theirs = mp.Pipe()
    mp.get_context("fork").Process(target=serve, args=(theirs, total, test), daemon=True).start()
    theirs.close()  # so that a worker's death ends the wait for it
    pipes.append(ours)
for pipe in pipes:
    pipe.recv()
job.run(train_round, lambda: send_requests([None] * lanes), measure_resources)
