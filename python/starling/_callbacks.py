"""Handles Go's calls of a Python algorithm and of Python metrics."""

import copy
import dataclasses
import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._algorithm import Algorithm, Server
from ._client import Client
from ._connection import Send
from ._errors import SerializationError
from ._model import ModelContext
from ._process import Blob, Packet
from ._random import seed_generators
from ._replies import decode_aggregate, encode_reply
from ._scope import Scope
from ._source import describe_option, hash_code
from ._tensors import decode_floats
from ._values import decode_value, encode_value
from ._weights import Weights

_OPTIONAL_METHODS = ("begin_round", "create_message", "get_personalized_model", "report_metrics")


def overrides_method(algorithm: Algorithm, name: str) -> bool:
    """Return whether the class of algorithm overrides a method."""
    return getattr(type(algorithm), name) is not getattr(Algorithm, name)


class AlgorithmHandler:
    """Calls the methods of a copy of an algorithm."""

    def __init__(self, algorithm: Algorithm, model: ModelContext) -> None:
        _check_method_names(algorithm)
        self._algorithm = copy.copy(algorithm)
        self._model = model
        self._attributes = self._snapshot_attributes()

    def create_section(self) -> dict[str, Any]:
        """Return the algorithm section of the experiment, by which a resumed run detects a change."""
        return {
            "name": "python",
            "class": type(self._algorithm).__name__,
            "source": hash_code(type(self._algorithm)),
            "methods": [name for name in _OPTIONAL_METHODS if overrides_method(self._algorithm, name)],
            "options": {name: describe_option(value) for name, value in self._get_attributes().items()},
        }

    def __call__(self, call: Packet, send: Send) -> tuple[Any, Sequence[Blob]]:
        seed_generators(call.body["seed"])
        with Scope(send, self._model) as scope:
            # outputs keeps the returned Weights from being released before the queue is taken.
            result, outputs = self._call_method(scope, call.body, call.blobs)
            result["operations"], blobs = scope.take_queue()
            del outputs
        if call.body["method"] == "init_server":
            self._attributes = self._snapshot_attributes()
        elif (attributes := self._snapshot_attributes()) != self._attributes:
            name = next(name for name in self._attributes | attributes if attributes.get(name) != self._attributes.get(name))
            raise SerializationError(
                f"{call.body['method']} changed self.{name}, which no checkpoint holds; keep it in the method's state"
            )
        return result, blobs

    def _call_method(self, scope: Scope, call: dict[str, Any], blobs: Sequence[Blob]) -> tuple[dict[str, Any], Any]:
        """Return the response, and the values that it refers to."""
        algorithm, method, state = self._algorithm, call["method"], decode_value(scope, call["state"], blobs)
        if "message" in call:
            output = getattr(algorithm, method)(Client(scope, call), state, decode_value(scope, call["message"], blobs))
            if method == "train_client":
                return {"state": encode_value(scope, state, "state"), "reply": encode_reply(scope, output)}, (state, output)
            if method == "report_metrics":
                return {"metrics": _encode_metrics(output or {})}, None
            if not isinstance(output, Weights):
                raise TypeError(f"get_personalized_model returned {type(output).__name__}; expected Weights")
            return {"value": encode_value(scope, output, "the model")}, output
        server = Server(scope, call)
        if method == "create_message":
            output = algorithm.create_message(server, state, call["client_id"])
            return {"value": encode_value(scope, output, "message")}, output
        if method == "init_server":
            output = algorithm.init_server(server)
        elif method == "begin_round":
            output = algorithm.begin_round(server, state)
        else:
            output = algorithm.update_server(server, state, decode_aggregate(scope, call.get("aggregate", []), blobs))
        state = state if output is None else output
        return {"state": encode_value(scope, state, "the server's state")}, state

    def _get_attributes(self) -> dict[str, Any]:
        algorithm: Any = self._algorithm
        names = algorithm.__dataclass_fields__ if dataclasses.is_dataclass(algorithm) else ()
        return {name: getattr(algorithm, name) for name in names if hasattr(algorithm, name)} | vars(algorithm)

    def _snapshot_attributes(self) -> dict[str, Any]:
        """Return a value for each attribute that changes if that is assigned, or if a container's entries are."""
        return {name: _snapshot_value(value) for name, value in vars(self._algorithm).items()}


def _snapshot_value(value: Any) -> Any:
    if isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, list | dict | set):
        entries = value.values() if isinstance(value, dict) else value
        return [*map(id, entries)] if len(value) <= 64 else len(value)
    return id(value)


def _check_method_names(algorithm: Algorithm) -> None:
    """Reject a public method whose name is a near miss of one that the class does not override."""
    unused = [name for name in vars(Algorithm) if not name.startswith("_") and not overrides_method(algorithm, name)]
    for name in dir(type(algorithm)):
        is_extra_method = not hasattr(Algorithm, name) and callable(getattr(type(algorithm), name))
        if is_extra_method and not name.startswith("_") and (matches := difflib.get_close_matches(name, unused, 1, 0.88)):
            raise ValueError(f"the method {name} is never called; rename it to {matches[0]}, or prefix it with _")


def _encode_metrics(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {str(name): repr(float(value)) for name, value in metrics.items() if value is not None}


class MetricHandler:
    """Calls the functions in eval["metrics"]."""

    def __init__(self) -> None:
        self._functions: dict[str, Callable[..., Any]] = {}

    def add_metric(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Return the entry of eval.metrics for a function `(outputs, labels)` that returns a number or a dict."""
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__).strip("<>")
        if name in self._functions:
            raise ValueError(f"eval.metrics: two functions are named {name}; give them distinct names")
        self._functions[name] = function
        return {"name": "python", "function": name, "source": hash_code(function)}

    def __call__(self, call: Packet, _: Send) -> tuple[Any, Sequence[Blob]]:
        name, row_count = call.body["function"], call.body["row_count"]
        outputs, labels = (decode_floats(blob, [row_count, -1]) for blob in call.blobs)
        seed_generators(0)
        values = self._functions[name](outputs, labels.squeeze(1).long() if call.body["has_classes"] else labels)
        return _encode_metrics(values if isinstance(values, Mapping) else {name: values}), ()
