"""FederatedDataset."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

import starling
from helpers import (
    TEST_SETS,
    TRAIN,
    TRAIN_SETS,
    assert_close,
    assert_identical,
    create_examples,
    create_module,
    run_small,
    train_in_pytorch,
)


def test_every_form_gives_the_same_run() -> None:
    (xa, ya), (xb, yb), (xc, yc), (xd, yd) = TRAIN_SETS.values()
    train = {
        "d": TensorDataset(xd, yd),
        "a": (np.asfortranarray(xa.double().numpy()), ya.numpy().astype(np.int32)),
        "b": Subset(TensorDataset(xb, yb), range(len(yb))),
        "c": [(x, int(y)) for x, y in zip(xc, yc, strict=True)],
    }
    assert_identical(run_small(data=starling.FederatedDataset(train, TEST_SETS)), run_small())


@pytest.mark.parametrize("is_dict", [False, True])
def test_several_inputs_match_pytorch(is_dict: bool) -> None:
    class TwoInputs(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding, self.head = nn.Embedding(4, 5), nn.Linear(5, 3)

        def forward(self, tokens: Tensor, features: Tensor) -> Tensor:
            return self.head(features * self.embedding(tokens).sum(1))

    sets = {name: ((torch.stack([y, 3 - y], 1), x), y) for name, (x, y) in TRAIN_SETS.items()}
    dicts = {name: {"features": x, "tokens": tokens, "labels": y} for name, ((tokens, x), y) in sets.items()}
    module = create_module(TwoInputs)
    result = run_small(data=starling.FederatedDataset(dicts if is_dict else sets), model=module, train=TRAIN)
    expected = train_in_pytorch(module, sets, 3, lambda model, x, y: functional.cross_entropy(model(*x), y))
    assert_close(result.state_dict(), expected)


def test_regression_targets_are_not_scaled() -> None:
    sets = {name: (x, 10 + x.sum(1)) for name, (x, _) in TRAIN_SETS.items()}
    module = create_module(lambda: nn.Linear(5, 1))
    expected = train_in_pytorch(module, sets, 3, lambda model, x, y: functional.mse_loss(model(x)[:, 0], y))
    for loss in ("mse", lambda model, x, y: functional.mse_loss(model(x)[:, 0], y)):
        result = run_small(data=starling.FederatedDataset(sets, sets), model=module, train=TRAIN | {"loss": loss})
        assert_close(result.state_dict(), expected)


@pytest.mark.parametrize("has_test", [False, True])
def test_partition_matches_the_data_section(has_test: bool) -> None:
    sets = {"train": create_examples(90, 1)} | ({"test": create_examples(30, 2)} if has_test else {})
    for split, (x, y) in sets.items():
        Path("files", split).mkdir(parents=True)
        np.savez(f"files/{split}/all.npz", x=x.numpy(), y=y.numpy())
    partition = {"scheme": "dirichlet", "clients": 4, "alpha": 0.5}
    expected = run_small(data={"path": Path("files"), "partition": partition}, seed=3)
    data = starling.FederatedDataset(sets["train"], sets.get("test"), partition=partition)
    run_small(data=data, seed=3, rounds=1, output_directory="run")
    assert_identical(run_small(data=data, seed=3, output_directory="run", resume=True), expected)


class NoisyDataset(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, examples: tuple[Tensor, Tensor]) -> None:
        self.x, self.y = examples
        self.first_draws: list[float] = []

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        noise = torch.rand(()).item() + np.random.rand() + random.random()
        if index == 5:
            self.first_draws.append(noise)
        return self.x[index] + noise, self.y[index]


def test_random_transforms_are_drawn_in_each_epoch_and_resume(caplog: pytest.LogCaptureFixture) -> None:
    sets = {name: NoisyDataset(examples) for name, examples in TRAIN_SETS.items()}
    arguments: dict[str, Any] = {"data": starling.FederatedDataset(sets, TEST_SETS), "train": TRAIN | {"epochs": 2}}
    expected = run_small(workers=1, **arguments)
    assert len(set(sets["b"].first_draws[-6:])) == 6
    run_small(rounds=1, output_directory="run", workers=3, **arguments)
    assert_identical(run_small(output_directory="run", resume=True, workers=4, **arguments), expected)
    with pytest.raises(ValueError, match="random transform.*cluster"):
        run_small(cluster="access", **arguments)
    run_small(data=starling.FederatedDataset(TRAIN_SETS, sets), rounds=0)
    assert "test['a'] has random transforms" in caplog.text


X, Y = TRAIN_SETS["a"]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ((X[:, :4], Y), r"train\['z'\]: x has shape \[9, 4\]; expected \[9, 5\]"),
        ((X[:8], Y), r"train\['z'\]: x has shape \[8, 5\]"),
        ((X.index_fill(0, torch.tensor(3), torch.nan), Y), r'train\["z"\], example 3: x is NaN'),
        ((X, Y - 1), r"y is -1"),
        ((X, Y + 0.5), r"y has dtype float32"),
        ((X, Y + 2**24), r"2\*\*24"),
        (((X, X), Y), r"the inputs are"),
        (DataLoader(TensorDataset(X, Y)), r"found DataLoader"),
        (X, r"found Tensor"),
    ],
)
def test_invalid_examples_are_rejected(examples: Any, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        run_small(data=starling.FederatedDataset(TRAIN_SETS | {"z": examples}))
