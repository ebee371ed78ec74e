"""Runs a subject under the recorder, at each batch size."""

import contextlib
import random
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from .calls import copy_module, get_logits, get_state, list_inputs
from .errors import UntraceableError
from .fingerprint import Fingerprint, compute_fingerprint, find_difference
from .nodes import Node
from .recorder import Guard, Recorder
from .subject import PythonCallChecker, Subject

# Two sizes determine how a number depends on the batch size, and the third checks that.
BATCH_SIZES = (3, 5, 2)


@dataclass
class Recording:
    """One call of a subject."""

    output: Node
    updates: dict[str, Node]  # the new value of each buffer that it changes
    logits: Node | None  # the result of model(x) within a loss


@dataclass
class Session:
    """Records the functions of one program, on copies of the module."""

    module: nn.Module
    frozen_count: int = 0
    updated_buffers: set[str] = field(default_factory=set)
    guards: set[Guard] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._models = [copy_module(self.module) for _ in range(1 + self.frozen_count)]
        for model in self._models[1:]:
            model.requires_grad_(False)
        self._inspected_buffers: set[str] = set()
        self._foreign_tensors = weakref.WeakValueDictionary[int, Tensor]({id(p): p for p in self.module.parameters()})
        self._names = list(get_state(self.module))

    def record(self, subject: Subject, *, training: bool) -> list[Recording]:
        """Return a recording for each of BATCH_SIZES."""
        self.record_call(subject, BATCH_SIZES[-1], 0, training=training)  # it may fill caches
        before = self._snapshot_state(subject)
        recordings = [self.record_call(subject, size, size, training=training) for size in BATCH_SIZES]
        if name := find_difference(before, self._snapshot_state(subject)):
            raise UntraceableError(f"the Python state `{name}`", "it changes from call to call")
        if names := self._inspected_buffers & self.updated_buffers:
            raise UntraceableError("item", f"Python reads the value of the buffer {min(names)}, which changes")
        return recordings

    def record_call(self, subject: Subject, batch_size: int, offset: int, *, training: bool) -> Recording:
        """Record one call, on the examples from offset."""
        recorder = Recorder(self._foreign_tensors)
        x, y = subject.get_batch(batch_size, offset)
        for index, tensor in enumerate(list_inputs(x)):
            recorder.declare(tensor, "input", {"index": index})
        recorder.declare(y, "label", {})
        values = [_declare_argument(recorder, index, value) for index, value in enumerate(subject.values)]
        leaves = [self._declare_state(recorder, index) for index in range(len(self._models))]
        for index, model in enumerate(self._models):
            model.train(training and index == 0)
        logits: list[Node] = []
        has_logits = not subject.prediction.removes_activation

        def find_logits(model: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
            given = [*args, *kwargs.values()]
            operators = [recorder.read(item).operator if isinstance(item, Tensor) else "" for item in given]
            if operators == ["input"] * len(list_inputs(x)) and model.training == training and has_logits:
                logits.append(recorder.read(get_logits(output, subject.prediction.index)))

        try:
            with self._models[0].register_forward_hook(find_logits, with_kwargs=True), _enter_recording(recorder):
                output = subject.call(self._models, x, y, values)
        except Exception as error:  # PyTorch has already run the same call at the configured batch size
            raise recorder.error or UntraceableError(
                f"a batch of {batch_size} examples", f"{type(error).__name__}: {error}"
            ) from error
        updates = self._find_updates(recorder, leaves[0], training=training)
        recording = Recording(recorder.read(output), updates, logits[0] if logits else None)
        self.updated_buffers |= updates.keys()
        self.guards.update(recorder.guards)
        self._inspected_buffers |= recorder.inspected_buffers
        recorder.close(self.updated_buffers)
        if recorder.error:
            raise recorder.error
        return recording

    def _declare_state(self, recorder: Recorder, model_index: int) -> dict[str, Node]:
        """Declare each tensor of a model under its first name."""
        state, leaves, declared = get_state(self._models[model_index]), {}, set()
        for name in self._names:
            if id(tensor := state[name]) in declared:
                continue
            declared.add(id(tensor))
            is_parameter = isinstance(tensor, nn.Parameter)
            sources = None if is_parameter else frozenset[str | int]([name])
            binding = recorder.declare(tensor, "tensor", {"model": model_index, "name": name}, sources)
            binding.node.requires_grad = tensor.requires_grad
            binding.read_only_name = name if is_parameter or model_index > 0 else ""
            leaves[name] = binding.node
        return leaves

    def _find_updates(self, recorder: Recorder, leaves: dict[str, Node], *, training: bool) -> dict[str, Node]:
        state, updates = get_state(self._models[0]), {}
        for name, leaf in leaves.items():
            if (node := recorder.read(state[name])) is leaf:
                continue
            if leaf.sources is None or node.shape != leaf.shape:
                recorder.reject(f"the assignment to {name}", "only the values of a buffer may change")
            elif not training:
                recorder.reject(f"the update of {name}", "a buffer may change only in training mode")
            updates[name] = node
        return updates

    def _snapshot_state(self, subject: Subject) -> Fingerprint:
        roots = {"model": self._models, "loss": subject.loss, "arguments": subject.arguments}
        generators = {"random": hash(random.getstate()), "numpy.random": np.random.get_state()}
        return compute_fingerprint(generators | roots, includes_tensors=False)


def _declare_argument(recorder: Recorder, index: int, value: Tensor | float) -> Tensor:
    if isinstance(value, Tensor):
        tensor = value.detach().cpu().clone()
        recorder.declare(tensor, "argument", {"index": index}).read_only_name = "an argument of the loss"
    else:
        tensor, recorder.numbers[index] = torch.tensor(value), value
        recorder.declare(tensor, "argument", {"index": index}, frozenset([index]))
    return tensor


@contextlib.contextmanager
def preserve_generators() -> Iterator[None]:
    """Restore the global random generators of Python, NumPy and PyTorch."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _set_compiling_flag() -> contextlib.AbstractContextManager[Any]:
    """Make torch.compiler.is_compiling return True. The flag is a global in older PyTorch, and thread-local in newer."""
    if hasattr(torch.compiler, "_compile_session_context"):
        return torch.compiler._compile_session_context()
    return mock.patch.object(torch.compiler, "_is_compiling_flag", True)


@contextlib.contextmanager
def _enter_recording(recorder: Recorder) -> Iterator[None]:
    """Activate the recorder, and disable the libraries' checks of tensor values, as torch.export does."""
    validate_args, Distribution._validate_args = Distribution._validate_args, False
    try:
        with (
            _set_compiling_flag(),
            torch.enable_grad(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            PythonCallChecker(recorder.reject, recorder),
            recorder,
        ):
            yield
    finally:
        Distribution._validate_args = validate_args
