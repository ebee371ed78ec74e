"""The option train.loss, which may hold a Python function."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from ._token_labels import IGNORED_LABEL

_REGRESSION_LOSSES = ("mse", "l1", "huber", "cox")


class LossOption:
    """Takes the function of `loss=function` or `loss={"name": ..., "function": function}` out of the train section.

    Attributes:
        function: That function, or None.
        labels: The labels of a FederatedDataset, with a row for each example, or None for other data.
    """

    def __init__(self, train: dict[str, Any]) -> None:
        self.function: Callable[..., Tensor] | None = None
        self.labels: np.ndarray | None = None
        self._train = train
        loss = train.get("loss")
        if isinstance(loss, nn.modules.loss._Loss):
            raise ValueError("train.loss: found a criterion; expected a name, or `lambda model, x, y: criterion(model(x), y)`")
        if callable(loss):
            self.function = train.pop("loss")
        elif isinstance(loss, Mapping) and "function" in loss:
            train["loss"] = {key: value for key, value in loss.items() if key != "function"}
            self.function = loss["function"]

    def is_classifier(self, output_count: int) -> bool:
        """Return whether the labels are classes or binary, for a module with output_count outputs for an example."""
        return self._find_name(output_count) not in _REGRESSION_LOSSES

    def complete_section(self, output_count: int) -> None:
        """Name the built-in loss that reads the labels as the function does. It chooses the metrics."""
        if self.function and not self._train.get("loss"):
            self._train["loss"] = self._find_name(output_count)

    def check_flat_labels(self, output_count: int) -> None:
        """Reject the label -100 among the binary labels of flat outputs. Go accepts it, since other outputs have positions."""
        if self.labels is not None and self._find_name(output_count) in ("bce", "hinge") and (self.labels == IGNORED_LABEL).any():
            raise ValueError(
                "data: y holds -100, which train.loss ignores only if the labels have positions; "
                "give y and the module's output the shape [examples, positions, 1], or mask the label in a loss function"
            )

    def _find_name(self, output_count: int) -> Any:
        if (loss := self._train.get("loss")) or not self.function or self.labels is None:
            return loss.get("name") if isinstance(loss, Mapping) else loss
        if output_count != self.labels.shape[1]:
            return "cross-entropy"
        return "bce" if np.isin(self.labels, (0, 1)).all() else "mse"
