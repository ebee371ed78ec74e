"""A worker's side of its conversations with Go: pickled messages on two pipes, and tensors in shared memory."""

import math
import mmap
import pickle
from collections.abc import Mapping, Sequence
from typing import IO, Any

import torch
from torch import Tensor

from .._errors import CallbackAborted


class Channel:
    """See torchMessage in internal/bridge."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes], shared_descriptor: int) -> None:
        self.values = torch.empty(0)  # the worker's region, which each message from Go overwrites
        self._reader = reader
        self._writer = writer
        self._shared_descriptor = shared_descriptor
        self._region: list[int] = []

    def receive_message(self) -> tuple[dict[str, Any], bytearray]:
        """Return the body and the blob of Go's next message."""
        method, body, blobs = pickle.load(self._reader)
        if method == "error":
            raise CallbackAborted
        if body["region"] != self._region:
            offset, length = self._region = body["region"]
            self.values = torch.frombuffer(mmap.mmap(self._shared_descriptor, length, offset=offset), dtype=torch.float32)
        return body, blobs[0]

    def send_message(self, method: str, body: Any, tensors: Sequence[Tensor] = ()) -> None:
        """Send a query, a warning, an error, or with the method "" the job's result."""
        blobs = [tensor.detach().float().cpu().numpy().tobytes() for tensor in tensors]
        pickle.dump((method, body, blobs), self._writer, pickle.HIGHEST_PROTOCOL)
        self._writer.flush()

    def send_query(self, body: dict[str, Any], tensors: Sequence[Tensor] = ()) -> tuple[dict[str, Any], bytearray]:
        """Send a query, and return Go's response."""
        self.send_message("query", body, tensors)
        return self.receive_message()

    def view_tensors(self, start: int, names: Sequence[str], shapes: Mapping[str, torch.Size]) -> dict[str, Tensor]:
        """Return views of consecutive tensors in the region. Go stores one with four axes channels-last."""
        views = {}
        for name in names:
            shape = shapes[name]
            view = self.values[start : (start := start + math.prod(shape))]
            views[name] = view.view(shape[0], *shape[2:], shape[1]).permute(0, 3, 1, 2) if len(shape) == 4 else view.view(shape)
        return views
