"""Several shared models: CFL, FedEM."""

import copy
import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..algorithm import Algorithm, register
from ..config import Options
from ..context import Context
from ..data import Client, Split
from ..functional import descend, mean_loss, outputs, renamed
from ..state import State, add, average, cosine, flatten, only, sub
from .fedavg import FedAvg, client_weights


def split_by_complete_linkage(updates: dict[str, State]) -> list[list[str]]:
    """Two clusters of the keys; the first has the first key."""
    clusters = [[name] for name in updates]
    while len(clusters) > 2:
        kept, merged = max(
            itertools.combinations(clusters, 2),
            key=lambda pair: min(cosine(updates[a], updates[b]) for a, b in itertools.product(*pair)))
        clusters.remove(merged)
        kept += merged
    return clusters


@register("cfl")
class CFL(Algorithm):
    """Sattler, Müller and Samek 2021."""

    defaults = {"eps_1": 0.4, "eps_2": 1.6, "min_cluster_size": 2, "start_clustering_round": 20, "weighting": "uniform"}

    def setup(self) -> None:
        self.models = [self.start]
        self.clusters: dict[str, int] = {}

    def select_cluster(self, client: Client) -> int:
        losses = [float(mean_loss(self.ctx, model, client.train)) for model in self.models]
        return self.clusters.get(client.id, losses.index(min(losses)))

    def round(self, number: int, cohort: list[Client]) -> None:
        options, selected = self.options, {client.id: self.select_cluster(client) for client in cohort}
        shares = dict(zip(selected, client_weights(options["weighting"], cohort), strict=True))
        for cluster in sorted(set(selected.values())):
            model = self.models[cluster]
            updates = {c.id: sub(self.ctx.train(model, c)[0], model) for c in cohort if selected[c.id] == cluster}
            groups = {cluster: list(updates)}
            mean_norm = flatten(average(list(updates.values()), [shares[name] for name in updates])).norm()
            max_norm = max(float(flatten(update).norm()) for update in updates.values())
            may_split = number > options["start_clustering_round"] and len(updates) > options["min_cluster_size"]
            if may_split and mean_norm < options["eps_1"] and max_norm > options["eps_2"]:
                groups = dict(zip([cluster, len(self.models)], split_by_complete_linkage(updates), strict=True))
                self.models.append(model)
                self.clusters = {name: index for name, index in self.clusters.items() if index != cluster}
            for index, names in groups.items():
                self.models[index] = add(model, average([updates[name] for name in names], [shares[name] for name in names]))
                self.clusters |= dict.fromkeys(names, index)

    def shared(self) -> None:
        return None

    def personal(self, client: Client) -> State:
        return self.models[self.select_cluster(client)]

    def report(self) -> dict[str, Any]:
        return {"cluster": {client.id: self.select_cluster(client) for client in self.ctx.clients}}


@register("fedem")
class FedEM(FedAvg):
    """Marfoq et al. 2021, for `train.epochs`."""

    defaults = {**FedAvg.defaults, "n_learners": 3}

    @classmethod
    def extend_model(cls, ctx: Context, options: Options) -> None:
        for index, model in enumerate([copy.deepcopy(ctx.template) for _ in range(1, options["n_learners"])], 1):
            for layer in model.modules():
                if reset := getattr(layer, "reset_parameters", None):
                    reset()
            ctx.template.add_module(f"learner{index}", model)

    def setup(self) -> None:
        count = self.options["n_learners"]
        self.prefixes = ["", *(f"learner{index}." for index in range(1, count))]
        self.uniform = torch.full([count], 1 / count, dtype=self.ctx.dtype)
        self.mixtures: dict[str, Tensor] = {}

    def split_learners(self, state: State) -> list[State]:
        return [only(renamed(state, prefix, ""), "encoder.", "head.") for prefix in self.prefixes]

    def compute_losses(self, learner: State, batch: Split) -> Tensor:
        return F.cross_entropy(outputs(self.ctx, learner, batch.x), batch.y, reduction="none")

    def local_update(self, client: Client) -> State:
        learners, prior = self.split_learners(self.weights), self.mixtures.get(client.id, self.uniform)

        def compute_responsibilities(batch: Split) -> Tensor:
            return (prior.log() - torch.stack([self.compute_losses(learner, batch) for learner in learners], 1)).softmax(1)

        def train_learner(index: int) -> State:
            return descend(
                self.ctx, learners[index], batches,
                lambda w, batch: (compute_responsibilities(batch)[:, index] * self.compute_losses(w, batch)).mean())

        batches = list(self.ctx.batches(client))
        self.mixtures[client.id] = compute_responsibilities(client.train).mean(0)
        return {
            prefix + name: value for index, prefix in enumerate(self.prefixes) for name, value in train_learner(index).items()}

    def personal(self, client: Client) -> State:
        return self.weights | ({"mixture_weights": self.mixtures[client.id]} if client.id in self.mixtures else {})

    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        probabilities = torch.stack([outputs(self.ctx, learner, x).softmax(1) for learner in self.split_learners(state)], 2)
        return (probabilities @ state.get("mixture_weights", self.uniform)).log()
