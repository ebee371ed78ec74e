"""What an algorithm works with: the clients, the model and local training."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from . import losses
from .config import Experiment
from .data import Client, Split, load_clients
from .models import Model, build_model
from .state import State, state_of

Objective = Callable[[Model, Split], Tensor]

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "adagrad": torch.optim.Adagrad,
}


class Context:
    def __init__(self, experiment: Experiment, dtype: torch.dtype) -> None:
        self.experiment = experiment
        self.dtype = dtype
        self.clients = load_clients(experiment, dtype)
        self.lr: float = experiment.train["optimizer"]["lr"]
        self.loss_name: str = experiment.train["loss"]
        self.train_examples = 0
        first = self.clients[0].train
        largest = max(int(split.y.max()) for client in self.clients for split in (client.train, client.test))
        self.classes: int = experiment.model.get("classes", largest + 1)
        outputs = losses.output_width(self.loss_name, first.y, self.classes)
        self.template: Model = build_model(experiment.model, first.x.shape[1:], outputs)

    def model(self, state: State) -> Model:
        """A new module holding a copy of `state`."""
        model = copy.deepcopy(self.template)
        model.load_state_dict(state)
        return model

    def criterion(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return losses.mean_loss(self.loss_name, outputs, labels)

    def loss(self, model: Model, batch: Split) -> Tensor:
        return self.criterion(model(batch.x), batch.y)

    def loss_at(self, state: State, batch: Split) -> float:
        with torch.no_grad():
            return float(self.loss(self.model(state), batch))

    def gradient(self, state: State, batch: Split) -> tuple[float, State]:
        """The mean loss on `batch` and its gradient, with no clipping or weight decay."""
        model = self.model(state)
        loss = self.loss(model, batch)
        names, parameters = zip(*model.named_parameters(), strict=True)
        return loss.item(), dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))

    def one_pass(self, split: Split) -> list[Split]:
        """The batches of one epoch, in file order, with the short last one."""
        size = self.experiment.train["batch_size"] or len(split)
        return [split[start:start + size] for start in range(0, len(split), size)]

    def batches(self, client: Client, *, epochs: int | None = None, steps: int | None = None) -> Iterator[Split]:
        """One round's batches, counted in `train_examples`. Every call starts at the first example."""
        if epochs is None and steps is None:
            epochs, steps = self.experiment.train["epochs"], self.experiment.train["steps"]
        one_pass = self.one_pass(client.train)
        count = steps if epochs is None else epochs * len(one_pass)
        for batch in itertools.islice(itertools.cycle(one_pass), count):
            self.train_examples += len(batch)
            yield batch

    def optimizer(self, parameters: Iterable[Any], **overrides: Any) -> torch.optim.Optimizer:
        """A new optimizer as `train.optimizer` describes it. `parameters` may be PyTorch parameter groups."""
        options = {**self.experiment.train["optimizer"], **overrides}
        name = options.pop("name")
        if name not in _OPTIMIZERS:
            raise ValueError(f"train.optimizer.name: the reference has {', '.join(_OPTIMIZERS)}")
        return _OPTIMIZERS[name](parameters, **options)

    def clip(self, parameters: Iterable[Tensor]) -> None:
        """Applies `train.clip_norm` to the joint norm of the gradients."""
        if self.experiment.train["clip_norm"]:
            nn.utils.clip_grad_norm_(parameters, self.experiment.train["clip_norm"])

    def train(
        self,
        start: State,
        client: Client,
        *,
        objective: Objective | None = None,
        adjust: Callable[[str, Tensor], Tensor] | None = None,
        trainable: Callable[[str], bool] = lambda name: True,
        epochs: int | None = None,
        steps: int | None = None,
        **overrides: Any,
    ) -> tuple[State, int]:
        """Trains from `start` with a new optimizer; returns the weights and the number of steps taken.

        A step is: the gradient of `objective` (default: the loss), plus `adjust(name, weights)`, then
        clipping, then the optimizer. `overrides` replace optimizer options, such as `lr`.
        """
        model = self.model(start)
        parameters = {name: value for name, value in model.named_parameters() if trainable(name)}
        optimizer = self.optimizer(parameters.values(), **overrides)
        taken = 0
        for batch in self.batches(client, epochs=epochs, steps=steps):
            model.zero_grad()
            (objective or self.loss)(model, batch).backward()
            if adjust:
                for name, value in parameters.items():
                    assert value.grad is not None
                    value.grad = value.grad + adjust(name, value.detach())
            self.clip(parameters.values())
            optimizer.step()
            taken += 1
        return state_of(model), taken
