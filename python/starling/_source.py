"""Hashes of an algorithm's code and options that are equal across processes, so that a resumed run detects a change."""

import dis
import functools
import hashlib
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from ._functions import read_closure, walk_code
from ._tensors import convert_to_array

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes)


def hash_code(root: Any) -> str:
    """Return a hash of a class or function, and of the user's functions, classes and constants that it refers to.

    It covers bytecode, so comments do not matter, and it needs no source file.
    """
    root_package = _get_package(getattr(root, "func", root))
    digest, visited = hashlib.sha256(), set()
    functions: list[FunctionType] = []

    def is_user_code(value: Any) -> bool:
        package = _get_package(value)
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        is_library = package in sys.stdlib_module_names or package == __package__ or "-packages" in path
        return not is_library or package == root_package != __package__

    def visit(value: Any) -> None:
        if isinstance(value, _SCALAR_TYPES):
            digest.update(repr(value).encode())
        elif isinstance(value, tuple):
            for item in value:
                visit(item)
        elif isinstance(value, frozenset):
            visit(tuple(sorted(map(repr, value))))
        elif isinstance(value, CodeType):
            visit((value.co_code, value.co_names, value.co_consts))
        elif isinstance(value, MethodType | staticmethod | classmethod):
            visit(value.__func__)
        elif isinstance(value, property):
            visit(value.fget)
        elif isinstance(value, functools.partial):
            visit((value.func, value.args, tuple(value.keywords.items())))
        elif callable(value) and id(value) not in visited:
            visited.add(id(value))
            visit(getattr(value, "__wrapped__", None))
            if not is_user_code(value):
                visit(getattr(value, "__name__", None))
            elif isinstance(value, FunctionType):
                functions.append(value)
                defaults = value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
                visit((value.__code__, defaults, *_list_references(value)))
            elif isinstance(value, type):
                members = {name: member for name, member in vars(value).items() if _is_behavior(value, name)}
                visit((value.__bases__, *sorted(members.items())))
            else:
                visit(type(value))

    visit(root)
    visit(tuple(_list_closure_constants(functions)))
    return digest.hexdigest()[:16]


def _get_package(value: Any) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _is_behavior(cls: type, name: str) -> bool:
    """Return whether a class attribute is neither Python's bookkeeping nor the default of an option."""
    is_field = name in getattr(cls, "__dataclass_fields__", ())
    return name in ("__call__", "__post_init__") or not (is_field or name.startswith(("__", "_abc_")))


def _list_assigned_free_variables(code: CodeType) -> Iterator[str]:
    """Yield the free variables of code that it, or a nested function, assigns through `nonlocal`."""
    names = [instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "STORE_DEREF"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _list_assigned_free_variables(constant)
    yield from (name for name in names if name in code.co_freevars)


def _list_closure_constants(functions: list[FunctionType]) -> Iterator[tuple[str, int | str]]:
    """Yield the name and value of each int, str or bool in the closures of functions, unless one of them assigns it."""
    variables: list[tuple[str, Any, int]] = []  # with the id of each one's cell, which functions may share
    assigned_ids: set[int] = set()
    for function in functions:
        cell_ids = dict(zip(function.__code__.co_freevars, map(id, function.__closure__ or ()), strict=True))
        variables += [(name, value, cell_ids[name]) for name, value in read_closure(function).items()]
        assigned_ids.update(cell_ids[name] for name in _list_assigned_free_variables(function.__code__))
    return ((name, value) for name, value, cell_id in variables if cell_id not in assigned_ids and isinstance(value, int | str))


def _list_references(function: FunctionType) -> Iterator[Any]:
    """Yield the functions, classes and constants that function names.

    A global other than a float may be a counter or a flag, so it is represented by its assignment in the source.
    """
    values = list(read_closure(function).values())
    names = list(dict.fromkeys(name for code in walk_code(function.__code__) for name in code.co_names))
    source = "".join(linecache.getlines(function.__code__.co_filename))
    for name in filter(function.__globals__.__contains__, names):
        if isinstance(value := function.__globals__[name], ModuleType):
            values += [vars(value)[attribute] for attribute in names if attribute in vars(value)]
        else:
            values.append(value)
            yield from re.findall(rf"^{name}(?::[^=\n]+)? *= *([-\w.\"']+|\[.*\]|\(.*\)|{{.*}}) *(?:#.*)?$", source, re.M)
    yield from (value for value in values if callable(value) or isinstance(value, float))


def describe_option(value: Any, depth: int = 0) -> str:
    """Return a string for config.yaml that identifies the value of an option."""
    if depth > 8:
        return "..."

    def describe_all(values: Any) -> list[str]:
        return [describe_option(item, depth + 1) for item in values]

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _SCALAR_TYPES):
        return value if isinstance(value, str) and value and not depth else repr(value)
    if isinstance(value, Tensor | np.ndarray):
        return f"tensor {hashlib.sha256(convert_to_array(value).tobytes()).hexdigest()[:16]}"
    if isinstance(value, list | tuple | set | frozenset):
        items = describe_all(value)
        return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(map(": ".join, zip(describe_all(value), describe_all(value.values()), strict=True))) + "}"
    if isinstance(value, nn.Module):
        return f"{type(value).__name__} {hash_code((type(value), repr(value), *describe_all(value.state_dict().values())))}"
    if callable(value):
        return f"{getattr(value, '__name__', type(value).__name__)} {hash_code(value)}"
    if type(value).__repr__ is not object.__repr__:
        return re.sub(r" at 0x\w+", "", repr(value))
    return f"{type(value).__name__}({describe_option(getattr(value, '__dict__', {}), depth + 1)})"
