"""The structure of an example, and its representation as one float32 row of inputs and one of labels."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ._process import Blob
from ._tensors import convert_to_array
from ._trace.calls import Inputs

_LABEL_KEYS = ("labels", "label", "y", "target")


class Field(NamedTuple):
    """One input of an example, or its label."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


def split_example(example: Any) -> tuple[Any, Any]:
    """Return x and y of `(x, y)`, `(x1, x2, ..., y)` or a dict with a label key. It applies to a batch too."""
    if isinstance(example, Mapping):
        if key := next((key for key in _LABEL_KEYS if key in example), None):
            inputs = {name: value for name, value in example.items() if name != key}
            return (inputs["x"] if inputs.keys() == {"x"} else inputs), example[key]
    elif isinstance(example, tuple | list) and len(example) >= 2:
        return (example[0] if len(example) == 2 else tuple(example[:-1])), example[-1]
    raise ValueError(f"found {type(example).__name__}; expected (x, y), or a dict with one of the keys {_LABEL_KEYS}")


def list_arrays(x: Any, y: Any) -> dict[str, np.ndarray]:
    """Return the inputs by name, and then the labels under the name ""."""
    if not isinstance(x, Mapping):
        inputs = x if isinstance(x, tuple) else (x,)
        x = {f"x{index or ''}": value for index, value in enumerate(inputs)}
    return {name: convert_to_array(value) for name, value in (*x.items(), ("", y))}


@dataclass(frozen=True)
class Layout:
    """The fields of an example, and whether a module takes its inputs as a tensor, a tuple or a dict."""

    inputs: tuple[Field, ...]
    label: Field
    container: type

    @classmethod
    def from_example(cls, x: Any, y: Any, *, is_batch: bool) -> Self:
        """Return the layout of an example, or of the examples in a batch."""
        fields = []
        for name, array in list_arrays(x, y).items():
            # A module reads pixels and floats of any width as float32, and indices as int64.
            is_index = array.dtype.kind in "iu" and not (name and array.dtype == np.uint8)
            dtype = torch.int64 if is_index else torch.bool if array.dtype == bool else torch.float32
            fields.append(Field(name, array.shape[is_batch:], dtype))
            if 0 in fields[-1].shape:
                raise ValueError(f"{name or 'y'} has no elements: an example has shape {list(fields[-1].shape)}")
        container = dict if isinstance(x, Mapping) else tuple if isinstance(x, tuple) else Tensor
        return cls(tuple(fields[:-1]), fields[-1], container)

    @classmethod
    def from_schema(cls, examples: dict[str, Any]) -> Self:
        """Return the layout of examples that Go has loaded. Several inputs are keyword arguments, except `x`."""
        inputs = tuple(
            Field(spec["name"], tuple(spec["shape"] or ()), torch.int64 if spec.get("is_integer") else torch.float32)
            for spec in examples["inputs"]
        )
        label = Field("", tuple(examples["label_shape"] or ()), torch.int64 if examples["has_classes"] else torch.float32)
        return cls(inputs, label, Tensor if len(inputs) == 1 else dict)

    @functools.cached_property
    def widths(self) -> tuple[int, int]:
        """The lengths of a row of inputs and of a row of labels."""
        return sum(math.prod(field.shape) for field in self.inputs), math.prod(self.label.shape)

    def view_fields(self, inputs: np.ndarray, labels: np.ndarray) -> list[tuple[Field, np.ndarray]]:
        """Return each field, with its view of the rows."""
        views, start = [], 0
        for field in self.inputs:
            end = start + math.prod(field.shape)
            views.append((field, inputs[:, start:end].reshape(len(inputs), *field.shape)))
            start = end
        return [*views, (self.label, labels.reshape(len(labels), *self.label.shape))]

    def decode_rows(self, inputs: np.ndarray, labels: np.ndarray) -> tuple[Inputs, Tensor]:
        """Return a copy of the rows, as the x and y of a batch."""
        *x, y = (torch.tensor(view).to(field.dtype) for field, view in self.view_fields(inputs, labels))
        return self.pack_inputs(x), y

    def pack_inputs(self, tensors: Sequence[Tensor]) -> Inputs:
        """Return the x of a batch, from a tensor for each input."""
        if self.container is dict:
            return {field.name: tensor for field, tensor in zip(self.inputs, tensors, strict=True)}
        return tuple(tensors) if self.container is tuple else tensors[0]

    def decode_blobs(self, examples: dict[str, Any], blobs: Sequence[Blob]) -> tuple[Inputs, Tensor]:
        """Return the x and y of examples that Go has sent."""
        inputs, labels = (
            np.frombuffer(blobs[examples["blob"] + index], np.float32).reshape(examples["count"], width)
            for index, width in enumerate(self.widths)
        )
        return self.decode_rows(inputs, labels)


def write_examples(views: list[tuple[Field, np.ndarray]], rows: int | slice, examples: Any) -> None:
    """Copy an example, or for a slice a batch, into the rows of a result of Layout.view_fields."""
    arrays = list_arrays(*split_example(examples))
    if len(arrays) != len(views) or any(field.name not in arrays for field, _ in views):
        raise ValueError(f"the inputs are {list(arrays)[:-1]}; expected {[field.name for field, _ in views[:-1]]}")
    for field, view in views:
        array, name = arrays[field.name], field.name or "y"
        expected_shape = view[rows].shape
        if array.shape != expected_shape:
            raise ValueError(f"{name} has shape {list(array.shape)}; expected {list(expected_shape)}")
        if array.dtype.kind not in ("biuf" if field.dtype.is_floating_point else "biu"):
            expected = "numbers" if field.dtype.is_floating_point else "integers, as in the first training set"
            raise ValueError(f"{name} has dtype {array.dtype}; expected {expected}")
        view[rows] = array
