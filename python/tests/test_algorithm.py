"""Algorithms in Python, against the built-in ones and PyTorch."""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

import starling
from apfl import APFL
from gpfl import GPFL, ValveModel
from helpers import (
    MLP,
    TRAIN,
    TRAIN_SETS,
    FedAvg,
    assert_close,
    assert_identical,
    build_mlp,
    create_module,
    run_small,
    train_in_pytorch,
)
from qfedavg import QFedAvg
from starling import Client, Delta, Each, Mean, Server, Weights

CLOCK = {"speed": {"median": 2, "sigma": 0.5}}


@pytest.mark.parametrize(
    "sections",
    [
        {"sampling": {"clients": 2}, "keep_local": True},
        {"aggregator": "median", "attack": {"name": "sign-flip", "fraction": 0.25}},
        {"server_optimizer": {"name": "adam", "lr": 0.01}},
        {"privacy": {"clip": 1, "noise_multiplier": 1, "reproducible": True}, "model": MLP | {"classes": 3}},
        {"secure_aggregation": {"bits": 22}},
        {"compression": {"name": "top-k", "fraction": 0.2}},
        {"clock": CLOCK | {"deadline": 6, "stragglers": "partial"}},
        {"clock": CLOCK | {"async": {"name": "fedbuff", "buffer": 2}}},
    ],
    ids=lambda sections: next(iter(sections)),
)
def test_fedavg_is_bitwise_the_builtin(sections: dict[str, Any]) -> None:
    assert_identical(run_small(FedAvg(), **sections), run_small(**sections))


@dataclass
class Scaffold(starling.Algorithm):
    def init_server(self, server: Server) -> Weights:
        return server.model.trainable.zeros_like()

    def create_message(self, server: Server, state: Weights, client_id: str) -> Any:
        return server.model, state

    def train_client(self, client: Client, state: dict[str, Any], message: Any) -> Any:
        model, control = message
        own = state.get("control", control.zeros_like())
        update = client.with_settings(gradient_offset=control - own).fit(model) - model
        change = -control - update.trainable / (client.last_fit.steps * client.lr)
        state["control"] = own + change
        return Delta(update), change

    def update_server(self, server: Server, state: Weights, aggregate: Any) -> Weights:
        server.apply_update(aggregate[0].value)
        return state + aggregate[1] / server.client_count


@dataclass
class FedProx(starling.Algorithm):
    def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Delta:
        return Delta(client.with_settings(proximal=(0.5, message)).fit(message) - message, client.example_count)


@pytest.mark.parametrize(
    ("algorithm", "builtin"),
    [
        (APFL(), "apfl"),
        (APFL(alpha=0.3, adaptive=True), {"name": "apfl", "alpha": 0.3, "adaptive": True}),
        (QFedAvg(q=2), {"name": "qfedavg", "q": 2}),
        (Scaffold(), "scaffold"),
        (FedProx(), {"name": "fedprox", "mu": 0.5}),
    ],
    ids=str,
)
def test_method_matches_builtin(algorithm: starling.Algorithm, builtin: Any) -> None:
    actual, expected = (run_small(method, sampling={"clients": 3}) for method in (algorithm, builtin))
    assert_close(actual.state_dict(), expected.state_dict())
    if isinstance(algorithm, APFL):
        assert_close(actual.state_dict("b"), expected.state_dict("b"))
        assert list(actual.metrics["personal.loss"]) == pytest.approx(list(expected.metrics["personal.loss"]), abs=1e-5)


def test_gpfl_matches_builtin() -> None:
    initial = create_module(lambda: ValveModel(build_mlp())).state_dict()
    save_file({name: tensor for name, tensor in initial.items() if name != "condition"}, "init.safetensors")
    actual, expected = run_small(GPFL(), model=build_mlp), run_small("gpfl", model=MLP | {"init": "init.safetensors"})
    assert_close(actual.state_dict("b"), expected.state_dict("b"), 1e-4)
    assert list(actual.metrics["personal.loss"]) == pytest.approx(list(expected.metrics["personal.loss"]), abs=1e-4)


