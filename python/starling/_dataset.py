"""A federation's examples in Python, and their copy in shared memory."""

import bisect
import contextlib
import math
import mmap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from ._connection import Send, logger
from ._examples import Layout, split_example, write_examples
from ._process import Blob, Packet
from ._random import draw_from_generators, fork_generators, seed_generators
from ._token_labels import IGNORED_LABEL, LabelShift, equals_tokens, shift_labels
from ._trace.calls import Inputs

_MAX_EXACT_INTEGER = 1 << 24  # in float32
_REREAD_COUNT = 8
_SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, eq=False, repr=False)
class FederatedDataset:
    """The clients' examples. They are used as they are given, with no scaling.

    A set of examples is `(x, y)` of tensors or NumPy arrays, or a map-style PyTorch `Dataset` of such pairs. For a
    module with several inputs, x is a tuple (positional arguments) or a dict (keyword arguments). A dict that has
    the key "labels" also works, as in Hugging Face's datasets.

    A training `Dataset` with random transforms is read again for every batch, with Python's, NumPy's and PyTorch's
    global generators seeded from the run's seed. Any other is read once.

    Attributes:
        train: A dict from client id to its training set, or with `partition` one set.
        test: Likewise, the test sets. With `partition`, the one set is also the central set.
        validation: Likewise, the validation sets.
        central: The server's test set.
        partition: The `data.partition` section, such as `{"scheme": "dirichlet", "clients": 20, "alpha": 0.1}`.
        test_fraction: The fraction of each client's examples to hold out for testing. The default is 0.2 for a
            partition without a test set, and otherwise none.
        validation_fraction: The fraction to hold out for validation.
        stratify: Whether each split keeps a client's label proportions.
        seed: The seed of the partition and the splits. The default is the run's.
    """

    train: Any
    test: Any = None
    validation: Any = None
    central: Any = None
    _: KW_ONLY
    partition: Mapping[str, Any] | None = None
    test_fraction: float | None = None
    validation_fraction: float | None = None
    stratify: bool | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not any(source.count for source in list_sources(self) if source.split == "train"):
            raise ValueError("train holds no examples")

    def __repr__(self) -> str:
        sources = list_sources(self)
        counts = {split: sum(s.count for s in sources if s.split == split) for split in (*_SPLITS, "central")}
        return f"FederatedDataset({', '.join(f'{count} {split}' for split, count in counts.items() if count)})"


@dataclass
class Source:
    """One split of one client, or the central set."""

    client_id: str
    split: str
    examples: Any
    is_batch: bool = False  # examples holds arrays, and is not a Dataset
    count: int = 0

    def __post_init__(self) -> None:
        if type(self.examples) is TensorDataset:
            self.examples = self.examples.tensors
        examples = self.examples
        if isinstance(examples, DataLoader | IterableDataset | Tensor | np.ndarray | str) or not (
            hasattr(examples, "__len__") and hasattr(examples, "__getitem__")
        ):
            raise ValueError(f"{self}: found {type(examples).__name__}; expected (x, y), or a Dataset with __len__")
        self.is_batch = isinstance(examples, tuple | Mapping) or (
            isinstance(examples, list) and bool(examples) and isinstance(examples[-1], Tensor | np.ndarray)
        )
        with self.locate_errors():
            self.count = len(split_example(examples)[1] if self.is_batch else examples)

    def __str__(self) -> str:
        return f"{self.split}[{self.client_id!r}]" if self.client_id else self.split

    @contextlib.contextmanager
    def locate_errors(self, index: int | None = None) -> Iterator[None]:
        """Prefix a ValueError with the set and the example."""
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self}{'' if index is None else f', example {index}'}: {error}") from None


def list_sources(data: FederatedDataset) -> list[Source]:
    """Return the sets by client and split, in the order that Go gives the clients of files."""
    sources = []
    for split in _SPLITS:
        if (sets := getattr(data, split)) is None:
            continue
        if data.partition is not None and not is_client_mapping(sets):
            sets = {"": sets}
        elif not isinstance(sets, Mapping):
            advice = "give partition to divide one set" if split == "train" else "give the server's test set as central"
            raise ValueError(f"{split}: found {type(sets).__name__}; expected a dict from client id to examples; {advice}")
        elif len({str(client_id) for client_id in sets} - {""}) != len(sets):
            raise ValueError(f"{split}: client ids must be distinct and not empty as strings")
        sources += [Source(str(client_id), split, examples) for client_id, examples in sets.items()]
    sources.sort(key=lambda source: (_parse_number(source.client_id), source.client_id))
    return sources + ([] if data.central is None else [Source("", "central", data.central)])


def is_client_mapping(sets: Any) -> bool:
    return isinstance(sets, Mapping) and not any(isinstance(value, Tensor | np.ndarray) for value in sets.values())


def _parse_number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)) and "_" not in text:
            return number
    return math.inf


def create_section(data: FederatedDataset) -> dict[str, Any]:
    """Return the data section of the experiment."""
    options = {key: getattr(data, key) for key in ("partition", "test_fraction", "validation_fraction", "stratify")}
    if data.test is None and data.partition is None and data.test_fraction is None and data.validation_fraction:
        options["test_fraction"] = 0
    return {"name": "python", "seed": data.seed, **options}


