"""Arithmetic on sets of named tensors. No function changes its arguments."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

State = dict[str, Tensor]

_STATISTICS = (".running_mean", ".running_var", ".num_batches_tracked")


def state_of(model: nn.Module) -> State:
    return {name: value.detach().clone() for name, value in model.state_dict().items()}


def statistics_of(a: State) -> State:
    """The running means, variances and counters of batch-norm layers."""
    return {name: value for name, value in a.items() if name.endswith(_STATISTICS)}


def trainable_of(a: State) -> State:
    return {name: value for name, value in a.items() if not name.endswith(_STATISTICS)}


def zeros_like(a: State) -> State:
    return {name: torch.zeros_like(value) for name, value in a.items()}


def add(a: State, b: State, times: float = 1.0) -> State:
    """a + times * b"""
    return {name: value + times * b[name] for name, value in a.items()}


def sub(a: State, b: State) -> State:
    return add(a, b, -1.0)


def scale(a: State, times: float) -> State:
    return {name: times * value for name, value in a.items()}


def weighted_sum(states: Sequence[State], weights: Sequence[float]) -> State:
    total = zeros_like(states[0])
    for state, weight in zip(states, weights, strict=True):
        total = add(total, state, weight)
    return total


def average(states: Sequence[State], weights: Sequence[float] | None = None) -> State:
    """The mean under weights that are first normalized; the unweighted mean without them."""
    weights = [1.0] * len(states) if weights is None else weights
    return weighted_sum(states, [weight / sum(weights) for weight in weights])


def dot(a: State, b: State) -> float:
    return sum(float((value * b[name]).sum()) for name, value in a.items())


def cosine(a: State, b: State) -> float:
    """0 if either is zero."""
    lengths = (dot(a, a) * dot(b, b)) ** 0.5
    return dot(a, b) / lengths if lengths else 0.0


def flatten(a: State) -> Tensor:
    return torch.cat([value.reshape(-1) for value in a.values()])


def only(a: State, *prefixes: str) -> State:
    return {name: value for name, value in a.items() if name.startswith(prefixes)}


def without(a: State, *prefixes: str) -> State:
    return {name: value for name, value in a.items() if not name.startswith(prefixes)}
