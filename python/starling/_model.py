"""The run's PyTorch module, and the losses that an algorithm traces on it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ._builtin_models import BUILTIN_NAMES, BuiltinModel
from ._examples import Layout
from ._random import fork_generators
from ._scope import Scope
from ._token_labels import LabelShift
from ._trace import BoundLoss, LossTracer
from ._trace.calls import Inputs

SAMPLE_COUNT = 32  # of the examples that a trace is verified on


class ModelContext:
    """What an algorithm's methods need to know about the model.

    Attributes:
        module: The run's module. For a built-in model, it is None until a method needs its equivalent.
        layout: The structure of an example. It is None if Go's schema determines it.
        sample: A few examples. It is None until some are read.
        label_shift: Not None if Go has the labels of a language model one position earlier than they were given.
        uses_torch: Whether the run has the torch backend.
    """

    def __init__(self, section: Any, batch_size: int) -> None:
        self.module: nn.Module | None = None
        self.layout: Layout | None = None
        self.sample: tuple[Inputs, Tensor] | None = None
        self.label_shift: LabelShift | None = None
        self.uses_torch = False
        self._section = section
        self._batch_size = batch_size
        self._tracer: LossTracer | None = None
        self._registered_ids: set[int] = set()

    def get_module(self, scope: Scope) -> nn.Module:
        """Return the module, or the equivalent of a built-in model."""
        if self.module is None:
            check_builtin_model(self._section, "a Python loss or to_module")
            with fork_generators():
                shapes = {spec["name"]: spec["shape"] for spec in scope.query("describe_model").body}
                self.module = self.module or create_builtin_model(shapes)
        return self.module

    def bind_loss(
        self,
        scope: Scope,
        loss: Callable[..., Tensor],
        arguments: dict[str, Any],
        read_examples: Callable[[int], tuple[Inputs, Tensor]],
    ) -> BoundLoss:
        """Return the trace of a loss, which Go has verified.

        Another client's method may run during a query. Which client makes these queries depends on timing, so they
        must leave its generators exactly as they were.
        """
        if self._tracer is None:
            with fork_generators():
                module, (x, y) = self.get_module(scope), self.sample or read_examples(SAMPLE_COUNT)
            self._tracer = self._tracer or LossTracer(module, x, y, batch_size=self._batch_size)
        bound = self._tracer.bind(loss, arguments)
        if bound.id not in self._registered_ids:
            blobs = [scope.add_blob(bound.trace.program), scope.add_blob(bound.trace.reference)]
            with fork_generators():
                scope.query("register_loss", loss=bound.id, blobs=blobs)
            self._registered_ids.add(bound.id)
        return bound


def check_builtin_model(section: Any, subject: str) -> None:
    """Reject a model section that has no equivalent module, which subject needs."""
    section = {"name": section} if isinstance(section, str) else section or {}
    if section.get("name", "mlp") not in BUILTIN_NAMES or section.keys() & {"onnx", "layers", "pretrained"}:
        raise ValueError(f"model: {subject} needs an nn.Module, or one of {BUILTIN_NAMES}")


def create_builtin_model(shapes: Mapping[str, Sequence[int]]) -> nn.Module:
    """Return the equivalent of the built-in model whose tensors have the given shapes."""
    return BuiltinModel(dict(sorted(shapes.items(), key=_order_layer)))


def _order_layer(entry: tuple[str, Any]) -> tuple[bool, int, str]:
    """Sort convolutions before linear layers, each by its number."""
    name, shape = entry
    return len(shape) != 4, len(name), name
