"""A trainer class with its own optimizer, loop and logging, as in FederatedScope. It runs on the torch backend.

Starling loads the weights into the model and reads them back, so only the training is left to write.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import starling


@dataclass(frozen=True)
class Trainer:
    """RMSprop on a smoothed loss. It keeps nothing between calls, which may be in different processes."""

    label_smoothing: float = 0.1

    def __call__(self, model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], client: Any) -> None:
        optimizer = torch.optim.RMSprop(model.parameters(), lr=client.lr)
        criterion = nn.CrossEntropyLoss(label_smoothing=self.label_smoothing)
        for x, y in batches:
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            optimizer.step()
            client.log("smoothed_loss", loss.item())


def build_model() -> nn.Module:
    return nn.Sequential(nn.Linear(60, 32), nn.ReLU(), nn.Linear(32, 10))


if __name__ == "__main__":
    result = starling.run(
        data={"name": "synthetic", "clients": 6, "validation_fraction": 0.1},
        model=build_model,
        rounds=5,
        train={"trainer": Trainer(), "batch_size": 32, "optimizer": {"lr": 0.005}},
        eval={"train": True},
    )
    print(result.metrics[["round", "logs.smoothed_loss", "validation.shared.accuracy", "shared.accuracy"]])
