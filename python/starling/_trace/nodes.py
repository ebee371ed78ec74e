"""The nodes of a recording, and their binding to tensors, which turns in-place operations into pure ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

# The names of buffers and the indices of number arguments. None stands for data, parameters or random numbers.
Sources = frozenset[str | int] | None


@dataclass(eq=False)
class Node:
    """An operator's result. In `arguments`, nodes replace tensors."""

    operator: str
    arguments: dict[str, Any]
    shape: tuple[int, ...]
    dtype: torch.dtype
    sources: Sources
    requires_grad: bool
    value: Tensor | None = None  # unless sources is None
    index: int = 0

    def is_constant(self, updated_buffers: set[str]) -> bool:
        """Report whether the value is the same in all steps with one batch size."""
        return self.sources is not None and all(isinstance(s, str) and s not in updated_buffers for s in self.sources)


def iterate_nodes(argument: Any) -> Iterator[Node]:
    """Yield the nodes in an argument, or in a list or dict of arguments."""
    if isinstance(argument, Node):
        yield argument
    elif isinstance(argument, list | tuple | dict):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from iterate_nodes(item)


@dataclass(eq=False)
class Binding:
    """The current value of a tensor. That of a view is derived again after a write to its base."""

    tensor: Tensor
    node: Node
    base: "Binding | None" = None
    base_node: Node | None = None  # from which node was derived
    read_only_name: str = ""  # what the tensor is, if a write to it would outlive the call


@dataclass
class Tape:
    """The nodes of one call, in order."""

    nodes: list[Node] = field(default_factory=list)

    def add_leaf(self, operator: str, arguments: dict[str, Any], tensor: Tensor, sources: Sources) -> Node:
        """Append a node with the shape, type and value of tensor."""
        with torch._C._DisableTorchDispatch():
            value = None if sources is None else tensor.detach().clone()
        node = Node(operator, arguments, tuple(tensor.shape), tensor.dtype, sources, False, value, len(self.nodes))
        self.nodes.append(node)
        return node

    def add(self, operator: str, arguments: dict[str, Any], result: Tensor) -> Node:
        """Append the node of an operator's result."""
        operands = list(iterate_nodes(arguments))
        known = [node.sources for node in operands if node.sources is not None]
        sources = frozenset().union(*known) if len(known) == len(operands) else None
        node = self.add_leaf(operator, arguments, result, sources)
        is_differentiable = operator != "detach" and result.is_floating_point()
        node.requires_grad = is_differentiable and any(operand.requires_grad for operand in operands)
        return node

    def read(self, binding: Binding) -> Node:
        """Return the node that a tensor holds now."""
        if binding.base and (current := self.read(binding.base)) is not binding.base_node:
            view = binding.node
            binding.node = self.add(view.operator, {**view.arguments, "self": current}, binding.tensor)
            binding.base_node = current
        return binding.node

    def write(self, binding: Binding, node: Node) -> Binding:
        """Record that a tensor, which was read before it changed, now holds node. Return the base of its views."""
        while base := binding.base:
            match binding.node.operator, binding.node.arguments:
                case "reshape", _:
                    node = self.add("reshape", {"self": node}, base.tensor)
                case "permute", {"dims": axes}:
                    inverse = [axes.index(axis) for axis in range(len(axes))]
                    node = self.add("permute", {"self": node, "dims": inverse}, base.tensor)
                case "slice", arguments:
                    node = self.add("slice_scatter", {**arguments, "self": base.node, "src": node}, base.tensor)
                case "detach", _:
                    node = self.keep_gradient(base, node)
                case view, _:
                    node = self.add(f"an in-place operation on {view}", {"self": base.node, "src": node}, base.tensor)
            binding = base
        binding.node = node
        return binding

    def keep_gradient(self, binding: Binding, node: Node) -> Node:
        """Return the value of node with the gradient of the tensor it overwrites, as a write under no_grad does."""
        if binding.node.requires_grad:
            return self.add("straight_through", {"self": binding.node, "src": node}, binding.tensor)
        return self.add("detach", {"self": node}, binding.tensor) if node.requires_grad else node