class SharedExamples:
    """The examples of a FederatedDataset, copied once into a file that Go maps. See sharedData in internal/bridge."""

    def __init__(self, data: FederatedDataset, file: IO[bytes]) -> None:
        self._sources = list_sources(data)
        self._has_shifted_labels = False
        self._starts = [0, *np.cumsum([source.count for source in self._sources]).tolist()]
        first = next(source for source in self._sources if source.split == "train" and source.count)
        with fork_generators(0):
            example = first.examples if first.is_batch else first.examples[0]
        with first.locate_errors():
            self.layout = Layout.from_example(*split_example(example), is_batch=first.is_batch)

        row_count, (input_width, label_width) = self._starts[-1], self.layout.widths
        file.truncate(4 * row_count * (input_width + label_width))
        values = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32)
        self._inputs = values[: row_count * input_width].reshape(row_count, input_width)
        self.labels = values[row_count * input_width :].reshape(row_count, label_width)
        with fork_generators():
            random_sources = [s for s, start in zip(self._sources, self._starts, strict=False) if self._copy(s, start)]
        self._is_random = any(source.split == "train" for source in random_sources)
        fixed_names = [str(source) for source in random_sources if source.split != "train"]
        if self._is_random and (data.test_fraction or data.validation_fraction or data.partition and data.test is None):
            fixed_names.append("the held-out part of train")
        if fixed_names:
            logger.warning("%s has random transforms; evaluation uses one fixed draw of them", fixed_names[0])

    def _copy(self, source: Source, start: int) -> bool:
        """Copy the examples to the rows from start, and return whether reading them is random."""
        rows = slice(start, start + source.count)
        views = self.layout.view_fields(self._inputs[rows], self.labels[rows])
        is_random = False
        if source.is_batch and source.count:
            with source.locate_errors():
                write_examples(views, slice(None), source.examples)
        elif source.count:
            seed_generators(seed := zlib.crc32(str(source).encode()))
            for index in range(source.count):
                example = source.examples[index]
                with source.locate_errors(index):
                    write_examples(views, index, example)
            next_draws = draw_from_generators()
            seed_generators(seed)
            # A transform may have a generator of its own, which only a second read reveals.
            reread_rows = range(start, start + min(source.count, _REREAD_COUNT))
            is_random = next_draws != draw_from_generators() or not all(
                np.array_equal(actual, stored[reread_rows], equal_nan=True)
                for actual, stored in zip(self._read_rows(reread_rows), (self._inputs, self.labels), strict=True)
            )
        for field, view in views:
            if field.dtype == torch.int64 and source.count and max(view.max(), -view.min()) >= _MAX_EXACT_INTEGER:
                raise ValueError(f"{source}: {field.name or 'y'} has an integer of magnitude 2**24 or more")
        return is_random

    def _read_rows(self, rows: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return rows of inputs and labels, for which each Dataset is read again."""
        inputs, labels = self._inputs[rows], self.labels[rows]
        views = self.layout.view_fields(inputs, labels)
        for batch_index, row in enumerate(rows):
            source_index = bisect.bisect_right(self._starts, row) - 1
            if not (source := self._sources[source_index]).is_batch:
                index = row - self._starts[source_index]
                example = source.examples[index]
                with source.locate_errors(index):
                    write_examples(views, batch_index, example)
                if self._has_shifted_labels:
                    shift_labels(labels[batch_index])
        return inputs, labels

    def shift_token_labels(self) -> LabelShift | None:
        """Shift the labels by one position if every one is ignored or equals its token. Otherwise return None."""
        if not equals_tokens(self.labels, self._inputs[:, : self.labels.shape[1]]):
            return None
        shift = LabelShift(has_first_labels=bool((self.labels[:, 0] != IGNORED_LABEL).all()))
        shift_labels(self.labels)
        self._has_shifted_labels = True
        return shift

    def handle_read(self, call: Packet, _: Send) -> tuple[None, list[Blob]]:
        """Draw a batch for Go. The call's body is a seed, and its blob the rows."""
        seed_generators(call.body)
        return None, [array.tobytes() for array in self._read_rows(np.frombuffer(call.blobs[0], np.uint32).tolist())]

    def get_sample(self, count: int) -> tuple[Inputs, Tensor]:
        """Return the first training examples."""
        ranges = zip(self._sources, self._starts, strict=False)
        rows = [row for s, start in ranges if s.split == "train" for row in range(start, start + min(s.count, count))]
        return self.layout.decode_rows(self._inputs[rows[:count]], self.labels[rows[:count]])

    def describe(self) -> dict[str, Any]:
        """Return the description that Go reads the file by."""
        return {
            "row_count": self._starts[-1],
            "inputs": [
                {"name": field.name, "shape": field.shape, "is_integer": field.dtype == torch.int64}
                for field in self.layout.inputs
            ],
            "label_shape": self.layout.label.shape,
            "sets": [
                {"client": source.client_id, "split": source.split, "from": start, "to": start + source.count}
                for source, start in zip(self._sources, self._starts, strict=False)
            ],
            "is_random": self._is_random,
        }
