"""Merges the recordings at several batch sizes into one function with a symbolic batch size, and encodes programs."""

import json
import math
from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from .errors import UntraceableError
from .nodes import Node
from .recording import BATCH_SIZES, Recording

FORMAT_VERSION = 1

_NARROW_TYPES = (torch.uint8, torch.int8, torch.int16)
_OVERFLOWING_OPERATORS = {"add", "sub", "mul", "neg", "pow", "matmul", "cast"}


def encode_file(header: dict[str, Any], tensors: dict[str, Tensor]) -> bytes:
    """Return a safetensors file, in which the bytes of the tensor `header` are JSON."""
    text = bytearray(json.dumps({"version": FORMAT_VERSION, **header}, separators=(",", ":")).encode())
    values = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save({"header": torch.frombuffer(text, dtype=torch.uint8), **values})


class ProgramBuilder:
    """Collects the constants of a program's functions."""

    def __init__(self, updated_buffers: set[str]) -> None:
        self.constants: dict[str, Tensor] = {}
        self._updated_buffers = updated_buffers
        self._constant_names: dict[tuple[torch.Size, bytes], str] = {}

    def build_function(self, recordings: Sequence[Recording]) -> dict[str, Any]:
        """Return the nodes that the output and the buffer updates depend on. A reference is {"node": index}."""
        groups: dict[Node, Sequence[Node]] = {}  # the corresponding node of each recording, by the first
        pending: list[Sequence[Node]] = []
        references: list[dict[str, Any]] = []

        def merge(operator: str, values: Sequence[Any]) -> Any:
            first = values[0]
            if any(type(value) is not type(first) for value in values):
                raise _create_mismatch_error(operator)
            if isinstance(first, Node):
                if first not in groups:
                    groups[first] = values
                    pending.append(values)
                elif groups[first] != values and not first.is_constant(self._updated_buffers):
                    raise _create_mismatch_error(operator)
                references.append({"node": first})
                return references[-1]
            if isinstance(first, dict) and all(value.keys() == first.keys() for value in values):
                return {key: merge(operator, [value[key] for value in values]) for key in first}
            if isinstance(first, list | tuple) and all(len(value) == len(first) for value in values):
                return [merge(operator, list(items)) for items in zip(*values, strict=True)]
            if isinstance(first, int | float) and (number := _fit_number(values)) is not None:
                return number
            if isinstance(first, dict | list | tuple) or any(value != first for value in values):
                raise _create_mismatch_error(operator)
            return first if first is None else str(first)

        function = merge("the output", [{"output": r.output, "updates": r.updates} for r in recordings])
        encoded: dict[Node, dict[str, Any]] = {}
        while pending:
            nodes = pending.pop()
            first, shape = nodes[0], _fit_shape(nodes)
            if folded := self._fold_constant(nodes, shape):
                operator, arguments = folded
            else:
                _check_operator(nodes, self._updated_buffers)
                operator, arguments = first.operator, merge(first.operator, [node.arguments for node in nodes])
            kind = "bool" if first.dtype == torch.bool else "float" if first.dtype.is_floating_point else "int"
            encoded[first] = {"operator": operator, "arguments": arguments, "shape": shape, "type": kind}

        indices = {node: index for index, node in enumerate(sorted(encoded, key=lambda node: node.index))}
        for reference in references:
            reference["node"] = indices[reference["node"]]
        if (logits := recordings[0].logits) in indices:
            function["logits"] = {"node": indices[logits]}
        return {"nodes": [encoded[node] for node in indices], **function}

    def _fold_constant(self, nodes: Sequence[Node], shape: list[int]) -> tuple[str, dict[str, Any]] | None:
        """Return the operator and arguments of a constant that is the same for each example."""
        if not all(node.is_constant(self._updated_buffers) for node in nodes):
            return None
        values = [node.value.float() for node in nodes if node.value is not None]
        if all((value == value.flatten()[0]).all() for value in values):
            number = _fit_number([value.flatten()[0].item() for value in values])
            return None if number is None else ("full", {"fill_value": number})
        if len(shape) == 1 and shape[0] < 0 and all(torch.equal(v, torch.arange(len(v)).float()) for v in values):
            return "arange", {"start": 0, "step": 1}  # as from range(len(x))
        example = values[0][tuple(slice(1) if length < 0 else slice(None) for length in shape)]
        if not all((value == example).all() for value in values):
            return None
        name = self._constant_names.setdefault((example.shape, example.numpy().tobytes()), str(len(self.constants)))
        self.constants[f"constant/{name}"] = example.clone()
        return "constant", {"name": name}


def _create_mismatch_error(operator: str) -> UntraceableError:
    return UntraceableError(operator, "it differs between calls, so it depends on the batch size or on Python state")


def _check_operator(nodes: Sequence[Node], updated_buffers: set[str]) -> None:
    first = nodes[0]
    if first.operator == "captured":
        raise _create_mismatch_error("a tensor that is created from Python values")
    if any(node.operator != first.operator or node.dtype != first.dtype for node in nodes):
        raise _create_mismatch_error(first.operator)
    is_other_float = first.dtype.is_complex or (first.dtype.is_floating_point and first.dtype != torch.float32)
    may_overflow = first.dtype in _NARROW_TYPES and first.operator in _OVERFLOWING_OPERATORS
    is_computed = first.operator not in ("input", "label", "argument") and not first.is_constant(updated_buffers)
    if is_computed and (is_other_float or may_overflow):
        raise UntraceableError(f"{first.operator} in {first.dtype}", "the native engine computes in float32")


def _fit_shape(nodes: Sequence[Node]) -> list[int]:
    """Return the common shape, in which -k is k times the batch size."""
    if any(len(node.shape) != len(nodes[0].shape) for node in nodes):
        raise _create_mismatch_error(nodes[0].operator)
    shape = []
    for lengths in zip(*(node.shape for node in nodes), strict=True):
        multiple = lengths[0] // BATCH_SIZES[0]
        if min(lengths) == max(lengths) > 0:
            shape.append(lengths[0])
        elif multiple and lengths == tuple(multiple * size for size in BATCH_SIZES):
            shape.append(-multiple)
        else:
            reason = "its result is empty, or has a length that is neither constant nor a multiple of the batch size"
            raise UntraceableError(nodes[0].operator, reason)
    return shape


def _fit_number(values: Sequence[float]) -> Any:
    """Return a constant, or factor * batch_size ** power + offset, or None if neither gives the values."""
    if all(value == values[0] for value in values):
        return math.copysign(1e300, values[0]) if math.isinf(values[0]) else values[0]  # JSON has no infinity
    for has_offset in (False, True):
        for power in (1, -1, 2, -2, 0.5, -0.5):
            terms = [size**power for size in BATCH_SIZES]
            factor = (values[1] - values[0]) / (terms[1] - terms[0]) if has_offset else values[0] / terms[0]
            offset = values[0] - factor * terms[0] if has_offset else 0
            if all(math.isclose(factor * t + offset, v, rel_tol=1e-6) for t, v in zip(terms, values, strict=True)):
                return {"factor": factor, "power": power, "offset": offset}
    return None
