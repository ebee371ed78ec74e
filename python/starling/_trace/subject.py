"""A function to trace, with its examples, and the checks that apply whenever it runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .calls import Inputs, map_leaves
from .errors import UntraceableError
from .prediction import Prediction
from .recorder import Recorder

Loss = Callable[..., Tensor]


@dataclass(frozen=True)
class Placeholder:
    """A loss argument that a call provides: its index among the frozen modules, or among the tensors and numbers."""

    index: int
    is_module: bool


@dataclass
class Subject:
    """The forward pass of `module`, or `loss(module, x, y, **arguments)`."""

    module: nn.Module
    x: Inputs
    y: Tensor
    loss: Loss | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # with placeholders
    values: list[Tensor | float] = field(default_factory=list)
    frozen_count: int = 0
    prediction: Prediction = Prediction()

    def get_batch(self, size: int, offset: int = 0) -> tuple[Inputs, Tensor]:
        """Return copies of size examples, which repeat if there are fewer."""
        rows = (torch.arange(size) + offset) % len(self.y)
        return map_leaves(lambda tensor: tensor.detach().cpu()[rows], self.x), self.y.detach().cpu()[rows]

    def call(self, models: list[nn.Module], x: Inputs, y: Tensor, values: list[Any]) -> Tensor:
        """Run the function. models holds the trained module, and then the frozen ones."""
        if self.loss is None:
            return self.prediction.compute(models[0], x)

        def resolve(leaf: Any) -> Any:
            if not isinstance(leaf, Placeholder):
                return leaf
            return models[1 + leaf.index] if leaf.is_module else values[leaf.index]

        arguments = map_leaves(resolve, self.arguments)
        identities = map_leaves(id, arguments)
        result = self.loss(models[0], x, y, **arguments)
        if map_leaves(id, arguments) != identities:
            raise UntraceableError("the loss", "it modifies a list or dict among its arguments")
        return check_loss(result)


def check_loss(result: Any) -> Tensor:
    """Return the result of a loss function, if it is a tensor with one element."""
    if not isinstance(result, Tensor) or math.prod(result.shape) != 1:
        found = f"a tensor of shape {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        raise ValueError(f"the loss returned {found}; expected a tensor with one element, such as a batch's mean")
    return result


_VALUE_READS = {"numpy", "tolist", "__array__", "__dlpack__", "__float__", "__int__"}
_AUTOGRAD_CALLS = {Tensor.register_hook, Tensor.backward, torch.autograd.grad, torch.autograd.backward}


class PythonCallChecker(TorchFunctionMode):
    """Reports to a recorder what bypasses the dispatcher. Any such mode also disables attention's inference path."""

    def __init__(self, reject: Callable[[str, str], None], recorder: Recorder | None = None) -> None:
        super().__init__()
        self._reject = reject
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, recorder = getattr(func, "__name__", ""), self._recorder
        if func in _AUTOGRAD_CALLS:
            self._reject(name, "the native engine computes all gradients itself")
        elif name == "__set__" and func.__self__.__name__ == "data":
            self._reject("an assignment to Tensor.data", "use an in-place operation on a buffer")
        elif recorder and name in _VALUE_READS:
            recorder.check_value_read(name, args[0])
        elif recorder and name in ("tensor", "as_tensor", "new_tensor") and args and isinstance(args[-1], list | tuple):
            map_leaves(lambda item: recorder.check_value_read(name, item) if isinstance(item, Tensor) else None, args[-1])
        elif recorder and func is functional.gaussian_nll_loss:  # it reads values only to validate them
            recorder.allows_value_reads = True
        try:
            return func(*args, **(kwargs or {}))
        finally:
            if recorder:
                recorder.allows_value_reads = False
