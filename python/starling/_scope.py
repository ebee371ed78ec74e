"""The queue of operations of one call to an algorithm's method. See scope in internal/bridge."""

import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._connection import Send
from ._process import Blob, Packet

if TYPE_CHECKING:
    from ._model import ModelContext

_thread_state = threading.local()


class Scope:
    """Queues operations until a result is needed, or the method returns."""

    def __init__(self, send: Send, model: "ModelContext") -> None:
        self.model = model
        self.operations: list[dict[str, Any]] = []
        self.blobs: list[Blob] = []
        self._send = send
        self._last_handle = 0

    def __enter__(self) -> "Scope":
        _thread_state.scope = self
        return self

    def __exit__(self, *_: object) -> None:
        _thread_state.scope = None

    def add_blob(self, blob: Blob) -> int:
        """Add a blob to the next packet, and return its index."""
        self.blobs.append(blob)
        return len(self.blobs) - 1

    def enqueue(self, name: str, inputs: Sequence[int] = (), **fields: Any) -> int:
        """Queue an operation, and return the handle of its result."""
        if self is not get_scope():
            raise RuntimeError("a client or server is used after the method that received it has returned")
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        location = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        self._last_handle += 1
        self.operations.append(
            {"name": name, "location": location, "result": self._last_handle, "inputs": inputs, **fields}
        )
        return self._last_handle

    def query(self, name: str, inputs: Sequence[int] = (), **fields: Any) -> Packet:
        """Run the queued operations and this one, and return its result. Other clients' methods run meanwhile."""
        self.enqueue(name, inputs, **fields)
        return self._send(*self.take_queue())

    def take_queue(self) -> tuple[list[dict[str, Any]], list[Blob]]:
        """Return the queued operations and their blobs, and empty the queue."""
        queued = self.operations, self.blobs
        self.operations, self.blobs = [], []
        return queued


def get_scope() -> Scope:
    """Return the scope of the method that is running on this thread."""
    scope: Scope | None = getattr(_thread_state, "scope", None)
    if scope is None:
        raise RuntimeError("Weights, clients and servers can be used only within the methods of a running Algorithm")
    return scope
