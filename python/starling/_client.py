"""A client, as an algorithm sees it."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ._examples import Layout
from ._scope import Scope
from ._tensors import decode_floats, encode_floats
from ._torch import pickle_loss
from ._trace import WeightsArgument
from ._trace.calls import Inputs, map_leaves
from ._trace.subject import Placeholder
from ._weights import Weights, list_handles, wrap_handle

Loss = Callable[..., Tensor]


class FitStats(NamedTuple):
    """A summary of one call of `Client.fit`."""

    steps: int
    examples: int  # once for each batch that an example was in
    loss: float  # the mean over those examples


class Participant:
    """What a client and the server have in common.

    Attributes:
        round: The number of the round, from 1. During evaluation, it is that of the last completed round.
        lr: The learning rate of local training in this round.
    """

    def __init__(self, scope: Scope, call: dict[str, Any]) -> None:
        self.round: int = call["round"]
        self.lr = float(call["lr"])
        self._scope = scope
        self._seed: int = call["seed"]
        self._shared: dict[str, torch.Generator] = {}  # with the variants of a client

    @property
    def generator(self) -> torch.Generator:
        """A generator that depends only on the run's seed, the round and this participant."""
        if "generator" not in self._shared:
            self._shared["generator"] = torch.Generator().manual_seed(self._seed >> 32)  # the global one has the low bits
        return self._shared["generator"]

    @property
    def initial_model(self) -> Weights:
        """The model's initial weights."""
        return wrap_handle(self._scope, self._scope.enqueue("initial_model"))

    @functools.cached_property
    def class_count(self) -> int:
        """The number of classes, or 0 if the labels are not classes."""
        return self._scope.query("class_count").body

    def log(self, name: str, value: float) -> None:
        """Add a value to the round's metric `logs.<name>`, which is the mean of all such values."""
        self._scope.enqueue("log", names=[str(name)], number=repr(float(value)))


