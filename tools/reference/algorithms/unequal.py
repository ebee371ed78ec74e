"""Methods for clients with different models: HeteroFL, FedGH, FML, FedTGP."""

import math
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..algorithm import Algorithm, register
from ..config import Options
from ..context import Context
from ..data import Client, Split
from ..functional import features
from ..models import Model, build_model
from ..state import State, average, only, state_of, without
from .classwise import FedProto
from .fedavg import Local


def _get_block(shape: torch.Size) -> tuple[slice, ...]:
    return tuple(slice(length) for length in shape)


def _get_width(ctx: Context, client: Client) -> float:
    return next((m["width"] for m in ctx.experiment.models.values() if client.id in m["clients"]), 1)


def _build_sub_model(ctx: Context, client: Client, state: State) -> Model:
    """The client's network, holding the leading blocks of `state`."""
    section, width = dict(ctx.experiment.model), _get_width(ctx, client)
    for key in section.keys() & {"hidden", "channels"}:
        section[key] = (torch.tensor(section[key], dtype=torch.float64) * width).ceil().long().tolist()
    model = build_model(section, client.train.x.shape[1:], ctx.classes).to(ctx.dtype)
    model.load_state_dict({name: state[name][_get_block(value.shape)] for name, value in model.state_dict().items()})
    return model


def _get_weight(options: Options, client: Client) -> float:
    return {"uniform": 1, "examples": len(client.train), "sqrt": math.sqrt(len(client.train))}[options["weighting"]]


