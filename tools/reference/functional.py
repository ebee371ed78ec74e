"""The model as a function of named tensors, for methods that train more than the model's own weights."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from .context import Context
from .data import Client, Split
from .state import State, only


def renamed(state: State, old: str, new: str) -> State:
    """The tensors under the prefix `old`, moved under `new`."""
    return {new + name.removeprefix(old): value for name, value in only(state, old).items()}


def features(ctx: Context, state: State, x: Tensor) -> Tensor:
    return functional_call(ctx.template.encoder, renamed(state, "encoder.", ""), (x,))


def linear(state: State, layer: str, z: Tensor) -> Tensor:
    return F.linear(z, state[f"{layer}.weight"], state[f"{layer}.bias"])


def outputs(ctx: Context, state: State, x: Tensor) -> Tensor:
    return linear(state, "head", features(ctx, state, x))


def mean_loss(ctx: Context, state: State, batch: Split) -> Tensor:
    return ctx.criterion(outputs(ctx, state, batch.x), batch.y)


def label_counts(ctx: Context, client: Client) -> Tensor:
    return torch.bincount(client.train.y, minlength=ctx.classes).to(ctx.dtype)


class Stepper:
    """Weights under a new `train.optimizer`, moved by gradients that the caller supplies."""

    def __init__(self, ctx: Context, start: State, **overrides: Any) -> None:
        self._ctx = ctx
        self._weights = {name: value.clone() for name, value in start.items()}
        self._optimizer = ctx.optimizer(self._weights.values(), **overrides)

    @property
    def weights(self) -> State:
        return {name: value.clone() for name, value in self._weights.items()}

    def step(self, gradient: State) -> None:
        for name, value in self._weights.items():
            value.grad = gradient[name].clone()
        self._ctx.clip(self._weights.values())
        self._optimizer.step()


def descend(ctx: Context, start: State, batches: Iterable[Split], objective: Callable[[State, Split], Tensor]) -> State:
    """One optimizer step on `objective` for each batch."""
    stepper = Stepper(ctx, start)
    for batch in batches:
        weights = {name: value.requires_grad_() for name, value in stepper.weights.items()}
        stepper.step(dict(zip(weights, torch.autograd.grad(objective(weights, batch), list(weights.values())), strict=True)))
    return stepper.weights
