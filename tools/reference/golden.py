"""python -m reference.golden --seed N --out DIR [--variation FILE] [--only PATTERN]...

Writes the cases declared under `cases/`. A case depends only on the seed, the variation and its own
definition, so adding or regenerating one leaves the others as they are.
"""

import argparse
import fnmatch
import math
import shutil
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from .algorithm import import_all
from .case import CASES, Case, Vary
from .config import Experiment, Options, parse_experiment, read_yaml
from .loop import Result, prepare, run, save_state
from .state import State, trainable_of
from .synthetic import write_dataset

AGREEMENT = 2e-5  # float32 against float64, on weights and on the summary
NUDGE, NUDGED_AGREEMENT = 3e-7, 4e-5  # a perturbation of the initial weights must cross no nondifferentiable point
MOVEMENT = 2e-2  # training must move some weight at least this far
MARGIN = 1e-3  # no final prediction may be this close to changing
ATTEMPTS = 20


def _rng(seed: int, *labels: object) -> np.random.Generator:
    return np.random.default_rng([seed, *(zlib.crc32(str(label).encode()) for label in labels)])


def _resolve(node: Any, variation: Options, rng: np.random.Generator) -> Any:
    """Replaces each Vary by a number and each "$key" by that entry of the variation."""
    if isinstance(node, Vary):
        return float(f"{min(node.value * rng.uniform(*variation['spread']), node.limit):.3g}")
    if isinstance(node, str) and node.startswith("$"):
        return _resolve(variation[node[1:]], variation, rng)
    if isinstance(node, dict):
        return {key: _resolve(value, variation, rng) for key, value in node.items()}
    if isinstance(node, (list, tuple)):
        return [_resolve(value, variation, rng) for value in node]
    return node


def describe(case: Case, variation: Options, seed: int) -> Options:
    """The case's experiment file."""
    model = dict(variation["models"][case.model])
    usual = model.pop("data")
    dataset = case.data or usual
    spec = variation["datasets"][dataset]
    data = {"format": spec["format"], "path": f"../_data/{dataset}"}
    if spec["format"] == "leaf" and len(spec["shape"]) > 1:
        data["shape"] = spec["shape"]
    train = {**variation["train"], "shuffle": False, "loss": "cross-entropy", **case.train}
    if "steps" in train:
        del train["epochs"]
    train["optimizer"] = {"name": "sgd", "lr": Vary(case.lr), **case.optimizer}
    document = {
        "seed": 1, "rounds": variation["rounds"], "data": data, "model": {**model, "init": "init.safetensors"},
        "algorithm": case.algorithm, "train": train,
    }
    if case.partial:
        document["sampling"] = {"scheme": "fixed", "cohorts": variation["cohorts"]}
    for key, value in case.extra.items():
        document[key] = {**document.get(key, {}), **value} if isinstance(value, dict) else value
    return _resolve(document, variation, _rng(seed, case.name))


def _initial_weights(experiment: Experiment, rng: np.random.Generator) -> State:
    """Wider than PyTorch's default, so that every layer of a tiny model gets a useful gradient."""
    template = prepare(experiment, torch.float32)[0].template
    init: State = {}
    for name, value in template.state_dict().items():
        if not value.is_floating_point():  # a batch-norm counter
            init[name] = value + 3
            continue
        if value.dim() > 1:
            drawn = rng.uniform(-1, 1, value.shape) * math.sqrt(4 / value[0].numel())
        else:  # a bias, or a normalization layer's gain or statistics
            drawn = rng.uniform(-0.1, 0.2, value.shape) + float(bool((value == 1).all()))
        if name.endswith("bn2.weight"):  # strong residual branches would make a ResNet's training chaotic
            drawn *= 0.3
        init[name] = torch.tensor(drawn, dtype=torch.float32)
    return init


def max_difference(a: Any, b: Any) -> float:
    """The largest absolute difference between two trees of tensors and numbers."""
    if isinstance(a, Result):
        return max_difference([a.shared, a.personal, a.summary], [b.shared, b.personal, b.summary])
    if isinstance(a, dict):
        return max_difference(list(a.values()), [b[key] for key in a]) if a.keys() == b.keys() else math.inf
    if isinstance(a, (list, tuple)):
        return max(map(max_difference, a, b), default=0.0) if len(a) == len(b) else math.inf
    if a is None or isinstance(a, str):
        return 0.0 if a == b else math.inf
    largest = float((torch.as_tensor(a, dtype=torch.float64) - torch.as_tensor(b, dtype=torch.float64)).abs().max())
    return math.inf if math.isnan(largest) else largest


def _attempt(experiment: Experiment, init: State, rng: np.random.Generator) -> tuple[Result, str, bool]:
    exact = run(experiment, torch.float64, init)
    states = [trainable_of(state) for state in (exact.shared, *exact.personal.values()) if state is not None]
    moved = max(max_difference(value, init[name]) for state in states for name, value in state.items()
                if name in init and value.shape == init[name].shape)
    single = max_difference(exact, run(experiment, torch.float32, init))
    nudged = init | {
        name: value.double() + torch.tensor(rng.normal(0, NUDGE, value.shape)) for name, value in trainable_of(init).items()}
    drift = max_difference(exact, run(experiment, torch.float64, nudged))
    is_well_conditioned = single <= AGREEMENT and drift <= NUDGED_AGREEMENT and moved >= MOVEMENT and exact.closest_call >= MARGIN
    diagnostics = f"moved {moved:.2f}  float32 {single:.0e}  perturbed {drift:.0e}  margin {exact.closest_call:.0e}"
    return exact, diagnostics, is_well_conditioned


def write_case(case: Case, variation: Options, seed: int, out: Path) -> bool:
    """Draws initial weights until the run is well conditioned, then writes the case."""
    directory = out / case.name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    document = describe(case, variation, seed)
    experiment = parse_experiment(document, directory)
    for attempt in range(ATTEMPTS):
        rng = _rng(seed, case.name, attempt)
        init = _initial_weights(experiment, rng)
        result, diagnostics, is_well_conditioned = _attempt(experiment, init, rng)
        if is_well_conditioned:
            text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=110)
            (directory / "experiment.yaml").write_text(f"# {case.about}\n{text}")
            save_state(init, directory / "init.safetensors")
            result.write(directory / "expected")
            print(f"{case.name:36} {diagnostics}  draws {attempt + 1}")
            return True
    directory.rmdir()
    print(f"{case.name:36} {diagnostics}  ILL-CONDITIONED, not written")
    return False


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m reference.golden", description="Write the golden cases.")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--variation", type=Path, default=Path(__file__).with_name("variation.yaml"))
    parser.add_argument("--only", action="append", metavar="PATTERN", help="case names, with * and ?")
    args = parser.parse_args()
    torch.set_num_threads(1)
    variation = read_yaml(args.variation)
    import_all("cases")
    for name, spec in variation["datasets"].items():
        write_dataset(spec, spec.get("clients", variation["clients"]), _rng(args.seed, name), args.out / "_data" / name)
    chosen = [name for name in sorted(CASES) if any(fnmatch.fnmatch(name, p) for p in args.only or ["*"])]
    written = [write_case(CASES[name], variation, args.seed, args.out) for name in chosen]
    return 0 if written and all(written) else 1


if __name__ == "__main__":
    sys.exit(main())
