"""A sweep's trials must equal single runs."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

import starling
from _starling_binary import find_binary
from helpers import DATA, MLP, SHUFFLED, build_mlp, create_examples, run_small

SYNTHETIC = {"name": "synthetic", "clients": 4, "validation_fraction": 0.2}
LR = "train.optimizer.lr"


@dataclass
class Scaled(starling.Algorithm):
    scale: float = 1.0

    def train_client(self, client: starling.Client, state: dict[str, Any], message: Any) -> Any:
        return starling.Delta(self.scale * (client.fit(message) - message), client.example_count)


def sweep_small(**arguments: Any) -> Any:
    return starling.run_sweep(**{"data": DATA, "model": MLP, "rounds": 3, "train": SHUFFLED, "output_directory": "s"} | arguments)


def get_final_loss(result: starling.Result) -> float:
    return result.metrics["shared.loss"].iloc[-1]


def read_modification_times() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in Path("s").glob("*/*.json*")}


def test_sweep_without_python_objects_is_that_of_the_command_line() -> None:
    runs = sweep_small(data=SYNTHETIC, model="linear", train={}, vary={LR: [0.1, 0.01]}, seeds=[3, 7], progress=True)
    assert runs[[LR, "seed", "round"]].values.tolist() == [[0.1, 3, 3], [0.1, 7, 3], [0.01, 3, 3], [0.01, 7, 3]]
    single = run_small(data=SYNTHETIC, model="linear", seed=7, train={"optimizer": {"lr": 0.01}})
    assert runs["shared.loss"].iloc[-1] == get_final_loss(single)

    Path("e.yaml").write_text(f"{{data: {SYNTHETIC}, model: linear, rounds: 3}}")
    command = [find_binary(), "sweep", "e.yaml", "--out", "s", "--vary", f"{LR}=0.1,0.01", "--vary", "seed=3,7"]
    assert "0 new, 4 from before" in subprocess.run(command, capture_output=True, text=True).stderr


def test_python_module_and_algorithm() -> None:
    arguments = {"model": build_mlp, "algorithm": Scaled(), "vary": {"algorithm.scale": [1, 0.5]}}
    sweep_small(**arguments)
    before = read_modification_times()
    runs = sweep_small(**arguments, seeds=2)
    assert before.items() < read_modification_times().items()
    assert runs[["algorithm.scale", "seed"]].values.tolist() == [[1, 1], [1, 2], [0.5, 1], [0.5, 2]]
    assert runs["shared.loss"].iloc[-1] == get_final_loss(run_small(Scaled(0.5), model=build_mlp, seed=2))

    table = starling.compare_runs("s", metrics=["loss"], std=True)
    expected = runs.groupby("algorithm.scale", sort=False)["shared.loss"]
    assert table["loss"].tolist() == pytest.approx(expected.mean().tolist())
    assert table["loss_sd"].tolist() == pytest.approx(expected.std().tolist())


def test_objects_as_values() -> None:
    def compute_loss(model: Any, x: Any, y: Any) -> Any:
        return model(x).square().mean()

    arms = [{"name": "own", "set": {"train.loss": compute_loss}}, {"name": "prox", "set": {"algorithm": "fedprox"}}]
    arms.append({"name": "scaled", "set": {"algorithm": Scaled, "algorithm.scale": 2}})
    runs = sweep_small(vary={"model": [build_mlp]}, sweep={"arms": arms}).set_index("arm")
    assert runs["model"].tolist() == ["build_mlp"] * 3
    assert runs["shared.loss"].tolist() == [
        get_final_loss(run_small(model=build_mlp, **arguments))
        for arguments in ({"train": SHUFFLED | {"loss": compute_loss}}, {"algorithm": "fedprox"}, {"algorithm": Scaled(2)})
    ]


def test_partition_of_python_data() -> None:
    def create_data(alpha: float) -> starling.FederatedDataset:
        return starling.FederatedDataset(create_examples(200, 1), partition={"scheme": "dirichlet", "clients": 3, "alpha": alpha})

    runs = sweep_small(data=create_data(1), vary={"data.partition.alpha": [0.5, 9], "sampling.clients": [2]}, sampling="size")
    single = run_small(data=create_data(9), sampling={"scheme": "size", "clients": 2})
    assert runs["shared.loss"].iloc[-1] == get_final_loss(single)


def test_tuning_selects_on_validation_data() -> None:
    sweep: Any = {"tune": {"algorithm.scale": [0.0, 1.0]}, "choose": "loss"}
    with pytest.raises(ValueError, match="selected on validation data"):
        sweep_small(algorithm=Scaled(), sweep=sweep)
    sweep_small(data=SYNTHETIC, algorithm=Scaled(), train={}, sweep=sweep)
    assert starling.compare_runs("s")["tuned"].tolist() == ["algorithm.scale=1.0"]


@pytest.mark.parametrize("data", [DATA, SYNTHETIC])
def test_divergence_is_recorded(data: Any) -> None:
    for _ in range(2):
        assert sweep_small(data=data, vary={LR: [1e30, 0.01]})["status"].tolist() == ["diverged", "finished"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": {LR: [0.1, -1]}}, "train.optimizer.lr"),
        ({"vary": {LR: [0.1, -1]}, "data": SYNTHETIC}, "train.optimizer.lr"),
        ({"vary": {LR: []}}, "is empty"),
        ({"vary": {LR: [0.1, 0.1]}}, "occurs twice"),
        ({"vary": {"algorithm.scal": [1]}, "algorithm": Scaled()}, "no such dataclass field"),
        ({"seeds": -1}, "seeds"),
    ],
)
def test_invalid_sweep_writes_nothing(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        sweep_small(**arguments)
    assert not Path("s").exists()


def test_interrupted_sweep_resumes_and_rejects_a_change() -> None:
    rounds = []

    def interrupt_second_trial(metrics: dict[str, float]) -> None:
        rounds.append(metrics["round"])
        if len(rounds) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep_small(seeds=3, callbacks=[interrupt_second_trial])
    assert starling.load_runs("s")["status"].tolist() == ["finished", "unfinished", "unfinished"]
    with pytest.raises(ValueError, match="batch_size"):
        sweep_small(seeds=3, train=SHUFFLED | {"batch_size": 5})
    runs = sweep_small(seeds=3, callbacks=[interrupt_second_trial])
    assert rounds == [1, 2, 3] * 3
    assert runs["shared.loss"][1] == get_final_loss(run_small(seed=2))


def test_load_runs() -> None:
    results = [run_small(train={"loss": loss}, output_directory=f"all/{loss}") for loss in ("cross-entropy", "focal")]
    runs = starling.load_runs("all")
    assert runs["train.loss.name"].tolist() == ["cross-entropy", "focal"]
    curves = starling.load_runs([result.directory for result in results], all_rounds=True)
    assert curves["round"].tolist() == [1, 2, 3] * 2
    assert curves["train.loss"].tolist() == [loss for result in results for loss in result.metrics["train.loss"]]
    with pytest.raises(ValueError, match="missing"):
        starling.load_runs("missing")
