"""The torch backend, against the native engine and against plain PyTorch."""

import logging
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

import starling
from helpers import (
    DATA,
    MLP,
    SHUFFLED,
    TEST_SETS,
    TRAIN,
    TRAIN_SETS,
    assert_close,
    assert_identical,
    build_mlp,
    compute_cross_entropy,
    create_module,
    run_small,
    train_in_pytorch,
)
from starling import Client, Delta, TrainerClient, Weights
from starling._torch import pool


def train_with_sgd(model: nn.Module, batches: Any, client: TrainerClient) -> None:
    optimizer = torch.optim.SGD(model.parameters(), client.lr)
    for x, y in batches:
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def assert_equivalent(actual: starling.Result, expected: starling.Result) -> None:
    assert (actual.backend, expected.backend) == ("torch", "native")
    pandas.testing.assert_frame_equal(actual.metrics, expected.metrics, rtol=0, atol=1e-4)
    assert_close(actual.state_dict(), expected.state_dict(), 1e-4)


def compare_backends(**arguments: Any) -> None:
    arguments = {"model": build_mlp, "rounds": 2, "workers": 2} | arguments
    assert_equivalent(run_small(backend="torch", **arguments), run_small(backend="native", **arguments))


def map_examples(convert: Callable[[Tensor, Tensor], Any]) -> starling.FederatedDataset:
    return starling.FederatedDataset(*({name: convert(*pair) for name, pair in sets.items()} for sets in (TRAIN_SETS, TEST_SETS)))


class Branching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = build_mlp()

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x if x.sum() > 2 else -x)


@pytest.mark.parametrize(
    "arguments",
    [
        {"train": SHUFFLED | {"epochs": 2, "clip_norm": 0.5, "schedule": "cosine", "optimizer": {"lr": 0.1, "momentum": 0.9}}},
        {"train": SHUFFLED | {"optimizer": "adamw", "clients": {"a": {"optimizer": "adagrad"}, "b": {"steps": 300}}}},
        {"train": SHUFFLED | {"class_weights": "balanced", "label_smoothing": 0.1}},
        {"train": SHUFFLED | {"loss": lambda model, x, y: compute_cross_entropy(model, x, y) + model.head.bias.square().sum()}},
        {"algorithm": {"name": "fedprox", "mu": 1}, "privacy": {"clip": 0.1, "noise_multiplier": 0}},
        {"algorithm": "scaffold", "clock": {}, "eval": {"gradients": True, "metrics": ["f1"]}},
        {"algorithm": "fedrep"},
        {"algorithm": "qfedsgd"},
        {"clock": {"async": {"name": "fedbuff", "buffer": 2}}, "compression": "top-k"},
        {"model": MLP | {"frozen": ["encoder.fc1.bias"]}, "attack": {"name": "label-flip", "clients": ["a"]}},
    ],
)
def test_options_match_the_native_engine(arguments: dict[str, Any]) -> None:
    compare_backends(**arguments)


