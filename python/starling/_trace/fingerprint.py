"""A hashable snapshot of the Python state that a function or a module can read."""

import contextlib
import functools
import random
import sys
import zlib
from collections import deque
from collections.abc import Hashable, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._functions import read_closure, walk_code

_LIBRARIES = sys.stdlib_module_names | {"numpy", "timm", "torch", "torchvision", "transformers"}
_SCALAR_TYPES = (type(None), bool, int, str, bytes, range, torch.dtype, torch.device)

Fingerprint = tuple[tuple[str, Hashable], ...]


def compute_fingerprint(roots: Mapping[str, Any], *, includes_tensors: bool) -> Fingerprint:
    """Return the name and value of all that is reachable through closures, globals, containers and attributes."""
    walker = _Walker(includes_tensors)
    for name, root in roots.items():
        walker.visit(name, root)
    walker.visit_attributes()
    return tuple(walker.entries)


def find_difference(before: Fingerprint, after: Fingerprint) -> str | None:
    """Return the name of the first value that differs."""
    return next((old[0] for old, new in zip(before, after, strict=False) if old != new), None)


@functools.cache
def _list_names(code: CodeType) -> tuple[str, ...]:
    """Return the globals and attributes that code can name, getattr's strings included."""
    names = (name for nested in walk_code(code) for name in (*nested.co_names, *nested.co_consts))
    return tuple(name for name in names if isinstance(name, str) and name.isidentifier())


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


class _Walker:
    def __init__(self, includes_tensors: bool) -> None:
        self.entries: list[tuple[str, Hashable]] = []
        self._includes_tensors = includes_tensors
        self._visited: dict[int, tuple[int, Any]] = {}  # it holds each value, so that no id is reused
        self._attribute_names: dict[str, None] = {}
        self._objects: list[tuple[Any, set[str]]] = []  # with the attributes that were visited

    def visit(self, name: str, value: Any) -> None:
        if isinstance(value, _SCALAR_TYPES):
            self.entries.append((name, (type(value), value)))
        elif isinstance(value, float | complex | np.generic):
            self.entries.append((name, repr(value)))  # NaN differs from itself
        elif isinstance(value, Tensor):
            self.entries.append((name, self._hash_tensor(value) if self._includes_tensors else None))
        elif id(value) in self._visited:
            self.entries.append((name, self._visited[id(value)][0]))
        else:
            self._visited[id(value)] = (len(self._visited), value)
            self.entries.append((name, self._visit_object(name, value)))

    def visit_attributes(self) -> None:
        """Visit the attributes that some reachable code names, until that finds no more code."""
        entry_count = -1
        while entry_count != len(self.entries):
            entry_count = len(self.entries)
            for value, visited in self._objects:
                for name in [name for name in self._attribute_names if name not in visited]:
                    visited.add(name)
                    with contextlib.suppress(Exception):  # a property may raise anything
                        self.visit(name, getattr(value, name))

    @staticmethod
    def _hash_tensor(tensor: Tensor) -> Hashable:
        content = tensor.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
        return tensor.shape, tensor.dtype, zlib.crc32(content.numpy())

    def _visit_object(self, name: str, value: Any) -> Hashable:
        """Visit what value refers to, and return its own entry."""
        match value:
            case list() | tuple() | set() | frozenset() | deque():
                for item in list(value):
                    self.visit(name, item)
                return len(value)
            case Mapping():
                for key, item in list(value.items()):
                    self.visit(name, key)
                    self.visit(key if isinstance(key, str) else name, item)
                return len(value)
            case np.ndarray():
                return value.shape, zlib.crc32(value.tobytes())
            case np.random.Generator():
                return repr(value.bit_generator.state)
            case np.random.RandomState():
                self.visit(name, value.get_state())
            case random.Random():
                return value.getstate()
            case FunctionType():
                return self._visit_function(name, value)
            case MethodType():
                self.visit(name, (value.__func__, value.__self__))
            case functools.partial():
                self.visit(name, (value.func, value.args, value.keywords))
            case ModuleType() if _is_library(value.__name__):
                return value
            case type() if _is_library(value.__module__):
                return value
            case nn.Module():
                self.visit(name, (vars(value), type(value).forward))
                self._objects.append((type(value), set()))
            case _ if callable(value) and not hasattr(value, "__dict__"):  # a built-in function
                return repr(value)
            case _:
                self._objects.append((value, set()))
                if callable(value):
                    self.visit(name, vars(value).get("__init__") if isinstance(value, type) else type(value).__call__)
        return id(type(value))

    def _visit_function(self, name: str, function: FunctionType) -> Hashable:
        code = function.__code__
        for variable, value in read_closure(function).items():
            self.visit(variable, value)
        if not _is_library(function.__globals__.get("__name__")):
            self.visit(name, (function.__defaults__, function.__kwdefaults__))
            self._attribute_names.update(dict.fromkeys(_list_names(code)))
            for variable in _list_names(code):
                if variable in function.__globals__:
                    self.visit(variable, function.__globals__[variable])
        return code
