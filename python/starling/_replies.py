"""The types of a reply, and its conversion to the leaves that Go reduces. See reply in internal/bridge."""

import functools
import json
import math
import numbers
from collections.abc import ItemsView, Sequence, ValuesView
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._errors import SerializationError
from ._process import Blob, encode_json
from ._scope import Scope
from ._tensors import decode_floats, encode_floats
from ._values import MAX_DEPTH, build_container, decode_value, encode_value, format_path, split_container
from ._weights import Weights, list_handles, wrap_handle


@dataclass(frozen=True)
class Delta:
    """A model update, new minus old. Deltas reduce to their weighted mean, with the sum of their weights.

    If a reply is a Delta, or is a tuple, dataclass or dict with exactly one, that is the update on which aggregators,
    privacy, compression and attacks act.
    """

    value: Weights
    weight: float = 1.0


@dataclass(frozen=True)
class Mean:
    """A value that is averaged like a Delta, but is not a model update: Weights, a tensor, a number or a container.

    A weight of 0 means that the client has no value. If no client has one, the aggregate's value is None.
    """

    value: Any
    weight: float = 1.0


@dataclass(frozen=True)
class Each:
    """A value that the server gets from every client. In the aggregate, value is a dict by client id, in id order."""

    value: Any

    def values(self) -> ValuesView[Any]:
        """Return the clients' values in an aggregate."""
        return self.value.values()

    def items(self) -> ItemsView[str, Any]:
        """Return the clients' ids and values in an aggregate."""
        return self.value.items()


Path = tuple[tuple[str, Any], ...]  # the type and the key of each enclosing container

_BARE_UPDATE_KEY = '[[],"delta"]'


def encode_reply(scope: Scope, reply: Any) -> list[dict[str, Any]]:
    """Return the leaves of a reply. A leaf's key holds its path and its type."""
    if isinstance(reply, Delta):
        return [{"key": _BARE_UPDATE_KEY, "kind": "update", **_encode_delta(reply, "the reply")}]
    leaves: list[dict[str, Any]] = []
    update_candidates: list[dict[str, Any]] = []

    def visit(item: Any, path: Path, name: str, weight: float | None) -> None:
        """Add the leaves of item. weight is that of the enclosing Mean, if there is one."""

        def add_leaf(leaf_type: Any, kind: str, **fields: Any) -> None:
            leaves.append({"key": encode_json([path, leaf_type]), "kind": kind, **fields})

        if item is None:
            add_leaf("none", "marker")
        elif weight is not None and isinstance(item, Delta | Mean | Each):
            raise SerializationError(f"{name} is a {type(item).__name__} within a Mean, which cannot be averaged")
        elif isinstance(item, Delta):
            add_leaf("delta", "delta", **_encode_delta(item, name))
            if len(path) == 1 and (path[0][0] == "tuple" or isinstance(path[0][1], str)):
                update_candidates.append(leaves[-1])
        elif isinstance(item, Each):
            add_leaf("each", "each", values=[encode_value(scope, item.value, f"{name}.value")])
        elif isinstance(item, Weights):
            kind = "sum" if weight is None else "mean"
            add_leaf("weights", kind, handle=list_handles([item])[0], weight=repr(weight or 0.0))
        elif (leaf_type := _describe_numbers(item)) is not None:
            if weight is not None:
                add_leaf(leaf_type, **_encode_mean(scope, item, leaf_type, weight))
            elif _is_float32(leaf_type):
                add_leaf(leaf_type, "sum", blob=scope.add_blob(encode_floats(item)))
            else:
                add_leaf(leaf_type, "vector", blob=scope.add_blob(encode_floats(item, np.float64)))
        elif (container := split_container(item)) is None:
            raise SerializationError(f"{name} is a {type(item).__name__}, which cannot be summed; put it in an Each")
        elif len(path) == MAX_DEPTH:
            raise SerializationError(f"{name} contains itself, or has more than {MAX_DEPTH} levels")
        elif isinstance(item, Mean):
            mean_weight = _check_weight(item.weight, name)
            visit(item.value if mean_weight else None, (*path, (container[0], "value")), f"{name}.value", mean_weight)
            visit(mean_weight, (*path, (container[0], "weight")), name, None)
        else:
            type_name, entries = container
            if not entries:
                add_leaf(["empty", type_name], "marker")
            for key, child in entries:
                if not isinstance(key, str | numbers.Integral):
                    raise SerializationError(f"{name} has the key {key!r}; a reply's keys must be str or int")
                key = key if isinstance(key, str) else int(key)
                visit(child, (*path, (type_name, key)), format_path(name, type_name, key), weight)

    visit(reply, (), "reply", None)
    if len(update_candidates) == 1:
        update_candidates[0]["kind"] = "update"
    return leaves


def _check_weight(weight: Any, name: str) -> float:
    if (checked := float(weight)) < 0:
        raise ValueError(f"{name} has the weight {weight}; it must not be negative")
    return checked


