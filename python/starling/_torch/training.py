"""Local training in a worker: the configured loop, or a trainer under the run's penalties and clipping."""

import contextlib
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .batches import Batches
from .client import TrainerClient

Loss = Callable[..., Tensor]


@dataclass
class GradientTransform:
    """Adds an algorithm's penalties to the gradients, and then clips them.

    Attributes:
        penalties: Each is `(mu, anchor)`, or `(0, offset)`, with tensors by name. See Penalty in internal/external.
    """

    parameters: dict[str, nn.Parameter]
    penalties: list[tuple[float, dict[str, Tensor]]]
    clip_norm: float

    def __bool__(self) -> bool:
        return bool(self.penalties or self.clip_norm)

    @torch.no_grad()
    def apply(self, optimizer: Optimizer) -> bool:
        """Transform the gradients that optimizer is about to use, and return whether there are any."""
        optimized = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        gradients = []
        for name, parameter in self.parameters.items():
            if id(parameter) not in optimized or parameter.grad is None:
                continue
            if parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
            gradients.append(parameter.grad)
            for mu, tensors in self.penalties:
                if name in tensors:
                    parameter.grad.add_(parameter - tensors[name] if mu else tensors[name], alpha=mu or 1)
        if self.clip_norm:
            nn.utils.clip_grad_norm_([p for p in self.parameters.values() if id(p) in optimized], self.clip_norm)
        return bool(gradients)


def train_model(model: nn.Module, batches: Batches, client: TrainerClient, loss: Loss, transform: GradientTransform) -> float:
    """Run the configured loop, and return the sum of the examples' losses."""
    optimizer, losses, is_transformed = client.create_optimizer(model), [], bool(transform)
    for x, y in batches:
        for parameter in transform.parameters.values():
            parameter.grad = None
        value = loss(model, x, y)
        value.backward()
        if is_transformed:
            transform.apply(optimizer)
        optimizer.step()
        losses.append((value.detach(), batches.last_size))
    return _sum_losses(losses)


def _sum_losses(losses: list[tuple[Tensor, int]]) -> float:
    return sum(value.item() * size for value, size in losses)  # only now, since reading waits for a GPU


def run_trainer(
    trainer: Callable[..., Any], model: nn.Module, batches: Batches, client: TrainerClient, transform: GradientTransform
) -> tuple[float, float]:
    """Call a trainer, and return the sum of its loss with that sum's weight."""
    optimizers: dict[Optimizer, bool] = {}  # whether the transform has reached its gradients

    def transform_gradients(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        optimizers.setdefault(optimizer, False)

        def run_closure() -> Any:
            loss = closure() if closure else None
            optimizers[optimizer] |= bool(transform) and transform.apply(optimizer)
            return loss

        return (args[:1], kwargs | {"closure": run_closure}) if closure else run_closure()

    with register_optimizer_step_pre_hook(transform_gradients), _record_losses(batches) as losses:
        result = trainer(model, batches, client)
    _check_settings(client, transform, optimizers)

    logs = dict(result) if isinstance(result, Mapping) else {"loss": result}
    loss = logs.pop("loss", None)
    for name, value in logs.items():
        client.log(name, value)
    if loss is None or loss is model:
        return _sum_losses(list(losses.values())), sum(size for _, size in losses.values())
    if not isinstance(loss, numbers.Real | Tensor):
        raise TypeError(f"the trainer returned {type(loss).__name__}; train model in place, and return None, a loss or a dict")
    weight = batches.example_count or client.example_count
    return float(loss.detach() if isinstance(loss, Tensor) else loss) * weight, weight


@contextlib.contextmanager
def _record_losses(batches: Batches) -> Iterator[dict[int, tuple[Tensor, int]]]:
    """Record the first scalar on which `backward` is called for each batch, with the batch's size."""
    losses: dict[int, tuple[Tensor, int]] = {}
    backward = torch.autograd.backward

    def record_loss(tensors: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(tensors, Tensor) and tensors.numel() == 1:
            losses.setdefault(batches.step_count, (tensors.detach(), batches.last_size))
        backward(tensors, *args, **kwargs)

    torch.autograd.backward = record_loss
    try:
        yield losses
    finally:
        torch.autograd.backward = backward


def _check_settings(client: TrainerClient, transform: GradientTransform, optimizers: dict[Optimizer, bool]) -> None:
    """Reject a trainer on which a setting of the run has had no effect."""
    job = client._job
    if transform and not any(optimizers.values()):
        subject = "the algorithm's penalty" if transform.penalties else "train.clip_norm"
        raise ValueError(f"the trainer never steps a torch.optim.Optimizer on the model, so it would ignore {subject}")
    if job["has_loss_options"] and not client._has_computed_loss:
        raise ValueError("the trainer would ignore train.class_weights or label_smoothing; call client.compute_loss")
    options = {name: value for name, value in job["optimizer_options"].items() if name != "lr" and value}
    decays = set(job["weight_decays"].values())

    def has_options(optimizer: Optimizer) -> bool:
        found = {name: list(value) if isinstance(value, tuple) else value for name, value in optimizer.defaults.items()}
        has_decays = decays <= {group.get("weight_decay") for group in optimizer.param_groups}
        is_instance = isinstance(optimizer, getattr(torch.optim, job["optimizer"]))
        return is_instance and has_decays and all(found.get(name) == value for name, value in options.items())

    if (options or decays) and not any(map(has_options, optimizers)):
        raise ValueError(
            f"the trainer would ignore train.optimizer, {job['optimizer']} with {options}; "
            "call client.create_optimizer(model), or give only the learning rate there"
        )
