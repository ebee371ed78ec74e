"""starling.run, Result and Simulation, with built-in algorithms."""

import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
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
    create_module,
    run_small,
    train_in_pytorch,
)
from starling._process import find_binary


def test_module_matches_pytorch_and_is_not_modified() -> None:
    module = create_module()
    random.seed(5)
    result = run_small(model=module, train=TRAIN, output_directory="run")
    assert random.random() == random.Random(5).random()
    assert_close(module.state_dict(), create_module().state_dict(), 0)
    assert_close(result.state_dict(), train_in_pytorch(module, TRAIN_SETS, 3))
    assert (result.backend, result.summary["round"], list(result.metrics["round"])) == ("native", 3, [1, 2, 3])

    module.load_state_dict(result.state_dict())
    x, y = (torch.cat(parts) for parts in zip(*TEST_SETS.values(), strict=True))
    assert result.metrics["shared.loss"].iloc[-1] == pytest.approx(functional.cross_entropy(module(x), y).item(), abs=1e-5)

    np.savez("new.npz", x=x.numpy())
    output = subprocess.run([find_binary(), "predict", "run", "new.npz"], capture_output=True, text=True, check=True).stdout
    column = output.splitlines()[0].split(",").index("prediction")
    assert [int(line.split(",")[column]) for line in output.splitlines()[1:]] == module(x).argmax(1).tolist()
    refusal = subprocess.run([find_binary(), "resume", "run", "--rounds", "4"], capture_output=True, text=True)
    assert refusal.returncode == 2
    assert "resume=True" in refusal.stderr


def test_model_function_is_seeded_by_the_run() -> None:
    assert_close(run_small(model=build_mlp, seed=7, rounds=0).state_dict(), create_module(seed=7).state_dict(), 0)


def test_loss_function_matches_pytorch() -> None:
    def compute_loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(model(x), y, label_smoothing=0.2) + 0.1 * model(x).square().mean()

    result = run_small(model=create_module(), train=TRAIN | {"loss": compute_loss})
    assert_close(result.state_dict(), train_in_pytorch(create_module(), TRAIN_SETS, 3, compute_loss))


def test_data_section_with_module_matches_builtin_model() -> None:
    data = {"name": "synthetic", "clients": 3}
    initial = run_small(data=data, model="linear", rounds=0).state_dict()
    module = nn.Linear(60, 10)
    module.load_state_dict({name.removeprefix("head."): tensor for name, tensor in initial.items()})
    actual, expected = (run_small(data=data, model=model, rounds=1).state_dict() for model in (module, "linear"))
    assert_close({f"head.{name}": tensor for name, tensor in actual.items()}, expected)


def test_metric_function_matches_builtin() -> None:
    def compute_accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs.argmax(1) == labels).double().mean()

    metrics = run_small(eval={"metrics": ["f1", compute_accuracy]}).metrics
    assert list(metrics["shared.compute_accuracy"]) == pytest.approx(list(metrics["shared.accuracy"]))
    assert "shared.f1" in metrics


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": {"batchsize": 4}}, r'^train\.batchsize: unknown key; did you mean "batch_size"'),
        ({"round": 3}, r"^round: unknown key"),
        ({"train": {"optimizer": {"lr": -1}}}, r"^train\.optimizer\.lr: "),
        ({"train": {"epochs": object()}}, r"^train\.epochs: found object"),
        ({"algorithm": "fedavgg"}, r"fedavg"),
        ({"workers": 0}, r"^workers"),
        ({"model": lambda: None}, r"expected an nn\.Module"),
        ({"resume": True}, r"not a run directory"),
        ({"model": build_mlp, "sampling": {"clients": -1}}, r"^sampling\.clients"),
    ],
)
def test_invalid_argument_raises_and_leaves_no_directory(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        run_small(output_directory="run", **arguments)
    assert not Path("run").exists()


def test_resume_is_bitwise_and_detects_changes() -> None:
    def build_other() -> nn.Module:
        module = build_mlp()
        module.get_submodule("encoder").relu = nn.Tanh()
        return module

    arguments: dict[str, Any] = {"model": build_mlp, "output_directory": "run"}
    first = run_small(rounds=1, **arguments)
    other_data = starling.FederatedDataset(TRAIN_SETS | {"a": TRAIN_SETS["b"]}, TEST_SETS)
    for change, message in [
        ({"resume": False}, "never overwritten"),
        ({"model": build_other}, "the module.* has changed"),
        ({"data": other_data}, "examples have changed"),
        ({"train": TRAIN}, "train.shuffle was true"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_small(**arguments | {"resume": True} | change)
    Path("run").rename("moved")
    assert_identical(run_small(model=build_mlp, output_directory="moved", resume=True, workers=3), run_small(model=build_mlp))
    assert len(first.metrics) == 1


def test_interrupt_leaves_a_checkpoint() -> None:
    events: list[Any] = []

    class Interrupter(starling.Callback):
        def on_start(self, info: starling.RunInfo) -> None:
            events.append((info.completed_rounds, info.rounds))

        def on_round(self, metrics: dict[str, float]) -> None:
            events.append(metrics["round"])
            if metrics["round"] == 2:
                raise KeyboardInterrupt

        def on_end(self, result: starling.Result | None) -> None:
            events.append(result and result.summary["round"])

    with pytest.raises(KeyboardInterrupt):
        run_small(output_directory="run", callbacks=[Interrupter()])
    assert_identical(run_small(output_directory="run", resume=True, callbacks=[Interrupter()]), run_small())
    assert events == [(0, 3), 1, 2, None, (2, 3), 3, 3]


def test_divergence_raises() -> None:
    with pytest.raises(starling.DivergenceError, match="learning rate"):
        run_small(train={"optimizer": {"lr": 1e30}})


def test_simulation_matches_run() -> None:
    expected = run_small("ditto", model=build_mlp)
    arguments: dict[str, Any] = {"data": DATA, "model": build_mlp, "algorithm": "ditto", "train": SHUFFLED}
    with starling.Simulation(**arguments) as simulation:
        assert simulation.client_ids == list(TRAIN_SETS)
        assert simulation.run_round()["shared.loss"] == expected.metrics["shared.loss"][0]
        simulation.save_checkpoint("checkpoint")
    with starling.Simulation(**arguments) as simulation:
        simulation.load_checkpoint("checkpoint")
        simulation.run_round(simulation.client_ids)
        simulation.run_round()
        assert simulation.round == 3
        assert_close(simulation.get_global_model(), expected.state_dict(), 0)
        assert_close(simulation.get_client_model("b"), expected.state_dict("b"), 0)
        assert simulation.evaluate_model()["personal.loss"] == expected.summary["personal"]["loss"]
        assert simulation.evaluate_model(expected.state_dict())["shared.loss"] == expected.summary["shared"]["loss"]
        simulation.set_global_model(create_module(seed=9))
        assert_close(simulation.get_global_model(), create_module(seed=9).state_dict(), 0)
        with pytest.raises(ValueError, match='no client "z"'):
            simulation.run_round(["z"])
        with pytest.raises(ValueError, match="lacks the tensors"):
            simulation.evaluate_model({"head.bias": torch.zeros(3)})
    with pytest.raises(RuntimeError, match="closed"):
        simulation.run_round()
    with pytest.raises(ValueError, match="has changed"):
        starling.Simulation(**arguments | {"model": MLP}).load_checkpoint("checkpoint")