def _encode_delta(delta: Delta, name: str) -> dict[str, Any]:
    if not isinstance(delta.value, Weights):
        raise TypeError(f"{name} is a Delta of {type(delta.value).__name__}; expected Weights, or use Mean")
    return {"handle": list_handles([delta.value])[0], "weight": repr(_check_weight(delta.weight, name))}


def _describe_numbers(item: Any) -> list[Any] | None:
    """Return the kind, dtype and shape of a number, a tensor or an array, or None for anything else."""
    if isinstance(item, Tensor):
        return ["tensor", str(item.dtype).removeprefix("torch."), list(item.shape)]
    if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
        return ["array", item.dtype.name, list(item.shape)]
    if isinstance(item, numbers.Real | np.bool_):
        return ["number", "int64" if isinstance(item, numbers.Integral | np.bool_) else "float64", []]
    return None


def _is_float32(leaf_type: list[Any]) -> bool:
    """Return whether Go reduces the leaf in float32. It uses float64 for all others."""
    return leaf_type[1] in ("float32", "float16", "bfloat16")


def _encode_mean(scope: Scope, item: Any, leaf_type: list[Any], weight: float) -> dict[str, Any]:
    if _is_float32(leaf_type):
        return {"kind": "mean", "blob": scope.add_blob(encode_floats(item)), "weight": repr(weight)}
    values = np.frombuffer(encode_floats(item, np.float64))
    return {"kind": "vector", "blob": scope.add_blob(np.append(weight * values, weight).tobytes())}


@functools.lru_cache(maxsize=4096)
def _parse_key(key: str) -> tuple[Path, Any]:
    path, leaf_type = json.loads(key)
    return tuple(map(tuple, path)), leaf_type


def decode_aggregate(scope: Scope, leaves: list[dict[str, Any]], blobs: Sequence[Blob]) -> Any:
    """Return the reduced leaves in the structure of a reply."""

    def build(entries: list[tuple[Path, Any, dict[str, Any]]], name: str) -> Any:
        """Return the value at one path, from the leaves at and below it, whose paths are relative to it."""
        present = [entry for entry in entries if entry[0] or entry[2]["kind"] != "marker"]
        if not present:
            empty_types = [leaf_type[1] for _, leaf_type, _ in entries if leaf_type != "none"]
            return build_container(empty_types[0], {}) if empty_types else None
        if all(not path and leaf_type[0] == "number" for path, leaf_type, _ in present):
            # One client's int and another's float are separate leaves.
            totals = sum(np.frombuffer(blobs[leaf["blob"]]) for _, _, leaf in present)
            is_integer = all(leaf_type[1] == "int64" for _, leaf_type, _ in present)
            return _decode_numbers(np.asarray(totals), ["number", "int64" if is_integer else "float64", []])
        types = {str(path[0][0] if path else leaf_type) for path, leaf_type, _ in present}
        if len(types) > 1 or not present[0][0] and len(present) > 1:
            raise SerializationError(f"the clients' values of {name} cannot be reduced together: {sorted(types)}")
        if not present[0][0]:
            return _decode_leaf(scope, present[0][1], present[0][2], blobs)
        children: dict[Any, list[Any]] = {}
        for path, leaf_type, leaf in present:
            children.setdefault(path[0][1], []).append((path[1:], leaf_type, leaf))
        type_name, keys = types.pop(), sorted(children, key=lambda key: (isinstance(key, str), key))
        return build_container(type_name, {key: build(children[key], format_path(name, type_name, key)) for key in keys})

    return build([(*_parse_key(leaf["key"]), leaf) for leaf in leaves], "reply")


def _decode_leaf(scope: Scope, leaf_type: Any, leaf: dict[str, Any], blobs: Sequence[Blob]) -> Any:
    if leaf_type == "delta":
        return Delta(wrap_handle(scope, leaf["handle"]), float(leaf["weight"]))
    if leaf_type == "weights":
        return wrap_handle(scope, leaf["handle"])
    if leaf_type == "each":
        entries = zip(leaf["client_ids"], leaf["values"], strict=True)
        return Each({client_id: decode_value(scope, value, blobs) for client_id, value in entries})
    dtype = np.float32 if _is_float32(leaf_type) else np.float64
    return _decode_numbers(decode_floats(blobs[leaf["blob"]], [-1], dtype).numpy(), leaf_type)


def _decode_numbers(values: np.ndarray, leaf_type: list[Any]) -> Any:
    kind, dtype_name, shape = leaf_type
    if len(values) > math.prod(shape):  # a mean, as its weighted sum and its weight
        values = values[:-1] / values[-1]
    elif "float" not in dtype_name:
        values = values.astype(np.int64)
    values = values.reshape(shape)
    return values.item() if kind == "number" else torch.from_numpy(values) if kind == "tensor" else values
