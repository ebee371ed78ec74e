"""Moves an exception from a worker process to the calling one, with its class and its traceback."""

import io
import pickle
import traceback
from dataclasses import dataclass
from types import TracebackType
from typing import Any

_MAX_CHAIN_LENGTH = 16


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        """Refer to an exception class by its name, which works for one that a function defines too."""
        if isinstance(value, type) and issubclass(value, BaseException):
            return value.__module__, value.__name__
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: Any) -> Any:
        classes: list[type] = [BaseException]
        for cls in classes:
            classes += type.__subclasses__(cls)
        return [cls for cls in classes if (cls.__module__, cls.__name__) == name][-1]


@dataclass
class EncodedError:
    """An exception as plain data."""

    pickled: bytes
    summary: str
    frames: list[tuple[str, int, str]]  # the file, the line and the function, from the outermost
    cause: "EncodedError | None"
    is_explicit_cause: bool


def encode_error(error: BaseException, depth: int = 0) -> EncodedError:
    """Return error, and the exceptions that led to it."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(error)
    except Exception:  # decode_error then uses the summary
        buffer.truncate(0)
    frames = [(f.f_code.co_filename, line or 1, f.f_code.co_name) for f, line in traceback.walk_tb(error.__traceback__)]
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    encoded_cause = encode_error(cause, depth + 1) if cause and depth < _MAX_CHAIN_LENGTH else None
    return EncodedError(buffer.getvalue(), f"{type(error).__name__}: {error}", frames, encoded_cause, bool(error.__cause__))


def decode_error(encoded: EncodedError) -> BaseException:
    """Return the exception, or a RuntimeError with its text if pickle cannot rebuild it."""
    try:
        error = _Unpickler(io.BytesIO(encoded.pickled)).load()
    except Exception:
        error = RuntimeError(encoded.summary)
    if encoded.cause:
        setattr(error, "__cause__" if encoded.is_explicit_cause else "__context__", decode_error(encoded.cause))
    chain = None
    for path, line, function in reversed(encoded.frames):
        # Only running code creates a frame, so run one line that has the original's file and function.
        code = compile("import sys; frame = sys._getframe()", path, "exec").replace(co_name=function, co_firstlineno=line)
        exec(code, namespace := dict[str, Any]())
        chain = TracebackType(chain, namespace["frame"], -1, line)
    return error.with_traceback(chain)
