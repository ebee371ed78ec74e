"""The arguments that select the torch backend, and the functions that only it can call."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ._torch.workload import hash_function


class BackendOptions:
    """Takes `backend`, the trainers and the evaluator out of an experiment's sections.

    Attributes:
        forced: The argument `backend`, or None to choose one.
        trainers: The functions, by their keys in the experiment.
        evaluator: The function `eval["evaluator"]`.
    """

    def __init__(self, sections: dict[str, Any]) -> None:
        self.forced: str | None = sections.pop("backend", None)
        if self.forced not in (None, "native", "torch"):
            raise ValueError(f"backend: found {self.forced!r}; expected native, torch or None")
        self.trainers: dict[str, Callable[..., Any]] = {}
        if isinstance(train := sections.get("train"), Mapping):
            sections["train"] = train = self._replace_trainer("train", train)
            if isinstance(clients := train.get("clients"), Mapping):
                train["clients"] = {
                    name: self._replace_trainer(f"train.clients.{name}", override) if isinstance(override, Mapping) else override
                    for name, override in clients.items()
                }
        self.evaluator = sections["eval"].pop("evaluator", None) if isinstance(sections.get("eval"), dict) else None
        if self.evaluator is not None:
            _check_function("eval.evaluator", self.evaluator)

    def find_python_key(self) -> str | None:
        """Return the key of a function that needs the torch backend."""
        return next(iter(self.trainers), "eval.evaluator" if self.evaluator else None)

    def _replace_trainer(self, key: str, section: Mapping[str, Any]) -> dict[str, Any]:
        if not callable(trainer := section.get("trainer")):
            return dict(section)
        _check_function(key := f"{key}.trainer", trainer)
        self.trainers[key] = trainer
        return {**section, "trainer": {"name": "python", "function": key, "source": hash_function(trainer)}}


def _check_function(key: str, function: Any) -> None:
    if not callable(function) or isinstance(function, type | nn.Module):
        found = f"the class {function.__name__}" if isinstance(function, type) else type(function).__name__
        raise ValueError(f"{key}: found {found}; expected a function or a callable object (model, batches, client)")


def parse_device(section: Any) -> tuple[str, str]:
    """Return PyTorch's device and precision for the device section, which Go validates later."""
    options = section if isinstance(section, Mapping) else {"name": section}
    if options.get("name") != "cuda":
        return "cpu", "float32"
    if not torch.cuda.is_available():
        raise ValueError(f"device: found cuda, but PyTorch {torch.__version__} finds no GPU; install its CUDA build, or use cpu")
    return "cuda", options.get("precision") or "float32"
