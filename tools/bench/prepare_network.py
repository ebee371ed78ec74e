"""python -m bench.prepare_network SPEC DIRECTORY: like `prepare`, for a PyTorch module that Starling trains from its ONNX export.

SPEC is JSON. `network` names a function of this package that returns a `Network` of the given `size`. `batch`, `steps` and `lr`
override that network's values. The data is generated.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from .common import Arrays
from .network import Network, build_network
from .prepare import build_experiment
from .workloads import Spec

TEST_EXAMPLE_COUNT = 4  # of each client


def _generate_examples(network: Network, example_count: int, rng: np.random.Generator) -> Arrays:
    """Random inputs with Zipf-distributed labels, so that a few steps change the test loss."""
    odds = 1 / np.arange(1, network.class_count + 1) ** 2
    y = rng.choice(network.class_count, (example_count, *network.label_shape), p=odds / odds.sum())
    shape = example_count, *network.input_shape
    if network.vocabulary_size:
        return rng.integers(1, network.vocabulary_size, shape), y
    return rng.standard_normal(shape, np.float32), y


def _count_forward_flops(module: nn.Module, x: Tensor) -> int:
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # it cannot count the fused CPU attention
        module(x)
    return counter.get_total_flops() // len(x)


def prepare_network(spec: Spec, directory: Path) -> None:
    torch.manual_seed(spec.get("seed", 0))
    network, rng = build_network(spec), np.random.default_rng(spec.get("seed", 0))
    spec = {"batch": network.batch_size, "steps": network.step_count, "lr": network.learning_rate} | spec
    for split, example_count in ("train", spec["batch"] * spec["steps"]), ("test", TEST_EXAMPLE_COUNT):
        (directory / "data" / split).mkdir(parents=True, exist_ok=True)
        for client in range(spec["clients"]):
            x, y = _generate_examples(network, example_count, rng)
            np.savez(directory / "data" / split / f"c{client:03}.npz", x=x, y=y)

    module, example = network.module.eval(), torch.from_numpy(x[:2])
    save_file({name: tensor.contiguous().clone() for name, tensor in module.state_dict().items()}, directory / "init.safetensors")
    torch.onnx.export(module, (example,), directory / "net.onnx", optimize=False, verbose=False)
    experiment = build_experiment(spec, {"onnx": "net.onnx", "classes": network.class_count}, rng)
    (directory / "experiment.yaml").write_text(yaml.safe_dump(experiment, sort_keys=False, default_flow_style=None))
    (directory / "network.json").write_text(json.dumps(spec))
    forward = _count_forward_flops(module, example)
    flops = {"train_example": 3 * forward, "eval_round": forward * TEST_EXAMPLE_COUNT * spec["clients"]}
    (directory / "arithmetic.json").write_text(json.dumps(flops))


if __name__ == "__main__":
    prepare_network(json.loads(sys.argv[1]), Path(sys.argv[2]))
