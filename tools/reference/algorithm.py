"""The base class of algorithms, and their registry."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from .config import Options, with_defaults
from .context import Context
from .data import Client
from .state import State


class Algorithm:
    """A federated method. Subclass it in a file under `algorithms/` and decorate it with `@register`."""

    defaults: ClassVar[Options] = {}  # every option beside `algorithm.name`

    def __init__(self, ctx: Context, options: Options, start: State) -> None:
        self.ctx = ctx
        self.options = options
        self.start = start  # the initial weights
        self.weights = start  # the server's current weights
        self.scores_shared = True  # False where the global weights are not a whole model
        self.changes: dict[str, State] = {}  # by client, what it did to the weights in the last round
        self.setup()

    @classmethod
    def extend_model(cls, ctx: Context, options: Options) -> None:
        """Adds modules to `ctx.template`, or replaces it, before the initial weights are read."""

    def setup(self) -> None:
        """Creates the algorithm's own server and client state."""

    def round(self, number: int, cohort: list[Client]) -> None:
        """Runs round `number` (from 1) with the clients that report in it, at least one."""
        raise NotImplementedError

    def shared(self) -> State | None:
        """What `model.safetensors` holds; None if the method has no global model."""
        return self.weights

    def personal(self, client: Client) -> State | None:
        """The client's current personalized model; None if the method has none. Changes no state."""
        return None

    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        """Outputs for evaluation. `client` is None when `state` is the global model."""
        return self.ctx.model(state).eval()(x)

    def report(self) -> dict[str, Any]:
        """Metrics for the `algorithm` object of a metrics line."""
        return {}


_registry: dict[str, type[Algorithm]] = {}
_A = TypeVar("_A", bound=type[Algorithm])


def register(name: str) -> Callable[[_A], _A]:
    def add(cls: _A) -> _A:
        if name in _registry:
            raise ValueError(f"algorithm {name!r} is registered twice")
        _registry[name] = cls
        return cls

    return add


def import_all(package: str) -> None:
    """Imports every module of a sub-package, so that each registers itself."""
    parent = importlib.import_module(f"{__package__}.{package}")
    for module in pkgutil.iter_modules(parent.__path__):
        importlib.import_module(f"{parent.__name__}.{module.name}")


def lookup(section: Options) -> tuple[type[Algorithm], Options]:
    """The class an `algorithm` section names, and its options with defaults filled in."""
    import_all("algorithms")
    given = dict(section)
    name = given.pop("name")
    if name not in _registry:
        raise ValueError(f"algorithm.name: the reference has {', '.join(sorted(_registry))}")
    return _registry[name], with_defaults("algorithm", given, _registry[name].defaults)
