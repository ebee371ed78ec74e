"""Traces the PyTorch modules in the entries of `models`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ._connection import Connection
from ._examples import Layout
from ._random import fork_generators
from ._sections import Sections
from ._trace import Trace, convert_state_dict, trace_model
from ._trace.prediction import ClassifierTest

Sampler = Callable[[nn.Module], tuple[Layout, Any]]


class NamedModules:
    """The modules that a run's `models` section holds, and their traces, by the names of their entries."""

    def __init__(self, sections: Mapping[str, Any]) -> None:
        entries = sections.get("models")
        self._entries = entries if isinstance(entries, Mapping) else {}  # Go rejects any other type
        self._modules: dict[str, nn.Module] = {}
        self._traces: dict[str, Trace] = {}

    def register(
        self, connection: Connection, sample: Sampler, sections: Sections, is_classifier: ClassifierTest
    ) -> tuple[dict[str, Any], int]:
        """Have Go verify each module's trace. Return the section for Go, and the modules' class count or 0."""
        section, class_count = dict(self._entries), 0
        for name, entry in self._entries.items():
            options = dict(entry) if isinstance(entry, Mapping) else {"module": entry}
            if not callable(source := options.pop("module", None)):
                continue
            if not re.fullmatch(r"[\w-]+", str(name), re.ASCII):
                raise ValueError(f"models: found the name {name!r}; use only letters, digits, _ and -")
            if str(name) not in self._modules:
                with fork_generators(sections.seed):
                    module = source if isinstance(source, nn.Module) else source()
                if not isinstance(module, nn.Module):
                    raise ValueError(f"models.{name}.module: returned {type(module).__name__}; expected an nn.Module")
                self._modules[str(name)] = module
            module, head = self._modules[str(name)], options.pop("head", None)
            layout, examples = sample(module)
            if name not in self._traces:
                try:
                    with torch.enable_grad():
                        self._traces[name] = trace_model(
                            module, *examples, batch_size=sections.batch_size, head=head, is_classifier=is_classifier
                        )
                except Exception as error:
                    error.add_note(f"The module is that of models.{name}, which must run on the native engine.")
                    raise
            trace = self._traces[name]
            connection.request("verify_model", f"models.{name}", blobs=[trace.program, trace.reference])
            section[name] = {"name": "traced", **options}
            if len(layout.inputs) > 1:
                section[name]["inputs"] = [field.name for field in layout.inputs]
            if outputs := trace.output_shape:
                class_count = max(class_count, outputs[0] if outputs[1:] == layout.label.shape else outputs[-1])
        return section, class_count

    def convert_state_dict(self, name: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return Go's tensors as a state_dict of the named entry's module, if it has one."""
        return convert_state_dict(self._modules[name], tensors) if name in self._modules else tensors
