"""GPFL (Zhang et al. 2023), as its authors' code has it and as FLGo has it."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..algorithm import Algorithm, register
from ..config import Options
from ..context import Context
from ..data import Client, Split
from ..models import Model
from ..state import State, average, only, state_of, without
from .fedavg import client_weights


class Valve(nn.Module):
    """Scales and shifts features according to a condition vector."""

    def __init__(self, width: int, sees_features: bool) -> None:
        super().__init__()
        self.sees_features = sees_features
        inputs = 2 * width if sees_features else width
        self.gamma, self.beta = (
            nn.Sequential(OrderedDict(fc=nn.Linear(inputs, width), relu=nn.ReLU(), norm=nn.LayerNorm(width)))
            for _ in range(2)
        )

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        if self.sees_features:
            condition = torch.cat([features, condition.expand_as(features)], 1)
        return F.relu((1 + self.gamma(condition)) * features + self.beta(condition))


def angle_loss(features: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy with cosines to the class embeddings as logits."""
    return F.cross_entropy(F.normalize(features) @ F.normalize(table).T, labels)


@register("gpfl")
class GPFL(Algorithm):
    defaults = {"variant": "official", "lambda": 0.01, "mu": None, "weighting": "examples"}

    @classmethod
    def extend_model(cls, ctx: Context, options: Options) -> None:
        if options["variant"] not in ("official", "flgo") or ctx.loss_name != "cross-entropy":
            raise ValueError("gpfl: variant is official or flgo, and the loss is cross-entropy")
        width = ctx.template.head.in_features
        ctx.template.valve = Valve(width, sees_features=options["variant"] == "flgo")
        ctx.template.embedding = nn.Embedding(ctx.classes, width)

    def setup(self) -> None:
        self.flgo = self.scores_shared = self.options["variant"] == "flgo"
        self.mu: float = (0.01 if self.flgo else 0.1) if self.options["mu"] is None else self.options["mu"]
        self.last = {client.id: self.start for client in self.ctx.clients}  # as its last training left it
        zero = torch.zeros_like(self.start["embedding.weight"][0])
        self.conditions = {client.id: (zero, zero) for client in self.ctx.clients}  # generic, personal

    def round(self, number: int, cohort: list[Client]) -> None:
        tables = {client.id: self.weights["embedding.weight"] for client in self.ctx.clients}
        for client in cohort:
            self.last[client.id] = self._train_flgo(client) if self.flgo else self._train_official(client)
            tables[client.id] = self.last[client.id]["embedding.weight"]
        sent = [without(self.last[client.id], "head.") for client in cohort]
        self.weights = self.weights | average(sent, client_weights(self.options["weighting"], cohort))
        for client in self.ctx.clients:  # from the table each holds before the new average reaches it
            table = tables[client.id]
            self.conditions[client.id] = table.mean(0), table[client.train.y].mean(0)

    def _train_official(self, client: Client) -> State:
        ctx = self.ctx
        model = ctx.model(self.weights | only(self.last[client.id], "head."))
        generic, personal = self.conditions[client.id]
        valve, table = model.get_submodule("valve"), model.get_parameter("embedding.weight")
        received = self.weights["embedding.weight"]
        optimizer = ctx.optimizer([
            {"params": [*model.encoder.parameters(), *model.head.parameters()]},
            {"params": [*valve.parameters(), table], "weight_decay": self.mu},
        ])
        for batch in ctx.batches(client):
            features = model.encoder(batch.x)
            guided = valve(features, generic)
            loss = (
                ctx.criterion(model.head(valve(features, personal)), batch.y)
                + angle_loss(guided, table, batch.y)
                + self.options["lambda"] * (guided - received[batch.y]).norm()
            )
            model.zero_grad()
            loss.backward()
            ctx.clip(model.parameters())
            optimizer.step()
        return state_of(model)

    def _train_flgo(self, client: Client) -> State:
        table = self.weights["embedding.weight"]

        def objective(model: Model, batch: Split) -> Tensor:
            valve = model.get_submodule("valve")
            guided = valve(model.encoder(batch.x), table.mean(0))
            return (
                self.ctx.criterion(model.head(guided), batch.y)
                + angle_loss(guided, table, batch.y)
                + self.options["lambda"] * (guided - table[batch.y]).square().sum(1).mean()
                + self.mu * sum(value.norm() for value in valve.parameters())
            )

        def trainable(name: str) -> bool:
            return name.startswith(("encoder.", "valve."))

        return self.ctx.train(self.weights, client, objective=objective, trainable=trainable)[0]

    def personal(self, client: Client) -> State:
        if self.flgo:
            return self.last[client.id] | {"condition": self.weights["embedding.weight"].mean(0)}
        return self.weights | only(self.last[client.id], "head.") | {"condition": self.conditions[client.id][1]}

    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        model = self.ctx.model(without(state, "condition"))
        condition = state["condition"] if client else state["embedding.weight"].mean(0)
        return model.head(model.get_submodule("valve")(model.encoder(x), condition))
