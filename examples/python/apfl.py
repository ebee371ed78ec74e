"""APFL (Deng, Kamani and Mahdavi 2020): a client predicts with alpha * v + (1 - alpha) * w, and trains v through that.

It steps through the batches in Python, and equals the built-in `apfl` under plain SGD.
"""

from dataclasses import dataclass
from typing import Any

import starling
from starling import Client, Delta, Weights


@dataclass
class APFL(starling.Algorithm):
    alpha: float = 0.5
    adaptive: bool = False

    def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Delta:
        w, v, alpha = message, state.get("v", client.initial_model), state.get("alpha", self.alpha)
        for batch in client.list_batches():
            difference = v - w
            gradient = batch.compute_gradient(w + alpha * difference)
            w, v = batch.fit(w), v - client.lr * alpha * gradient
            if self.adaptive:
                alpha = min(max(alpha - client.lr * gradient.dot(difference), 0), 1)
        state.update(v=v, alpha=alpha)
        return Delta(w - message, client.example_count)

    def get_personalized_model(self, client: Client, state: dict[str, Any], message: Weights) -> Weights:
        return message + state["alpha"] * (state["v"] - message)


if __name__ == "__main__":
    result = starling.run(data={"name": "synthetic", "clients": 10}, model="linear", algorithm=APFL(), rounds=5)
    print(result.metrics[["round", "shared.accuracy", "personal.accuracy"]])
