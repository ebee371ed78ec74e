"""q-FedAvg (Li, Sanjabi, Beirami and Smith 2020): clients with a high loss count more."""

from dataclasses import dataclass
from typing import Any

import starling
from starling import Client, Delta, Mean, Server, Weights

Reply = tuple[Delta, float, Mean]


@dataclass
class QFedAvg(starling.Algorithm):
    q: float = 1.0

    def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Reply:
        loss = client.compute_loss(message) + 1e-10
        step = client.fit(message) - message
        weight = loss**self.q / client.lr
        curvature = weight * (1 + self.q * step.dot(step) / (loss * client.lr))
        return Delta(step.trainable, weight), curvature, Mean(step.buffers)

    def update_server(self, server: Server, state: Any, aggregate: Reply) -> None:
        step, curvature, statistics = aggregate
        server.apply_update(step.value * (step.weight / curvature) | statistics.value)


if __name__ == "__main__":
    result = starling.run(data={"name": "synthetic", "clients": 10}, model="linear", algorithm=QFedAvg(), rounds=5)
    print(result.metrics[["round", "shared.accuracy", "shared.accuracy_worst10"]])
