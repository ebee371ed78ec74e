"""Each client chooses what to take from the others: FedALA, FedAMP, FedFomo, APPLE, IFCA."""

import copy
import math
import statistics
from dataclasses import replace

import torch
from torch import Tensor

from ..algorithm import Algorithm, register
from ..config import Options
from ..context import Context
from ..data import Client
from ..functional import Stepper, descend, mean_loss, outputs, renamed
from ..state import State, add, average, dot, only, scale, sub, weighted_sum
from .fedavg import FedAvg, Local, client_weights


def _distance(a: State, b: State) -> float:
    difference = sub(a, b)
    return math.sqrt(dot(difference, difference))


@register("fedala")
class FedALA(FedAvg):
    """Zhang et al. 2023."""

    defaults = {
        **FedAvg.defaults, "eta": 1.0, "layers": 1, "fraction": 0.8, "threshold": 0.1, "window": 10, "max_passes": 100}

    def setup(self) -> None:
        if self.options["fraction"] != 1:
            raise ValueError("algorithm.fraction: the reference needs 1")
        layers = list(dict.fromkeys(name.rpartition(".")[0] + "." for name in self.start))
        self.top = only(self.start, *layers[-self.options["layers"]:])
        self.own: dict[str, State] = {}
        self.gates: dict[str, State | None] = {}

    def blend(self, client: Client) -> tuple[State, State | None]:
        """The weights the client would start from now, and its gates after learning them."""
        if client.id not in self.own:
            return self.weights, None
        own, learnt, window = self.own[client.id], self.gates[client.id], self.options["window"]
        gap = {name: self.weights[name] - own[name] for name in self.top}
        gates = learnt or {name: torch.ones_like(value) for name, value in gap.items()}

        def mixed() -> State:
            return self.weights | {name: own[name] + gates[name] * gap[name] for name in gap}

        history = []
        for _ in range(1 if learnt else self.options["max_passes"]):
            for batch in self.ctx.one_pass(client.train):
                loss, g = self.ctx.gradient(mixed(), batch)
                gates = {name: (gates[name] - self.options["eta"] * g[name] * gap[name]).clamp(0, 1) for name in gap}
            history.append(loss)
            if len(history) > window and statistics.pstdev(history[-window:]) < self.options["threshold"]:
                break
        return mixed(), gates

    def local_update(self, client: Client) -> State:
        start, self.gates[client.id] = self.blend(client)
        self.own[client.id], _ = self.ctx.train(start, client)
        return self.own[client.id]

    def personal(self, client: Client) -> State:
        return self.blend(client)[0]


@register("fedamp")
class FedAMP(Local):
    """Huang et al. 2021."""

    defaults = {"alpha": 1.0, "sigma": 1.0, "lambda": 1.0}

    def setup(self) -> None:
        super().setup()
        self.peers: list[State] = []  # the reports of the previous round

    def round(self, number: int, cohort: list[Client]) -> None:
        alpha, sigma = self.options["alpha"], self.options["sigma"]
        for client in cohort:
            cloud = own = self.own[client.id]
            for peer in self.peers:
                cloud = add(cloud, sub(peer, own), alpha * math.exp(-_distance(own, peer) ** 2 / sigma) / sigma)
            self.own[client.id] = self.train_toward(cloud, client)
        self.peers = [self.own[client.id] for client in cohort]

    def train_toward(self, cloud: State, client: Client) -> State:
        pull = self.options["lambda"] / self.options["alpha"]
        return self.ctx.train(self.own[client.id], client, adjust=lambda name, w: pull * (w - cloud[name]))[0]


