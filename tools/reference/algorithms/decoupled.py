"""Part of the model stays on the client: FedPer, LG-FedAvg, FedBN, FedRep, FedBABU, FedRoD, FedCP, FedDBE."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..algorithm import register
from ..config import Options
from ..context import Context
from ..data import Client, Split
from ..functional import descend, features, label_counts, linear, renamed
from ..models import Model
from ..resnet import BatchNorm
from ..state import State, add, average, only, without
from .fedavg import FedAvg


def _in_encoder(name: str) -> bool:
    return name.startswith("encoder.")


@register("fedper")
class FedPer(FedAvg):
    """Arivazhagan et al. 2019. `weights` holds only the tensors that are averaged."""

    private: tuple[str, ...] = ("head.",)

    def setup(self) -> None:
        self.scores_shared = False
        self.weights = without(self.start, *self.private)
        self.own = {client.id: only(self.start, *self.private) for client in self.ctx.clients}

    def local_update(self, client: Client) -> State:
        trained = self.train(self.personal(client), client)
        self.own[client.id] = only(trained, *self.private)
        return without(trained, *self.private)

    def train(self, start: State, client: Client) -> State:
        return self.ctx.train(start, client)[0]

    def shared(self) -> State:
        return self.start | self.weights

    def personal(self, client: Client) -> State:
        return self.weights | self.own[client.id]


@register("lg-fedavg")
class LGFedAvg(FedPer):
    """Liang et al. 2020."""

    private = ("encoder.",)


@register("fedbn")
class FedBN(FedPer):
    """Li et al. 2021. Each batch-norm layer stays on the client: its weight, bias, statistics and counter."""

    def setup(self) -> None:
        self.private = tuple(f"{name}." for name, layer in self.ctx.template.named_modules() if isinstance(layer, BatchNorm))
        if not self.private:
            raise ValueError("fedbn: the model has no batch-norm layer")
        super().setup()


@register("fedrep")
class FedRep(FedPer):
    """Collins et al. 2021."""

    defaults = {**FedAvg.defaults, "head_epochs": 1}

    def train(self, start: State, client: Client) -> State:
        fitted, _ = self.ctx.train(
            start, client, trainable=lambda name: not _in_encoder(name), epochs=self.options["head_epochs"])
        return self.ctx.train(fitted, client, trainable=_in_encoder)[0]


@register("fedbabu")
class FedBABU(FedAvg):
    """Oh, Kim and Yun 2022."""

    defaults = {**FedAvg.defaults, "fine_tune_epochs": 10}

    def local_update(self, client: Client) -> State:
        return self.ctx.train(self.weights, client, trainable=_in_encoder)[0]

    def personal(self, client: Client) -> State:
        return self.ctx.train(self.weights, client, epochs=self.options["fine_tune_epochs"])[0]


@register("fedrod")
class FedRoD(FedAvg):
    """Chen and Chao 2022, with the linear personal head."""

    def setup(self) -> None:
        self.own = {client.id: renamed(self.start, "head.", "own.") for client in self.ctx.clients}

    def local_update(self, client: Client) -> State:
        prior = label_counts(self.ctx, client).log()

        def objective(state: State, batch: Split) -> Tensor:
            z = features(self.ctx, state, batch.x)
            generic = linear(state, "head", z)
            personal = generic.detach() + linear(state, "own", z.detach())
            return F.cross_entropy(generic + prior, batch.y) + F.cross_entropy(personal, batch.y)

        trained = descend(self.ctx, self.weights | self.own[client.id], self.ctx.batches(client), objective)
        self.own[client.id] = only(trained, "own.")
        return without(trained, "own.")

    def personal(self, client: Client) -> State:
        return self.weights | add(renamed(self.own[client.id], "own.", "head."), self.weights)


def _discrepancy(a: Tensor, b: Tensor) -> Tensor:
    """The biased estimate of the squared MMD, under a sum of four Gaussian kernels."""

    def kernel(u: Tensor, v: Tensor) -> Tensor:
        squares = (u[:, None] - v[None]).square().sum(2)
        return torch.stack([torch.exp(-squares / (2 * width)).mean() for width in (10, 15, 20, 50)]).sum()

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


@register("fedcp")
class FedCP(FedPer):
    """Zhang et al. 2023."""

    defaults = {**FedAvg.defaults, "lambda": 1.0}

    @classmethod
    def extend_model(cls, ctx: Context, options: Options) -> None:
        width = ctx.template.head.in_features
        ctx.template.policy = nn.Sequential(OrderedDict(fc=nn.Linear(width, 2 * width), norm=nn.LayerNorm(2 * width)))

    def setup(self) -> None:
        super().setup()
        self.weights |= renamed(self.start, "head.", "shared_head.")

    @staticmethod
    def routed(state: State, z: Tensor, own_head: Tensor) -> Tensor:
        """The outputs when the policy divides each feature between the two heads."""
        scores = linear(state, "policy.fc", z * F.normalize(own_head.sum(0), dim=0))
        scores = F.layer_norm(scores, scores.shape[1:], state["policy.norm.weight"], state["policy.norm.bias"])
        to_own, to_shared = scores.relu().chunk(2, 1)
        share = torch.sigmoid(to_own - to_shared)
        return linear(state, "head", share * z) + linear(state, "shared_head", (1 - share) * z)

    def train(self, start: State, client: Client) -> State:
        frozen = only(start, "shared_head.")

        def objective(state: State, batch: Split) -> Tensor:
            z = features(self.ctx, state, batch.x)
            loss = self.ctx.criterion(self.routed(state | frozen, z, start["head.weight"]), batch.y)
            return loss + self.options["lambda"] * _discrepancy(z, features(self.ctx, start, batch.x))

        trained = descend(self.ctx, without(start, "shared_head."), self.ctx.batches(client), objective)
        return trained | average([frozen, renamed(trained, "head.", "shared_head.")])

    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        return self.routed(state, features(self.ctx, state, x), state["head.weight"])


@register("feddbe")
class FedDBE(FedAvg):
    """Zhang et al. 2023."""

    defaults = {**FedAvg.defaults, "kappa": 50.0, "mu": 1.0}

    def setup(self) -> None:
        self.zero = torch.zeros_like(self.start["head.weight"][0])
        self.offset = {client.id: self.zero for client in self.ctx.clients}
        total = sum(client.size for client in self.ctx.clients)
        self.consensus = sum((self.warm_up(client) * client.size / total for client in self.ctx.clients), self.zero)

    def track(self, running: Tensor, z: Tensor) -> Tensor:
        return torch.lerp(running.detach(), z.mean(0), self.options["mu"])

    def warm_up(self, client: Client) -> Tensor:
        running = self.zero

        def objective(model: Model, batch: Split) -> Tensor:
            nonlocal running
            z = model.encoder(batch.x)
            running = self.track(running, z)
            return self.ctx.criterion(model.head(z), batch.y)

        self.ctx.train(self.start, client, objective=objective)
        return running.detach()

    def local_update(self, client: Client) -> State:
        running = self.zero

        def objective(state: State, batch: Split) -> Tensor:
            nonlocal running
            z = features(self.ctx, state, batch.x)
            running = self.track(running, z)
            loss = self.ctx.criterion(linear(state, "head", z + state["offset"]), batch.y)
            return loss + self.options["kappa"] / 2 * F.mse_loss(running, self.consensus)

        start = self.weights | {"offset": self.offset[client.id]}
        trained = descend(self.ctx, start, self.ctx.batches(client), objective)
        self.offset[client.id] = trained.pop("offset")
        return trained

    def personal(self, client: Client) -> State:
        return self.weights | {"head.bias": linear(self.weights, "head", self.offset[client.id])}
