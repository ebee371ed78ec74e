"""python -m bench.lenet SPEC DIRECTORY: writes a workload with the sizes of BlazeFL's benchmark.

SPEC is JSON, with the number of `clients`. Each has 500 generated 32x32 color images, and the server has 100 test images
for each client.
"""

import json
import sys
from pathlib import Path

import numpy as np
import yaml

LAYERS = [
    {"conv": 6, "kernel": 5}, "relu", {"max-pool": 2}, {"conv": 16, "kernel": 5}, "relu", {"max-pool": 2},
    "flatten", {"linear": 120}, "relu", {"linear": 84}, "relu", "linear",
]


def write_workload(client_count: int, directory: Path) -> None:
    rng = np.random.default_rng(0)
    patterns = rng.integers(96, size=(10, 3, 8, 8), dtype=np.uint8).repeat(4, 2).repeat(4, 3)
    for split, example_count in ("train", 500 * client_count), ("test", 100 * client_count):
        y = rng.integers(10, size=example_count)
        x = patterns[y] + rng.integers(160, size=(example_count, 3, 32, 32), dtype=np.uint8)
        (directory / "data" / split).mkdir(parents=True, exist_ok=True)
        np.savez(directory / "data" / split / "all.npz", x=x, y=y)
    experiment = {
        "rounds": 5,
        "data": {"format": "npz", "path": "data", "partition": {"scheme": "iid", "clients": client_count}},
        "model": {"layers": LAYERS},
        "train": {"epochs": 5, "batch_size": 50, "optimizer": {"name": "sgd", "lr": 0.1}},
    }
    (directory / "experiment.yaml").write_text(yaml.safe_dump(experiment, sort_keys=False, default_flow_style=None))


if __name__ == "__main__":
    write_workload(json.loads(sys.argv[1])["clients"], Path(sys.argv[2]))