class Mixed(nn.Module):
    """Has two inputs, tied and frozen weights, a tensor with four axes, and constant and updated buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.convolution = nn.Embedding(3, 4, padding_idx=0), nn.Conv2d(2, 4, (1, 2), bias=False)
        self.norm, self.head = nn.BatchNorm1d(4), nn.Linear(4, 3)
        self.head.weight = self.embedding.weight
        self.head.bias.requires_grad_(False)
        self.register_buffer("scale", torch.tensor(0.5))

    def forward(self, image: Tensor, token: Tensor) -> Tensor:
        return self.head(self.norm(self.convolution(image).flatten(1)) * self.scale + self.embedding(token))


def test_module_conventions_match_the_native_engine() -> None:
    data = map_examples(lambda x, y: ({"image": x[:, :4].reshape(-1, 2, 1, 2), "token": y.flip(0)}, y))
    compare_backends(data=data, model=Mixed)  # client a has a last batch of one example


@pytest.mark.parametrize(
    ("loss", "convert_labels", "output_shape"),
    [
        ("mse", lambda x, y: x[:, :2], (2,)),
        ("bce", lambda x, y: (y > 0).float(), (1,)),
        ("dice-cross-entropy", lambda x, y: torch.stack([y, y.flip(0), y * 0 - 100, y], 1), (3, 4)),
    ],
)
def test_losses_match_the_native_engine(loss: str, convert_labels: Any, output_shape: tuple[int, ...]) -> None:
    module = create_module(lambda: nn.Sequential(nn.Linear(5, np.prod(output_shape)), nn.Unflatten(1, output_shape)))
    compare_backends(data=map_examples(lambda x, y: (x, convert_labels(x, y))), model=module, train=SHUFFLED | {"loss": loss})


@pytest.mark.parametrize("algorithm", ["fedavg", {"name": "fedprox", "mu": 1}, "scaffold"])
def test_trainer_gets_the_batches_and_the_penalty(algorithm: Any) -> None:
    train = SHUFFLED | {"epochs": 2, "clip_norm": 1}
    actual = run_small(algorithm, model=build_mlp, train=train | {"trainer": train_with_sgd})
    assert_equivalent(actual, run_small(algorithm, model=build_mlp, train=train))


def test_untraceable_module_selects_the_backend(caplog: pytest.LogCaptureFixture) -> None:
    module = create_module(Branching)
    with caplog.at_level(logging.WARNING, "starling"):
        result = run_small(model=module, train=TRAIN)
    assert result.backend == "torch"
    assert [message for message in caplog.messages if "cannot trace" in message] == caplog.messages != []
    assert_close(result.state_dict(), train_in_pytorch(module, TRAIN_SETS, 3))
    with pytest.raises(ValueError, match="backend: found native, but cannot trace"):
        run_small(model=module, backend="native")


@dataclass
class Distillation(starling.Algorithm):
    reads_value: bool

    def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Delta:
        def compute_loss(model: nn.Module, x: Tensor, y: Tensor, teacher: nn.Module, alpha: float) -> Tensor:
            loss = compute_cross_entropy(model, x, y) + alpha * (model(x) - teacher(x)).square().mean()
            return loss if not self.reads_value or loss.item() >= 0 else -loss

        client.log("features", client.compute_features(message).mean().item() + client.compute_loss(message))
        step = client.compute_gradient(message, compute_loss, teacher=message * 0.5, alpha=1) * 0.01
        trained = client.with_settings(proximal=(0.5, message)).fit(message, compute_loss, teacher=message, alpha=client.round)
        return Delta(trained - message - step, client.example_count)


def test_untraceable_loss_of_an_algorithm_selects_the_backend() -> None:
    run_small(Distillation(True), model=build_mlp, rounds=1, output_directory="run")
    actual = run_small(Distillation(True), model=build_mlp, output_directory="run", resume=True)
    assert_equivalent(actual, run_small(Distillation(False), model=build_mlp))


def test_evaluator_adds_metrics() -> None:
    def evaluate_model(model: nn.Module, batches: Any, client: TrainerClient) -> dict[str, Any]:
        assert not model.training
        losses = torch.cat([functional.cross_entropy(model(x), y, reduction="none") for x, y in batches])
        return {"own_loss": losses.mean()}

    data = starling.FederatedDataset(TRAIN_SETS, TEST_SETS, central=(torch.randn(700, 5), torch.arange(700) % 3))
    metrics = run_small(data=data, eval={"evaluator": evaluate_model}).metrics
    for part in ("shared", "central"):
        np.testing.assert_allclose(metrics[f"{part}.own_loss"], metrics[f"{part}.loss"], atol=1e-5)


def test_results_depend_on_neither_workers_nor_resuming(monkeypatch: pytest.MonkeyPatch) -> None:
    class Stateful(nn.Sequential):
        call_count = 0

        def forward(self, x: Tensor) -> Tensor:
            self.call_count += 1
            return super().forward(functional.dropout(x)) / self.call_count

    def train_randomly(model: nn.Module, batches: Any, client: TrainerClient) -> dict[str, float]:
        optimizer = client.create_optimizer(model)
        for x, y in [*batches, *batches]:
            client.compute_loss(model, x * random.random() + np.random.normal(), y).backward()
            optimizer.step()
        return {"draw": torch.rand((), generator=client.generator).item()}

    arguments = {"model": lambda: Stateful(build_mlp()), "train": SHUFFLED | {"trainer": train_randomly, "optimizer": "adam"}}
    expected = run_small(workers=3, **arguments)
    assert expected.metrics["logs.draw"].nunique() == 3
    run_small(workers=2, rounds=1, output_directory="run", **arguments)
    monkeypatch.setattr(pool, "_can_fork", lambda: False)  # as on a machine with a GPU
    assert_identical(run_small(workers=1, output_directory="run", resume=True, **arguments), expected)


def test_tensors_of_the_algorithm_stay_in_go() -> None:
    actual, expected = (run_small("ifca", model=build_mlp, rounds=1, backend=backend) for backend in ("torch", "native"))
    pandas.testing.assert_frame_equal(actual.metrics, expected.metrics, rtol=0, atol=1e-4)


def test_simulation_and_personalized_models() -> None:
    arguments = {"data": DATA, "model": build_mlp, "algorithm": "ditto", "train": SHUFFLED}
    with starling.Simulation(backend="torch", **arguments) as simulation:
        simulation.run_round()
        assert simulation.backend == "torch"
        assert_close(simulation.get_client_model("b"), starling.run(rounds=1, backend="torch", **arguments).state_dict("b"), 0)
