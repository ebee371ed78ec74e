"""What a worker process needs of an experiment, and the description of its module for Go."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._examples import Layout
from .._random import fork_generators
from .._source import describe_option, hash_code
from .._trace.calls import Inputs, call_model, copy_module, get_state, map_leaves
from .._trace.model import Trace, check_module, describe_subject
from .._trace.prediction import ClassifierTest, Prediction, find_prediction
from .._trace.program import encode_file
from .._trace.subject import Subject

_MAX_EXACT_INTEGER = 1 << 24  # in float32
_LINEAR_TYPES = (nn.Linear, nn.modules.conv._ConvNd)


@dataclass
class Workload:
    """The user's code, and how to call it."""

    module: nn.Module
    layout: Layout
    loss: Callable[..., Tensor] | None
    trainers: dict[str, Callable[..., Any]]  # by key
    evaluator: Callable[..., Any] | None
    gradient_hooks: dict[str, list[tuple[str, Callable[..., Any]]]]  # by parameter; no copy of a module has them
    prediction: Prediction
    output_length: int  # of one example
    head: str  # the name of the submodule whose input is the features
    device: str = "cpu"
    precision: str = "float32"


def find_float_type(module: nn.Module) -> torch.dtype:
    """Return the type of the module's floating-point inputs."""
    return next((parameter.dtype for parameter in module.parameters() if parameter.is_floating_point()), torch.float32)


def create_workload(
    module: nn.Module,
    layout: Layout,
    sample: tuple[Inputs, Tensor],
    *,
    batch_size: int,
    head: str | None,
    loss: Callable[..., Tensor] | None,
    is_classifier: ClassifierTest,
    trainers: dict[str, Callable[..., Any]],
    evaluator: Callable[..., Any] | None,
    averages_all_buffers: bool,
) -> tuple[Workload, Trace]:
    """Run a copy of module on a few examples, and return its workload and a program without functions.

    Args:
        averages_all_buffers: Whether code may change a buffer that these examples leave as it is.
    """
    check_module(module, head)
    if name := next((name for name, tensor in get_state(module).items() if tensor.is_complex()), None):
        raise ValueError(f"model: {name} is complex; store it with torch.view_as_real")
    template = copy_module(module)
    subject, float_type = Subject(template, *sample), find_float_type(module)
    x, y = subject.get_batch(max(min(batch_size or len(subject.y), len(subject.y)), 2))
    x, y = map_leaves(lambda tensor: tensor.to(float_type) if tensor.is_floating_point() else tensor, (x, y))
    with fork_generators(0), torch.enable_grad():
        prediction = find_prediction(template, copy.deepcopy(x), y, is_classifier)
        logits, call_order = _run_forward(template, x, prediction)
        updated_buffers = _find_updated_buffers(template, x, y, loss, averages_all_buffers)
    if logits.shape[:1] != y.shape[:1]:
        raise ValueError(f"model: the output for {len(y)} examples has shape {list(logits.shape)}; axis 0 must be the batch")

    layers, state = dict(template.named_modules()), get_state(template)
    linear_names = [name for name in call_order if isinstance(layers[name], _LINEAR_TYPES)]
    head = head or ("head" if "head" in call_order else "".join(linear_names[-1:]))
    header = describe_subject(subject, updated_buffers)
    ranks = {name: rank for rank, name in enumerate(call_order)}

    def get_rank(spec: dict[str, Any]) -> int:
        """Return when the tensor's layer is first called, which gives the order of a traced module's tensors."""
        layer = spec["name"].rpartition(".")[0]
        while layer not in ranks and layer:
            layer = layer.rpartition(".")[0]
        return ranks.get(layer, 0)

    header["tensors"].sort(key=get_rank)
    head_rank = ranks.get(head, len(ranks))
    header["opaque"] = {
        "output_shape": list(logits.shape[1:]),
        "head_tensors": [s["name"] for s in header["tensors"] if get_rank(s) >= head_rank or s["name"].startswith(f"{head}.")],
        "classes_last": any(isinstance(layers[name], nn.Linear) and _is_last(layers[name], logits) for name in linear_names[-1:]),
        "has_loss": loss is not None,
        "source": _hash_module(template, loss),
    }
    values = {f"state/0/{s['name']}": state[s["name"]].detach().to(torch.float32, copy=True) for s in header["tensors"]}
    workload = Workload(template, layout, loss, trainers, evaluator, _list_hooks(module), prediction, logits[0].numel(), head)
    return workload, Trace(encode_file(header, values), b"", tuple(logits.shape[1:]))


def _is_last(layer: Any, logits: Tensor) -> bool:
    """Return whether the outputs of a linear layer are the last axis of logits, which no transposition has moved."""
    return layer.out_features == logits.shape[-1] and logits.is_contiguous()


def _run_forward(template: nn.Module, x: Inputs, prediction: Prediction) -> tuple[Tensor, list[str]]:
    """Return the prediction in evaluation mode, and the names of the submodules in the order of their first calls."""
    model = copy_module(template).eval()
    call_order: dict[str, None] = {}
    for name, layer in model.named_modules():
        if not isinstance(layer, torch.jit.ScriptModule):  # which supports no hooks
            layer.register_forward_pre_hook(lambda *_, name=name: call_order.setdefault(name))
    return prediction.compute(model, copy.deepcopy(x)), list(call_order)


def _find_updated_buffers(
    template: nn.Module, x: Inputs, y: Tensor, loss: Callable[..., Tensor] | None, includes_all: bool
) -> set[str]:
    model = copy_module(template).train()
    _ = loss(model, x, y) if loss else call_model(model, x)
    after, persistent_names = get_state(model), template.state_dict().keys()
    return {
        name
        for name, buffer in template.named_buffers()
        if not is_identical(buffer, after[name])
        or (includes_all and name in persistent_names and buffer.dtype != torch.bool and _is_exact(buffer))
    }


def _is_exact(buffer: Tensor) -> bool:
    return bool((buffer.float().abs() < _MAX_EXACT_INTEGER).all())


def is_identical(a: Tensor, b: Tensor) -> bool:
    """Return whether two tensors have the same shape and values, where NaN equals NaN."""
    return a.shape == b.shape and (torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all()))


def _list_hooks(module: nn.Module) -> dict[str, list[tuple[str, Callable[..., Any]]]]:
    methods = {"_backward_hooks": "register_hook", "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook"}
    return {
        name: [(method, hook) for field, method in methods.items() for hook in (getattr(parameter, field) or {}).values()]
        for name, parameter in module.named_parameters()
    }


def _hash_module(module: nn.Module, loss: Callable[..., Tensor] | None) -> str:
    """Return a hash of the code and the settings of the module and the loss, by which a resumed run detects a change."""
    parts: list[Any] = [re.sub(r" at 0x\w+", "", repr(module)), hash_function(loss)]
    for layer in module.modules():
        settings = {name: value for name, value in vars(layer).items() if not name.startswith("_") and name != "training"}
        parts += [type(layer), *(item for item in settings.items() if isinstance(item[1], int | float | str))]
    return hash_code(tuple(parts))


def hash_function(function: Any) -> str:
    """Return a hash of a function's code, or of a callable object's code and attributes."""
    attributes = {} if hasattr(function, "__code__") else getattr(function, "__dict__", {})
    return hash_code((hash_code(function), describe_option(dict(attributes))))
