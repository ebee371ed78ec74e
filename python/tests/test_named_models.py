"""Clients with different PyTorch modules."""

from typing import Any

import pytest
import torch
from torch import nn

import starling
from helpers import DATA, TRAIN, TRAIN_SETS, create_module, train_in_pytorch


def build_deep() -> nn.Module:
    return nn.Sequential(nn.Linear(5, 9), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, 7), nn.ReLU(), nn.Linear(7, 3))


MODULES = {"a": create_module(), "b": create_module(build_deep)}
MODELS = {"small": {"module": MODULES["a"], "share": 1}, "large": {"module": MODULES["b"], "clients": ["b"]}}


def run_unequal(algorithm: Any, **arguments: Any) -> starling.Result:
    return starling.run(**{"data": DATA, "models": MODELS, "algorithm": algorithm, "rounds": 2, "train": TRAIN} | arguments)


def test_local_matches_pytorch() -> None:
    result = run_unequal("local")
    for client, module in MODULES.items():
        expected = train_in_pytorch(module, {client: TRAIN_SETS[client]}, 2)
        torch.testing.assert_close(dict(result.state_dict(client)), dict(expected), atol=1e-5, rtol=0)


def test_fedgh_resumes_and_shares_heads_of_different_names() -> None:
    run_unequal("fedgh", rounds=1, output_directory="resumed")
    resumed = run_unequal("fedgh", output_directory="resumed", resume=True)
    assert resumed.metrics.equals(run_unequal("fedgh").metrics)
    assert torch.equal(resumed.state_dict("a")["head.weight"], resumed.state_dict("b")["5.weight"])


def test_python_algorithm_needs_equal_models() -> None:
    class Method(starling.Algorithm):
        def train_client(self, client: starling.Client, state: dict[str, Any], message: Any) -> Any:
            return starling.Delta(client.fit(message) - message, 1)

    with pytest.raises(ValueError, match="needs every client to have the same model"):
        run_unequal(Method)
