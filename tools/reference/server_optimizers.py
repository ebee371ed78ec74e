"""Server momentum (Hsu, Qi and Brown 2019) and the adaptive steps of Reddi et al. 2021."""

import torch
from torch import Tensor

from .config import Options, with_defaults

_ADAPTIVE: Options = {"lr": 0.01, "beta1": 0.9, "beta2": 0.99, "tau": 0.001}
_DEFAULTS: dict[str, Options] = {
    "sgd": {"lr": 1.0, "momentum": 0.0},
    "adam": _ADAPTIVE,
    "yogi": _ADAPTIVE,
    "adagrad": {"lr": 0.01, "beta1": 0.0, "tau": 0.001},
}


class ServerOptimizer:
    def __init__(self, section: Options) -> None:
        given = dict(section)
        self.name = given.pop("name", "sgd")
        if self.name not in _DEFAULTS:
            raise ValueError(f"server_optimizer.name: one of {', '.join(_DEFAULTS)}")
        self.options = with_defaults("server_optimizer", given, _DEFAULTS[self.name])
        self.m: Tensor | float = 0.0
        self.v: Tensor | float = self.options.get("tau", 0.0) ** 2

    def step(self, delta: Tensor) -> Tensor:
        """What to add to the weights, given the round's aggregate delta."""
        o, square = self.options, delta.square()
        if self.name == "sgd":
            self.m = o["momentum"] * self.m + delta
            return o["lr"] * self.m
        self.m = o["beta1"] * self.m + (1 - o["beta1"]) * delta
        match self.name:
            case "adam":
                self.v = self.v + (1 - o["beta2"]) * (square - self.v)
            case "yogi":
                self.v = self.v + (1 - o["beta2"]) * square * torch.sign(square - self.v)
            case "adagrad":
                self.v = self.v + square
        return o["lr"] * self.m / (self.v**0.5 + o["tau"])
