"""Modules that end in a sigmoid or a softmax, against PyTorch's losses on probabilities."""

from typing import Any

import pytest
from torch import Tensor, nn
from torch.nn import functional

from helpers import TRAIN, TRAIN_SETS, assert_close, create_module, run_small, train_in_pytorch
from starling import FederatedDataset

BINARY_SETS = {name: (x, (y % 2).float()) for name, (x, y) in TRAIN_SETS.items()}


class ProbabilitiesInEvaluation(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if self.training else super().forward(x).softmax(1)


class SecondProbability(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).softmax(1)[:, 1]


def build_sigmoid_model() -> nn.Module:
    return nn.Sequential(nn.Linear(5, 4), nn.Sigmoid(), nn.Linear(4, 1), nn.Sigmoid(), nn.Flatten(0))


def build_softmax_model() -> nn.Module:
    return nn.Sequential(nn.Linear(5, 3), nn.Softmax(1))


def compute_binary_cross_entropy(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.binary_cross_entropy(model(x), y)


def compute_log_loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.nll_loss(model(x).log(), y)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(
    ("build", "sets", "loss", "reference_loss"),
    [
        (build_sigmoid_model, BINARY_SETS, "bce", compute_binary_cross_entropy),
        (build_sigmoid_model, BINARY_SETS, compute_binary_cross_entropy, compute_binary_cross_entropy),
        (build_softmax_model, TRAIN_SETS, "cross-entropy", compute_log_loss),
    ],
)
def test_training_and_metrics_match_pytorch(backend: str, build: Any, sets: Any, loss: Any, reference_loss: Any) -> None:
    module, (x, y) = create_module(build), sets["b"]
    data = FederatedDataset(sets, {"b": (x, y)})
    result = run_small(data=data, model=module, train=TRAIN | {"loss": loss}, backend=backend, workers=1)
    module.load_state_dict(train_in_pytorch(module, sets, 3, reference_loss))
    assert_close(result.state_dict(), module.state_dict())
    predictions = module(x).round() if y.is_floating_point() else module(x).argmax(1)
    assert result.summary["shared"]["accuracy"] == pytest.approx((predictions == y).float().mean().item())
    assert result.summary["shared"]["loss"] == pytest.approx(reference_loss(module, x, y).item(), rel=1e-5)


def test_softmax_only_in_evaluation_mode() -> None:
    module, (x, y) = create_module(lambda: ProbabilitiesInEvaluation(5, 3)), TRAIN_SETS["b"]
    result = run_small(data=FederatedDataset(TRAIN_SETS, {"b": (x, y)}), model=module, train=TRAIN, backend="native")
    module.load_state_dict(train_in_pytorch(module, TRAIN_SETS, 3))
    assert result.summary["shared"]["loss"] == pytest.approx(compute_log_loss(module.eval(), x, y).item(), rel=1e-5)


def test_log_probabilities_and_named_models_train_as_their_logits() -> None:
    module = create_module(build_softmax_model)
    expected = train_in_pytorch(module, TRAIN_SETS, 3, compute_log_loss)
    assert_close(run_small(model=nn.Sequential(module[0], nn.LogSoftmax(1)), train=TRAIN).state_dict(), expected)
    losses = [
        run_small("local", model=None, models={"small": {"module": model, "share": 1}}).metrics["train.loss"].iloc[-1]
        for model in (module, module[:1])
    ]
    assert losses[0] == pytest.approx(losses[1])


def test_regression_keeps_the_sigmoid() -> None:
    module = create_module(build_sigmoid_model)
    result = run_small(data=FederatedDataset(BINARY_SETS), model=module, train=TRAIN | {"loss": "mse"})
    assert_close(result.state_dict(), train_in_pytorch(module, BINARY_SETS, 3, lambda m, x, y: functional.mse_loss(m(x), y)))


def test_activation_that_does_not_fit_the_labels_is_rejected() -> None:
    with pytest.raises(ValueError, match="ends in a sigmoid, but class labels need the softmax"):
        run_small(model=nn.Sequential(nn.Linear(5, 3), nn.Sigmoid()))
    with pytest.raises(ValueError, match="ends in a softmax, but class labels need the softmax over the classes"):
        run_small(model=nn.Sequential(nn.Linear(5, 3), nn.Softmax(0)))
    with pytest.raises(ValueError, match="ends in a softmax, but binary labels need the sigmoid"):
        run_small(data=FederatedDataset(BINARY_SETS), model=SecondProbability(5, 2), train={"loss": "bce"})
