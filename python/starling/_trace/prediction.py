"""Selects the tensor of a module's output that built-in losses and metrics read."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .calls import Inputs, call_model, copy_module, find_logits_index, get_logits

# Whether the labels are classes or binary, given the number of outputs for an example.
ClassifierTest = Callable[[int], bool]

# The autograd nodes, and the functions, that only select, rearrange or convert values.
_MOVEMENT_NODE = re.compile(
    r"(Alias|Clone|Permute|ReshapeAlias|Select|Slice|Squeeze|T|ToCopy|Transpose|UnsafeView|Unsqueeze|View)Backward\d"
)
_MOVEMENT_FUNCTION = re.compile(
    r"__getitem__|clone|contiguous|flatten|float|movedim|narrow|permute|ravel|reshape|select|squeeze|t|to|transpose|unflatten"
    r"|unsqueeze|view"
)


@dataclass(frozen=True)
class Prediction:
    """How to compute a module's prediction.

    Attributes:
        index: Its index among the tensors of the output.
        removes_activation: Whether the module returns probabilities, and the prediction is their logits.
    """

    index: int = 0
    removes_activation: bool = False

    def compute(self, model: nn.Module, x: Inputs) -> Tensor:
        """Call model, and return its prediction."""
        if not self.removes_activation:
            return get_logits(call_model(model, x), self.index)
        with _ActivationTracker() as tracker:
            output = call_model(model, x)
        return tracker.remove_activation(get_logits(output, self.index))


class _ActivationTracker(TorchFunctionMode):
    """Records the operand of each sigmoid and softmax, and each call that rearranges their results."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}  # it holds each result, so that no id is reused

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        result = func(*args, **kwargs)
        if name in ("sigmoid", "softmax", "special_expit", "special_softmax") and args:
            self._origins[id(result)] = result, lambda: args[0]
        elif args and id(args[0]) in self._origins and result is not args[0] and _MOVEMENT_FUNCTION.fullmatch(name):
            self._origins[id(result)] = result, lambda: func(self.remove_activation(args[0]), *args[1:], **kwargs)
        return result

    def remove_activation(self, tensor: Tensor) -> Tensor:
        """Return the logits of tensor, or tensor itself if it is no result of an activation."""
        return self._origins[id(tensor)][1]() if id(tensor) in self._origins else tensor


def find_prediction(module: nn.Module, x: Inputs, y: Tensor, is_classifier: ClassifierTest | None) -> Prediction:
    """Run a copy of module on a batch, and reject a classifier whose probabilities have no logits that fit y."""
    with torch.enable_grad(), _ActivationTracker() as tracker:
        output = call_model(copy_module(module).eval(), x)
    index = find_logits_index(output)
    probabilities = get_logits(output, index)
    activation = _find_final_activation(probabilities)
    if not (activation and is_classifier and is_classifier(probabilities.numel() // len(y))):
        return Prediction(index)

    logits, is_binary = tracker.remove_activation(probabilities), probabilities.numel() == y.numel()
    candidates = [logits.sigmoid()] if is_binary else [logits.softmax(axis) for axis in (min(1, logits.ndim - 1), -1)]
    if not any(torch.allclose(candidate, probabilities, atol=1e-6) for candidate in candidates):
        expected = "binary labels need the sigmoid" if is_binary else "class labels need the softmax over the classes"
        raise ValueError(f"model: the module ends in a {activation}, but {expected} of the logits; return the logits")
    return Prediction(index, removes_activation=True)


def _find_final_activation(prediction: Tensor) -> str | None:
    """Return "sigmoid" or "softmax" if prediction is the result of that function. It needs the autograd graph."""
    node: Any = prediction.grad_fn
    while node is not None and _MOVEMENT_NODE.fullmatch(node.name()):
        node = node.next_functions[0][0]
    return None if node is None else {"SigmoidBackward0": "sigmoid", "SoftmaxBackward0": "softmax"}.get(node.name())
