"""Converts a tokenizer's tensors to the one padded input that a pretrained model reads."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from .._dataset import FederatedDataset, Source, is_client_mapping, list_sources
from .._examples import list_arrays, split_example
from .._random import fork_generators
from .._token_labels import IGNORED_LABEL, equals_tokens

_PADDING = -1  # as in Go's package dataset


def _read_example(example: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the ids, the mask, the labels and the other inputs of an example or a batch."""
    arrays = list_arrays(*split_example(example))
    labels, ids = arrays.pop(""), arrays.pop("input_ids" if "input_ids" in arrays else next(iter(arrays)))
    mask = arrays.pop("attention_mask") if "attention_mask" in arrays else arrays.pop("x1", ids != _PADDING)
    if ids.dtype.kind not in "iu" or ids.ndim == 0 or mask.shape != ids.shape:
        raise ValueError(f"found ids of dtype {ids.dtype} and shape {list(ids.shape)}; expected integers, shaped as their mask")
    return ids.astype(np.int64), mask != 0, labels, arrays


def has_tokens(data: Any) -> bool:
    """Return whether data is a FederatedDataset whose first input is a sequence of integers."""
    if not isinstance(data, FederatedDataset):
        return False
    source = next(source for source in list_sources(data) if source.count)
    with fork_generators(0), source.locate_errors():
        first = next(iter(list_arrays(*split_example(source.examples if source.is_batch else source.examples[0])).values()))
    return first.dtype.kind in "iub" and first.ndim == 1 + source.is_batch


class TokenData:
    """What one pass over a FederatedDataset of tokens has found.

    Attributes:
        obstacle: Why a pretrained model cannot read the data, or None.
        has_positions: Whether there is a label for each token.
        is_unshifted: Whether each label is its own token, as transformers' language models take them.
    """

    def __init__(self, data: FederatedDataset) -> None:
        self.obstacle: str | None = None
        self.has_positions = self.is_unshifted = True
        self._data, self._width = data, 0
        with fork_generators(0):
            for source in list_sources(data):
                for index in [None] if source.is_batch and source.count else range(source.count):
                    with source.locate_errors(index):
                        self._scan(source.examples if index is None else source.examples[index])

    def _scan(self, example: Any) -> None:
        ids, mask, labels, others = _read_example(example)
        self._width = max(self._width, ids.shape[-1])
        self.has_positions &= labels.shape == ids.shape and labels.dtype.kind in "iu"
        self.is_unshifted &= self.has_positions and equals_tokens(labels, ids)
        if unknown := [name for name, array in others.items() if name != "token_type_ids" or array.any()]:
            self.obstacle = f"the examples have the input {unknown[0]}"
        elif (mask[..., 1:] > mask[..., :-1]).any():
            self.obstacle = "the examples are not padded on the right"
        elif self.has_positions and (labels[~mask] != IGNORED_LABEL).any():
            self.obstacle = f"the labels of padding are not {IGNORED_LABEL}"

    def convert(self) -> FederatedDataset:
        """Return the dataset with the mask folded into the ids, and each label at the token that predicts it."""

        def convert_set(examples: Any) -> Any:
            source = Source("", "", examples)
            return self._convert_example(source.examples) if source.is_batch else _MappedSet(examples, self._convert_example)

        splits: dict[str, Any] = {}
        for split in ("train", "validation", "test", "central"):
            if (sets := getattr(self._data, split)) is not None:
                is_divided = split != "central" and is_client_mapping(sets)
                splits[split] = {client: convert_set(s) for client, s in sets.items()} if is_divided else convert_set(sets)
        return dataclasses.replace(self._data, **splits)

    def _convert_example(self, example: Any) -> tuple[np.ndarray, np.ndarray]:
        def pad(array: np.ndarray, value: int) -> np.ndarray:
            widths = [(0, 0)] * (array.ndim - 1) + [(0, self._width - array.shape[-1])]
            return np.pad(array.astype(np.int64), widths, constant_values=value)

        ids, mask, labels, _ = _read_example(example)
        if self.has_positions:
            labels = pad(labels[..., int(self.is_unshifted) :], IGNORED_LABEL)
        return pad(np.where(mask, ids, _PADDING), _PADDING), labels


@dataclasses.dataclass
class _MappedSet:
    examples: Any
    convert: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Any:
        return self.convert(self.examples[index])
