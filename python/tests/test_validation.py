"""Modules, labels and changed closures that would give wrong results are rejected before training."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import nn
from torch.nn import functional

from helpers import TRAIN_SETS, compute_cross_entropy, run_small
from starling import FederatedDataset
from starling._source import hash_code

X, Y = TRAIN_SETS["a"]


def test_ignored_label_without_positions_needs_a_loss_function() -> None:
    examples = X, torch.where(torch.arange(len(Y)) == 2, -100, Y % 2)
    for loss in ("cross-entropy", "bce"):
        with pytest.raises(ValueError, match=r'train\["a"\], example 2: y is -100.*remove the unlabeled examples'):
            run_small(data=FederatedDataset({"a": examples}), train={"loss": loss})
    arguments: dict[str, Any] = {"model": nn.Linear(5, 2), "train": {"loss": compute_cross_entropy}}
    assert run_small(data=FederatedDataset({"a": examples}), **arguments).metrics["train.loss"].iloc[-1] > 0
    with pytest.raises(ValueError, match=r'test\["a"\], example 2: y is -100'):
        run_small(data=FederatedDataset({"a": examples}, {"a": examples}), **arguments)


def test_ignored_binary_label_needs_positions() -> None:
    y = torch.where(X[:, :3] > 1, -100, X[:, :3] > 0).float()
    with pytest.raises(ValueError, match="y holds -100"):
        run_small(data=FederatedDataset({"a": (X, y)}), model=nn.Linear(5, 3), train={"loss": "bce"})
    model = nn.Sequential(nn.Linear(5, 3), nn.Unflatten(1, (3, 1)))
    train = {"loss": "bce", "batch_size": len(y)}
    result = run_small(data=FederatedDataset({"a": (X, y[..., None])}), model=model, train=train, rounds=1)
    expected = functional.binary_cross_entropy_with_logits(model(X)[y >= 0][:, 0], y[y >= 0])
    assert result.metrics["train.loss"].iloc[-1] == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("label", [255, -1])
def test_label_out_of_range_at_a_position_has_advice(label: int) -> None:
    data = FederatedDataset({"a": (torch.zeros(2, 1, 4), torch.tensor([[0, 1, 2, label]] * 2))})
    with pytest.raises(ValueError, match=f"y is {label};.*unlabeled position with -100"):
        run_small(data=data, model=nn.Conv1d(1, 3, 1))


def test_soft_labels_have_advice() -> None:
    with pytest.raises(ValueError, match="for soft labels to a function"):
        run_small(data=FederatedDataset({"a": (X, X[:, :3].softmax(1))}), model=nn.Linear(5, 3))


def create_trainer(setting: int | str) -> Callable[..., dict[str, float]]:
    return lambda model, batches, client: {"is_set": float(bool(setting))}


@pytest.mark.parametrize(("before", "after"), [(1, 5), ("mean", "sum"), (True, False)])
def test_hash_covers_closure_constants(before: int | str, after: int | str) -> None:
    assert hash_code(create_trainer(before)) == hash_code(create_trainer(before)) != hash_code(create_trainer(after))


def test_hash_omits_nonlocal_counters() -> None:
    call_count = nested_count = 0

    def count_call() -> None:
        nonlocal call_count
        call_count += 1

    def sum_counts() -> int:
        def count_nested_call() -> None:
            nonlocal nested_count
            nested_count += 1

        count_call()
        count_nested_call()
        return call_count + nested_count

    expected = hash_code(sum_counts)
    assert sum_counts() == 2
    assert hash_code(sum_counts) == expected


def test_changed_closure_is_detected_on_resuming() -> None:
    run_small(train={"trainer": create_trainer(1)}, rounds=1, workers=1, output_directory="run")
    with pytest.raises(ValueError, match=r"train\.trainer"):
        run_small(train={"trainer": create_trainer(5)}, workers=1, output_directory="run", resume=True)
