"""The sections of an experiment, as Python completes them for Go."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor


class Sections(dict[str, Any]):
    """A copy of an experiment's sections, by name. Go has not validated them."""

    def __init__(self, sections: Mapping[str, Any]) -> None:
        super().__init__({key: dict(value) if isinstance(value, Mapping) else value for key, value in sections.items()})

    @property
    def seed(self) -> int:
        """The run's seed."""
        return _get_integer(self, "seed", 1)

    @property
    def batch_size(self) -> int:
        """The batch size of training."""
        return _get_integer(self.get_section("train"), "batch_size", 10)

    def get_section(self, name: str) -> dict[str, Any]:
        """Return a section for modification. Go rejects one that is not a dict."""
        section = self.get(name)
        return section if isinstance(section, dict) else {}

    def encode(self) -> str:
        """Return the sections as JSON."""
        return json.dumps(_convert_to_json(self, ""), ensure_ascii=False)


def _get_integer(section: Mapping[str, Any], key: str, default: int) -> int:
    value = section.get(key)
    return int(value) if isinstance(value, int | np.integer) and 0 <= value < 1 << 64 else default


def _convert_to_json(value: Any, key: str) -> Any:
    """Return the option at key with only JSON's types."""
    if isinstance(value, np.generic | np.ndarray | Tensor):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(k): _convert_to_json(v, f"{key}.{k}".lstrip(".")) for k, v in value.items() if v is not None}
    if isinstance(value, list | tuple | range):
        return [_convert_to_json(item, f"{key}[{index}]") for index, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise ValueError(f"{key}: found {type(value).__name__}; expected a number, a string, a list or a dict")
