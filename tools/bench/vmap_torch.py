"""python -m bench.vmap_torch FILE DEVICE PRECISION: FedAvg in PyTorch on one device, with `torch.func.vmap` over the clients.

Clients are stacked longest first, and each quarter of them leaves the stack once it has finished. A finer cut would
give cuDNN more shapes to tune than a short run has time for.
"""

import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call, grad, vmap

from .common import Experiment, Stack
from .tuned import build_tuned_model, create_autocast, evaluate, open_device, synchronize

precision = sys.argv[3]
job, device = Experiment(Path(sys.argv[1])), open_device(sys.argv[2], precision)
job.require_plain_sgd()
model = build_tuned_model(job).to(device).requires_grad_(False)
shared = dict(model.named_parameters())
x, y = (torch.from_numpy(array).to(device) for array in job.pooled())


def loss(w: dict[str, Tensor], x: Tensor, y: Tensor, shares: Tensor) -> Tensor:
    with create_autocast(device, precision):
        logits = functional_call(model, w, (x,))
    return (F.cross_entropy(logits.float(), y, reduction="none") * shares).sum()


def plan(stack: Stack) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Each step's rows and shares, and the clients' weights."""
    quarter = math.ceil(len(stack.weights) / 4)
    widths = [math.ceil(busy / quarter) * quarter for busy in stack.shares.any(2).sum(1)]
    rows, shares, weights = (torch.from_numpy(array).to(device) for array in stack)
    return [(rows[i, :width], shares[i, :width]) for i, width in enumerate(widths)], weights


def train_round(index: int) -> None:
    steps, weights = plans[index]
    stacked = {name: w.expand(len(weights), *w.shape).clone() for name, w in shared.items()}
    for rows, shares in steps:
        busy = {name: w[: len(rows)] for name, w in stacked.items()}
        gradient = gradients(busy, x[rows], y[rows], shares)
        torch._foreach_add_(list(busy.values()), list(gradient.values()), alpha=-job.lr)
    for name, w in shared.items():
        w.copy_(torch.tensordot(weights, stacked[name], 1))
    synchronize(w)


gradients = vmap(grad(loss))
plans = [plan(job.stack(cohort)) for cohort in job.cohorts]
job.run(train_round, lambda: evaluate(job, model, device))
