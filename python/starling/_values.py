"""Encodes states and messages as data: JSON for the structure, handles for Weights, and bytes for numbers.

Decoding runs no stored code and imports nothing. It creates a dataclass or a named tuple only if this process has
defined it.
"""

import dataclasses
import functools
import json
import struct
import sys
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._errors import SerializationError
from ._process import Blob, encode_json
from ._scope import Scope
from ._weights import Weights, list_handles, wrap_handle

MAX_DEPTH = 32

_WEIGHTS_STRUCTURE = '["weights",0]'
_CONTAINER_TYPES: dict[str, type] = {"dict": dict, "OrderedDict": OrderedDict, "list": list, "tuple": tuple}
_NUMBER_FORMATS = {"float": struct.Struct("<d"), "int": struct.Struct("<q")}
_STORABLE = "numbers, strings, None, tensors, arrays, Weights, and lists, tuples, dicts and dataclasses of them"

_record_types: dict[str, type] = {}  # the dataclasses and named tuples that were encoded, by name


def split_container(value: Any) -> tuple[str, list[tuple[Any, Any]]] | None:
    """Return the name of a container's type and its entries, or None if value is not a container."""
    cls = type(value)
    if _CONTAINER_TYPES.get(cls.__name__) is cls:
        return cls.__name__, list(value.items() if isinstance(value, dict) else enumerate(value))
    if dataclasses.is_dataclass(cls):
        names = dict.fromkeys([*(field.name for field in dataclasses.fields(cls)), *getattr(value, "__dict__", ())])
    elif _is_named_tuple(cls):
        names = value._fields
    else:
        return None
    type_name = f"{cls.__module__}:{cls.__qualname__}"
    _record_types[type_name] = cls
    return type_name, [(name, getattr(value, name)) for name in names]


def build_container(type_name: str, entries: dict[Any, Any]) -> Any:
    """Return the inverse of split_container. A missing item of a list is None."""
    if type_name in ("list", "tuple"):
        return _CONTAINER_TYPES[type_name](entries.get(index) for index in range(max(entries, default=-1) + 1))
    if type_name in _CONTAINER_TYPES:
        return _CONTAINER_TYPES[type_name](entries)
    cls: Any = _record_types.get(type_name) or _find_record_type(type_name)
    if _is_named_tuple(cls):
        return tuple.__new__(cls, [entries.get(name) for name in cls._fields])
    record = object.__new__(cls)
    for name, item in entries.items():
        object.__setattr__(record, name, item)
    return record


def _is_named_tuple(cls: Any) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _find_record_type(type_name: str) -> Any:
    module_name, _, qualified_name = type_name.partition(":")
    found: Any = sys.modules.get(module_name)
    for name in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    if not isinstance(found, type) or not (dataclasses.is_dataclass(found) or _is_named_tuple(found)):
        raise SerializationError(f"the stored state has a {type_name}; define that dataclass at its module's top level")
    return found


def format_path(parent: str, type_name: str, key: Any) -> str:
    """Return the expression for an entry of the container at parent."""
    return f"{parent}[{key!r}]" if type_name in _CONTAINER_TYPES else f"{parent}.{key}"


def encode_value(scope: Scope, value: Any, name: str) -> dict[str, Any]:
    """Return value for a packet. name is what an error calls it. An empty dict has an empty structure."""
    if type(value) is dict and not value:
        return {}
    all_weights: list[Weights] = []
    payload = bytearray()

    def encode(item: Any, path: str, depth: int) -> Any:
        if item is None or type(item) in (bool, str):
            return item
        if isinstance(item, Weights):
            all_weights.append(item)
            return ["weights", len(all_weights) - 1]
        offset = len(payload)
        if type(item) is float or type(item) is int and item.bit_length() < 64:
            payload.extend(_NUMBER_FORMATS[type(item).__name__].pack(item))
            return [type(item).__name__, offset]
        if type(item) is int:
            return item
        if type(item) is bytes:
            payload.extend(item)
            return ["bytes", offset, len(payload)]
        if isinstance(item, Tensor) and item.layout == torch.strided:
            payload.extend(item.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
            return ["tensor", offset, len(payload), str(item.dtype).removeprefix("torch."), list(item.shape)]
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biufcU":
            payload.extend(item.tobytes())
            kind = "array" if isinstance(item, np.ndarray) else "scalar"
            return [kind, offset, len(payload), item.dtype.str, list(item.shape)]
        if (container := split_container(item)) is None:
            raise SerializationError(f"{path} is a {type(item).__name__}, which cannot be stored; use {_STORABLE}")
        if depth == MAX_DEPTH:
            raise SerializationError(f"{path} contains itself, or has more than {MAX_DEPTH} levels")
        type_name, entries = container
        return [
            type_name,
            *(
                [
                    key if type(key) in (int, str) else encode(key, f"a key of {path}", depth + 1),
                    encode(child, format_path(path, type_name, key), depth + 1),
                ]
                for key, child in entries
            ),
        ]

    encoded = {"structure": encode_json(encode(value, name, 0)), "handles": list_handles(all_weights)}
    return encoded | {"blob": scope.add_blob(payload)} if payload else encoded


@functools.lru_cache(maxsize=64)
def _parse_structure(text: str) -> Any:
    return json.loads(text)


def decode_value(scope: Scope, encoded: dict[str, Any], blobs: Sequence[Blob]) -> Any:
    """Return the inverse of encode_value."""
    if not (structure := encoded["structure"]):
        return {}
    if structure == _WEIGHTS_STRUCTURE:
        return wrap_handle(scope, encoded["handles"][0])
    payload = blobs[encoded["blob"]] if "blob" in encoded else b""

    def decode(node: Any) -> Any:
        match node:
            case ["weights", index]:
                return wrap_handle(scope, encoded["handles"][index])
            case ["float" | "int" as kind, offset]:
                return _NUMBER_FORMATS[kind].unpack_from(payload, offset)[0]
            case ["bytes", start, end]:
                return bytes(payload[start:end])
            case ["tensor", start, end, dtype_name, shape]:
                dtype = vars(torch)[dtype_name]
                if start == end:
                    return torch.empty(shape, dtype=dtype)
                return torch.frombuffer(payload[start:end], dtype=dtype).reshape(shape)
            case ["array" | "scalar" as kind, start, end, dtype_name, shape]:
                array = np.frombuffer(payload[start:end], np.dtype(dtype_name)).reshape(shape)
                return array if kind == "array" else array[()]
            case [type_name, *entries]:
                return build_container(type_name, {decode(key): decode(child) for key, child in entries})
        return node

    return decode(_parse_structure(structure))
