"""GPFL (Zhang et al. 2023): a conditional valve splits the features into a global route and a personalized one.

The module needs the submodules `encoder` and `head`, which is an nn.Linear.
"""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import starling
from starling import Client, Delta, Server, Weights


class ValveModel(nn.Module):
    """Adds the valve, the class embeddings and the client's condition to a module."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder, self.head = model.encoder, model.head
        width = model.head.in_features

        def create_generator() -> nn.Module:
            return nn.Sequential(OrderedDict(fc=nn.Linear(width, width), relu=nn.ReLU(), norm=nn.LayerNorm(width)))

        self.valve = nn.ModuleDict({"gamma": create_generator(), "beta": create_generator()})
        self.embedding = nn.Embedding(model.head.out_features, width)
        self.condition = nn.Parameter(torch.zeros(width))  # a parameter, so that each client's model has its own

    def apply_valve(self, z: Tensor, condition: Tensor) -> Tensor:
        return torch.relu((1 + self.valve["gamma"](condition)) * z + self.valve["beta"](condition))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.apply_valve(self.encoder(x), self.condition))


def compute_loss(model: ValveModel, x: Tensor, y: Tensor, conditions: Tensor, table: Tensor, scale: float) -> Tensor:
    z = model.encoder(x)
    generic, personal = model.apply_valve(z, conditions[0]), model.apply_valve(z, conditions[1])
    cosines = functional.normalize(generic) @ functional.normalize(model.embedding.weight).T
    distance = (generic - table[y]).norm()
    return functional.cross_entropy(model.head(personal), y) + functional.cross_entropy(cosines, y) + scale * distance


@dataclass
class GPFL(starling.Algorithm):
    distance_weight: float = 0.01
    mu: float = 0.1

    def build_model(self, model: nn.Module) -> nn.Module:
        return ValveModel(model)

    def init_server(self, server: Server) -> dict[str, Any]:
        server.model = server.model.without("head", "condition")
        return {"table": torch.zeros_like(server.model["embedding.weight"]), "round": 0}

    def create_message(self, server: Server, state: Any, client_id: str) -> Any:
        return server.model, state

    def train_client(self, client: Client, state: dict[str, Any], message: Any) -> Delta:
        shared, last = message
        trained = client.with_settings(weight_decay={"valve": self.mu, "embedding": self.mu}).fit(
            client.initial_model | shared | state.get("head", {}),
            compute_loss,
            conditions=compute_conditions(client, state, last),
            table=shared["embedding.weight"],
            scale=self.distance_weight,
        )
        state.update(head=trained.select("head"), table=trained["embedding.weight"], round=client.round)
        return Delta(trained.select(shared) - shared, client.example_count)

    def update_server(self, server: Server, state: Any, aggregate: Delta) -> None:
        state.update(table=server.model["embedding.weight"], round=server.round)
        server.apply_update(aggregate.value)

    def get_personalized_model(self, client: Client, state: dict[str, Any], message: Any) -> Weights:
        shared, last = message
        condition = compute_conditions(client, state, last)[1]
        return client.initial_model | shared | state.get("head", {}) | {"condition": condition}


def compute_conditions(client: Client, state: dict[str, Any], last: dict[str, Any]) -> Tensor:
    """Return the mean embedding, and its mean under the client's labels, from before the last average."""
    table = state["table"] if state.get("round") == last["round"] else last["table"]
    return torch.stack([table.mean(0), client.label_counts @ table / client.example_count])


def build_mlp() -> nn.Module:
    return nn.Sequential(OrderedDict(encoder=nn.Sequential(nn.Linear(60, 32), nn.ReLU()), head=nn.Linear(32, 10)))


if __name__ == "__main__":
    result = starling.run(data={"name": "synthetic", "clients": 10}, model=build_mlp, algorithm=GPFL(), rounds=5)
    print(result.metrics[["round", "personal.accuracy"]])
