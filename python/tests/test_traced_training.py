"""Recorded modules and losses on the native engine, against the same steps in PyTorch."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import starling
from starling._connection import Connection
from starling._trace import Trace, UntraceableError, call_model, get_logits, reference, trace_model
from starling._trace.calls import map_leaves
from trace_cases import SEQUENCE_MODULES, UNTRACEABLE_MODULES, Wrapper, build_mlp, build_tied, distill, list_traceable_cases

TRAIN = {"batch_size": 4, "shuffle": False, "optimizer": {"name": "sgd", "lr": 0.1}}
Y = torch.arange(10) % 4


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def verify() -> Iterator[Callable[[Trace], object]]:
    connection = Connection()
    yield lambda trace: connection.request("verify_model", blobs=[trace.program, trace.reference])
    connection.close()


@pytest.mark.parametrize("name", list_traceable_cases())
def test_operators(name: str, verify: Callable[[Trace], object], monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(reference, "TOLERANCE", 1e-4)
    verify(trace_model(**list_traceable_cases()[name]()))


@pytest.mark.parametrize(("cause", "build"), UNTRACEABLE_MODULES, ids=[cause for cause, _ in UNTRACEABLE_MODULES])
def test_untraceable_modules(cause: str, build: Callable[[], nn.Module], verify: Callable[[Trace], object]) -> None:
    with pytest.raises(UntraceableError, match=cause):
        verify(trace_model(build(), torch.randn(10, 4, 6), Y, batch_size=7))


@pytest.mark.parametrize("family", ["BertForSequenceClassification", "GPT2LMHeadModel", "LlamaForCausalLM"])
def test_hugging_face_models(family: str, verify: Callable[[Trace], object], monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(reference, "TOLERANCE", 1e-4)
    model_class = getattr(pytest.importorskip("transformers"), family)
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    module = model_class(model_class.config_class(vocab_size=20, max_position_embeddings=16, pad_token_id=0, **sizes))
    tokens = torch.randint(1, 20, (10, 6)) * (torch.arange(6) < 3 + Y[:, None])
    verify(trace_model(module, {"input_ids": tokens, "attention_mask": (tokens > 0).long()}, Y, batch_size=4))


def compute_default_loss(model: nn.Module, x: Any, y: Tensor) -> Tensor:
    return F.cross_entropy(get_logits(call_model(model, x)), y)


def train_in_pytorch(module: nn.Module, x: Any, y: Tensor, loss: Callable[..., Tensor], **arguments: Any) -> nn.Module:
    """Return a copy of module after one epoch of TRAIN."""
    module = copy.deepcopy(module).train()
    for rows in torch.arange(len(y)).split(4):
        module.zero_grad()
        loss(module, map_leaves(lambda tensor: tensor[rows], x), y[rows], **arguments).backward()  # noqa: B023
        with torch.no_grad():
            for parameter in module.parameters():
                if parameter.grad is not None:
                    parameter -= 0.1 * parameter.grad
    return module


def assert_trains_as_pytorch(directory: Path, module: nn.Module, x: Any, y: Tensor = Y, loss: Any = None) -> None:
    data = starling.FederatedDataset(train={"a": (x, y)}, test={"a": (x, y)})
    train = TRAIN | ({"loss": loss} if loss else {})
    result = starling.run(data=data, model=module, rounds=1, train=train, output_directory=directory / "run")
    expected = train_in_pytorch(module, x, y, loss or compute_default_loss).eval()
    assert result.backend == "native"
    torch.testing.assert_close(result.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-4)
    assert result.summary["shared"]["loss"] == pytest.approx((loss or compute_default_loss)(expected, x, y).item(), abs=1e-4)


def build_mlp_without_dropout() -> nn.Module:
    module = build_mlp()
    module.dropout = nn.Identity()
    return module


@pytest.mark.parametrize("name", ["buffers", "repeated_batch_norm", "gru", "weight_norm"])
def test_modules(tmp_path: Path, name: str) -> None:
    module = nn.Sequential(SEQUENCE_MODULES[name](), nn.Flatten(), nn.LazyLinear(4))
    module(x := torch.randn(10, 4, 6))
    assert_trains_as_pytorch(tmp_path, module, x)


def test_tied_and_frozen_weights(tmp_path: Path) -> None:
    module = Wrapper(lambda m, x: m.tied(x).mean(1), tied=build_tied())
    assert_trains_as_pytorch(tmp_path, module, torch.randint(9, (10, 4)))


def test_several_inputs(tmp_path: Path) -> None:
    module = Wrapper(
        lambda m, table, token: {"logits": m.fc(table) + m.embedding(token)}, fc=nn.Linear(6, 4), embedding=nn.Embedding(9, 4)
    )
    table, token = torch.randn(10, 6), torch.randint(9, (10,))
    assert_trains_as_pytorch(tmp_path / "keywords", module, {"token": token, "table": table})
    assert_trains_as_pytorch(tmp_path / "positions", module, (table, token))


def test_segmentation(tmp_path: Path) -> None:
    module = Wrapper(
        lambda m, x: m.last(torch.cat([x, m.up(F.max_pool2d(m.down(x).relu(), 2))], 1)),
        down=nn.Conv2d(2, 4, 3, padding=1),
        up=nn.ConvTranspose2d(4, 2, 2, 2),
        last=nn.Conv2d(4, 3, 1),
    )
    assert_trains_as_pytorch(tmp_path, module, torch.randn(10, 2, 4, 6), torch.randint(3, (10, 4, 6)))


def test_loss_of_the_outputs(tmp_path: Path) -> None:
    def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return (model(x).squeeze(1) - y).abs().pow(1.5).sum() / len(y)

    assert_trains_as_pytorch(tmp_path, nn.Linear(6, 1), torch.randn(10, 6), torch.randn(10), loss)


def test_loss_of_the_model(tmp_path: Path) -> None:
    def loss(model: Any, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(model(x), y) + model.stem(x).square().mean() + model.unused.weight.abs().sum()

    assert_trains_as_pytorch(tmp_path, build_mlp_without_dropout(), torch.randn(10, 6), Y, loss)


def test_loss_arguments_change_between_calls(tmp_path: Path) -> None:
    module, x, targets = build_mlp_without_dropout(), torch.randn(10, 6), torch.randn(4, 4)
    calls: list[dict[str, Any]] = [
        {"alpha": alpha, "mu": mu, "targets": targets * alpha} for alpha, mu in [(2.0, 0.5), (1.5, 0.0), (3.0, 0.1)]
    ]

    @dataclass
    class Distillation(starling.Algorithm):
        def train_client(self, client: Any, state: Any, message: Any) -> Any:
            weights = message
            for arguments in calls:
                weights = client.fit(weights, loss=distill, teacher=message, **arguments)
            return starling.Delta(weights - message, client.example_count)

    data = starling.FederatedDataset(train={"a": (x, Y)}, test={"a": (x, Y)})
    result = starling.run(data=data, model=module, algorithm=Distillation(), rounds=1, train=TRAIN, output_directory=tmp_path)
    expected, teacher = module, copy.deepcopy(module).eval().requires_grad_(False)
    for arguments in calls:
        expected = train_in_pytorch(expected, x, Y, distill, teacher=teacher, **arguments)
    assert result.backend == "native"
    torch.testing.assert_close(result.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-4)


def test_named_head_stays_on_the_clients(tmp_path: Path) -> None:
    module = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 4)))
    clients = {name: (torch.randn(10, 6), Y) for name in "ab"}
    data, model = starling.FederatedDataset(train=clients, test=clients), {"module": module, "head": "2"}
    result = starling.run(data=data, model=model, algorithm="fedper", rounds=1, train=TRAIN, output_directory=tmp_path)
    a, b = result.state_dict("a"), result.state_dict("b")
    assert [name for name in a if torch.equal(a[name], b[name])] == ["0.weight", "0.bias"]
