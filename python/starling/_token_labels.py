"""The labels of a causal language model in Hugging Face's convention, in which each is its own token and the loss shifts them.

Go's losses and metrics compare an output with the label at its own position, so they get shifted labels.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ._random import fork_generators
from ._trace.calls import Inputs, call_model, copy_module, get_logits, list_inputs, map_leaves

IGNORED_LABEL = -100

_TOLERANCE = 1e-5  # of the relative change of an output


def equals_tokens(labels: np.ndarray, tokens: np.ndarray) -> bool:
    """Return whether each label is ignored or is the token at its position."""
    return labels.shape == tokens.shape and bool(((labels == tokens) | (labels == IGNORED_LABEL)).all())


def is_copy_task(module: nn.Module, x: Inputs, y: Tensor) -> bool:
    """Return whether module is a causal language model, and y would train it to copy the tokens of x."""
    tokens = list_inputs(x)[0]
    if tokens.dtype != torch.int64 or tokens.ndim != 2 or not equals_tokens(y.numpy(), tokens.numpy()):
        return False
    row = int((y != IGNORED_LABEL).sum(1).argmax())
    positions = (y[row] != IGNORED_LABEL).nonzero()[:, 0]
    if len(positions) < 3:
        return False

    # Replacing one token changes a causal model's later outputs, and none of its earlier ones.
    pair, middle = map_leaves(lambda tensor: tensor[[row, row]], x), len(positions) // 2
    list_inputs(pair)[0][1, positions[middle]].sub_(1).abs_()
    with fork_generators(0), torch.no_grad():
        logits = get_logits(call_model(copy_module(module).eval(), pair))
    if logits.ndim != 3 or tokens.shape[1] not in logits.shape[1:]:
        return False
    before, after = (logits if logits.shape[1] == tokens.shape[1] else logits.mT)[:, positions]
    has_changed = (after - before).abs().sum(1) > _TOLERANCE * before.abs().sum(1)
    return bool(has_changed[middle + 1 :].any() and not has_changed[:middle].any())


def shift_labels(labels: np.ndarray) -> None:
    """Move each label, in place, to the position that predicts it."""
    labels[..., :-1] = labels[..., 1:]
    labels[..., -1] = IGNORED_LABEL


class LabelShift(NamedTuple):
    """What a shift has dropped: each example's first label, which is its first token if has_first_labels, and else ignored."""

    has_first_labels: bool

    def adapt_loss(self, loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Return a loss that takes shifted labels, and calls loss with the original ones."""
        return functools.partial(_call_with_original_labels, loss, self.has_first_labels)


def _call_with_original_labels(
    loss: Callable[..., Tensor], has_first_labels: bool, model: nn.Module, x: Inputs, y: Tensor, /, **arguments: Any
) -> Tensor:
    first = list_inputs(x)[0][:, :1] if has_first_labels else torch.full_like(y[:, :1], IGNORED_LABEL)
    return loss(model, x, torch.cat([first, y[:, :-1]], 1), **arguments)
