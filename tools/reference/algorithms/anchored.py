"""Personalized models regularized toward the global model: Ditto, pFedMe, Per-FedAvg."""

import itertools
import math

from ..algorithm import register
from ..data import Client, Split
from ..functional import Stepper
from ..state import State, add, sub
from .fedavg import FedAvg


@register("ditto")
class Ditto(FedAvg):
    """Li et al. 2021."""

    defaults = {**FedAvg.defaults, "lambda": 0.1, "personal_epochs": 1}

    def setup(self) -> None:
        self.own = {client.id: self.start for client in self.ctx.clients}

    def local_update(self, client: Client) -> State:
        self.own[client.id], _ = self.ctx.train(
            self.own[client.id], client, epochs=self.options["personal_epochs"],
            adjust=lambda name, v: self.options["lambda"] * (v - self.weights[name]))
        return super().local_update(client)

    def personal(self, client: Client) -> State:
        return self.own[client.id]


@register("pfedme")
class PFedMe(FedAvg):
    """Dinh, Tran and Nguyen 2020. The paper's beta is `server_lr`."""

    defaults = {**FedAvg.defaults, "lambda": 15.0, "inner_steps": 5, "personal_lr": 0.01}

    def setup(self) -> None:
        self.own: dict[str, State] = {}

    def local_update(self, client: Client) -> State:
        pull, local = self.options["lambda"], self.weights
        theta = Stepper(self.ctx, local, lr=self.options["personal_lr"])
        for batch in self.ctx.batches(client):
            for _ in range(self.options["inner_steps"]):
                theta.step(add(self.ctx.gradient(theta.weights, batch)[1], sub(theta.weights, local), pull))
            local = add(local, sub(theta.weights, local), self.ctx.lr * pull)
        self.own[client.id] = theta.weights
        return local

    def personal(self, client: Client) -> State:
        return self.own.get(client.id, self.weights)


@register("per-fedavg")
class PerFedAvg(FedAvg):
    """Fallah, Mokhtari and Ozdaglar 2020. The paper's beta is `train.optimizer.lr`."""

    defaults = {**FedAvg.defaults, "alpha": 0.01, "variant": "first-order", "delta": 0.001}

    def setup(self) -> None:
        groups = {"first-order": 2, "hessian-free": 3}
        if self.options["variant"] not in groups:
            raise ValueError(f"algorithm.variant: one of {', '.join(groups)}")
        self.group = groups[self.options["variant"]]

    def adapted(self, state: State, batch: Split) -> State:
        return add(state, self.ctx.gradient(state, batch)[1], -self.options["alpha"])

    def local_update(self, client: Client) -> State:
        train, delta = self.ctx.experiment.train, self.options["delta"]
        budget = train["steps"] or train["epochs"] * len(self.ctx.one_pass(client.train))
        batches = self.ctx.batches(client, steps=self.group * math.ceil(budget / self.group))
        stepper = Stepper(self.ctx, self.weights)
        while group := list(itertools.islice(batches, self.group)):
            w = stepper.weights
            g = self.ctx.gradient(self.adapted(w, group[0]), group[1])[1]
            if self.group == 3:
                ahead, behind = (self.ctx.gradient(add(w, g, side), group[2])[1] for side in (delta, -delta))
                g = add(g, sub(ahead, behind), -self.options["alpha"] / (2 * delta))
            stepper.step(g)
        return stepper.weights

    def personal(self, client: Client) -> State:
        return self.adapted(self.weights, self.ctx.one_pass(client.train)[0])
