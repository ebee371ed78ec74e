"""Converts between tensors and the blobs of a packet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._process import Blob


def convert_to_array(value: Any) -> np.ndarray:
    """Return a tensor, an array or a nested list as an array, without a copy where that is possible."""
    if isinstance(value, Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def encode_floats(value: Any, dtype: type = np.float32) -> bytes:
    """Return a row-major copy of the elements of value."""
    return convert_to_array(value).astype(dtype, copy=False).tobytes()


def decode_floats(blob: Blob, shape: Sequence[int] | None, dtype: type = np.float32) -> Tensor:
    """Return a tensor that shares the memory of blob."""
    return torch.from_numpy(np.frombuffer(blob, dtype).reshape(shape or ()))


def encode_state_dict(state_dict: Mapping[str, Any], blobs: list[Blob]) -> list[dict[str, Any]]:
    """Append the tensors to blobs, and return their descriptions."""
    specs = []
    for name, tensor in state_dict.items():
        specs.append({"name": name, "shape": list(np.shape(tensor)), "blob": len(blobs)})
        blobs.append(encode_floats(tensor))
    return specs


def decode_state_dict(specs: list[dict[str, Any]], blobs: Sequence[Blob]) -> dict[str, Tensor]:
    """Return the tensors that specs describe."""
    return {spec["name"]: decode_floats(blobs[spec["blob"]], spec["shape"]) for spec in specs}
