"""FedAvg (McMahan et al. 2017), FedProx (Li et al. 2020), and training alone."""

import math
from collections.abc import Callable

from ..algorithm import Algorithm, register
from ..config import Options
from ..context import Context
from ..data import Client
from ..server import ServerStep
from ..state import State, sub


def client_weights(weighting: str, cohort: list[Client]) -> list[float]:
    """Aggregation weights, not yet normalized."""
    rules: dict[str, Callable[[int], float]] = {"examples": float, "uniform": lambda size: 1.0, "sqrt": math.sqrt}
    if weighting not in rules:
        raise ValueError(f"algorithm.weighting: one of {', '.join(rules)}")
    return [rules[weighting](client.size) for client in cohort]


@register("fedavg")
class FedAvg(Algorithm):
    """Variants override `local_update`, `round` or both."""

    defaults = {"weighting": "examples", "server_lr": 1.0}

    def __init__(self, ctx: Context, options: Options, start: State) -> None:
        self._server_step = ServerStep(ctx.experiment, options["server_lr"])
        super().__init__(ctx, options, start)

    def round(self, number: int, cohort: list[Client]) -> None:
        trained = [self.local_update(client) for client in cohort]
        self.changes = {client.id: sub(state, self.weights) for client, state in zip(cohort, trained, strict=True)}
        self.weights = self.server_update(cohort, trained)

    def local_update(self, client: Client) -> State:
        """The weights the client sends back."""
        return self.ctx.train(self.weights, client)[0]

    def server_update(self, cohort: list[Client], trained: list[State]) -> State:
        """The next global weights."""
        order = sorted(range(len(cohort)), key=lambda k: cohort[k].id)
        shares = client_weights(self.options["weighting"], [cohort[k] for k in order])
        return self._server_step(self.weights, [trained[k] for k in order], shares)


@register("fedprox")
class FedProx(FedAvg):
    defaults = {**FedAvg.defaults, "mu": 0.01}

    def local_update(self, client: Client) -> State:
        mu = self.options["mu"]
        return self.ctx.train(self.weights, client, adjust=lambda name, w: mu * (w - self.weights[name]))[0]


@register("local")
class Local(Algorithm):
    def setup(self) -> None:
        self.own = {client.id: self.start for client in self.ctx.clients}

    def round(self, number: int, cohort: list[Client]) -> None:
        for client in cohort:
            self.own[client.id] = self.ctx.train(self.own[client.id], client)[0]

    def shared(self) -> None:
        return None

    def personal(self, client: Client) -> State:
        return self.own[client.id]
