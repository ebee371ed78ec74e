"""ATen operators in terms of those that the Go importer has.

A function gets the operator's arguments by name, and returns NotImplemented to leave the call as it is. PyTorch's own
decompositions cover the remaining operators; most of them import SymPy, which would slow the start of a run.
"""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

_MAX_SORT_LENGTH = 128

# Keyed by the operator's name. An in-place operator returns the new value of its first argument.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "select": lambda self, dim, index: self.narrow(dim, index, 1).squeeze(dim),
    "unbind": lambda self, dim: [self.select(dim, index) for index in range(self.shape[dim])],
    "stack": lambda tensors, dim: torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim),
    "index_select": lambda self, dim, index: self[(slice(None),) * (dim % self.ndim) + (index.reshape(-1),)],
    "copy_": lambda self, src, *_: src.to(self.dtype).expand(self.shape).clone(),
    "fill_": lambda self, value: _to_tensor(value, self).expand(self.shape).clone(),
    "zero_": torch.zeros_like,
    "masked_fill": lambda self, mask, value: torch.where(mask, _to_tensor(value, self), self),
    "eye": lambda n, m=None, dtype=None, **_: (_get_offsets(n, n if m is None else m) == 0).to(dtype or torch.float32),
    "tril": lambda self, diagonal: self.masked_fill(_get_offsets(*self.shape[-2:]) > diagonal, 0),
    "triu": lambda self, diagonal: self.masked_fill(_get_offsets(*self.shape[-2:]) < diagonal, 0),
    "rsub": lambda self, other, alpha: -_scale(self, alpha) + other,
    "floor_divide": lambda self, other: torch.div(self, other, rounding_mode="floor"),
    "remainder": lambda self, other: self - torch.div(self, other, rounding_mode="floor") * other,
    "addmm": lambda self, mat1, mat2, beta, alpha: _add_product(self, mat1, mat2, beta, alpha),
    "baddbmm": lambda self, batch1, batch2, beta, alpha: _add_product(self, batch1, batch2, beta, alpha),
    "addcmul": lambda self, tensor1, tensor2, value: self + _scale(tensor1 * tensor2, value),
    "lerp": lambda self, end, weight: self + weight * (end - self),
    "mv": lambda self, vec: self @ vec,
    "dot": lambda self, tensor: (self * tensor).sum(),
    "log2": lambda self: self.log() / math.log(2),
    "log10": lambda self: self.log() / math.log(10),
    "log1p": lambda self: torch.where(self.abs() < 1e-2, self * (1 - self * (0.5 - self / 3)), (1 + self).log()),
    "expm1": lambda self: torch.tanh(self / 2) * (self.exp() + 1),
    "isinf": lambda self: self.abs() == math.inf,
    "log_sigmoid": lambda self: -functional.softplus(-self),
    "_prelu_kernel": lambda self, weight: torch.where(self > 0, self, self * weight),
    "xlogy": lambda self, other: self * torch.where(self == 0, 1.0, other).log(),
    "amin": lambda self, dim, keepdim: -(-self).amax(dim, keepdim),
    "argmin": lambda self, dim, keepdim: (-self).argmax(dim, keepdim),
    "any": lambda self, dim=(), keepdim=False: (self != 0).float().amax(dim if dim is not None else (), keepdim) > 0,
    "all": lambda self, dim=(), keepdim=False: (self == 0).float().amax(dim if dim is not None else (), keepdim) == 0,
    "norm": lambda self, p=2, dim=(), keepdim=False, **_: torch.linalg.vector_norm(self, p or 2, dim or None, keepdim),
    "_cdist_forward": lambda x1, x2, p, **_: torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1),
    "_euclidean_dist": lambda x1, x2: torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), 2, -1),
    "mse_loss": lambda self, target, reduction: _reduce((self - target) ** 2, reduction),
    "dropout": lambda input, p, train: NotImplemented if train and p else input,
    "bernoulli": lambda self, p=None, **_: (torch.rand_like(self) > 1 - (self if p is None else p)).to(self.dtype),
    "bernoulli_": lambda self, p=0.5, **_: (torch.rand_like(self, dtype=torch.float32) > 1 - p).to(self.dtype),
    "uniform_": lambda self, low=0, high=1, **_: torch.rand_like(self) * (high - low) + low,
    "normal_": lambda self, mean=0, std=1, **_: torch.randn_like(self) * std + mean,
}