class PrototypeModel(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder, self.head = model.encoder, model.head
        self.prototypes = nn.Parameter(torch.zeros(model.head.weight.shape))

    def forward(self, x: Tensor) -> Tensor:
        return -(self.encoder(x)[:, None] - self.prototypes).square().mean(2)


def compute_prototype_loss(model: PrototypeModel, x: Tensor, y: Tensor, prototypes: Tensor, known: Tensor) -> Tensor:
    z = model.encoder(x)
    return functional.cross_entropy(model.head(z), y) + ((z - prototypes[y]).square().mean(1) * known[y]).mean()


class FedProto(starling.Algorithm):
    def build_model(self, model: nn.Module) -> nn.Module:
        return PrototypeModel(model)

    def init_server(self, server: Server) -> dict[str, Tensor]:
        server.model = Weights()
        return {"prototypes": server.initial_model["prototypes"], "known": torch.zeros(server.class_count)}

    def create_message(self, server: Server, state: Any, client_id: str) -> Any:
        return state

    def train_client(self, client: Client, state: dict[str, Any], message: Any) -> dict[int, Mean]:
        weights, features, labels = state.get("weights", client.initial_model), [], []
        for batch in client.list_batches():
            x, y = batch.read_examples()
            features.append(weights.to_module().get_submodule("encoder")(x).detach())
            labels.append(y)
            weights = batch.fit(weights, compute_prototype_loss, **message)
        state["weights"], z, y = weights, torch.cat(features), torch.cat(labels)
        return {label: Mean(z[y == label].mean(0)) for label in y.tolist()}

    def update_server(self, server: Server, state: Any, aggregate: dict[int, Mean]) -> None:
        for label, mean in aggregate.items():
            state["prototypes"][label], state["known"][label] = mean.value, 1

    def get_personalized_model(self, client: Client, state: dict[str, Any], message: Any) -> Weights:
        return state.get("weights", client.initial_model) | {"prototypes": message["prototypes"]}


def test_fedproto_matches_builtin() -> None:
    save_file(create_module().state_dict(), "init.safetensors")
    actual, expected = run_small(FedProto(), model=build_mlp), run_small("fedproto", model=MLP | {"init": "init.safetensors"})
    assert list(actual.metrics["personal.loss"]) == pytest.approx(list(expected.metrics["personal.loss"]), abs=1e-5)
    with pytest.raises(ValueError, match="no global model"):
        actual.state_dict()


def compute_distillation_loss(model: nn.Module, x: Tensor, y: Tensor, teacher: nn.Module, beta: float = 0.7) -> Tensor:
    outputs = model(x)
    return functional.cross_entropy(outputs, y) + beta * functional.mse_loss(outputs, teacher(x).detach())


@pytest.mark.parametrize("is_builtin", [False, True])
def test_loss_with_a_teacher_matches_pytorch(is_builtin: bool) -> None:
    class Distillation(starling.Algorithm):
        def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Delta:
            trained = client.fit(message, compute_distillation_loss, teacher=message, beta=0.7)
            return Delta(trained - message, client.example_count)

    save_file(create_module().state_dict(), "init.safetensors")
    result = run_small(Distillation, model=MLP | {"init": "init.safetensors"} if is_builtin else build_mlp, train=TRAIN)
    assert_close(result.state_dict(), train_in_pytorch(create_module(), TRAIN_SETS, 3, compute_distillation_loss))


def test_weights_and_client_match_pytorch() -> None:
    class Checker(FedAvg):
        def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Any:
            a, trained = message.state_dict(), client.fit(message)
            b = trained.state_dict()
            combined = (np.float32(2) * message - trained * message) / (trained**2 + 1) - (1 - sum([message, trained]))
            assert_close(dict(combined.items()), {k: (2 * a[k] - b[k] * a[k]) / (b[k] ** 2 + 1) - 1 + a[k] + b[k] for k in a})
            assert_close(trained.map(torch.sign).state_dict(), {k: b[k].sign() for k in b})
            assert_close((message + 0).state_dict(), a, 0)
            assert_close(trained.state_dict(), b, 0)
            assert message.dot(trained) == pytest.approx(sum((a[k] * b[k]).sum().item() for k in a), abs=1e-5)
            assert list(message.head) == list(message.without("encoder")) == ["head.weight", "head.bias"]
            head_trained = client.with_settings(trained=message.head, steps=1).fit(message)
            assert (head_trained - message).encoder.norm() == 0 < (head_trained - message).norm()

            module, (x, y) = trained.to_module(), client.read_examples()
            loss = functional.cross_entropy(module(x), y)
            loss.backward()
            assert client.compute_loss(trained) == pytest.approx(loss.item(), abs=1e-5)
            assert_close(client.compute_gradient(trained).state_dict(), {k: p.grad for k, p in module.named_parameters()})
            torch.testing.assert_close(client.compute_outputs(trained), module(x))
            torch.testing.assert_close(client.compute_features(trained), module.encoder(x))
            client.log("checked", 1)
            return Delta(trained - message)

        def update_server(self, server: Server, state: Any, aggregate: Delta) -> None:
            before = server.model
            server.apply_update(aggregate.value)
            assert_close((server.model - before).state_dict(), aggregate.value.state_dict())

    assert run_small(Checker(), model=build_mlp, rounds=1).summary["logs"] == {"checked": 1}


class Pair(NamedTuple):
    size: int
    histogram: Tensor


@dataclass
class Reply:
    update: Delta
    pair: Pair
    details: dict[Any, Any]


def test_replies_reduce_by_type() -> None:
    aggregates = []

    class Reporter(starling.Algorithm):
        def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Reply:
            count = client.example_count
            details = {
                "mixed": 1 if client.id == "a" else 0.5,
                "mean": Mean({"count": count, "vector": torch.full((2,), float(count))}, weight=count % 2),
                "absent": Mean(None, 0),
                "each": Each({"id": client.id}),
                "ragged": [1] * (count // 7),
                count: np.ones(2),
            }
            return Reply(Delta(message.zeros_like() + count, count), Pair(count, torch.tensor([1, count])), details)

        def update_server(self, server: Server, state: Any, aggregate: Reply) -> None:
            aggregates.append((aggregate, aggregate.update.value["head.bias"], server.cohort))

    run_small(Reporter(), rounds=1)
    [(aggregate, bias, cohort)] = aggregates
    assert (aggregate.update.weight, aggregate.pair.size, aggregate.pair.histogram.tolist()) == (40, 40, [4, 40])
    assert bias.tolist() == pytest.approx([(81 + 196 + 36 + 121) / 40] * 3)
    details = aggregate.details
    assert (details["mixed"], details["ragged"], details["absent"], details[14].tolist()) == (2.5, [3, 1], Mean(None, 0), [1, 1])
    assert (details["mean"].value["count"], details["mean"].value["vector"].tolist(), details["mean"].weight) == (10, [10, 10], 2)
    assert list(details["each"].items()) == [(name, {"id": name}) for name in cohort]


@dataclass
class Noisy(starling.Algorithm):
    scale: float = 0.01

    def create_message(self, server: Server, state: Any, client_id: str) -> Any:
        return server.model, random.random() + state.get("offset", 0)

    def train_client(self, client: Client, state: dict[str, Any], message: Any) -> Delta:
        model, noise = message
        expected = {"pair": Pair(2**70, torch.ones(2, dtype=torch.bfloat16)), (1, "x"): [None, np.int8(3), b"z", np.inf]}
        assert repr(state.setdefault("values", expected)) == repr(expected)
        for _ in range(2):  # norm suspends the method, so other clients draw between these
            noise += random.random() + np.random.normal() + torch.rand(()).item() + model.norm()
        state["noise"] = state.get("noise", 0) + noise + torch.rand(1, generator=client.generator)
        return Delta(client.fit(model) - model + self.scale * state["noise"], client.example_count)

    def update_server(self, server: Server, state: Any, aggregate: Delta) -> None:
        state["offset"] = np.random.rand()
        server.apply_update(aggregate.value)


def test_random_algorithm_resumes_bitwise_for_any_worker_count() -> None:
    run_small(Noisy(), rounds=1, workers=4, output_directory="run")
    expected = run_small(Noisy(), workers=1)
    assert_identical(run_small(Noisy(), workers=3, output_directory="run", resume=True), expected)
    assert not torch.equal(run_small(Noisy(), seed=2).state_dict()["head.bias"], expected.state_dict()["head.bias"])


@pytest.mark.parametrize("algorithm", [Noisy(), Scaffold(), APFL(adaptive=True), QFedAvg(), GPFL()], ids=str)
def test_algorithm_conforms(algorithm: starling.Algorithm) -> None:
    starling.check_algorithm(algorithm)


def test_hidden_state_does_not_conform() -> None:
    counter = iter(range(1000))

    class Counting(starling.Algorithm):
        def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Delta:
            return Delta(message * (next(counter) / 1000))

    with pytest.raises(starling.ConformanceError, match="differ"):
        starling.check_algorithm(Counting(), model=MLP)


def test_stateless_personalization_applies_to_untrained_clients() -> None:
    class Doubling(FedAvg):
        def get_personalized_model(self, client: Client, state: dict[str, Any], message: Weights) -> Weights:
            return 2 * message

        def report_metrics(self, client: Client, state: dict[str, Any], message: Weights) -> dict[str, float]:
            return {"size": client.example_count}

    result = run_small(Doubling(), sampling={"scheme": "fixed", "cohorts": [["a"]]}, rounds=1)
    assert_close(result.state_dict("b"), {name: 2 * tensor for name, tensor in result.state_dict().items()}, 0)
    assert result.metrics["algorithm.size.b"][0] == 14
