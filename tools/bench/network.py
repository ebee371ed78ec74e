"""The description of a benchmark workload that trains an arbitrary PyTorch module."""

import importlib
from typing import Literal, NamedTuple

from torch import nn

from .workloads import Spec

Size = Literal["small", "large"]


class Network(NamedTuple):
    """A module without dropout that maps one input tensor to logits, with the classes on axis 1."""

    module: nn.Module
    input_shape: tuple[int, ...]  # of one example
    class_count: int
    batch_size: int
    step_count: int  # of each of the 4 clients
    vocabulary_size: int = 0  # if positive, the input is int64 token ids below it
    label_shape: tuple[int, ...] = ()  # of one example, if each position has a label
    learning_rate: float = 0.01


def build_network(spec: Spec) -> Network:
    """Calls the function that spec["network"] names, such as "transformers.build_vit"."""
    module_name, function_name = spec["network"].split(".")
    return getattr(importlib.import_module(f".{module_name}", __package__), function_name)(spec["size"])