def _register(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function for several operators. Its parameter `name`, if it has one, is the operator's name."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        takes_name = "name" in inspect.signature(function).parameters
        DECOMPOSITIONS.update({name: functools.partial(function, name=name) if takes_name else function for name in names})
        return function

    return register


def _to_tensor(value: Tensor | float, like: Tensor) -> Tensor:
    return value.to(like.dtype) if isinstance(value, Tensor) else like.new_full((), value)


def _scale(tensor: Tensor, factor: float) -> Tensor:
    return tensor if factor == 1 else tensor * factor


def _get_offsets(row_count: int, column_count: int) -> Tensor:
    return torch.arange(column_count) - torch.arange(row_count).unsqueeze(1)


def _add_product(bias: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> Tensor:
    product = _scale(left @ right, alpha)
    return product + _scale(bias, beta) if beta else product


def _reduce(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()


@_register("split", "unsafe_split", "split_with_sizes")
def _split(self: Tensor, dim: int, split_size: Any = None, split_sizes: Any = None) -> list[Tensor]:
    total, sizes = self.shape[dim], split_sizes or split_size
    starts = range(0, total, sizes) if isinstance(sizes, int) else itertools.accumulate(sizes[:-1], initial=0)
    return [self.narrow(dim, start, end - start) for start, end in itertools.pairwise([*starts, total])]


@_register("repeat")
def _repeat(self: Tensor, repeats: Sequence[int]) -> Tensor:
    result = self.reshape((1,) * (len(repeats) - self.ndim) + self.shape)
    for axis, count in enumerate(repeats):
        if count != 1:
            shape = result.shape
            result = result.unsqueeze(axis).expand(*shape[:axis], count, *shape[axis:]).flatten(axis, axis + 1)
    return result.clone(memory_format=torch.contiguous_format)


@_register("roll")
def _roll(self: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    if not dims:
        return self.flatten().roll(shifts[0], 0).view(self.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        self = torch.cat(self.tensor_split([-shift % self.shape[axis]], axis)[::-1], axis)
    return self


@_register("normal")
def _sample_normal(mean: Any, std: Any, size: Any = None, **_: Any) -> Tensor:
    shapes = [value.shape for value in (mean, std) if isinstance(value, Tensor)]
    noise = torch.randn(size if size is not None else torch.broadcast_shapes(*shapes))
    return (noise * std + mean).detach()


@_register("one_hot")
def _one_hot(self: Tensor, num_classes: int) -> Any:
    return NotImplemented if num_classes < 0 else (self.unsqueeze(-1) == torch.arange(num_classes)).long()


@_register("scatter", "scatter_add")
def _scatter(self: Tensor, dim: int, index: Tensor, name: str, src: Any = None, value: Any = None, **rest: Any) -> Any:
    axis = dim % self.ndim
    if rest or any(index.shape[i] != self.shape[i] for i in range(self.ndim) if i != axis):
        return NotImplemented
    mask = index.movedim(axis, -1).unsqueeze(-1) == torch.arange(self.shape[axis])
    if src is None:
        return self.masked_fill(mask.any(-2).movedim(-1, axis), value)
    values = src[tuple(map(slice, index.shape))].movedim(axis, -1).unsqueeze(-1)
    total, count = (terms.sum(-2).movedim(-1, axis) for terms in (torch.where(mask, values, 0), mask))
    return self + total if name == "scatter_add" else torch.where(count > 0, total / count.clamp(min=1), self).to(self.dtype)


@_register("index_put")
def _index_put(self: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool) -> Any:
    if len(indices) == 1 and indices[0].dtype == torch.bool and values.numel() == 1 and not accumulate:
        mask = indices[0].reshape(indices[0].shape + (1,) * (self.ndim - indices[0].ndim))
        return self.masked_fill(mask, values.reshape(()))
    if any(index is None or index.dtype == torch.bool for index in indices):
        return NotImplemented
    indices = torch.broadcast_tensors(*indices)
    row_shape = self.shape[len(indices) :]
    values = values.expand(indices[0].shape + row_shape).reshape(-1, *(1,) * len(indices), *row_shape)
    mask = torch.ones((), dtype=torch.bool)
    for axis, index in enumerate(indices):
        positions = torch.arange(self.shape[axis]).view(-1, *(1,) * (self.ndim - axis - 1))
        mask = mask & (index.reshape(-1, *(1,) * self.ndim) % self.shape[axis] == positions)
    total, count = torch.where(mask, values, 0).sum(0), mask.sum(0)
    return self + total if accumulate else torch.where(count > 0, total / count.clamp(min=1), self).to(self.dtype)


@_register("diagonal")
def _diagonal(self: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    matrices = self.movedim((dim1, dim2), (-2, -1))
    rows, columns = matrices.shape[-2:]
    sums = matrices.masked_fill(_get_offsets(rows, columns) != offset, 0).sum(-1).to(self.dtype)
    return sums[..., max(-offset, 0) : min(rows, columns - offset)]


@_register("as_strided")
def _restride(self: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Any:
    """Allow only the change that pooling makes: that of the strides of axes of length 1."""
    pairs = zip(size, stride, self.stride(), strict=False)
    is_same = tuple(size) == self.shape and all(length == 1 or new == old for length, new, old in pairs)
    return aten.alias(self) if is_same and storage_offset in (None, self.storage_offset()) else NotImplemented


@_register("unfold")
def _unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    axis = dimension % self.ndim
    indices = torch.arange(0, self.shape[axis] - size + 1, step).unsqueeze(1) + torch.arange(size)
    return self[(slice(None),) * axis + (indices,)].movedim(axis + 1, -1)


@_register("sort", "topk")
def _sort(self: Tensor, dim: int, k: int | None = None, **options: Any) -> Any:
    """Rank the elements of a short axis by comparing all pairs."""
    if self.shape[dim] > _MAX_SORT_LENGTH:
        return NotImplemented
    keys = self.detach().movedim(dim, -1).unsqueeze(-1)
    keys, positions = -keys if options.get("descending") or options.get("largest") else keys, torch.arange(self.shape[dim])
    ranks = ((keys.mT < keys) | (keys.mT == keys) & (positions < positions.unsqueeze(1))).sum(-1, keepdim=True)
    indices = ((ranks == torch.arange(k or self.shape[dim])) * positions.unsqueeze(1)).sum(-2).movedim(-1, dim)
    return self.gather(dim, indices), indices


@_register("max", "min")
def _find_extremum(self: Tensor, name: str, other: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    if other is not None:
        return torch.maximum(self, other) if name == "max" else torch.minimum(self, other)
    if dim is None:
        return self.amax() if name == "max" else self.amin()
    indices = self.argmax(dim, keepdim=True) if name == "max" else self.argmin(dim, keepdim=True)
    values = self.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@_register("logsumexp")
def _logsumexp(self: Tensor, dim: Sequence[int], keepdim: bool) -> Tensor:
    largest = self.detach().amax(list(dim), keepdim=True)
    largest = largest.masked_fill(largest.isinf(), 0)
    result = (self - largest).exp().sum(list(dim), keepdim=True).log() + largest
    return result if keepdim else result.squeeze(tuple(dim))


@_register("var", "std", "var_mean", "std_mean")
def _compute_moments(self: Tensor, name: str, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    if "correction" not in options:
        return NotImplemented
    mean = self.mean(dim, keepdim=True)
    count = self.numel() // mean.numel() - (1 if options["correction"] is None else options["correction"])
    if name.startswith("var"):
        result = ((self - mean) ** 2).sum(dim, keepdim) / count
    else:
        result = torch.linalg.vector_norm(self - mean, 2, dim, keepdim) / self.new_full((), count).sqrt()
    return (result, mean.view(result.shape)) if name.endswith("mean") else result


@_register("linalg_vector_norm")
def _compute_norm(self: Tensor, ord: float, dim: Any, keepdim: bool, **_: Any) -> Any:
    if ord == 2:
        return NotImplemented
    if math.isinf(ord):
        return (torch.amax if ord > 0 else torch.amin)(self.abs(), dim or (), keepdim)
    return (self.abs() ** ord).sum(dim, keepdim) ** (1 / ord) if ord else (self != 0).float().sum(dim, keepdim)


@_register("instance_norm")
def _instance_norm(input: Tensor, weight: Any, bias: Any, running_mean: Any, eps: float, **_: Any) -> Any:
    return torch.group_norm(input, input.shape[1], weight, bias, eps) if running_mean is None else NotImplemented


@_register("binary_cross_entropy_with_logits")
def _bce_with_logits(self: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int) -> Tensor:
    positive = target if pos_weight is None else target * pos_weight
    losses = positive * functional.softplus(-self) + (1 - target) * functional.softplus(self)
    return _reduce(losses if weight is None else losses * weight, reduction)


@_register("binary_cross_entropy")
def _bce(self: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    # PyTorch bounds the value and the gradient separately.
    fixed = self.detach()
    losses = (target - 1) * (1 - fixed).log().clamp(min=-100) - target * fixed.log().clamp(min=-100)
    losses = losses + (self - fixed) * (fixed - target.detach()) / (fixed * (1 - fixed)).clamp(min=1e-12)
    return _reduce(losses if weight is None else losses * weight, reduction)


@_register("huber_loss", "smooth_l1_loss")
def _huber_loss(self: Tensor, target: Tensor, reduction: int, delta: Any = None, beta: Any = None) -> Tensor:
    error, threshold = (self - target).abs(), delta or beta
    losses = torch.where(error < threshold, error**2 / (2 * threshold), error - threshold / 2) if threshold else error
    return _reduce(_scale(losses, delta or 1), reduction)


@_register("lstm", "gru")
def _run_recurrence(name: str, input: Any = None, **options: Any) -> Any:
    """Split a recurrent network into single layers of one direction, and unroll those with an initial state."""
    if input is None:  # a packed sequence
        return NotImplemented
    layer_count, direction_count = options["num_layers"], 1 + options["bidirectional"]
    states = options["hx"] if name == "lstm" else [options["hx"]]
    params, has_zero_state = options["params"], options["has_zero_state"]
    param_count = len(params) // (layer_count * direction_count)
    if param_count % 2:
        raise NotImplementedError("proj_size is not supported")
    if has_zero_state and options["batch_first"] and len(params) == param_count:
        return NotImplemented

    def run_direction(x: Tensor, index: int) -> tuple[Tensor, list[Tensor]]:
        weights = params[index * param_count : (index + 1) * param_count]
        state = [tensor[index] for tensor in states]
        if has_zero_state:
            hx = [tensor.unsqueeze(0) for tensor in state] if name == "lstm" else state[0].unsqueeze(0)
            output, *last = getattr(aten, name)(x, hx, weights, param_count == 4, 1, 0.0, False, False, True)
            return output, [tensor[0] for tensor in last]
        outputs = []
        for step in x.unbind(1):
            state = aten.lstm_cell(step, state, *weights) if name == "lstm" else [aten.gru_cell(step, *state, *weights)]
            outputs.append(state[0])
        return torch.stack(outputs, 1), state

    x, last_states = input if options["batch_first"] else input.transpose(0, 1), []
    for layer in range(layer_count):
        x = torch.dropout(x, options["dropout"], options["train"] and layer > 0)
        output, state = run_direction(x, layer * direction_count)
        last_states.append(state)
        if direction_count == 2:
            reversed_output, state = run_direction(x.flip(1), layer * 2 + 1)
            output = torch.cat([output, reversed_output.flip(1)], 2)
            last_states.append(state)
        x = output
    output = x if options["batch_first"] else x.transpose(0, 1).contiguous()
    return output, *(torch.stack(tensors) for tensors in zip(*last_states, strict=True))
