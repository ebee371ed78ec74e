"""Small problems, and FedAvg in plain PyTorch as their reference."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import starling

LR = 0.1
BATCH_SIZE = 4
TRAIN = {"batch_size": BATCH_SIZE, "shuffle": False, "optimizer": {"name": "sgd", "lr": LR}}
SHUFFLED = TRAIN | {"shuffle": True}
MLP = {"name": "mlp", "hidden": [7]}


def create_examples(count: int, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    y = (seed + torch.arange(count) // 2) % 3
    return torch.randn(count, 5, generator=generator) + functional.one_hot(y, 5), y


TRAIN_SETS = {name: create_examples(count, count) for name, count in {"a": 9, "b": 14, "c": 6, "d": 11}.items()}
TEST_SETS = {name: create_examples(6, 100 + index) for index, name in enumerate(TRAIN_SETS)}
DATA = starling.FederatedDataset(TRAIN_SETS, TEST_SETS)


def build_mlp() -> nn.Module:
    """Return a module with the tensor names of MLP."""
    encoder = nn.Sequential(OrderedDict(fc1=nn.Linear(5, 7), relu=nn.ReLU()))
    return nn.Sequential(OrderedDict(encoder=encoder, head=nn.Linear(7, 3)))


def create_module(build: Callable[[], nn.Module] = build_mlp, seed: int = 1) -> nn.Module:
    torch.manual_seed(seed)
    return build()


def run_small(algorithm: Any = "fedavg", **arguments: Any) -> starling.Result:
    return starling.run(**{"data": DATA, "model": MLP, "algorithm": algorithm, "rounds": 3, "train": SHUFFLED} | arguments)


def compute_cross_entropy(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.cross_entropy(model(x), y)


def train_in_pytorch(
    module: nn.Module, sets: Mapping[str, Any], rounds: int, loss: Callable[..., Tensor] = compute_cross_entropy
) -> dict[str, Tensor]:
    """Return the result of FedAvg under TRAIN. loss gets the model, x, y and, if it takes one, the global model."""
    module, total = copy.deepcopy(module), sum(len(y) for _, y in sets.values())
    for _ in range(rounds):
        mean: dict[str, Any] = dict.fromkeys(module.state_dict(), 0)
        for x, y in sets.values():
            local = copy.deepcopy(module).train()
            optimizer = torch.optim.SGD(local.parameters(), LR)
            for rows in torch.arange(len(y)).split(BATCH_SIZE):
                batch = x[rows] if isinstance(x, Tensor) else [tensor[rows] for tensor in x]
                optimizer.zero_grad()
                loss(*(local, batch, y[rows], module.eval())[: loss.__code__.co_argcount]).backward()
                optimizer.step()
            mean = {name: mean[name] + tensor * len(y) / total for name, tensor in local.state_dict().items()}
        module.load_state_dict(mean)
    return module.state_dict()


def assert_close(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], tolerance: float = 1e-5) -> None:
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=tolerance)


def assert_identical(actual: starling.Result, expected: starling.Result) -> None:
    assert actual.metrics.equals(expected.metrics), actual.metrics.compare(expected.metrics)
    assert_close(actual.state_dict(), expected.state_dict(), 0)


class FedAvg(starling.Algorithm):
    def train_client(self, client: starling.Client, state: dict[str, Any], message: Any) -> Any:
        return starling.Delta(client.fit(message) - message, client.example_count)
