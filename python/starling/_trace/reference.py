"""PyTorch's own results for a subject, against which Go verifies the program."""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import copy_module, get_state, list_autograd_nodes, list_inputs
from .decompositions import DECOMPOSITIONS
from .errors import UntraceableError
from .operators import RANDOM_SOURCES
from .program import encode_file
from .subject import PythonCallChecker, Subject

MAX_BATCH_SIZE = 256

# Of the relative error of a tensor. Rounding moves a deep network's gradients by 1e-3, when it flips a ReLU.
TOLERANCE = 1e-2

# Both sides replace each uniform sample by this value, so dropout keeps and scales every element in any layout.
_UNIFORM_SAMPLE = 0.9375
_SAMPLES = {
    "uniform": _UNIFORM_SAMPLE,
    "normal": math.sqrt(-2 * math.log(1 - _UNIFORM_SAMPLE)) * math.cos(2 * math.pi * _UNIFORM_SAMPLE),
}


class _FixedRandomness(TorchDispatchMode):
    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name == "native_dropout":
            mask = torch.full_like(args[0], args[1] < _UNIFORM_SAMPLE, dtype=torch.bool)
            return args[0] * mask / max(1 - args[1], 1e-30), mask
        if name in ("bernoulli", "bernoulli_", "uniform_", "normal_", "normal"):
            with self:
                result = DECOMPOSITIONS[name](*args, **kwargs)
            return args[0].copy_(result) if name.endswith("_") else result
        result = func(*args, **kwargs)
        return result.fill_(_SAMPLES[RANDOM_SOURCES[name]]) if name in RANDOM_SOURCES else result


class Reference:
    """Runs subjects with autograd, on perturbed weights, so that layers that start at zero have an effect."""

    def __init__(self, subject: Subject, batch_size: int) -> None:
        self.batch_size = min(batch_size or len(subject.y), MAX_BATCH_SIZE)
        self._generator = torch.Generator().manual_seed(0)
        self._cases: list[dict[str, Any]] = []
        self._tensors = {f"argument/{i}": torch.as_tensor(value).float().clone() for i, value in enumerate(subject.values)}
        self._error: UntraceableError | None = None
        self._models = [copy_module(subject.module) for _ in range(1 + subject.frozen_count)]
        self._initial_state = {}
        for index, model in enumerate(self._models):
            for name, parameter in model.named_parameters():
                scale = 0.05 * (parameter.detach().square().mean().sqrt().item() or 0.2)
                parameter.data = parameter.data + scale * torch.randn(parameter.shape, generator=self._generator)
                self._tensors[f"state/{index}/{name}"] = parameter.data.clone()
            for name, buffer in model.named_buffers():
                self._initial_state[name] = self._tensors[f"state/{index}/{name}"] = buffer.clone()
            if index > 0:
                model.requires_grad_(False).eval()

    def add_cases(self, function: str, subject: Subject, *, training: bool) -> Tensor:
        """Run subject at the configured batch size and on one example. Return the first output."""
        output = self._add_case(function, subject, self.batch_size, training=training, has_gradients=training)
        if self.batch_size > 1:
            # PyTorch may define no result for one example, as under a batch norm.
            with contextlib.suppress(ValueError, RuntimeError, IndexError, ZeroDivisionError):
                self._add_case(function, subject, 1, training=training, has_gradients=False)
        if self._error:
            raise self._error
        return output

    def encode(self) -> bytes:
        """Return the file of all cases."""
        header = {"uniform_sample": _UNIFORM_SAMPLE, "tolerance": TOLERANCE, "cases": self._cases}
        return encode_file(header, self._tensors)

    def _reject(self, operation: str, reason: str) -> None:
        self._error = self._error or UntraceableError(operation, reason)

    def _add_case(self, function: str, subject: Subject, size: int, *, training: bool, has_gradients: bool) -> Tensor:
        model = self._models[0].train(training)
        for name, buffer in model.named_buffers():
            if name in self._initial_state:
                buffer.data = self._initial_state[name].clone()
        x, y = subject.get_batch(size)
        results = {"x": torch.cat([tensor.reshape(size, -1).float() for tensor in list_inputs(x)], 1), "y": y.float().clone()}
        values = [value.detach().cpu().clone() if isinstance(value, Tensor) else value for value in subject.values]
        with torch.set_grad_enabled(training):
            with PythonCallChecker(self._reject), _FixedRandomness():
                output = subject.call(self._models, x, y, values)
            results["output"] = output.detach().float().clone()
            if has_gradients:
                results |= self._compute_gradients(model, output)
                state = get_state(model)
                results |= {f"buffer/{name}": state[name].detach().clone() for name in self._initial_state}
        if all(tensor.isfinite().all() for name, tensor in results.items() if not name.startswith("buffer/")):
            self._tensors |= {f"case/{len(self._cases)}/{name}": tensor for name, tensor in results.items()}
            self._cases.append({"function": function, "batch_size": size})
        elif size == self.batch_size:
            self._reject("the first step", "its loss or gradients are not finite in PyTorch, so they cannot be compared")
        return output

    def _compute_gradients(self, model: nn.Module, output: Tensor) -> dict[str, Tensor]:
        """Return a random cotangent of output, and the resulting gradients."""
        if not output.requires_grad:
            raise ValueError("the result does not depend on any parameter of the model that has requires_grad")
        for node in list_autograd_nodes(output):
            if isinstance(node, BackwardCFunction):
                name = type(node).__name__.removesuffix("Backward")
                operation = "a backward hook" if name == "BackwardHookFunction" else f"the autograd function {name}"
                raise UntraceableError(operation, "its backward pass is Python code")
        parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        cotangent = torch.rand(output.shape, generator=self._generator) - (0.5 if output.numel() > 1 else -1)
        total = (output * cotangent).sum()  # with grad_outputs, autograd would import SymPy
        gradients = torch.autograd.grad(total, list(parameters.values()), materialize_grads=True)
        return {"cotangent": cotangent} | {
            f"gradient/{name}": gradient.to_dense().clone() for name, gradient in zip(parameters, gradients, strict=True)
        }
