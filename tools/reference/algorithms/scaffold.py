"""SCAFFOLD (Karimireddy et al. 2020)."""

from ..algorithm import register
from ..data import Client
from ..state import State, add, sub, trainable_of, zeros_like
from .fedavg import FedAvg


@register("scaffold")
class Scaffold(FedAvg):
    defaults = {**FedAvg.defaults, "weighting": "uniform", "control": "difference"}

    def setup(self) -> None:
        if self.options["control"] not in ("difference", "gradient"):
            raise ValueError("algorithm.control: difference or gradient")
        self.control = zeros_like(trainable_of(self.start))
        self.controls = {client.id: self.control for client in self.ctx.clients}

    def round(self, number: int, cohort: list[Client]) -> None:
        before = dict(self.controls)
        super().round(number, cohort)
        for client in cohort:
            self.control = add(self.control, sub(self.controls[client.id], before[client.id]), 1 / len(before))

    def local_update(self, client: Client) -> State:
        correction = sub(self.control, self.controls[client.id])
        trained, steps = self.ctx.train(self.weights, client, adjust=lambda name, w: correction[name])
        if self.options["control"] == "gradient":
            self.controls[client.id] = self.ctx.gradient(self.weights, client.train)[1]
        else:
            without_server = sub(self.controls[client.id], self.control)
            self.controls[client.id] = add(without_server, sub(self.weights, trained), 1 / (steps * self.ctx.lr))
        return trained
