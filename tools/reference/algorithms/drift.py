"""One global model, corrected for client drift: FedNova, FedDyn, MOON, FedLC, FedNTD."""

import statistics

import torch
import torch.nn.functional as F
from torch import Tensor

from ..algorithm import Algorithm, register
from ..data import Client, Split
from ..functional import features, label_counts, outputs
from ..models import Model
from ..state import State, add, average, sub, zeros_like
from .fedavg import FedAvg, client_weights


@register("fednova")
class FedNova(FedAvg):
    """Wang et al. 2020."""

    def setup(self) -> None:
        optimizer = self.ctx.experiment.train["optimizer"]
        if optimizer["name"] != "sgd" or optimizer.get("nesterov") or optimizer.get("dampening"):
            raise ValueError("fednova: train.optimizer must be sgd, without nesterov or dampening")
        self.rho: float = optimizer.get("momentum", 0.0)

    def round(self, number: int, cohort: list[Client]) -> None:
        trained, steps = zip(*(self.ctx.train(self.weights, client) for client in cohort), strict=True)
        work = [sum((1 - self.rho**k) / (1 - self.rho) for k in range(1, count + 1)) for count in steps]
        effective = statistics.fmean(work, client_weights(self.options["weighting"], cohort))
        self.changes = {client.id: sub(state, self.weights) for client, state in zip(cohort, trained, strict=True)}
        rescaled = [add(self.weights, delta, effective / s) for delta, s in zip(self.changes.values(), work, strict=True)]
        self.weights = self.server_update(cohort, rescaled)


@register("feddyn")
class FedDyn(Algorithm):
    """Acar et al. 2021."""

    defaults = {"alpha": 0.01}

    def setup(self) -> None:
        self.h = zeros_like(self.start)
        self.g = {client.id: self.h for client in self.ctx.clients}

    def round(self, number: int, cohort: list[Client]) -> None:
        alpha, self.changes = self.options["alpha"], {}
        for client in cohort:
            self.changes[client.id] = sub(self.local_update(client), self.weights)
            self.g[client.id] = add(self.g[client.id], self.changes[client.id], -alpha)
        delta = average(list(self.changes.values()))
        self.h = add(self.h, delta, -alpha * len(cohort) / len(self.ctx.clients))
        self.weights = add(add(self.weights, delta), self.h, -1 / alpha)

    def local_update(self, client: Client) -> State:
        alpha, g = self.options["alpha"], self.g[client.id]
        return self.ctx.train(self.weights, client, adjust=lambda name, w: alpha * (w - self.weights[name]) - g[name])[0]


@register("moon")
class Moon(FedAvg):
    """Li, He and Song 2021."""

    defaults = {**FedAvg.defaults, "mu": 1.0, "tau": 0.5}

    def setup(self) -> None:
        self.previous = {client.id: self.start for client in self.ctx.clients}

    def local_update(self, client: Client) -> State:
        anchors = self.weights, self.previous[client.id]

        def objective(model: Model, batch: Split) -> Tensor:
            z = model.encoder(batch.x)
            toward, away = (F.cosine_similarity(z, features(self.ctx, anchor, batch.x)) for anchor in anchors)
            contrast = F.softplus((away - toward) / self.options["tau"]).mean()
            return self.ctx.criterion(model.head(z), batch.y) + self.options["mu"] * contrast

        self.previous[client.id], _ = self.ctx.train(self.weights, client, objective=objective)
        return self.previous[client.id]


@register("fedlc")
class FedLC(FedAvg):
    """Zhang et al. 2022."""

    defaults = {**FedAvg.defaults, "tau": 1.0}

    def local_update(self, client: Client) -> State:
        margin = self.options["tau"] * label_counts(self.ctx, client).clamp(min=1e-8) ** -0.25
        return self.ctx.train(
            self.weights, client, objective=lambda model, batch: F.cross_entropy(model(batch.x) - margin, batch.y))[0]


@register("fedntd")
class FedNTD(FedAvg):
    """Lee et al. 2022."""

    defaults = {**FedAvg.defaults, "weighting": "uniform", "beta": 1.0, "tau": 1.0}

    def local_update(self, client: Client) -> State:
        return self.ctx.train(self.weights, client, objective=self.objective)[0]

    def objective(self, model: Model, batch: Split) -> Tensor:
        tau, logits = self.options["tau"], model(batch.x)
        untrue = torch.arange(self.ctx.classes) != batch.y[:, None]
        student, teacher = (
            F.log_softmax(scores[untrue].reshape(len(batch), -1) / tau, 1)
            for scores in (logits, outputs(self.ctx, self.weights, batch.x)))
        divergence = (teacher.exp() * (teacher - student)).sum(1).mean()
        return F.cross_entropy(logits, batch.y) + self.options["beta"] * tau**2 * divergence
