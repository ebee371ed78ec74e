"""Gives each job a new copy of the module, so that no Python state passes from one client to the next."""

import copy
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._trace.calls import get_state
from .workload import Workload, is_identical


class ModelFactory:
    """Holds the module, with the run's constants, on the worker's device."""

    def __init__(self, workload: Workload) -> None:
        self._template = workload.module.to(workload.device)
        self._gradient_hooks = workload.gradient_hooks
        self._tensors = dict(self._template.named_parameters()) | dict(self._template.named_buffers())
        self.shapes = {name: tensor.shape for name, tensor in self._tensors.items()}
        attributes = [value for layer in self._template.modules() for value in vars(layer).values()]
        # deepcopy is slow for the dozen empty containers of a module, and rejects a non-leaf tensor.
        self._empty_containers = [value for value in attributes if type(value) in (dict, OrderedDict, set) and not value]
        self._derived_tensors = [value for value in attributes if isinstance(value, Tensor) and not value.is_leaf]

    def load_constants(self, constants: Mapping[str, Tensor]) -> None:
        """Replace the frozen tensors that differ from Go's, as model.init makes them."""
        for name, values in constants.items():
            if not is_identical(self._tensors[name].detach().float().cpu(), values):
                self._tensors[name].detach().copy_(values)

    def create_model(self, weights: Mapping[str, Tensor], trained: Collection[str] = (), *, is_trusted: bool = True) -> nn.Module:
        """Return a copy of the module with a copy of weights.

        Args:
            trained: The names of the parameters that require gradients.
            is_trusted: Whether frozen parameters can share the module's memory, since no trainer may change them.
        """
        memo: dict[int, Any] = {id(container): type(container)() for container in self._empty_containers}
        memo |= {id(tensor): tensor.detach().clone() for tensor in self._derived_tensors}
        for name, original in self._tensors.items():
            is_parameter = isinstance(original, nn.Parameter)
            if name in weights:
                tensor = torch.empty_like(original).copy_(
                    weights[name] if original.is_floating_point() else weights[name].round()
                )
            else:
                tensor = original.detach() if is_parameter and is_trusted else original.detach().clone()
            memo[id(original)] = tensor = nn.Parameter(tensor, name in trained) if is_parameter else tensor
            for method, hook in self._gradient_hooks[name] if name in trained else ():
                getattr(tensor, method)(hook)
        return copy.deepcopy(self._template, memo)

    def check_constants(self, state: Mapping[str, Tensor], expected: Mapping[str, Tensor], returned: Collection[str]) -> None:
        """Reject a change to a tensor that Go does not take back. expected has those that are not the module's."""
        for name, original in self._tensors.items():
            if name not in state or state[name].shape != original.shape:
                raise ValueError(f"training removed {name} or changed its shape; only the values of a tensor may change")
            before = expected.get(name, original)
            if name in returned or state[name].data_ptr() == before.data_ptr() or is_identical(state[name], before):
                continue
            if isinstance(original, nn.Parameter):
                raise ValueError(f"training changed {name}, which is frozen; train only the parameters with requires_grad")
            raise ValueError(f"training changed the buffer {name}, which is a constant of the run; make it persistent and finite")


def list_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers, without their gradients."""
    return {name: tensor.detach() for name, tensor in get_state(model).items()}
