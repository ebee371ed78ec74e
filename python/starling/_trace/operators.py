"""The ATen operators that the Go importer has, and their names and arguments in a program."""

import re
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

RANDOM_SOURCES = {"rand": "uniform", "rand_like": "uniform", "randn": "normal", "randn_like": "normal"}

_FILL_VALUES = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty"], 0),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], 1),
}

# Operators that are recorded under another name.
_ALIASES = {
    **RANDOM_SOURCES,
    **dict.fromkeys([*_FILL_VALUES, "full_like", "new_full", "scalar_tensor"], "full"),
    **dict.fromkeys(["view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias"], "reshape"),
    **dict.fromkeys(["t", "transpose"], "permute"),
    **dict.fromkeys(["clone", "_to_copy"], "cast"),
    **dict.fromkeys(["clamp_min", "clamp_max"], "clamp"),
    **dict.fromkeys(["max_pool2d_with_indices", "max_pool3d_with_indices"], "max_pool"),
    **dict.fromkeys(["avg_pool2d", "avg_pool3d"], "avg_pool"),
    **dict.fromkeys(["_adaptive_avg_pool2d", "_adaptive_avg_pool3d"], "adaptive_avg_pool"),
    **dict.fromkeys(["adaptive_max_pool2d", "adaptive_max_pool3d"], "adaptive_max_pool"),
    **{f"upsample_nearest{rank}d": "upsample_nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "upsample_nearest_exact" for rank in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], "upsample_linear"),
    **{f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")},
    "upsample_bicubic2d": "upsample_cubic",
    "constant_pad_nd": "pad",
    "_unsafe_index": "index",
    "mm": "matmul",
    "bmm": "matmul",
}

_UNCHANGED = """
    abs add amax arange argmax batch_norm cat ceil clamp convolution cos cross_entropy_loss cumsum detach div dropout
    elu embedding eq erf exp expand flip floor full gather ge gelu group_norm gru gt hardsigmoid hardswish hardtanh
    index isnan layer_norm le leaky_relu linalg_vector_norm linear log logical_and logical_not logical_or logical_xor
    lstm lt matmul maximum mean minimum mish mul ne neg nll_loss_nd pad permute pow reciprocal relu rms_norm round
    rsqrt scaled_dot_product_attention sigmoid sign silu sin slice softplus sqrt sub sum tanh trunc where
    _log_softmax _softmax
"""

NATIVE_OPERATORS = frozenset([*_ALIASES, *_UNCHANGED.split()])

_IGNORED_ARGUMENTS = {"size", "dtype", "layout", "device", "memory_format", "pin_memory", "generator", "output_size"}


def get_operator_name(func: OpOverload) -> str:
    """Return the name without the overload, and with the namespace unless that is aten."""
    return f"{func.namespace}.{func.overloadpacket.__name__}".removeprefix("aten.")


def bind_arguments(func: OpOverload, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return all arguments of a call by name, defaults included."""
    return {
        parameter.name: args[index] if index < len(args) else kwargs.get(parameter.name, parameter.default_value)
        for index, parameter in enumerate(func._schema.arguments)
    }


def normalize_operator(func: OpOverload, operands: dict[str, Any], result: Tensor) -> tuple[str, dict[str, Any]]:
    """Return the name and arguments to record. What the result's shape implies is omitted."""
    original = get_operator_name(func)
    name = _ALIASES.get(original, original)
    arguments = {key: value for key, value in operands.items() if key not in _IGNORED_ARGUMENTS}
    match name:
        case "view" | "reshape" if result.dtype != operands["self"].dtype:
            return "view(dtype)", arguments
        case "reshape" | "cast" | "expand":
            return name, {"self": operands["self"]}
        case "uniform" | "normal" if original in RANDOM_SOURCES:
            return name, {}
        case "full":
            return name, {"fill_value": _FILL_VALUES.get(original, operands.get("fill_value", operands.get("s")))}
        case "arange":
            return name, {"start": operands.get("start", 0), "step": operands.get("step", 1)}
        case "permute":
            return name, {"self": operands["self"], "dims": _get_permutation(operands, result.ndim)}
        case "slice":
            axis = operands["dim"] % result.ndim
            start, _, step = slice(operands["start"], None, operands["step"]).indices(operands["self"].shape[axis])
            return name, {"self": operands["self"], "dim": axis, "start": start, "step": step}
        case "matmul" if "mat2" in operands:
            arguments["other"] = arguments.pop("mat2")
        case "cat":
            arguments["tensors"] = [node for node in operands["tensors"] if 0 not in node.shape]
        case "max_pool" | "avg_pool" | "adaptive_avg_pool" | "adaptive_max_pool":
            arguments["spatial_rank"] = int(re.findall(r"\d", original)[0])
        case _ if original.startswith("bitwise_") and result.dtype != torch.bool:
            return original, arguments
    return name, arguments


def _get_permutation(operands: dict[str, Any], rank: int) -> list[int]:
    if "dims" in operands:
        return [axis % rank for axis in operands["dims"]]
    axes = list(range(rank))
    if rank > 1:
        first, second = operands.get("dim0", 0), operands.get("dim1", 1)
        axes[first], axes[second] = axes[second], axes[first]
    return axes
