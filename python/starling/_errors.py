"""The package's exceptions, and their conversion from Go's errors."""

from typing import Any

from ._trace import UntraceableError


class DivergenceError(RuntimeError):
    """Training has produced NaN or infinity."""


class SerializationError(TypeError, ValueError):
    """An algorithm's state, message or reply holds a value that cannot be stored or reduced."""


class ConformanceError(AssertionError):
    """An algorithm has failed `check_algorithm`."""


class CallbackAborted(BaseException):
    """Unwinds a callback whose task has failed in Go. That failure is what the caller of the run receives."""


_EXCEPTION_TYPES: dict[str, type[BaseException]] = {
    "input": ValueError,
    "diverged": DivergenceError,
    "conformance": ConformanceError,
    "canceled": KeyboardInterrupt,
}


def create_exception(failure: dict[str, Any]) -> BaseException:
    """Return the exception for a failure that Go has sent."""
    if failure["kind"] == "untraceable":
        return UntraceableError(failure["operation"], failure["message"])
    return _EXCEPTION_TYPES.get(failure["kind"], RuntimeError)(failure["message"])
