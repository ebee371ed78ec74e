"""Traces a module, with its loss if that is a function."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .calls import Inputs, get_state, list_inputs
from .errors import UntraceableError
from .prediction import ClassifierTest, find_prediction
from .program import ProgramBuilder, encode_file
from .recording import Session, preserve_generators
from .reference import Reference
from .subject import Loss, Subject


@dataclass(frozen=True)
class Trace:
    """A program, and PyTorch's results for Go to verify it against."""

    program: bytes
    reference: bytes
    output_shape: tuple[int, ...] = ()  # of one example


@preserve_generators()
def trace_model(
    module: nn.Module,
    x: Inputs,
    y: Tensor,
    *,
    batch_size: int,
    loss: Loss | None = None,
    head: str | None = None,
    is_classifier: ClassifierTest | None = None,
) -> Trace:
    """Trace module in training and evaluation mode, on the examples x with labels y. module is not modified."""
    check_module(module, head)
    _check_traceable(module)
    forward = Subject(module, x, y)
    reference = Reference(forward, batch_size)
    forward.prediction = find_prediction(module, *forward.get_batch(reference.batch_size), is_classifier)
    subjects = {"forward": forward} | ({"loss": dataclasses.replace(forward, loss=loss)} if loss else {})
    variants = [(f"{name}/{mode}", subject, mode == "train") for name, subject in subjects.items() for mode in ("train", "eval")]
    outputs = [reference.add_cases(name, subject, training=training) for name, subject, training in variants]

    session = Session(module)
    recordings = {name: session.record(subject, training=training) for name, subject, training in variants}
    builder = ProgramBuilder(session.updated_buffers)
    functions = {name: builder.build_function(recording) for name, recording in recordings.items()}
    header: dict[str, Any] = describe_subject(forward, session.updated_buffers) | {"functions": functions, "head": head or ""}
    state = get_state(module)
    values = {f"state/0/{spec['name']}": state[spec["name"]].detach().clone() for spec in header["tensors"]}
    return Trace(encode_file(header, values | builder.constants), reference.encode(), tuple(outputs[0].shape[1:]))


def describe_subject(subject: Subject, updated_buffers: set[str]) -> dict[str, Any]:
    """Return the part of a program's header that lists its inputs and tensors."""
    persistent_names = subject.module.state_dict(keep_vars=True).keys()
    specs: dict[int, dict[str, Any]] = {}
    for name, tensor in get_state(subject.module).items():
        if id(tensor) in specs:
            specs[id(tensor)]["aliases"] += [name] if name in persistent_names else []
            continue
        if isinstance(tensor, nn.Parameter):
            role = "trained" if tensor.requires_grad else "frozen"
        elif name in updated_buffers:
            role = "buffer" if tensor.is_floating_point() else "counter"
        else:
            role = "constant"
        if tensor.numel() and (role != "constant" or name in persistent_names):
            specs[id(tensor)] = {"name": name, "aliases": [], "shape": list(tensor.shape), "role": role}
    inputs = [
        {"shape": list(tensor.shape[1:]), "is_integer": tensor.dtype in (torch.int32, torch.int64)}
        for tensor in list_inputs(subject.x)
    ]
    return {"inputs": inputs, "tensors": list(specs.values())}


def check_module(module: nn.Module, head: str | None) -> None:
    """Reject a module that no backend can train."""
    if head and head not in dict(module.named_modules(remove_duplicate=False)):
        raise ValueError(f"head: the module has no submodule {head!r}; its children are {list(module._modules)}")
    for name, parameter in module.named_parameters():
        if nn.parameter.is_lazy(parameter):
            raise ValueError(f"the parameter {name} is not initialized; call the module on one batch first")
    for name, layer in module.named_modules():
        if isinstance(layer, torch.jit.ScriptModule) and list(layer.parameters()):
            raise ValueError(f"model: {name or 'the module'} is TorchScript; pass the module that it was compiled from")


def _check_traceable(module: nn.Module) -> None:
    for name, parameter in module.named_parameters():
        if parameter.dtype != torch.float32:
            raise UntraceableError(f"{name} in {parameter.dtype}", "the native engine computes in float32")
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise UntraceableError(f"the gradient hook of {name}", "the native engine computes all gradients itself")
    for name, layer in module.named_modules():
        if layer._backward_hooks or layer._backward_pre_hooks:
            operation = f"the backward hook of {name or 'the module'}"
            raise UntraceableError(operation, "the native engine computes all gradients itself")
