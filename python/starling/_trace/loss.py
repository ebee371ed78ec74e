"""Traces the losses of `client.fit`, once for each structure."""

import itertools
import numbers
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .calls import Inputs, map_leaves
from .errors import UntraceableError
from .fingerprint import compute_fingerprint
from .model import Trace, describe_subject
from .program import ProgramBuilder, encode_file
from .recorder import Guard
from .recording import BATCH_SIZES, Session, preserve_generators
from .reference import Reference
from .subject import Loss, Placeholder, Subject

_MAX_CACHED_TRACES = 64


@dataclass(frozen=True, eq=False)
class WeightsArgument:
    """An argument that the loss receives as a frozen module."""

    handle: Any


@dataclass(frozen=True)
class BoundLoss:
    """A traced loss with the arguments of one call. Calls with equal ids have the same trace."""

    id: int
    trace: Trace
    weights: list[Any]  # the handle of each WeightsArgument
    tensors: list[Tensor]  # float32; a number has one element


@dataclass(frozen=True)
class _CacheEntry:
    key: Hashable
    guards: set[Guard]
    id: int
    trace: Trace

    def matches(self, key: Hashable, values: list[Any]) -> bool:
        return self.key == key and all(g.compare(values[g.index], g.operand) == g.expected for g in self.guards)


class LossTracer:
    """Traces losses of one module. It is safe for concurrent use."""

    def __init__(self, module: nn.Module, x: Inputs, y: Tensor, *, batch_size: int) -> None:
        self._forward = Subject(module, x, y)
        self._batch_size = batch_size
        self._updated_buffers: set[str] | None = None
        self._entries: list[_CacheEntry] = []  # the latest first; replaced, never modified
        self._ids = itertools.count()
        self._lock = threading.Lock()

    def bind(self, loss: Loss, arguments: dict[str, Any]) -> BoundLoss:
        """Return the trace of `loss(model, x, y, **arguments)`, and the arguments that the program reads."""
        weights: list[Any] = []
        values: list[Tensor | float] = []

        def replace_leaf(leaf: Any) -> Any:
            if isinstance(leaf, WeightsArgument):
                weights.append(leaf.handle)
                return Placeholder(len(weights) - 1, is_module=True)
            if isinstance(leaf, numbers.Real) and not isinstance(leaf, bool):
                values.append(int(leaf) if isinstance(leaf, numbers.Integral) else float(leaf))
            elif isinstance(leaf, Tensor) and leaf.numel():
                values.append(leaf)
            else:
                return leaf
            return Placeholder(len(values) - 1, is_module=False)

        template, forward = map_leaves(replace_leaf, arguments), self._forward
        subject = Subject(forward.module, forward.x, forward.y, loss, template, values, len(weights))
        key = _compute_key(subject)
        if not (entry := self._find_entry(key, values)):
            with self._lock:
                entry = self._find_entry(key, values) or self._add_entry(subject)
        tensors = [torch.as_tensor(value, dtype=torch.float32, device="cpu").detach().contiguous() for value in values]
        return BoundLoss(entry.id, entry.trace, weights, tensors)

    def _find_entry(self, key: Hashable, values: list[Any]) -> _CacheEntry | None:
        return next((entry for entry in self._entries if entry.matches(key, values)), None)

    @preserve_generators()
    def _add_entry(self, subject: Subject) -> _CacheEntry:
        updated_buffers = self._find_updated_buffers()
        reference = Reference(subject, self._batch_size)
        reference.add_cases("loss/train", subject, training=True)
        session = Session(subject.module, subject.frozen_count, set(updated_buffers))
        recordings = session.record(subject, training=True)
        if names := session.updated_buffers - updated_buffers:
            raise UntraceableError(f"the update of {min(names)}", "a loss may change only buffers that forward changes")
        builder = ProgramBuilder(updated_buffers)
        header = describe_subject(subject, updated_buffers) | {
            "functions": {"loss/train": builder.build_function(recordings)},
            "frozen_count": subject.frozen_count,
            "argument_lengths": [torch.as_tensor(value).numel() for value in subject.values],
        }
        trace = Trace(encode_file(header, builder.constants), reference.encode())
        # The calls may have changed what the loss captures, such as a dict that a forward hook fills.
        entry = _CacheEntry(_compute_key(subject), session.guards, next(self._ids), trace)
        self._entries = [entry, *self._entries[: _MAX_CACHED_TRACES - 1]]
        return entry

    def _find_updated_buffers(self) -> set[str]:
        if self._updated_buffers is None:
            session = Session(self._forward.module)
            session.record_call(self._forward, BATCH_SIZES[-1], 0, training=True)
            self._updated_buffers = session.updated_buffers
        return self._updated_buffers


def _compute_key(subject: Subject) -> Hashable:
    """Return all that a trace depends on, besides its guards."""
    types = tuple((value.shape, value.dtype) if isinstance(value, Tensor) else type(value) for value in subject.values)
    arguments = map_leaves(lambda leaf: leaf.is_module if isinstance(leaf, Placeholder) else [leaf], subject.arguments)
    return types, compute_fingerprint({"loss": subject.loss, "arguments": arguments}, includes_tensors=True)
