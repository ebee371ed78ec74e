"""Clients exchange a vector per class and no weights: FedProto, FedDistill."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..algorithm import register
from ..data import Client, Split
from ..functional import features, label_counts
from ..models import Model
from ..state import State
from .fedavg import Local

Seen = list[tuple[Tensor, Tensor]]  # labels and vectors, batch by batch


def _class_means(seen: Seen, classes: int) -> tuple[Tensor, Tensor]:
    """The mean vector of each class, zero if it never occurred, and 1 or 0 for whether it did."""
    labels, vectors = (torch.cat(part) for part in zip(*seen, strict=True))
    members = F.one_hot(labels, classes).to(vectors.dtype).T
    counts = members.sum(1)
    return members @ vectors / counts.clamp(min=1)[:, None], counts.sign()


@register("fedproto")
class FedProto(Local):
    """Tan et al. 2022."""

    defaults = {"lambda": 1.0, "weighting": "uniform"}

    def setup(self) -> None:
        if self.options["weighting"] not in ("uniform", "examples"):
            raise ValueError("algorithm.weighting: one of uniform, examples")
        super().setup()
        self.prototypes = torch.zeros_like(self.start["head.weight"])
        self.known = torch.zeros_like(self.start["head.bias"])

    def round(self, number: int, cohort: list[Client]) -> None:
        means, weights = (torch.stack(part) for part in zip(*map(self.local_update, cohort), strict=True))
        total = weights.sum(0)
        fresh = (weights[:, :, None] * means).sum(0) / total.clamp(min=1)[:, None]
        self.prototypes = torch.where(total[:, None] > 0, fresh, self.prototypes)
        self.known = torch.maximum(self.known, total.sign())

    def local_update(self, client: Client) -> tuple[Tensor, Tensor]:
        seen: Seen = []

        def objective(model: Model, batch: Split) -> Tensor:
            z = model.encoder(batch.x)
            seen.append((batch.y, z.detach()))
            distance = self.known[batch.y] * (z - self.prototypes[batch.y]).square().mean(1)
            return F.cross_entropy(model.head(z), batch.y) + self.options["lambda"] * distance.mean()

        self.own[client.id], _ = self.ctx.train(self.own[client.id], client, objective=objective)
        means, present = _class_means(seen, self.ctx.classes)
        return means, present * (label_counts(self.ctx, client) if self.options["weighting"] == "examples" else 1)

    def personal(self, client: Client) -> State:
        return self.own[client.id] | {"prototypes": self.prototypes, "prototypes_known": self.known}

    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        distance = (features(self.ctx, state, x)[:, None] - state["prototypes"]).square().mean(2)
        return -torch.where(state["prototypes_known"] > 0, distance, 1e4)


@register("feddistill")
class FedDistill(Local):
    """Jeong et al. 2018."""

    defaults = {"gamma": 1.0}

    def setup(self) -> None:
        super().setup()
        self.reports: dict[str, tuple[Tensor, Tensor]] = {}  # of the previous round

    def round(self, number: int, cohort: list[Client]) -> None:
        self.reports = {client.id: self.local_update(client) for client in cohort}

    def local_update(self, client: Client) -> tuple[Tensor, Tensor]:
        teacher = torch.zeros(self.ctx.classes, self.ctx.classes, dtype=self.ctx.dtype)
        if others := [report for name, report in self.reports.items() if name != client.id]:
            total, voters = (sum(part) for part in zip(*others, strict=True))
            teacher = total / voters.clamp(min=1)[:, None]
        seen: Seen = []

        def objective(model: Model, batch: Split) -> Tensor:
            log_p = F.log_softmax(model(batch.x), 1)
            seen.append((batch.y, log_p.detach().exp()))
            return F.nll_loss(log_p, batch.y) - self.options["gamma"] * (teacher[batch.y] * log_p).sum(1).mean()

        self.own[client.id], _ = self.ctx.train(self.own[client.id], client, objective=objective)
        return _class_means(seen, self.ctx.classes)
