"""Aggregators, which combine client deltas into one. `deltas` has a row per client, in id order; `p` sums to 1."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .config import Options, with_defaults

Aggregator = Callable[[Tensor, Tensor], Tensor]


def _mean(deltas: Tensor, p: Tensor) -> Tensor:
    return p @ deltas / p.sum()


def _median(deltas: Tensor, p: Tensor) -> Tensor:
    ordered, n = deltas.sort(0).values, len(deltas)
    return (ordered[(n - 1) // 2] + ordered[n // 2]) / 2


def _trimmed_mean(deltas: Tensor, p: Tensor, trim: float) -> Tensor:
    cut = math.floor(trim * len(deltas))
    return deltas.sort(0).values[cut:len(deltas) - cut].mean(0)


def _krum_order(deltas: Tensor, byzantine: int) -> list[int]:
    """Rows from the best score to the worst. Equal scores keep their order."""
    neighbor_count = max(1, len(deltas) - byzantine - 2)
    squares = (deltas[:, None] - deltas[None]).square().sum(2)
    return squares.sort(1).values[:, 1:neighbor_count + 1].sum(1).argsort(stable=True).tolist()


def _multi_krum(deltas: Tensor, p: Tensor, byzantine: int, keep: int | None) -> Tensor:
    kept = _krum_order(deltas, byzantine)[:keep or max(1, len(deltas) - byzantine)]
    return _mean(deltas[kept], p[kept])


def _bulyan(deltas: Tensor, p: Tensor, byzantine: int) -> Tensor:
    n = len(deltas)
    f = min(byzantine, max(0, (n - 3) // 4))
    remaining = list(range(n))
    chosen = deltas[sorted(remaining.pop(_krum_order(deltas[remaining], f)[0]) for _ in range(n - 2 * f))]
    nearest = (chosen - _median(chosen, p)).abs().argsort(dim=0, stable=True)[:n - 4 * f]
    return chosen.gather(0, nearest).mean(0)


def _geometric_median(deltas: Tensor, p: Tensor, iterations: int, nu: float) -> Tensor:
    point = _mean(deltas, p)
    for _ in range(iterations):
        point = _mean(deltas, p / (deltas - point).norm(dim=1).clamp(min=nu))
    return point


def _norm_clip(deltas: Tensor, p: Tensor, max_norm: float) -> Tensor:
    return _mean(deltas / torch.clamp(deltas.norm(dim=1, keepdim=True) / max_norm, min=1), p)


_RULES: dict[str, tuple[Callable[..., Tensor], Options]] = {
    "mean": (_mean, {}),
    "median": (_median, {}),
    "trimmed-mean": (_trimmed_mean, {"trim": 0.2}),
    "krum": (partial(_multi_krum, keep=1), {"byzantine": 1}),
    "multi-krum": (_multi_krum, {"byzantine": 1, "keep": None}),
    "bulyan": (_bulyan, {"byzantine": 1}),
    "geometric-median": (_geometric_median, {"iterations": 3, "nu": 1e-6}),
    "norm-clip": (_norm_clip, {"max_norm": 1.0}),
}


def aggregator(section: Options) -> Aggregator:
    given = dict(section)
    name = given.pop("name", "mean")
    if name not in _RULES:
        raise ValueError(f"aggregator.name: one of {', '.join(_RULES)}")
    rule, defaults = _RULES[name]
    return partial(rule, **with_defaults("aggregator", given, defaults))
