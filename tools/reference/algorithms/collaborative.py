"""The server mixes similar clients' weights for each client: FedPAC, FedCAC."""

import itertools
import statistics

import torch
import torch.nn.functional as F
from torch import Tensor

from ..algorithm import Algorithm, register
from ..data import Client, Split
from ..functional import features, label_counts
from ..models import Model
from ..state import State, average, flatten, only
from .fedavg import FedAvg, client_weights


def minimize_on_simplex(matrix: Tensor) -> Tensor:
    """The minimizer of a positive definite quadratic form, by enumerating the supports."""
    size, candidates = len(matrix), []
    for count in range(1, size + 1):
        for support in map(list, itertools.combinations(range(size), count)):
            alpha = matrix.new_zeros(size)
            alpha[support] = torch.linalg.solve(matrix[support][:, support], matrix.new_ones(count))
            if (alpha >= 0).all():
                candidates.append(alpha / alpha.sum())
    return min(candidates, key=lambda alpha: float(alpha @ matrix @ alpha))


@register("fedpac")
class FedPAC(FedAvg):
    """Xu, Tong and Huang 2023."""

    defaults = {**FedAvg.defaults, "lambda": 1.0, "head_epochs": 1, "head_lr": None}

    def setup(self) -> None:
        self.weights, self.scores_shared = only(self.start, "encoder."), False
        self.heads = {client.id: only(self.start, "head.") for client in self.ctx.clients}
        self.prototypes: dict[int, Tensor] = {}

    def sum_by_class(self, state: State, client: Client) -> Tensor:
        return F.one_hot(client.train.y, self.ctx.classes).T.to(self.ctx.dtype) @ features(self.ctx, state, client.train.x)

    def train_client(self, client: Client) -> State:
        def objective(model: Model, batch: Split) -> Tensor:
            z = model.encoder(batch.x)
            targets = torch.stack([self.prototypes.get(int(label), row.detach()) for label, row in zip(batch.y, z, strict=True)])
            return self.ctx.criterion(model.head(z), batch.y) + float(self.options["lambda"]) * F.mse_loss(z, targets)

        state = self.ctx.train(
            self.personal(client), client, trainable=lambda name: name.startswith("head."),
            epochs=self.options["head_epochs"], lr=self.options["head_lr"] or self.ctx.lr)[0]
        return self.ctx.train(state, client, objective=objective, trainable=lambda name: name.startswith("encoder."))[0]

    def round(self, number: int, cohort: list[Client]) -> None:
        moments = torch.stack([self.sum_by_class(self.weights, client).flatten() / client.size for client in cohort])
        variances = torch.stack([
            (features(self.ctx, self.weights, client.train.x).square().sum(1).mean() - h @ h) / client.size
            for client, h in zip(cohort, moments, strict=True)])
        trained = [self.train_client(client) for client in cohort]
        self.weights = self.server_update(cohort, [only(state, "encoder.") for state in trained])

        sums = torch.stack([self.sum_by_class(state, client) for state, client in zip(trained, cohort, strict=True)]).sum(0)
        counts = torch.stack([label_counts(self.ctx, client) for client in cohort]).sum(0)
        self.prototypes |= {label: sums[label] / count for label, count in enumerate(counts) if count}
        for client, h in zip(cohort, moments, strict=True):
            alpha = minimize_on_simplex(variances.diag() + (h - moments) @ (h - moments).T)
            self.heads[client.id] = average([only(state, "head.") for state in trained], (alpha * (alpha > 1e-3)).tolist())

    def shared(self) -> State:
        return self.start | self.weights

    def personal(self, client: Client) -> State:
        return self.weights | self.heads[client.id]


@register("fedcac")
class FedCAC(Algorithm):
    """Wu et al. 2023."""

    defaults = {"tau": 0.5, "beta": 100, "weighting": "examples"}

    def setup(self) -> None:
        self.customized: dict[str, State] = {}
        self.masks: dict[str, State] = {}

    def find_critical(self, before: Tensor, after: Tensor) -> Tensor:
        sensitivities = ((after - before) * after).abs()
        count = int(self.options["tau"] * after.numel())
        threshold = sensitivities.flatten().topk(count).values[-1] if count else torch.inf
        return sensitivities >= (threshold if threshold > 1e-10 else 1e-20)

    def round(self, number: int, cohort: list[Client]) -> None:
        trained = {}
        for client in cohort:
            start = self.personal(client)
            trained[client.id] = self.ctx.train(start, client)[0]
            self.masks[client.id] = {name: self.find_critical(start[name], value) for name, value in trained[client.id].items()}
        self.weights = average(list(trained.values()), client_weights(self.options["weighting"], cohort))

        masks = {name: flatten(self.masks[name]) for name in trained}
        overlaps = {
            (a, b): 1 - int((masks[a] ^ masks[b]).sum()) / (2 * int(masks[a].sum()))
            for a, b in itertools.permutations(trained, 2)}
        threshold = torch.inf
        if overlaps and number <= self.options["beta"]:
            largest = max(overlaps.values())
            threshold = largest - (1 - number / self.options["beta"]) * (largest - statistics.mean(overlaps.values()))
        for a in trained:
            self.customized[a] = average([state for b, state in trained.items() if a == b or overlaps[a, b] >= threshold])

    def personal(self, client: Client) -> State:
        if client.id not in self.masks:
            return self.weights
        customized = self.customized[client.id]
        return {name: customized[name].where(mask, self.weights[name]) for name, mask in self.masks[client.id].items()}
