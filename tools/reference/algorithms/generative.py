"""A generator of features on the server: FedGen."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..algorithm import register
from ..data import Client, Split
from ..functional import label_counts, linear
from ..models import Model
from ..state import State
from ..streams import Stream
from .fedavg import FedAvg, client_weights

_DRAW_STREAM = 3  # the index of the client's stream that a traced step draws from


@register("fedgen")
class FedGen(FedAvg):
    """Zhu, Hong and Zhou 2021, with PFLlib's losses."""

    defaults = {
        **FedAvg.defaults,
        "noise_dim": 32, "hidden_dim": 256, "server_epochs": 50, "generator_lr": 0.005, "generator_batch_size": 32,
    }

    def setup(self) -> None:
        stream, hidden = Stream(self.ctx.experiment.seed, "server", 0), self.options["hidden_dim"]
        input_count, feature_count = self.options["noise_dim"] + self.ctx.classes, self.start["head.weight"].shape[1]
        initial = {
            "fc1.weight": stream.draw_initial_weights(input_count**-0.5, hidden, input_count),
            "norm.weight": torch.ones(hidden),
            "norm.bias": torch.zeros(hidden),
            "fc2.weight": stream.draw_initial_weights(hidden**-0.5, feature_count, hidden),
            "fc2.bias": stream.draw_initial_weights(hidden**-0.5, feature_count),
        }
        self.generator = {name: value.to(self.ctx.dtype).requires_grad_() for name, value in initial.items()}
        self.adam = torch.optim.Adam(self.generator.values(), self.options["generator_lr"])
        self.counts = torch.zeros(self.ctx.classes, dtype=torch.float64)

    def sample_inputs(self, stream: Stream) -> tuple[Tensor, Tensor]:
        """Noise, and labels by inverse transform sampling."""
        samples = stream.draw_uniform(self.options["generator_batch_size"], 1 + self.options["noise_dim"])
        counts = self.counts if self.counts.any() else torch.ones_like(self.counts)
        return samples[:, 1:].to(self.ctx.dtype), torch.bucketize(samples[:, 0].contiguous(), counts.cumsum(0) / counts.sum())

    def generate_features(self, stream: Stream) -> tuple[Tensor, Tensor]:
        noise, labels = self.sample_inputs(stream)
        hidden = F.linear(torch.cat([noise, F.one_hot(labels, self.ctx.classes)], 1), self.generator["fc1.weight"])
        hidden = F.batch_norm(hidden, None, None, self.generator["norm.weight"], self.generator["norm.bias"], training=True)
        return linear(self.generator, "fc2", hidden.relu()), labels

    def round(self, number: int, cohort: list[Client]) -> None:
        trained = [self.train_client(number, client) for client in cohort]
        self.weights = self.server_update(cohort, trained)
        for client in cohort:
            self.counts += label_counts(self.ctx, client)
        stream, shares = Stream(self.ctx.experiment.seed, "server", number), client_weights(self.options["weighting"], cohort)
        for _ in range(self.options["server_epochs"]):
            z, labels = self.generate_features(stream)
            logits = torch.stack([share * linear(state, "head", z) for share, state in zip(shares, trained, strict=True)])
            self.adam.zero_grad()
            F.cross_entropy(logits.sum(0) / sum(shares), labels).backward()
            self.adam.step()

    def train_client(self, number: int, client: Client) -> State:
        index = [other.id for other in self.ctx.clients].index(client.id)
        stream = Stream(self.ctx.experiment.seed, "train", number, index, _DRAW_STREAM)

        def objective(model: Model, batch: Split) -> Tensor:
            z, labels = self.generate_features(stream)
            return self.ctx.loss(model, batch) + F.cross_entropy(model.head(z.detach()), labels)

        return self.ctx.train(self.weights, client, objective=objective)[0]
