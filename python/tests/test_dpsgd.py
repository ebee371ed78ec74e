"""Example-level privacy, against Opacus and against PyTorch's gradient of each example alone."""

import copy
import math
from collections.abc import Callable
from typing import Any

import pandas
import pytest
import torch
from opacus import GradSampleModule
from opacus.accountants import PRVAccountant
from opacus.optimizers import DPOptimizer
from torch import Tensor, nn
from torch.nn import functional

import starling
from helpers import DATA, MLP, TRAIN_SETS, FedAvg, assert_close, compute_cross_entropy, create_module
from starling._trace import call_model, get_logits
from starling._trace.calls import map_leaves
from trace_cases import Wrapper

Y = torch.arange(10) % 4
PRIVACY = {"unit": "example", "clip": 0.5, "noise_multiplier": 1.5, "delta": 1e-5, "reproducible": True}
FULL_BATCH = {"batch_size": 0, "optimizer": {"name": "sgd", "lr": 1}}


def train_without_noise(module: nn.Module, x: Any, y: Tensor, clip: float, train: dict[str, Any]) -> dict[str, Tensor]:
    data = starling.FederatedDataset({"a": (x, y)}, {"a": (x, y)})
    privacy = PRIVACY | {"clip": clip, "noise_multiplier": 0}
    return dict(starling.run(data=data, model=module, rounds=1, train=train, privacy=privacy).state_dict())


def run_private(algorithm: Any = "fedavg", **arguments: Any) -> starling.Result:
    defaults = {"data": DATA, "model": MLP | {"classes": 3}, "rounds": 2, "train": {"batch_size": 4}, "privacy": PRIVACY}
    return starling.run(algorithm=algorithm, **defaults | arguments)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_steps_match_opacus() -> None:
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(36)
    module = create_module(lambda: nn.Sequential(*layers, nn.Linear(36, 4)))
    x, expected = torch.randn(10, 2, 7, 6), copy.deepcopy(module)
    wrapped = GradSampleModule(expected)
    optimizer = DPOptimizer(
        torch.optim.SGD(wrapped.parameters(), 0.1, momentum=0.9), noise_multiplier=0, max_grad_norm=6, expected_batch_size=10
    )
    for _ in range(4):
        optimizer.zero_grad()
        compute_cross_entropy(wrapped, x, Y).backward()
        optimizer.step()
    train = {"batch_size": 0, "steps": 4, "optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0.9}}
    assert_close(train_without_noise(module, x, Y, 6, train), expected.state_dict())


def compute_default_loss(model: nn.Module, x: Any, y: Tensor) -> Tensor:
    return functional.cross_entropy(get_logits(call_model(model, x)), y)


def assert_clips_each_example(module: nn.Module, x: Any, y: Tensor = Y, loss: Callable[..., Tensor] | None = None) -> None:
    """Compare one step, whose bound is the median norm. Batch norm is frozen, as in evaluation mode."""
    expected = copy.deepcopy(module).eval()
    parameters, gradients = [p for p in expected.parameters() if p.requires_grad], []
    for rows in torch.arange(len(y)).split(1):
        value = (loss or compute_default_loss)(expected, map_leaves(lambda tensor: tensor[rows], x), y[rows])  # noqa: B023
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(value, parameters, materialize_grads=True)]))
    norms = torch.stack(gradients).norm(dim=1)
    mean = (norms.median() / norms).clamp(max=1) @ torch.stack(gradients) / len(y)
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(parameters) - mean, parameters)
    train = FULL_BATCH | ({"loss": loss} if loss else {})
    assert_close(train_without_noise(module, x, y, norms.median().item(), train), expected.state_dict(), 5e-5)


def build_batch_norm() -> nn.Module:
    module = nn.Sequential(nn.Conv1d(4, 5, 3), nn.BatchNorm1d(5), nn.ReLU(), nn.Flatten(), nn.Linear(20, 4))
    module(torch.randn(8, 4, 6) + 1)
    return module


MODULES: dict[str, Callable[[], nn.Module]] = {
    "batch norm": build_batch_norm,
    "lstm": lambda: Wrapper(
        lambda m, x: m.head(m.rnn(x.transpose(0, 1))[0][-1]), rnn=nn.LSTM(6, 5, 2, bidirectional=True), head=nn.Linear(10, 4)
    ),
    "encoder": lambda: nn.Sequential(nn.TransformerEncoderLayer(6, 2, 8, 0, batch_first=True), nn.Flatten(), nn.Linear(24, 4)),
    "weight norm": lambda: nn.Sequential(nn.Flatten(), nn.utils.parametrizations.weight_norm(nn.Linear(24, 4))),
}


