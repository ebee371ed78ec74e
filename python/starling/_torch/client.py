"""A client, as a trainer or an evaluator sees it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._trace.calls import Inputs
from .._trace.subject import check_loss
from .channel import Channel
from .workload import Workload

# The losses that are cheaper to compute here. Go computes the others, and these too if they have options.
_PLAIN_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "bce": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "l1": functional.l1_loss,
}


class TrainerClient:
    """One client, for one call of `train["trainer"]` or `eval["evaluator"]` in a worker process.

    Attributes:
        id: The client's id in the data. It is "" for the central set.
        round: The number of the round, from 1. During evaluation, it is that of the last completed round.
        lr: The client's learning rate in this round, after any warmup and schedule.
        example_count: The number of its training examples.
        device: The device of the model and the batches.
    """

    def __init__(self, channel: Channel, workload: Workload, job: dict[str, Any]) -> None:
        self.id: str = job["client_id"]
        self.round: int = job["round"]
        self.lr = float(job["optimizer_options"]["lr"])
        self.example_count: int = job["example_count"]
        self.device = torch.device(workload.device)
        self._channel = channel
        self._workload = workload
        self._job = job
        self._logs: dict[str, list[float]] = {}
        self._has_computed_loss = False

    @functools.cached_property
    def generator(self) -> torch.Generator:
        """A CPU generator that depends only on the run's seed, the round and this client."""
        return torch.Generator().manual_seed(self._job["seed"] >> 32)  # the global one has the low bits

    def log(self, name: str, value: float | Tensor) -> None:
        """Add a value to the round's metric `logs.<name>`, which is the mean of all such values."""
        self._logs.setdefault(str(name), []).append(float(value.detach() if isinstance(value, Tensor) else value))

    def create_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        """Return the optimizer of `train["optimizer"]`, at `lr`, for the model's parameters that require gradients."""
        options, groups = dict(self._job["optimizer_options"]), dict[float, list[Tensor]]()
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                groups.setdefault(self._job["weight_decays"].get(name, options["weight_decay"]), []).append(parameter)
        if "betas" in options:
            options["betas"] = tuple(map(float, options["betas"]))
        parameter_groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in groups.items()]
        return getattr(torch.optim, self._job["optimizer"])(parameter_groups, **options)

    def compute_loss(self, model: nn.Module, x: Inputs, y: Tensor) -> Tensor:
        """Return `train["loss"]` for a batch, with any class weights and label smoothing."""
        self._has_computed_loss = True
        if self._workload.loss:
            return check_loss(self._workload.loss(model, x, y))
        outputs, criterion = self._compute_outputs(model, x, len(y)), self._job["criterion"]
        if criterion == "cross-entropy":
            return functional.cross_entropy(outputs if outputs.ndim == 2 else outputs.flatten(1), y.reshape(-1).long())
        if criterion in _PLAIN_LOSSES:
            return _PLAIN_LOSSES[criterion](outputs, y.reshape(outputs.shape).to(outputs.dtype))
        if y.shape[1:] != self._workload.layout.label.shape:
            raise ValueError(f"y has shape {list(y.shape)}; expected {[len(y), *self._workload.layout.label.shape]}")
        return _EngineLoss.apply(outputs, y, self._channel)

    def _compute_outputs(self, model: nn.Module, x: Inputs, example_count: int) -> Tensor:
        outputs = self._workload.prediction.compute(model, x)
        if outputs.numel() != example_count * (length := self._workload.output_length):
            raise ValueError(
                f"the output for {example_count} examples has shape {list(outputs.shape)}; expected {length} for each"
            )
        return outputs if outputs.ndim > 1 else outputs.reshape(example_count, -1)


class _EngineLoss(torch.autograd.Function):
    """A built-in loss, whose value and gradient Go computes."""

    @staticmethod
    def forward(context: Any, outputs: Tensor, y: Tensor, channel: Channel) -> Tensor:
        _, blob = channel.send_query({"name": "differentiate"}, [outputs, y])
        values = torch.frombuffer(blob, dtype=torch.float32).to(outputs)
        context.gradient = values[:-1].view(outputs.shape)
        return values[-1].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, loss_gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.gradient * loss_gradient, None, None
