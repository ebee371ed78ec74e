"""The conventions for a module's inputs, outputs and state_dict."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

Inputs = Tensor | tuple[Tensor, ...] | dict[str, Tensor]


def call_model(model: nn.Module, x: Inputs) -> Any:
    """Call model with a tensor, a tuple of positional inputs or a dict of keyword inputs."""
    if isinstance(x, Tensor):
        return model(x)
    return model(**x) if isinstance(x, Mapping) else model(*x)


def list_inputs(x: Inputs) -> list[Tensor]:
    """Return the tensors of x in order."""
    if isinstance(x, Tensor):
        return [x]
    return list(x.values() if isinstance(x, Mapping) else x)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply function to the leaves of nested lists, tuples and dicts."""
    if type(tree) in (list, tuple):
        return type(tree)(map_leaves(function, item) for item in tree)
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        mapped.update((key, map_leaves(function, item)) for key, item in tree.items())
        return mapped
    return function(tree)


def list_outputs(output: Any) -> list[Tensor]:
    """Return the tensors that may be the prediction in a module's output."""
    for name in ("logits", "out"):
        named = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if isinstance(named, Tensor):
            return [named]
    if isinstance(output, Mapping):
        output = list(output.values())
    tensors = [item for item in (output if isinstance(output, list | tuple) else [output]) if isinstance(item, Tensor)]
    if not tensors:
        raise TypeError(f"forward returned {type(output).__name__}; expected a tensor, or a tuple or dict of tensors")
    return [tensor for tensor in tensors if tensor.ndim] or tensors


def get_logits(output: Any, index: int = 0) -> Tensor:
    """Return the prediction in a module's output. index is the result of find_logits_index."""
    tensors = list_outputs(output)
    return tensors[min(index, len(tensors) - 1)]


def find_logits_index(output: Any) -> int:
    """Return the index of the first output that is not the input of a later layer. It needs the autograd graph."""
    tensors = list_outputs(output)
    graphs = [list_autograd_nodes(tensor) for tensor in tensors]
    for index, (tensor, graph) in enumerate(zip(tensors, graphs, strict=True)):
        later_nodes = [node for other in graphs if tensor.grad_fn in other for node in other - graph]
        if tensor.requires_grad and not any(hasattr(node, "variable") for node in later_nodes):
            return index
    return 0


def list_autograd_nodes(tensor: Tensor) -> set[Any]:
    """Return the nodes of the autograd graph of tensor."""
    nodes: set[Any] = set()
    stack: list[Any] = [tensor.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in nodes:
            nodes.add(node)
            stack.extend(parent for parent, _ in node.next_functions)
    return nodes


def get_state(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers under all their names, with the non-persistent buffers."""
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def copy_module(module: nn.Module) -> nn.Module:
    """Return a deep copy of module on the CPU."""
    memo = {  # deepcopy rejects the non-leaf tensors that weight_norm and pruning store as attributes
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, memo).cpu()


def convert_state_dict(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the state_dict of module with the values in tensors, which are float32 and may omit constants."""
    state = module.state_dict(keep_vars=True)
    values = {id(state[name]): tensor for name, tensor in tensors.items() if name in state}
    for name, original in state.items():
        if not isinstance(original, Tensor):
            continue
        value = values.get(id(original))
        if value is None or torch.equal(value.float(), original.detach().cpu().float()):
            state[name] = original.detach().cpu().clone()  # float32 rounds a large integer constant
        else:
            state[name] = (value if original.is_floating_point() else value.round()).to(original.dtype)
    return state