@pytest.mark.parametrize("name", MODULES)
def test_modules(name: str) -> None:
    assert_clips_each_example(create_module(MODULES[name]), torch.randn(10, 4, 6))


def test_python_loss() -> None:
    def compute_loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        logits = model(x)
        return functional.cross_entropy(logits, y, label_smoothing=0.1) - logits.softmax(1)[torch.arange(len(y)), y].mean()

    assert_clips_each_example(create_module(lambda: nn.Linear(6, 4)), torch.randn(10, 6), loss=compute_loss)


@pytest.mark.parametrize("family", ["BertForSequenceClassification", "GPT2LMHeadModel", "LlamaForSequenceClassification"])
def test_hugging_face_models(family: str) -> None:
    model_class = getattr(pytest.importorskip("transformers"), family)
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "num_labels": 4}
    rates = "hidden_dropout_prob", "attention_probs_dropout_prob", "resid_pdrop", "embd_pdrop", "attn_pdrop"
    dropouts = dict.fromkeys(rates, 0.0)
    config = model_class.config_class(vocab_size=20, max_position_embeddings=16, pad_token_id=0, **sizes, **dropouts)
    module = create_module(lambda: model_class(config))
    tokens = torch.randint(1, 20, (10, 6)) * (torch.arange(6) < 3 + Y[:, None])
    x = {"input_ids": tokens, "attention_mask": (tokens > 0).long()}
    if family == "GPT2LMHeadModel":  # with a tied embedding, and a mean over each example's own labels
        y = tokens.masked_fill(tokens == 0, -100)
        assert_clips_each_example(module, x, y, lambda m, x, y: functional.cross_entropy(m(**x).logits.transpose(1, 2), y))
    else:
        assert_clips_each_example(pytest.importorskip("peft").inject_adapter_in_model(create_lora_config(), module), x)


def create_lora_config() -> Any:
    return pytest.importorskip("peft").LoraConfig(r=2, target_modules=["query", "q_proj", "dense"], init_lora_weights=False)


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_each_client_has_its_epsilon() -> None:
    result = run_private()
    expected = []
    for _, y in TRAIN_SETS.values():
        accountant = PRVAccountant()
        accountant.history = [(1.5, 4 / len(y), 2 * math.ceil(len(y) / 4))]
        expected.append(accountant.get_epsilon(1e-5))
    assert list(pandas.read_csv(result.directory / "clients.csv")["privacy.epsilon"]) == pytest.approx(expected, rel=0.01)
    assert result.summary["privacy"]["epsilon"] == pytest.approx(max(expected), rel=0.01)


class WithLoss(starling.Algorithm):
    def train_client(self, client: starling.Client, state: dict[str, Any], message: Any) -> Any:
        return starling.Delta(client.fit(message, compute_cross_entropy) - message, client.example_count)


def test_python_algorithms_train_privately() -> None:
    sections = {"data": {"name": "synthetic", "clients": 3, "scale": "none"}, "model": MLP}
    expected = run_private(**sections).state_dict()
    assert_close(run_private(FedAvg(), **sections).state_dict(), expected)
    assert_close(run_private(WithLoss(), **sections).state_dict(), expected)


@pytest.mark.parametrize(
    "read",
    [
        lambda client, _: client.label_counts[0].item(),
        lambda client, _: client.read_examples()[0].sum().item(),
        lambda client, model: client.compute_loss(model),
        lambda client, model: client.compute_gradient(model).norm(),
    ],
)
def test_unnoised_statistics_are_rejected(read: Callable[[starling.Client, Any], float]) -> None:
    class Leaking(starling.Algorithm):
        def train_client(self, client: starling.Client, state: dict[str, Any], message: Any) -> Any:
            return starling.Delta(client.fit(message) - message, abs(read(client, message)))

    with pytest.raises(Exception, match="only through the noisy gradients"):
        run_private(Leaking())


@pytest.mark.parametrize(
    "loss",
    [
        lambda model, x, y: functional.cross_entropy(model(x), y, torch.tensor([1.0, 2, 3])),
        lambda model, x, y: compute_cross_entropy(model, x, y) + model(x).var(0).mean(),
    ],
)
def test_coupled_losses_are_rejected(loss: Callable[..., Tensor]) -> None:
    with pytest.raises(Exception, match="each example needs a loss of its own"):
        run_private(model=create_module(), train={"batch_size": 4, "loss": loss})
