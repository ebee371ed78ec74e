"""q-FFL solvers (Li et al. 2020) and Agnostic Federated Learning (Mohri et al. 2019)."""

from typing import Any

from ..algorithm import Algorithm, register
from ..data import Client
from ..state import State, add, average, dot, scale, sub, weighted_sum


class QFair(Algorithm):
    """The server step that the q-FFL solvers share."""

    defaults = {"q": 1.0}

    def probe(self, client: Client) -> tuple[float, State]:
        """The client's loss, and a gradient or a stand-in for one."""
        raise NotImplementedError

    def curvature(self, loss: float, gradient: State) -> float:
        q = self.options["q"]
        return q * loss ** (q - 1) * dot(gradient, gradient) + loss**q / self.ctx.lr

    def round(self, number: int, cohort: list[Client]) -> None:
        probes = [(loss + 1e-10, gradient) for loss, gradient in map(self.probe, cohort)]
        direction = weighted_sum([g for _, g in probes], [loss ** self.options["q"] for loss, _ in probes])
        self.weights = add(self.weights, direction, -1 / sum(self.curvature(*probe) for probe in probes))


@register("qfedavg")
class QFedAvg(QFair):
    def probe(self, client: Client) -> tuple[float, State]:
        trained, _ = self.ctx.train(self.weights, client)
        return self.ctx.loss_at(self.weights, client.train), scale(sub(self.weights, trained), 1 / self.ctx.lr)


@register("qfedsgd")
class QFedSGD(QFair):
    defaults = {**QFair.defaults, "static_step": False}

    def probe(self, client: Client) -> tuple[float, State]:
        self.ctx.train_examples += client.size
        return self.ctx.gradient(self.weights, client.train)

    def curvature(self, loss: float, gradient: State) -> float:
        return 1 / self.ctx.lr if self.options["static_step"] else super().curvature(loss, gradient)


@register("qmaml")
class QMAML(QFair):
    """First-order MAML under the q-FFL step."""

    defaults = {**QFair.defaults, "adapt": True, "query": "train", "finetune_steps": 5}

    def setup(self) -> None:
        if self.options["query"] not in ("train", "test"):
            raise ValueError("algorithm.query: train or test")

    def probe(self, client: Client) -> tuple[float, State]:
        batches = self.ctx.one_pass(client.train)
        support = batches[0]
        query = batches[1 % len(batches)] if self.options["query"] == "train" else self.ctx.one_pass(client.test)[0]
        adapted = self.weights
        if self.options["adapt"]:
            self.ctx.train_examples += len(support)
            adapted = add(adapted, self.ctx.gradient(adapted, support)[1], -self.ctx.lr)
        self.ctx.train_examples += len(query)
        return self.ctx.gradient(adapted, query)

    def personal(self, client: Client) -> State:
        tuned = self.weights
        for batch in self.ctx.batches(client, steps=self.options["finetune_steps"]):
            tuned = add(tuned, self.ctx.gradient(tuned, batch)[1], -self.ctx.lr)
        return tuned


def onto_simplex(point: list[float]) -> list[float]:
    """The nearest vector that is non-negative and sums to 1."""
    descending = sorted(point, reverse=True)
    level = max((sum(descending[:count]) - 1) / count for count in range(1, len(point) + 1))
    return [max(value - level, 0.0) for value in point]


@register("afl")
class AFL(Algorithm):
    defaults = {"lambda_lr": 0.01, "average": True}

    def setup(self) -> None:
        self.mixture = [1 / len(self.ctx.clients)] * len(self.ctx.clients)
        self.mean = self.start

    def round(self, number: int, cohort: list[Client]) -> None:
        clients = self.ctx.clients
        if len(cohort) != len(clients):
            raise ValueError("afl needs every client in every round")
        self.ctx.train_examples += sum(client.size for client in clients)
        losses, gradients = zip(*(self.ctx.gradient(self.weights, client.train) for client in clients), strict=True)
        self.weights = add(self.weights, weighted_sum(gradients, self.mixture), -self.ctx.lr)
        self.mixture = onto_simplex([m + self.options["lambda_lr"] * loss for m, loss in zip(self.mixture, losses, strict=True)])
        self.mean = average([self.mean, self.weights], [number - 1, 1])

    def shared(self) -> State:
        return self.mean if self.options["average"] else self.weights

    def report(self) -> dict[str, Any]:
        return {"lambda": {client.id: share for client, share in zip(self.ctx.clients, self.mixture, strict=True)}}