class Client(Participant):
    """One client, for one call of an algorithm's method. It has no access to the server.

    Attributes:
        id: The client's id in the data.
        example_count: The number of its training examples, or for one of `list_batches` the batch's size.
    """

    def __init__(self, scope: Scope, call: dict[str, Any]) -> None:
        super().__init__(scope, call)
        self.id: str = call["client_id"]
        self.example_count: int = call["example_count"]
        self._settings: dict[str, Any] = {}
        self._settings_weights: dict[str, Weights] = {}

    def fit(self, weights: Weights, loss: Loss | None = None, **arguments: Any) -> Weights:
        """Return the result of training weights, as the train section says, with a new optimizer.

        Args:
            weights: The whole model.
            loss: A function `(model, x, y, **arguments)` that returns a batch's mean loss, in place of train["loss"].
                It is traced once, and the engine then runs it without calling Python. The torch backend pickles it.
            **arguments: For loss. Weights arrive as a frozen module in evaluation mode. Numbers and tensors may
                change from call to call without a new trace.
        """
        return self._enqueue_with_loss("fit", weights, loss, arguments)

    @property
    def last_fit(self) -> FitStats:
        """A summary of the latest `fit`."""
        steps, examples, loss = self._scope.query("last_fit").body
        return FitStats(steps, examples, float(loss))

    def with_settings(
        self,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        lr: float | None = None,
        weight_decay: Mapping[str, float] | None = None,
        trained: Weights | None = None,
        gradient_offset: Weights | None = None,
        proximal: tuple[float, Weights] | None = None,
        split: Literal["train", "validation", "test"] | None = None,
    ) -> "Client":
        """Return the same client with other settings.

        Args:
            epochs: The passes over the examples that `fit` takes.
            steps: The batches that it takes, in place of epochs.
            lr: The optimizer's learning rate.
            weight_decay: The optimizer's weight decay for some layers, by name.
            trained: Train only the tensors with these names, such as `weights.head`.
            gradient_offset: Add this to every gradient, as SCAFFOLD does.
            proximal: `(mu, anchor)`, which adds mu / 2 * |w - anchor|^2 to the loss, as FedProx does.
            split: The examples that all methods use.
        """
        if epochs is not None and steps is not None:
            raise ValueError("epochs and steps are both given; give one of them")
        if split not in (None, "train", "validation", "test"):
            raise ValueError(f"split is {split!r}; expected train, validation or test")
        settings: dict[str, Any] = {"split": split} if split else {}
        for name, count in (("epochs", epochs), ("steps", steps)):
            if count is not None:
                if operator.index(count) < 1:
                    raise ValueError(f"{name} is {count}; expected at least 1")
                settings |= {"epochs": 0, "steps": 0, name: operator.index(count)}
        if lr is not None:
            settings["lr"] = _check_rate("lr", lr)
        if weight_decay is not None:
            settings["weight_decay"] = {name: _check_rate("weight_decay", rate) for name, rate in weight_decay.items()}
        if proximal is not None:
            settings["mu"] = _check_rate("the proximal mu", proximal[0])
        weights = {"trained": trained, "gradient_offset": gradient_offset, "anchor": proximal and proximal[1]}
        variant = self._create_variant(settings)
        variant._settings_weights = self._settings_weights | {key: w for key, w in weights.items() if w is not None}
        return variant

    def list_batches(self) -> list["Client"]:
        """Return the batches that `fit` would take, for a loop in Python.

        Each is this client restricted to the batch: its `fit` takes one step, and its other methods read the batch.
        """
        first_index, sizes = self._query("list_batches").body
        batches = [self._create_variant({"batch": first_index + i, "epochs": 0, "steps": 0}) for i in range(len(sizes))]
        for batch, size in zip(batches, sizes, strict=True):
            batch.example_count = size
        return batches

    def compute_gradient(self, weights: Weights, loss: Loss | None = None, **arguments: Any) -> Weights:
        """Return the gradient of the mean loss on all examples, which is zero for buffers. See `fit` for loss."""
        return self._enqueue_with_loss("compute_gradient", weights, loss, arguments)

    def compute_loss(self, weights: Weights) -> float:
        """Return the mean of train["loss"] on all examples, in evaluation mode."""
        return float(self._query("compute_loss", weights).body)

    def compute_outputs(self, weights: Weights) -> Tensor:
        """Return the model's outputs for all examples, in evaluation mode."""
        response = self._query("compute_outputs", weights)
        return decode_floats(response.blobs[0], response.body["shape"])

    def compute_features(self, weights: Weights) -> Tensor:
        """Return the input of the model's head for all examples, in evaluation mode."""
        response = self._query("compute_features", weights)
        return decode_floats(response.blobs[0], response.body["shape"])

    def read_examples(self, limit: int | None = None) -> tuple[Inputs, Tensor]:
        """Return a copy of the x and y of all examples, or of the first limit."""
        return self._query_examples("read_examples", limit or 0)

    def _query_examples(self, name: str, count: int) -> tuple[Inputs, Tensor]:
        response = self._query(name, number=str(count))
        layout = self._scope.model.layout or Layout.from_schema(response.body)
        return layout.decode_blobs(response.body, response.blobs)

    @functools.cached_property
    def label_counts(self) -> Tensor:
        """The number of the client's training examples in each class, as float32."""
        return torch.tensor(self._scope.query("label_counts").body, dtype=torch.float32)

    def _create_variant(self, settings: dict[str, Any]) -> "Client":
        variant = copy.copy(self)
        variant._settings = self._settings | settings
        variant.lr = variant._settings.get("lr", self.lr)
        return variant

    def _encode_settings(self) -> dict[str, Any]:
        handles = list_handles(list(self._settings_weights.values()))
        return self._settings | dict(zip(self._settings_weights, handles, strict=True))

    def _query(self, name: str, *all_weights: Weights, **fields: Any) -> Any:
        return self._scope.query(name, list_handles(all_weights), client=self._encode_settings(), **fields)

    def _enqueue_with_loss(self, name: str, weights: Weights, loss: Loss | None, arguments: dict[str, Any]) -> Weights:
        scope, inputs = self._scope, [weights]
        fields: dict[str, Any] = {"client": self._encode_settings()} if self._settings or self._settings_weights else {}
        if loss is not None and scope.model.label_shift:
            loss = scope.model.label_shift.adapt_loss(loss)
        if loss is not None and scope.model.uses_torch:

            def replace_weights(leaf: Any) -> Any:
                if not isinstance(leaf, Weights):
                    return leaf
                inputs.append(leaf)
                return Placeholder(len(inputs) - 2, is_module=True)

            fields |= {"loss": 0, "blobs": [scope.add_blob(pickle_loss(loss, map_leaves(replace_weights, arguments)))]}
        elif loss is not None:
            wrapped = map_leaves(lambda leaf: WeightsArgument(leaf) if isinstance(leaf, Weights) else leaf, arguments)
            bound = scope.model.bind_loss(scope, loss, wrapped, functools.partial(self._query_examples, "read_sample"))
            inputs += bound.weights
            fields |= {"loss": bound.id, "blobs": [scope.add_blob(encode_floats(tensor)) for tensor in bound.tensors]}
        elif arguments:
            raise TypeError(f"{name} got {list(arguments)}, which only a loss reads; for settings use with_settings")
        return wrap_handle(scope, scope.enqueue(name, list_handles(inputs), **fields))


def _check_rate(name: str, rate: float) -> float:
    if not 0 <= rate < math.inf:
        raise ValueError(f"{name} is {rate}; expected a finite number that is not negative")
    return float(rate)
