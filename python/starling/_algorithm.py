"""The base class of algorithms, and the server that they see."""

import abc
import functools
from collections.abc import Mapping
from typing import Any

from torch import nn

from ._client import Client, Participant
from ._replies import Delta
from ._scope import Scope
from ._weights import Weights, list_handles, wrap_handle


class Server(Participant):
    """The coordinator, for one call of an algorithm's method.

    Attributes:
        is_evaluating: Whether `create_message` is called for evaluation, and not for training.
    """

    def __init__(self, scope: Scope, call: dict[str, Any]) -> None:
        super().__init__(scope, call)
        self.is_evaluating: bool = call.get("is_evaluating", False)
        self._model: Weights | None = None

    @property
    def model(self) -> Weights:
        """The global model.

        `init_server` may replace it by the part that is shared, or by `Weights()` if there is none. `update_server`
        may assign new values, which bypasses the server optimizer.
        """
        if self._model is None:
            self._model = wrap_handle(self._scope, self._scope.enqueue("global_model"))
        return self._model

    @model.setter
    def model(self, weights: Weights) -> None:
        self._scope.enqueue("set_global_model", list_handles([weights]))
        self._model = None

    def apply_update(self, delta: Weights) -> None:
        """Add delta, which may cover only some tensors, to the global model through the server optimizer."""
        self._scope.enqueue("apply_update", list_handles([delta]))
        self._model = None

    @functools.cached_property
    def example_counts(self) -> dict[str, int]:
        """The number of training examples of each client that can train, by id."""
        return dict(zip(*self._scope.query("list_clients").body, strict=True))

    @property
    def client_count(self) -> int:
        """The number of clients that can train."""
        return len(self.example_counts)

    @functools.cached_property
    def cohort(self) -> list[str]:
        """The ids of the clients that report in this round."""
        return self._scope.query("list_cohort").body


class Algorithm(abc.ABC):
    """A federated learning method. Subclass it as a dataclass, whose fields are the options.

    All methods but `train_client` have FedAvg's behavior by default. What must outlive a call goes in `state`, never
    in `self` or a global, so that a checkpoint holds it. States and messages hold numbers, strings, None, tensors,
    arrays, Weights, and lists, tuples, dicts and dataclasses of these.

    Python's, NumPy's and PyTorch's global random generators are seeded for each call, from the run's seed.
    """

    def build_model(self, model: nn.Module) -> nn.Module:
        """Return the module to train, given a copy of the run's. Override it to add layers or change `forward`."""
        return model

    def init_server(self, server: Server) -> Any:
        """Return the server's first state. None means an empty dict."""
        return None

    def begin_round(self, server: Server, state: Any) -> Any:
        """Run once `server.cohort` is known. Change state in place, or return the new state."""
        return None

    def create_message(self, server: Server, state: Any, client_id: str) -> Any:
        """Return the message for a client, for training or evaluation. Changes to state are dropped."""
        return server.model

    @abc.abstractmethod
    def train_client(self, client: Client, state: dict[str, Any], message: Any) -> Any:
        """Run a client's part of a round, and return its reply. state is the client's own dict, empty at first.

        Replies are reduced entry by entry: numbers, tensors and Weights are summed, a Delta or a Mean is averaged,
        and an Each is collected.

        It is also called once before round 1 on two examples, and under a clock to measure its work. Those calls
        leave no state.
        """

    def update_server(self, server: Server, state: Any, aggregate: Any) -> Any:
        """End a round, given the reduced replies. Change state in place, or return the new state."""
        if isinstance(aggregate, Delta):
            server.apply_update(aggregate.value)
        elif aggregate is not None:
            raise TypeError(
                f"train_client returned {type(aggregate).__name__}; return a Delta, such as "
                "Delta(trained - message, client.example_count), or override update_server"
            )

    def get_personalized_model(self, client: Client, state: dict[str, Any], message: Any) -> Weights:
        """Return the client's own model, which is evaluated as `personal`. Changes to state are dropped.

        If clients keep a state, one that has never trained has the global model instead, where that is complete.
        """
        return message

    def report_metrics(self, client: Client, state: dict[str, Any], message: Any) -> Mapping[str, float]:
        """Return metrics about a client, which appear as `algorithm.<name>.<client id>`."""
        return {}
