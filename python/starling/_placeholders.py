"""Replaces the Python objects in a sweep by names, so that Go can expand it, and restores them in each trial."""

import dataclasses
import itertools
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ._algorithm import Algorithm
from ._dataset import FederatedDataset

_SHORT_KEY = ""  # holds a section's name, or an object, after a dotted key has added options to it


class Placeholders:
    """The arguments of a sweep as an experiment file.

    Attributes:
        document: The arguments, with only JSON's types.
        objects: The objects that it names.
    """

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.objects: dict[str, Any] = {}
        self._scalars: dict[str, Any] = {}  # by their text, which is all that Go returns
        self._names: dict[int, str] = {}  # by id
        self._convert_value(arguments)  # the first pass finds the strings that a name must differ from
        self.objects, self._names = {}, {}
        self.document = self._convert_value(arguments)

    def _convert_value(self, value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray | Tensor):
            value = value.tolist()
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, Mapping):
            return {str(key): self._convert_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [self._convert_value(item) for item in value]
        if isinstance(value, str):
            self._scalars.setdefault(value, value)
        elif isinstance(value, bool | int | float):
            self._scalars[json.dumps(value)] = value
        elif value is not None:
            return self._names.get(id(value)) or self._add_object(value)
        return value

    def _add_object(self, value: Any) -> str:
        stem = getattr(value, "__name__", type(value).__name__).strip("<>")
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in candidates if name not in self.objects and name not in self._scalars)
        self.objects[name], self._names[id(value)] = value, name
        return name

    def restore_arguments(self, sections: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments of `run` for a trial's experiment file."""
        return {"algorithm": "fedavg"} | self._restore_value(sections, "")

    def _restore_value(self, value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [self._restore_value(item, key) for item in value]
        if not isinstance(value, dict):
            return self.objects[value] if value in self.objects else self._scalars.get(value, value)
        options = {name: self._restore_value(item, name) for name, item in value.items() if item is not None}
        if _SHORT_KEY in options:
            options = {"scheme" if key in ("sampling", "partition") else "name": options.pop(_SHORT_KEY)} | options
        return _apply_options(options.pop("name"), options, key) if id(options.get("name")) in self._names else options


def expose_partition(data: Any) -> Any:
    """Return the data section in which dotted keys modify a FederatedDataset's partition as they do a file's."""
    return {"name": data, "partition": data.partition} if isinstance(data, FederatedDataset) else data


def _apply_options(target: Any, options: dict[str, Any], key: str) -> Any:
    """Return the argument for an object with options. The object is not modified."""
    if isinstance(target, type) and issubclass(target, Algorithm):
        target = target()
    if not isinstance(target, Algorithm | FederatedDataset):
        return {"module" if key == "model" else "function": target} | options
    instance: Any = target
    field_names = [field.name for field in dataclasses.fields(instance)] if dataclasses.is_dataclass(instance) else []
    if unknown := sorted(options.keys() - field_names):
        raise ValueError(f"{key}.{unknown[0]}: {type(target).__name__} has no such dataclass field; it has {field_names}")
    partition = options.get("partition")
    if isinstance(target, FederatedDataset) and isinstance(partition, dict) and "scheme" not in partition:
        options["partition"] = {**(target.partition or {}), **partition}
    return dataclasses.replace(instance, **options)
