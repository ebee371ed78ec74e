"""The recorder on its own. test_traced_training.py compares the engine's results with PyTorch's."""

import copy
import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from starling._trace import LossTracer, UntraceableError, WeightsArgument, convert_state_dict, trace_model
from trace_cases import Wrapper, build_buffered, build_mlp, build_tied, distill

X, Y = torch.linspace(-1, 1, 48).view(8, 6).sin(), torch.arange(8) % 4
SCALE = 1.0


@pytest.fixture
def tracer() -> LossTracer:
    return LossTracer(nn.Linear(6, 4), X, Y, batch_size=4)


def test_tracing_is_deterministic_and_has_no_side_effects() -> None:
    module, x = build_mlp().eval(), X.clone()
    state, generator_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    assert trace_model(module, x, Y, batch_size=4).program == trace_model(module, x, Y, batch_size=4).program
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert not module.training
    assert all(parameter.grad is None for parameter in module.parameters())
    assert torch.equal(x, X)
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_failed_tracing_restores_the_generators() -> None:
    module = Wrapper(lambda m, x: m.fc(x) * random.random() * np.random.rand(), fc=nn.Linear(6, 4))
    states = random.getstate(), repr(np.random.get_state())
    with pytest.raises(UntraceableError):
        trace_model(module, X, Y, batch_size=4)
    assert (random.getstate(), repr(np.random.get_state())) == states


def test_user_errors_are_raised_as_they_are() -> None:
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        trace_model(nn.Linear(5, 4), X, Y, batch_size=4)
    with pytest.raises(ValueError, match=r"shape \[4, 4\]"):
        trace_model(nn.Linear(6, 4), X, Y, batch_size=4, loss=lambda model, x, y: model(x))
    with pytest.raises(ValueError, match="no submodule 'classifier'"):
        trace_model(build_mlp(), X, Y, batch_size=4, head="classifier")


def test_numbers_and_tensors_change_without_a_new_trace(tracer: LossTracer) -> None:
    def bind(alpha: float, mu: float, handle: str) -> Any:
        arguments = {"teacher": WeightsArgument(handle), "alpha": alpha, "mu": mu, "targets": torch.rand(4, 4)}
        return tracer.bind(distill, arguments)

    first, second, other_branch = bind(2.0, 0.1, "a"), bind(3.0, 0.5, "b"), bind(3.0, 0.0, "b")
    assert first.id == second.id == bind(1.0, 0.2, "c").id != other_branch.id
    assert (second.weights, [tensor.item() for tensor in second.tensors[:2]]) == (["b"], [3.0, 0.5])


def test_a_number_that_python_reads_is_not_frozen(tracer: LossTracer) -> None:
    for read in (math.exp, lambda rate: torch.tensor([rate, 1.0]).sum()):

        def loss(model: nn.Module, x: Tensor, y: Tensor, rate: float, read: Any = read) -> Any:
            return F.cross_entropy(model(x), y) * read(rate)

        ids = [tracer.bind(loss, {"rate": rate}).id for rate in (0.1, 0.2, 0.1)]
        assert ids[0] == ids[2] != ids[1]


def test_captured_values_are_not_frozen(tracer: LossTracer, monkeypatch: pytest.MonkeyPatch) -> None:
    @dataclass
    class Options:
        beta: float = 1.0
        unread: int = 0

        def get_beta(self) -> float:
            return self.beta

    options, weights, factor = Options(), torch.ones(4), 1.0

    def get_id() -> int:
        return tracer.bind(lambda m, x, y: F.cross_entropy(m(x), y, weights) * options.get_beta() * factor * SCALE, {}).id

    ids = [get_id()]
    options.unread = 1
    assert get_id() == ids[0]
    options.beta = 2.0
    ids.append(get_id())
    weights.data[0] = 2
    ids.append(get_id())
    factor = 2.0
    ids.append(get_id())
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert len({*ids, get_id()}) == 5


def test_a_loss_may_not_modify_its_arguments(tracer: LossTracer) -> None:
    def loss(model: nn.Module, x: Tensor, y: Tensor, history: list[Tensor]) -> Tensor:
        history.append(F.cross_entropy(model(x), y))
        return history[-1]

    with pytest.raises(UntraceableError, match="modifies a list"):
        tracer.bind(loss, {"history": []})


def test_a_hook_may_pass_features_to_the_loss() -> None:
    module, features = nn.Sequential(nn.Linear(6, 5), nn.Linear(5, 4)), dict[str, Tensor]()
    module[0].register_forward_hook(lambda layer, inputs, output: features.update(hidden=output))
    tracer = LossTracer(module, X, Y, batch_size=4)

    def loss(model: nn.Module, x: Tensor, y: Tensor) -> Any:
        return F.cross_entropy(model(x), y) + features["hidden"].square().mean()

    assert tracer.bind(loss, {}).id == tracer.bind(loss, {}).id


def test_state_dict_has_aliases_constants_and_dtypes() -> None:
    module = nn.ModuleDict({"tied": build_tied(), "buffered": build_buffered()})
    module.register_buffer("large", torch.tensor(2**40 + 1))
    tensors = {"tied.0.weight": torch.ones(9, 5), "buffered.count": torch.tensor(6.9999), "large": torch.tensor(2.0**40)}
    state = convert_state_dict(module, tensors | {"buffered.scale": torch.ones(6)})
    module.load_state_dict(state)
    assert torch.equal(state["tied.2.weight"], torch.ones(9, 5))
    assert (state["buffered.count"].dtype, state["buffered.count"].item()) == (torch.int64, 7)
    assert state["large"].item() == 2**40 + 1
