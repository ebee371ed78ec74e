"""python -m bench.loop_torch FILE DEVICE PRECISION eager|graphs: FedAvg in PyTorch on one device, a client at a time.

Data and weights stay on the device, updates are foreach calls, and nothing waits for the device within a round. With
`graphs`, a GPU replays each step as a CUDA graph, which takes Python and the launches out of it.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import Experiment
from .tuned import apply_memory_format, build_tuned_model, create_autocast, evaluate, open_device, synchronize

precision, graphs = sys.argv[3], sys.argv[4] == "graphs"
job, device = Experiment(Path(sys.argv[1])), open_device(sys.argv[2], precision)
job.require_plain_sgd()
model = apply_memory_format(job, build_tuned_model(job).to(device))
weights: list[Tensor] = list(model.parameters())
shared = [w.clone() for w in weights]


def step(x: Tensor, y: Tensor) -> None:
    with torch.enable_grad():
        with create_autocast(device, precision):
            loss = F.cross_entropy(model(x), y)
        gradient = torch.autograd.grad(loss, weights)
    torch._foreach_add_(weights, gradient, alpha=-job.lr)


def captured(work: Callable[[], None]) -> Callable[[], None]:
    if device.type != "cuda":
        return work
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):  # the libraries must have picked their kernels
            work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


replays: dict[int, tuple[Tensor, Tensor, Callable[[], None]]] = {}  # by batch size, with the inputs that each reads


def replay(x: Tensor, y: Tensor) -> None:
    inputs, labels, run = replays[len(y)]
    inputs.copy_(x)
    labels.copy_(y)
    run()


def train_round(index: int) -> None:
    total, take = [torch.zeros_like(w) for w in weights], replay if graphs else step
    for name, share in plans[index]:
        torch._foreach_copy_(weights, shared)
        for x, y in data[name]:
            take(x, y)
        torch._foreach_add_(total, weights, alpha=share)
    shared[:] = total
    torch._foreach_copy_(weights, shared)
    synchronize(weights[0])


data = {}
for name, arrays in job.train.items():
    x, y = (torch.from_numpy(array).to(device) for array in arrays)
    data[name] = list(zip(apply_memory_format(job, x).split(job.batch), y.split(job.batch), strict=True))
    for x, y in data[name]:
        if graphs and len(y) not in replays:
            x, y = x.clone(), y.clone()
            replays[len(y)] = x, y, captured(functools.partial(step, x, y))
plans = [job.balance(cohort, 1)[0] for cohort in job.cohorts]
job.run(train_round, lambda: evaluate(job, model, device))