def _take_step(ctx: Context, model: nn.Module, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    ctx.clip(model.parameters())
    optimizer.step()


class _SubModels(Algorithm):
    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        return (self.ctx.model(state) if client is None else _build_sub_model(self.ctx, client, state)).eval()(x)


@register("heterofl")
class HeteroFL(_SubModels):
    """Diao, Ding and Tarokh 2021."""

    defaults = {"scaler": True, "weighting": "uniform"}

    def list_scales(self, model: Model) -> list[tuple[nn.Module, float]]:
        layers = [(name, m) for name, m in model.named_modules() if isinstance(m, (nn.Linear, nn.Conv2d))]
        return [(m, len(self.weights[f"{name}.weight"]) / len(m.weight)) for name, m in layers if self.options["scaler"]]

    def round(self, number: int, cohort: list[Client]) -> None:
        sums, counts = ({name: torch.zeros_like(value) for name, value in self.weights.items()} for _ in range(2))
        for client in cohort:
            model = _build_sub_model(self.ctx, client, self.weights)
            for layer, scale in self.list_scales(model):
                layer.register_forward_hook(lambda _, inputs, output, scale=scale: output * scale)
            optimizer = self.ctx.optimizer(model.parameters())
            for batch in self.ctx.batches(client):
                _take_step(self.ctx, model, optimizer, self.ctx.loss(model, batch))
            for name, value in state_of(model).items():
                sums[name][_get_block(value.shape)] += _get_weight(self.options, client) * value
                counts[name][_get_block(value.shape)] += _get_weight(self.options, client)
        self.weights = {name: torch.where(counts[name] > 0, sums[name] / counts[name], old) for name, old in self.weights.items()}

    def personal(self, client: Client) -> State:
        model = _build_sub_model(self.ctx, client, self.weights)
        for layer, scale in self.list_scales(model):
            for parameter in layer.parameters():
                parameter.data *= scale
        return state_of(model)


@register("fml")
class FML(_SubModels):
    """Shen et al. 2020."""

    defaults = {"alpha": 0.5, "beta": 0.5, "weighting": "examples"}

    def setup(self) -> None:
        self.own = {client.id: state_of(_build_sub_model(self.ctx, client, self.start)) for client in self.ctx.clients}

    def round(self, number: int, cohort: list[Client]) -> None:
        self.weights = average([self.train_client(c) for c in cohort], [_get_weight(self.options, c) for c in cohort])

    def train_client(self, client: Client) -> State:
        models = _build_sub_model(self.ctx, client, self.own[client.id]), self.ctx.model(self.weights)
        optimizers = [self.ctx.optimizer(model.parameters()) for model in models]
        for batch in self.ctx.batches(client):
            logits = [model(batch.x) for model in models]
            for index, weight in enumerate((self.options["alpha"], self.options["beta"])):
                divergence = F.kl_div(logits[index].log_softmax(1), logits[1 - index].detach().softmax(1), reduction="batchmean")
                loss = weight * F.cross_entropy(logits[index], batch.y) + (1 - weight) * divergence
                _take_step(self.ctx, models[index], optimizers[index], loss)
        self.own[client.id] = state_of(models[0])
        return state_of(models[1])

    def personal(self, client: Client) -> State:
        return self.own[client.id]


def _measure_class_features(ctx: Context, states: dict[str, State], cohort: list[Client]) -> Split:
    """Each client's mean features of each of its classes, by client and then by class."""
    means, labels = [], []
    for client in cohort:
        z = features(ctx, states[client.id], client.train.x).detach()
        for label in client.train.y.unique():
            means.append(z[client.train.y == label].mean(0))
            labels.append(label)
    return Split(torch.stack(means), torch.stack(labels))


@register("fedgh")
class FedGH(Local):
    """Yi et al. 2023."""

    defaults = {"server_lr": 0.01, "server_epochs": 1}

    def setup(self) -> None:
        super().setup()
        self.head = only(self.start, "head.")

    def round(self, number: int, cohort: list[Client]) -> None:
        for client in cohort:
            self.own[client.id] = self.ctx.train(self.personal(client), client)[0]
        model = self.ctx.model(self.start | self.head)
        optimizer = torch.optim.SGD(model.head.parameters(), self.options["server_lr"])
        for batch in self.ctx.one_pass(_measure_class_features(self.ctx, self.own, cohort)) * self.options["server_epochs"]:
            optimizer.zero_grad()
            F.cross_entropy(model.head(batch.x), batch.y).backward()
            optimizer.step()
        self.head = only(state_of(model), "head.")

    def personal(self, client: Client) -> State:
        return self.own[client.id] | self.head


@register("fedtgp")
class FedTGP(FedProto):
    """Zhang, Liu, Hua and Cao 2024."""

    defaults = {"lambda": 10.0, "margin_threshold": 100.0, "server_epochs": 100, "server_lr": None}

    @classmethod
    def extend_model(cls, ctx: Context, options: Options) -> None:
        width = ctx.template.head.in_features
        ctx.template.prototype_generator = nn.Sequential(OrderedDict(
            embed=nn.Embedding(ctx.classes, width), fc1=nn.Linear(width, width), relu=nn.ReLU(), fc2=nn.Linear(width, width)))

    def setup(self) -> None:
        self.options |= {"weighting": "uniform"}
        super().setup()
        self.generator = self.ctx.model(self.start).get_submodule("prototype_generator")

    def round(self, number: int, cohort: list[Client]) -> None:
        for client in cohort:
            self.local_update(client)
        means, classes = _measure_class_features(self.ctx, self.own, cohort), torch.arange(self.ctx.classes)
        centers = torch.stack([means.x[means.y == label].mean(0) for label in means.y.unique()])
        gaps = (centers[:, None] - centers).norm(dim=2).fill_diagonal_(math.inf).amin(1)
        margin = min(float(gaps.max()), self.options["margin_threshold"])
        optimizer = torch.optim.SGD(self.generator.parameters(), self.options["server_lr"] or self.ctx.lr)
        for batch in self.ctx.one_pass(means) * self.options["server_epochs"]:
            distances = (batch.x[:, None] - self.generator(classes)).norm(dim=2)
            optimizer.zero_grad()
            F.cross_entropy(-distances - margin * (batch.y[:, None] == classes).to(distances.dtype), batch.y).backward()
            optimizer.step()
        self.prototypes, self.known = self.generator(classes).detach(), torch.ones_like(self.known)

    def personal(self, client: Client) -> State:
        return without(super().personal(client), "prototype_generator.")

    def predict(self, state: State, x: Tensor, client: Client | None) -> Tensor:
        return super().predict(self.start | state, x, client)
