"""A job's batches, which Go draws and writes to shared memory a chunk at a time."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._trace.calls import Inputs
from .channel import Channel
from .workload import Workload

Batch = tuple[Inputs, Tensor]


class Batches:
    """An iterable of `(x, y)` with a length. Like a DataLoader, it shuffles anew for each iteration.

    Attributes:
        step_count: How many batches it has yielded.
        example_count: Their total size.
        last_size: The size of the latest.
    """

    def __init__(self, channel: Channel, workload: Workload, float_type: torch.dtype, message: dict[str, Any]) -> None:
        self.step_count = self.example_count = self.last_size = 0
        self._channel = channel
        self._workload = workload
        self._float_type = float_type
        self._length: int = message["job"]["batch_count"]
        self._pass_count = 0
        self._first_chunk = self._copy_chunk(message["chunk"])

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        pass_index, index = self._pass_count, 0
        self._pass_count += 1
        while index < self._length:
            chunk, self._first_chunk = self._first_chunk, []
            if not chunk:
                response, _ = self._channel.send_query({"name": "read", "pass": pass_index, "index": index})
                chunk = self._copy_chunk(response["chunk"])
            index += len(chunk)
            for size, batch in chunk:
                self.step_count, self.example_count, self.last_size = self.step_count + 1, self.example_count + size, size
                yield batch

    def _copy_chunk(self, chunk: dict[str, Any]) -> list[tuple[int, Batch]]:
        layout, sizes = self._workload.layout, chunk["sizes"]
        row_count, (input_width, label_width) = sum(sizes), layout.widths
        values = self._channel.values[chunk["start"] :]
        inputs = values[: row_count * input_width].view(row_count, input_width)
        labels = values[row_count * input_width :][: row_count * label_width]
        columns = [*inputs.split([math.prod(field.shape) for field in layout.inputs], 1), labels]
        parts = []
        for field, column in zip((*layout.inputs, layout.label), columns, strict=True):
            dtype = self._float_type if field.dtype.is_floating_point else field.dtype
            tensor = torch.empty(row_count, *field.shape, dtype=dtype, device=self._workload.device)
            # Unlike views, these parts have separate version counters, so that a module may modify its input.
            parts.append(tensor.copy_(column.reshape(tensor.shape)).unsafe_split_with_sizes(sizes))
        return [(size, (layout.pack_inputs(x), y)) for size, *x, y in zip(sizes, *parts, strict=True)]
