"""FedAvg's server step: an aggregator, then a server optimizer. Batch-norm statistics bypass both."""

from collections.abc import Sequence

import torch

from .aggregators import aggregator
from .config import Experiment
from .server_optimizers import ServerOptimizer
from .state import State, flatten, statistics_of, trainable_of


class ServerStep:
    def __init__(self, experiment: Experiment, server_lr: float) -> None:
        if experiment.server_optimizer and server_lr != 1:
            raise ValueError("give algorithm.server_lr or server_optimizer, not both")
        self._optimizer = ServerOptimizer(experiment.server_optimizer or {"lr": server_lr})
        self._aggregate = aggregator(experiment.aggregator)
        robust = experiment.aggregator.get("name", "mean") != "mean"
        self._pool = aggregator({"name": "median" if robust else "mean"})

    def __call__(self, weights: State, trained: Sequence[State], shares: Sequence[float]) -> State:
        """The next weights. `trained` is in the order of the clients' ids."""
        trainable = trainable_of(weights)
        deltas = torch.stack([flatten({name: state[name] for name in trainable}) for state in trained]) - flatten(trainable)
        p = deltas.new_tensor(shares) / sum(shares)
        step = self._optimizer.step(self._aggregate(deltas, p))
        moves = dict(zip(trainable, step.split([value.numel() for value in trainable.values()]), strict=True))
        for name, value in statistics_of(weights).items():
            move = self._pool(torch.stack([(state[name] - value).reshape(-1) for state in trained]).to(p.dtype), p)
            moves[name] = move if value.is_floating_point() else (move + 0.5).floor().long()
        return {name: value + moves[name].view_as(value) for name, value in weights.items()}
