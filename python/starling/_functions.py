"""Reads the parts of a Python function."""

import contextlib
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield code, and then that of the functions that it defines, at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def read_closure(function: FunctionType) -> dict[str, Any]:
    """Return the free variables of function that have a value."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable is not assigned yet
            variables[name] = cell.cell_contents
    return variables
