"""Handles to named tensors that Go holds."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from torch import Tensor, nn

from ._scope import Scope, get_scope
from ._tensors import decode_state_dict, encode_state_dict
from ._trace import convert_state_dict
from ._trace.calls import copy_module


class Weights:
    """Immutable named float32 tensors: a model, a part of one, an update or a gradient.

    `+`, `-`, `*`, `/` and `**` work elementwise, with a number or with Weights that have the same tensors, and give
    new Weights. `a | b` has the tensors of both, with b's where names repeat. `weights["fc.bias"]` copies a tensor.

    Weights are valid until the Algorithm's method returns. To keep them, put them in a state, a message or a reply.
    Frozen parameters and constant buffers are not among them.

    Args:
        tensors: A state_dict, or any tensors by name. They are copied.
    """

    __slots__ = ("_handle", "_scope")
    __array_ufunc__ = None  # so that a NumPy scalar's operators defer to these

    def __init__(self, tensors: Mapping[str, Any] | None = None) -> None:
        scope = get_scope()
        self._handle = scope.enqueue("upload", tensors=encode_state_dict(tensors or {}, scope.blobs))
        self._scope = scope

    def __del__(self) -> None:
        if hasattr(self, "_scope"):
            self._scope.operations.append({"name": "release", "inputs": [self._handle]})

    def __deepcopy__(self, _: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def _derive(self, name: str, *others: "Weights", **fields: Any) -> "Weights":
        return wrap_handle(self._scope, self._scope.enqueue(name, list_handles([self, *others]), **fields))

    def _query(self, name: str, *others: "Weights", **fields: Any) -> Any:
        return self._scope.query(name, list_handles([self, *others]), **fields)

    def _combine(self, other: Any, weights_operation: str, number_operation: str, sign: int = 1) -> Any:
        if isinstance(other, Weights):
            return self._derive(weights_operation, other, number=str(sign))
        if not _is_number(other):
            return NotImplemented
        return self._derive(number_operation, number=repr(sign * float(other)))

    def __add__(self, other: "Weights | float") -> "Weights":
        return self._combine(other, "add", "shift")

    def __sub__(self, other: "Weights | float") -> "Weights":
        return self._combine(other, "add", "shift", sign=-1)

    def __mul__(self, other: "Weights | float") -> "Weights":
        return self._combine(other, "multiply", "scale")

    def __truediv__(self, other: "Weights | float") -> "Weights":
        return self._combine(1 / float(other) if _is_number(other) else other, "divide", "scale")  # type: ignore[arg-type]

    def __pow__(self, exponent: float) -> "Weights":
        return self._derive("power", number=repr(float(exponent)))

    def __neg__(self) -> "Weights":
        return self * -1

    def __rsub__(self, other: float) -> "Weights":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __or__(self, other: "Weights | Mapping[str, Any]") -> "Weights":
        return self._derive("join", other if isinstance(other, Weights) else Weights(other))

    def zeros_like(self) -> "Weights":
        """Return the same tensors, filled with zeros."""
        return self._derive("zeros")

    def dot(self, other: "Weights") -> float:
        """Return the dot product of the trainable tensors, as one vector."""
        return float(self._query("dot", other).body)

    def norm(self) -> float:
        """Return the Euclidean norm of the trainable tensors, as one vector."""
        return math.sqrt(self.dot(self))

    @property
    def trainable(self) -> "Weights":
        """The tensors that gradients update."""
        return self._derive("trainable")

    @property
    def buffers(self) -> "Weights":
        """The other tensors, such as batch norm's running statistics."""
        return self._derive("buffers")

    @property
    def head(self) -> "Weights":
        """The tensors of the model's head, which is its last layer unless `model["head"]` names another."""
        return self._derive("head")

    @property
    def encoder(self) -> "Weights":
        """The tensors before the head."""
        return self._derive("encoder")

    def select(self, *parts: "str | Weights") -> "Weights":
        """Return the tensors within the given layers, such as "fc1" or "fc1.bias", or named as in the given Weights."""
        return self._filter("select", parts)

    def without(self, *parts: "str | Weights") -> "Weights":
        """Return the tensors that `select` would omit."""
        return self._filter("without", parts)

    def _filter(self, name: str, parts: Sequence["str | Weights"]) -> "Weights":
        layers = [part for part in parts if isinstance(part, str)]
        return self._derive(name, *(part for part in parts if not isinstance(part, str)), names=layers)

    def keys(self) -> list[str]:
        """Return the tensors' names."""
        return [spec["name"] for spec in self._query("describe").body]

    def items(self) -> list[tuple[str, Tensor]]:
        """Return each tensor's name, and a copy of it."""
        response = self._query("download")
        return list(decode_state_dict(response.body, response.blobs).items())

    def __getitem__(self, name: str) -> Tensor:
        response = self._query("download", names=[name])
        return decode_state_dict(response.body, response.blobs)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __repr__(self) -> str:
        try:
            return f"Weights({', '.join(self.keys())})"
        except RuntimeError:
            return "Weights(<expired>)"

    def map(self, function: Callable[[Tensor], Tensor]) -> "Weights":
        """Return the result of a PyTorch function, such as `torch.sign`, for each tensor."""
        return Weights({name: function(tensor) for name, tensor in self.items()})

    def state_dict(self) -> dict[str, Tensor]:
        """Return a copy of the tensors. A complete model also gets its frozen and tied entries, so that it loads."""
        response = self._query("state_dict")
        return decode_state_dict(response.body, response.blobs)

    def to_module(self) -> nn.Module:
        """Return a copy of the run's module in evaluation mode, with these tensors in place of its own."""
        module = copy_module(self._scope.model.get_module(self._scope))
        module.load_state_dict(convert_state_dict(module, self.state_dict()))
        return module.eval()


def wrap_handle(scope: Scope, handle: int) -> Weights:
    """Return the Weights for a handle of scope."""
    weights = Weights.__new__(Weights)
    weights._scope, weights._handle = scope, handle
    return weights


def list_handles(all_weights: Sequence[Weights]) -> list[int]:
    """Return the handles of Weights that belong to the running method."""
    scope = get_scope()
    for weights in all_weights:
        if not isinstance(weights, Weights):
            raise TypeError(f"found {type(weights).__name__}; expected Weights, such as starling.Weights(state_dict)")
        if weights._scope is not scope:
            raise RuntimeError("these Weights are from an earlier call of a method; keep them in the method's state")
    return [weights._handle for weights in all_weights]


def _is_number(value: Any) -> bool:
    return isinstance(value, float | numbers.Real) or isinstance(value, Tensor) and value.numel() == 1