@register("fedfomo")
class FedFomo(Local):
    """Zhang et al. 2021."""

    defaults = {"downloads": 5, "validation": 0.2}

    def setup(self) -> None:
        super().setup()
        self.baseline = dict(self.own)
        self.uploads: dict[str, State] = {}
        self.affinity = {i: {j: float(i == j) for j in self.own} for i in self.own}

    def round(self, number: int, cohort: list[Client]) -> None:
        self.uploads |= {client.id: self.local_update(client) for client in cohort}

    def local_update(self, client: Client) -> State:
        cut = client.size - max(1, math.floor(self.options["validation"] * client.size))
        held, baseline, affinity = client.train[cut:], self.baseline[client.id], self.affinity[client.id]
        chosen = sorted(self.uploads, key=lambda j: (-affinity[j], j))[:self.options["downloads"]]
        gains = []
        for j in chosen:
            drop = self.ctx.loss_at(baseline, held) - self.ctx.loss_at(self.uploads[j], held)
            gain = drop / (_distance(self.uploads[j], baseline) + 1e-5)
            affinity[j] += gain
            gains.append(max(gain, 0.0))
        start = average([self.uploads[j] for j in chosen], gains) if any(gains) else self.own[client.id]
        self.baseline[client.id] = start
        self.own[client.id], _ = self.ctx.train(start, replace(client, train=client.train[:cut]))
        return self.own[client.id]


@register("apple")
class Apple(Algorithm):
    """Luo and Wu 2022."""

    defaults = {"dr_lr": 0.001, "mu": 0.1, "decay_rounds": 10}

    def setup(self) -> None:
        clients = self.ctx.clients
        self.cores = [self.start] * len(clients)
        self.p = [[1 / len(clients)] * len(clients) for _ in clients]
        self.p0 = [client.size / sum(other.size for other in clients) for client in clients]

    def round(self, number: int, cohort: list[Client]) -> None:
        progress = min((number - 1) / self.options["decay_rounds"], 1)
        pull = self.options["mu"] * (1 + math.cos(math.pi * progress)) / 2
        self.cores = [
            self.local_update(i, client, pull) if client in cohort else self.cores[i]
            for i, client in enumerate(self.ctx.clients)]

    def local_update(self, i: int, client: Client, pull: float) -> State:
        cores, stepper = list(self.cores), Stepper(self.ctx, self.cores[i])
        for batch in self.ctx.batches(client):
            g = self.ctx.gradient(weighted_sum(cores, self.p[i]), batch)[1]
            stepper.step(scale(g, self.p[i][i]))
            self.p[i] = [
                p - self.options["dr_lr"] * (dot(g, core) + pull * (p - p0))
                for p, p0, core in zip(self.p[i], self.p0, cores, strict=True)]
            cores[i] = stepper.weights
        return cores[i]

    def shared(self) -> None:
        return None

    def personal(self, client: Client) -> State:
        return weighted_sum(self.cores, self.p[self.ctx.clients.index(client)])


@register("ifca")
class IFCA(Algorithm):
    """Ghosh et al. 2020, with model averaging."""

    defaults = {"clusters": 2, "weighting": "examples"}

    @classmethod
    def extend_model(cls, ctx: Context, options: Options) -> None:
        copies = [copy.deepcopy(ctx.template) for _ in range(1, options["clusters"])]
        for k, model in enumerate(copies, 1):
            for layer in model.modules():
                if reset := getattr(layer, "reset_parameters", None):
                    reset()
            ctx.template.add_module(f"cluster{k}", model)

    def setup(self) -> None:
        self.models = [only(self.start, "encoder.", "head.")]
        self.models += [renamed(self.start, f"cluster{k}.", "") for k in range(1, self.options["clusters"])]

    def best(self, client: Client) -> int:
        scores = [float(mean_loss(self.ctx, model, client.train)) for model in self.models]
        return scores.index(min(scores))

    def round(self, number: int, cohort: list[Client]) -> None:
        picks = [self.best(client) for client in cohort]
        for k in set(picks):
            members = [client for client, pick in zip(cohort, picks, strict=True) if pick == k]
            trained = [
                descend(self.ctx, self.models[k], self.ctx.batches(client), lambda w, b: mean_loss(self.ctx, w, b))
                for client in members]
            self.models[k] = average(trained, client_weights(self.options["weighting"], members))

    def shared(self) -> None:
        return None

    def personal(self, client: Client) -> State:
        return self.models[self.best(client)]

    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        return outputs(self.ctx, state, x)
