"""A custom training step and a custom evaluation, in a hand-written round loop, as in fl-simulation.

The step is sharpness-aware minimization (Foret et al. 2021). It takes two gradients, so it is a trainer, which runs on
the torch backend. A step that only changes the loss can be train["loss"], which runs on the faster native engine.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import starling

RADIUS = 0.05


def train_with_sam(model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], client: Any) -> None:
    """Step on the gradient at the worst point within RADIUS."""
    weights = list(model.parameters())
    for x, y in batches:
        gradients = torch.autograd.grad(functional.cross_entropy(model(x), y), weights)
        scale = RADIUS / (nn.utils.get_total_norm(gradients) + 1e-12)
        worst = {name: w + scale * g for (name, w), g in zip(model.named_parameters(), gradients, strict=True)}
        gradients = torch.autograd.grad(functional.cross_entropy(torch.func.functional_call(model, worst, x), y), weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=client.lr)


def evaluate_confidence(model: nn.Module, batches: Iterable[tuple[Tensor, Tensor]], client: Any) -> dict[str, float]:
    """A distributed evaluation, on a client's test set: the mean probability of the correct class."""
    probabilities = torch.cat([model(x).softmax(1).gather(1, y[:, None]) for x, y in batches])
    return {"confidence": probabilities.mean().item()}


def evaluate_with_noise(state_dict: Mapping[str, Tensor], x: Tensor, y: Tensor) -> float:
    """A central evaluation that runs the model itself: the accuracy on noisy inputs."""
    model = build_model().eval()
    model.load_state_dict(state_dict)
    return (model(x + 0.3 * torch.randn_like(x)).argmax(1) == y).float().mean().item()


def build_model() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))


if __name__ == "__main__":
    torch.manual_seed(1)
    x = torch.randn(1200, 8)
    y = x[:, :4].argmax(1)
    data = starling.FederatedDataset((x[:1000], y[:1000]), partition={"scheme": "dirichlet", "clients": 6, "alpha": 1})
    train: starling.options.Train = {"trainer": train_with_sam, "batch_size": 20, "optimizer": {"lr": 0.2}}
    with starling.Simulation(data=data, model=build_model, train=train, eval={"evaluator": evaluate_confidence}) as simulation:
        for _ in range(8):
            metrics = simulation.run_round()
            noisy_accuracy = evaluate_with_noise(simulation.get_global_model(), x[1000:], y[1000:])
            print(f"round {simulation.round}: confidence {metrics['shared.confidence']:.2f}, with noise {noisy_accuracy:.2f}")
