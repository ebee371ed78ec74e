"""python -m bench.prepare SPEC DIRECTORY: writes the data, initial weights and experiment file that all simulators share.

SPEC is JSON. `data` is images (`side`, `depth`), vectors (`width`) or tokens (`length`), for `clients` clients, of which
`cohort` train in each of `rounds`. `model`, `algorithm`, `batch`, `steps`, `lr`, `optimizer` and `clip` go to the experiment
file. `examples` limits the images used, `giant` is the share of them that one client holds, and `rows` and `test_rows`
limit each client's splits. `drawn` generates the images, so that no file is read.
`timed: eval` evaluates every round, and times that instead of training.
"""

import gzip
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import yaml
from safetensors.torch import save_file
from torch import Tensor, nn

from .tuned import build_named_model
from .workloads import Spec

Clients = list[tuple[np.ndarray, np.ndarray]]

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))  # Debian's dataset-fashion-mnist


def _load_fashion_mnist(examples: int | None) -> tuple[np.ndarray, np.ndarray]:
    def read(kind: str, offset: int) -> np.ndarray:
        parts = (gzip.decompress((FASHION / f"{s}-{kind}-ubyte.gz").read_bytes()) for s in ("train", "t10k"))
        return np.concatenate([np.frombuffer(part, np.uint8, offset=offset) for part in parts])

    return read("images-idx3", 16).reshape(-1, 1, 28, 28)[:examples], read("labels-idx1", 8)[:examples]


def _generate_images(examples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Images like Fashion-MNIST's in shape: a coarse pattern for each class, under noise."""
    patterns, y = rng.integers(96, size=(10, 1, 7, 7), dtype=np.uint8).repeat(4, 2).repeat(4, 3), rng.integers(10, size=examples)
    return patterns[y] + rng.integers(160, size=(examples, 1, 28, 28), dtype=np.uint8), y


def _images(spec: Spec, rng: np.random.Generator) -> Clients:
    """Fashion-MNIST in [-1, 1], label skew Dirichlet(0.3), padded, cropped or repeated to the asked shape."""
    x, y = _generate_images(spec["examples"], rng) if spec.get("drawn") else _load_fashion_mnist(spec.get("examples"))
    side = spec["side"]
    pad, crop = max(0, side - 27) // 2, max(0, 28 - side) // 2
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    x = x[..., crop : crop + side, crop : crop + side]
    shares = rng.dirichlet([0.3] * spec["clients"], size=10)
    owner = np.empty(len(y), int)
    for label in range(10):
        owner[y == label] = rng.choice(spec["clients"], (y == label).sum(), p=shares[label])
    owner[: int(spec.get("giant", 0) * len(y))] = 0
    owner[: 8 * spec["clients"]] = np.arange(8 * spec["clients"]) % spec["clients"]  # no client is empty
    rows = (rng.permutation(np.flatnonzero(owner == k)) for k in range(spec["clients"]))
    return [(x[r].repeat(spec["depth"], 1).astype(np.float32) / 127.5 - 1, y[r]) for r in rows]


def _vectors(spec: Spec, rng: np.random.Generator) -> Clients:
    """Synthetic(1, 1) of Li et al.: each client has its own feature mean and labeling model."""
    width, clients = spec["width"], []
    for size in np.minimum(rng.lognormal(4, 1.2, int(spec["clients"])).astype(int) + 50, 2000):
        x = rng.normal(rng.normal(), 1, width) + np.arange(1, width + 1) ** -0.6 * rng.standard_normal((size, width))
        clients.append((x.astype(np.float32), (x @ rng.normal(rng.normal(), 1, (width, 10))).argmax(1)))
    return clients


def _tokens(spec: Spec, rng: np.random.Generator) -> Clients:
    """Zipf-distributed sequences whose label is the last token."""
    vocab = spec["model"]["vocab"]
    odds = 1 / np.arange(1, vocab + 1)
    sizes = rng.integers(60, 180, int(spec["clients"]))
    sequences = (rng.choice(vocab, (n, spec["length"]), p=odds / odds.sum()) for n in sizes)
    return [(x, x[:, -1]) for x in sequences]


_MAKERS: dict[str, Callable[[Spec, np.random.Generator], Clients]] = {"images": _images, "vectors": _vectors, "tokens": _tokens}


def _count_flops(model: nn.Module, example: Tensor) -> tuple[int, int]:
    """The operations in one example's dense matrix multiplications: for a forward pass, and for a training step."""
    costs = []

    def count(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        uses = inputs[0].shape[1] if isinstance(layer, nn.LSTM) else output[0, 0].numel()
        forward = 2 * uses * sum(p.numel() for p in layer.parameters() if p.dim() > 1)
        costs.append((forward, forward * (2 + inputs[0].requires_grad)))  # the data needs no gradient

    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.LSTM):
            layer.register_forward_hook(count)
    model.eval()(example)
    return sum(forward for forward, _ in costs), sum(step for _, step in costs)


def build_experiment(spec: Spec, model: Spec, rng: np.random.Generator) -> Spec:
    draws = (rng.choice(spec["clients"], int(spec["cohort"]), replace=False) for _ in range(spec["rounds"]))
    return {
        "seed": spec.get("seed", 0),
        "rounds": spec["rounds"],
        "data": {"format": "npz", "path": "data"},
        "model": model,
        "algorithm": spec.get("algorithm", {"name": "fedavg"}),
        "train": ({"steps": spec["steps"]} if "steps" in spec else {"epochs": 1}) | {
            "batch_size": spec["batch"],
            "shuffle": False,
            "clip_norm": spec.get("clip", 0),
            "optimizer": {"name": "sgd", "lr": spec["lr"]} | spec.get("optimizer", {}),
        },
        "sampling": {"scheme": "fixed", "cohorts": [[f"c{k:03}" for k in sorted(draw)] for draw in draws]},
        "eval": {"every": int(spec.get("timed") == "eval")},
        "checkpoint": {"every": 0},
    }


def prepare(spec: Spec, directory: Path) -> None:
    rng = np.random.default_rng(spec.get("seed", 0))
    clients, test_rows = _MAKERS[spec["data"]](spec, rng), 0
    for k, (x, y) in enumerate(clients):
        cut = min(len(y) * 3 // 4, spec.get("rows", len(y)))
        test = slice(cut, cut + spec.get("test_rows", 20))
        test_rows += len(y[test])
        for split, rows in ("train", slice(cut)), ("test", test):
            (directory / "data" / split).mkdir(parents=True, exist_ok=True)
            np.savez(directory / "data" / split / f"c{k:03}.npz", x=x[rows], y=y[rows].astype(np.int64))
    section = spec["model"] | {"classes": spec["model"].get("vocab", 10), "init": "init.safetensors"}
    example = torch.from_numpy(clients[0][0][:1])
    torch.manual_seed(spec.get("seed", 0))
    model = build_named_model(section, example.shape[1:], section["classes"])
    save_file(model.state_dict(), directory / "init.safetensors")
    experiment = build_experiment(spec, section, rng)
    (directory / "experiment.yaml").write_text(yaml.safe_dump(experiment, sort_keys=False, default_flow_style=None))
    forward, step = _count_flops(model, example)
    passes = 2 if experiment["algorithm"]["name"] == "apfl" else 1
    (directory / "arithmetic.json").write_text(json.dumps({"train_example": passes * step, "eval_round": forward * test_rows}))


if __name__ == "__main__":
    prepare(json.loads(sys.argv[1]), Path(sys.argv[2]))
