"""python -m bench.dpsgd BINARY: milliseconds for one step of the cnn at batch 64 on one core, in Starling and in Opacus."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

BATCH_SIZE, STEPS_PER_EPOCH = 64, 10


def time_starling(binary: str, x: Tensor, y: Tensor, privacy: dict[str, Any] | None) -> float:
    """Return the seconds of a step, after the first round."""
    round_count = 6
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        np.savez(directory / "data.npz", x=x.numpy(), y=y.numpy())
        experiment = {
            "rounds": round_count,
            "data": {"path": "data.npz", "partition": {"scheme": "iid", "clients": 1}, "scale": "none", "test_fraction": 0.2},
            "model": {"name": "cnn", "classes": 10},
            "train": {"batch_size": BATCH_SIZE, "optimizer": {"name": "sgd", "lr": 0.01}},
            "eval": {"every": 0},
            "privacy": privacy,
        }
        (directory / "x.yaml").write_text(json.dumps(experiment))
        command = [binary, "run", "x.yaml", "--workers", "1", "--out", "run"]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        summary = json.loads((directory / "run/summary.json").read_text())
    return float(summary["train_seconds"] - summary["first_round_seconds"]) / ((round_count - 1) * STEPS_PER_EPOCH)


def time_opacus(x: Tensor, y: Tensor, mode: str) -> float:
    """Return the median seconds of a step on a batch of the expected size that is already in memory."""
    module = nn.Sequential(
        nn.Conv2d(1, 32, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 10),
    )
    criterion = nn.CrossEntropyLoss()
    loader = DataLoader(TensorDataset(x, y), BATCH_SIZE)
    model, optimizer, *rest = PrivacyEngine().make_private(
        module=module, optimizer=torch.optim.SGD(module.parameters(), 0.01), data_loader=loader,
        criterion=criterion, noise_multiplier=1, max_grad_norm=1, poisson_sampling=False, grad_sample_mode=mode,
    )
    criterion = rest[0] if mode == "ghost" else criterion
    seconds = []
    for rows in torch.arange(BATCH_SIZE * STEPS_PER_EPOCH).view(-1, BATCH_SIZE):
        start = time.perf_counter()
        optimizer.zero_grad()
        criterion(model(x[rows]), y[rows]).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    binary, count = str(Path(sys.argv[1]).resolve()), BATCH_SIZE * STEPS_PER_EPOCH * 5 // 4  # a fifth is for testing
    x, y = torch.rand(count, 1, 28, 28), torch.randint(10, (count,))
    for name, privacy in {"plain": None, "DP-SGD": {"unit": "example", "clip": 1, "noise_multiplier": 1}}.items():
        print(f"Starling, {name}: {1000 * time_starling(binary, x, y, privacy):.1f} ms")
    for mode in "hooks", "ghost", "ew":
        print(f"Opacus, {mode}: {1000 * time_opacus(x, y, mode):.1f} ms")


if __name__ == "__main__":
    main()
