"""Times Starling on a GPU beside loops and vmaps over clients, runs the golden cases there, and prints Markdown.

It reads no dataset and needs no network. Each result is printed when it is known, and the table at the end. An item that fails
or times out is reported, and the rest continue. The exit status is 0 only if every goal that ran is shown to be met.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from .simulators import SimulatorError, Summary, check_work, prepare_workload, run_module, run_starling
from .workloads import GPU, GPU_TRIAL, Spec

# Each peer's module and its last arguments.
LOOPS = {"PyTorch loop": ["loop_torch", "eager"], "PyTorch loop, CUDA graphs": ["loop_torch", "graphs"]}
VMAPS = {"PyTorch vmap": ["vmap_torch"], "JAX vmap": ["vmap_jax", "1"], "JAX vmap, 4 blocks": ["vmap_jax", "4"]}
PEFT_LOOPS = {"PEFT loop": ["loop_peft"]}
PEERS = LOOPS | VMAPS | PEFT_LOOPS
KINDS = {"loop": LOOPS, "vmap": VMAPS, "PEFT loop": PEFT_LOOPS}

# How many times as fast as the best peer of a kind Starling must be.
GOALS: dict[str, dict[str, float]] = {
    "mlp": {"loop": 10, "vmap": 1.5}, "cnn": {"loop": 10, "vmap": 1.5}, "resnet18": {"loop": 3}, "vit": {"loop": 3},
    "lora": {"PEFT loop": 3},
}
OPTIONAL_PEERS = {"resnet18": list(VMAPS), "vit": ["PyTorch vmap"]}  # no goal requires these

# The forward and backward passes in a step of each algorithm, and the limit on its time over that of as many FedAvg rounds.
PASSES = {"apfl": 2, "scaffold": 1, "gpfl": 1}
MAX_OVERHEAD = 1.3
WARM_UP_ROUNDS, TIMED_ROUNDS = 3, 6  # of each algorithm

MAX_LENET_SECONDS = 10  # for the whole process

ITEM_SHARE = 0.4  # of the whole time, so that an item that hangs leaves some for the others


Result = tuple[bool, str]  # whether a goal is met, and its report


@dataclass
class Comparison:
    """One workload's simulators. One that did different work from the first peer is in both `runs` and `failures`."""

    name: str
    spec: Spec
    runs: dict[str, Summary] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def run_simulator(self, simulator: str, args: argparse.Namespace) -> None:
        start, label = time.monotonic(), f"{self.name}, {simulator}"
        try:
            run = self.runs[simulator] = self._run(simulator, args)
            print(
                f"{label}: {self.get_seconds(simulator):.4f} s a round, first round {run['first_round_seconds']:.1f} s, process "
                f"{time.monotonic() - start:.0f} s, {run['train_examples']} examples, loss {run['shared']['loss']:.5f}",
                file=sys.stderr)
            check_work(simulator, run, next((done for peer, done in self.runs.items() if peer in PEERS), run))
        except SimulatorError as failure:
            self.failures[simulator] = str(failure)
            print(f"{label}: {failure}", file=sys.stderr)

    def _run(self, simulator: str, args: argparse.Namespace) -> Summary:
        experiment = get_experiment(self.name, args)
        if simulator not in PEERS:
            return run_on_device(args, experiment)
        name, *rest = PEERS[simulator]
        output, _ = run_module(name, experiment, args.device, args.precision, *rest, seconds=get_timeout(args))
        return json.loads(output.splitlines()[-1])

    def get_seconds(self, simulator: str) -> float:
        return get_seconds_after_first_round(self.runs[simulator]) / (self.spec["rounds"] - 1)

    def check_goal(self, kind: str, goal: float) -> Result:
        """A goal is met only if every peer of its kind ran, and all did the same work."""
        valid = self.runs.keys() - self.failures.keys()
        missing = [simulator for simulator in ("Starling", *KINDS[kind]) if simulator not in valid]
        peers = [simulator for simulator in KINDS[kind] if simulator in valid]
        if "Starling" in missing or not peers:
            return False, "NOT SHOWN"
        ratio = min(map(self.get_seconds, peers)) / self.get_seconds("Starling")
        word = "MISSED" if ratio < goal else f"NOT SHOWN without {' and '.join(missing)}" if missing else "met"
        return word == "met", f"{ratio:.2f}x, {word}"


def prepare_experiments(specs: dict[str, Spec], timeout: int) -> dict[str, Path]:
    """Prepares the workloads concurrently, and returns the experiment file of each that succeeded."""
    with ThreadPoolExecutor() as pool:
        futures = {name: pool.submit(prepare_workload, spec, timeout) for name, spec in specs.items()}
    for name, future in futures.items():
        print(f"{name}: {future.exception() or future.result()}", file=sys.stderr)
    return {name: future.result() / "experiment.yaml" for name, future in futures.items() if not future.exception()}


def get_experiment(name: str, args: argparse.Namespace) -> Path:
    if name not in args.experiments:
        raise SimulatorError(f"preparing the workload {name} failed")
    return args.experiments[name]


def get_timeout(args: argparse.Namespace) -> int:
    """The seconds that the next item may take."""
    if (seconds := int(min(args.deadline - time.monotonic(), 60 * args.minutes * ITEM_SHARE))) < 1:
        raise SimulatorError("no time was left")
    return seconds


def run_on_device(args: argparse.Namespace, experiment: Path, *settings: str, env: dict[str, str] | None = None) -> Summary:
    precision = [f"device.precision={args.precision}"] if args.device == "cuda" else []
    options = [f"--set={setting}" for setting in (f"device={args.device}", *precision, *args.set, *settings)]
    return run_starling(args.product, experiment, *options, seconds=get_timeout(args), env=env)


def get_seconds_after_first_round(run: Summary) -> float:
    """The first round, in which all simulators compile and tune their kernels, does not count."""
    return run["train_seconds"] - run["first_round_seconds"]


def time_algorithm(name: str, args: argparse.Namespace) -> float:
    """Returns the seconds of a round on the cnn workload, after WARM_UP_ROUNDS.

    Client state needs new programs after round 1, and a summary has no time for each round. So one run fills the program cache,
    and the result is the difference between a short and a long run that load the same programs.
    """
    settings = [f"algorithm={name}", "sampling=null", f"sampling.clients={args.workloads['cnn']['clients']}"]
    settings.append("model.init_part=[encoder, head]")  # model.init lacks the tensors that GPFL adds
    _, short_seconds, long_seconds = (
        get_seconds_after_first_round(run_on_device(args, get_experiment("cnn", args), *settings, f"rounds={round_count}"))
        for round_count in (WARM_UP_ROUNDS, WARM_UP_ROUNDS, WARM_UP_ROUNDS + TIMED_ROUNDS)
    )
    return (long_seconds - short_seconds) / TIMED_ROUNDS


def check_algorithms(args: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    """Compares each algorithm's round with FedAvg's, which is timed in the same way."""
    fedavg_seconds = None
    for name, pass_count in PASSES.items():
        try:
            fedavg_seconds = fedavg_seconds or time_algorithm("fedavg", args)
            seconds = time_algorithm(name, args)
            ratio = seconds / (pass_count * fedavg_seconds)
            is_met = 0 < ratio <= MAX_OVERHEAD
            report = f"{seconds:.4f} s a round, FedAvg {fedavg_seconds:.4f} s, {ratio:.2f}x, {'met' if is_met else 'MISSED'}"
        except SimulatorError as failure:
            is_met, report = False, f"NOT SHOWN: {failure}"
        yield f"{name}, at most {MAX_OVERHEAD}x its passes", (is_met, report)


def check_lenet(args: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    """Times a whole process on the workload of lenet.py: with an empty program cache, and then with the filled cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        for cache_state in "empty", "filled":
            try:
                run = run_on_device(args, get_experiment("lenet", args), env=os.environ | {"STARLING_CACHE": cache_directory})
                is_met = run["wall_seconds"] <= MAX_LENET_SECONDS
                parts = ", ".join(f"{part} {run[f'{part}_seconds']:.1f} s" for part in ("train", "first_round", "eval"))
                report = f"{run['wall_seconds']:.1f} s ({parts}), {'met' if is_met else 'MISSED'}"
            except SimulatorError as failure:
                is_met, report = False, f"NOT SHOWN: {failure}"
            yield f"lenet, the whole process in {MAX_LENET_SECONDS} s, {cache_state} program cache", (is_met, report)


def run_golden_cases(args: argparse.Namespace) -> Result:
    """Runs the golden cases. Those that finish count, even if the rest run out of time."""
    root = Path(__file__).parents[2]
    cases = {file.parent.name for file in root.glob("testdata/golden/*/experiment.yaml")}
    # Tuning the kernels of hundreds of tiny programs would take most of the time.
    env = {"XLA_FLAGS": "--xla_gpu_autotune_level=0", **os.environ, "STARLING_DEVICE": args.device}
    try:
        done = subprocess.run(
            [Path(args.tests).resolve(), "-test.run=^TestGolden$", "-test.v=test2json", f"-test.timeout={get_timeout(args)}s"],
            cwd=root, env=env, capture_output=True, text=True)
    except (SimulatorError, OSError) as failure:
        return False, f"NOT SHOWN: {failure}"
    passed = set(re.findall(r"--- PASS: TestGolden/(\S+)", done.stdout))
    report = f"{len(passed)} of {len(cases)} pass"
    if passed != cases:
        print(*re.findall(r"\w+_test\.go:.*", done.stdout), done.stderr[:600], sep="\n", file=sys.stderr)
        report += f"; these failed or did not finish: {', '.join(sorted(cases - passed))}"
    return passed == cases and not done.returncode, report


def print_table(comparisons: list[Comparison]) -> None:
    print("| workload | simulator | a round, s | first round, s | over Starling | test loss |")
    print("| --- | --- |" + " ---: |" * 4)
    for comparison in comparisons:
        for simulator, run in comparison.runs.items():
            seconds = comparison.get_seconds(simulator)
            ratio = f"{seconds / comparison.get_seconds('Starling'):.2f}x" if "Starling" in comparison.runs else ""
            times = f"{seconds:.4f} | {run['first_round_seconds']:.2f}"
            print(f"| {comparison.name} | {simulator} | {times} | {ratio} | {run['shared']['loss']:.4f} |")
    print()
    for comparison in comparisons:
        for simulator, failure in comparison.failures.items():
            print(f"- {comparison.name}, {simulator}, failed: {' '.join(failure.split())[-300:]}")


def check_goals(comparisons: list[Comparison], args: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    """Runs the items, and yields each goal's description and result when it is known."""
    for comparison in comparisons:
        goals = GOALS[comparison.name] if args.peers != "none" else {}
        peers = [peer for kind in goals for peer in KINDS[kind]]
        for simulator in *peers[:1], "Starling", *peers[1:]:
            comparison.run_simulator(simulator, args)
        for kind, goal in goals.items():
            yield f"{comparison.name}, at least {goal}x the best {kind}", comparison.check_goal(kind, goal)
    if "lenet" in args.items:
        yield from check_lenet(args)
    if "algorithms" in args.items:
        yield from check_algorithms(args)
    if "golden" in args.items:
        yield "golden cases", run_golden_cases(args)
    for comparison in comparisons if args.peers == "all" else ():
        for peer in OPTIONAL_PEERS.get(comparison.name, ()):
            comparison.run_simulator(peer, args)


def parse_arguments() -> argparse.Namespace:
    items = [*GPU, "algorithms", "golden"]
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("items", nargs="*", help=f"some of {', '.join(items)}; default: all (golden only with --tests)")
    parser.add_argument("--product", required=True, help="the starling binary, built with the tag xla")
    parser.add_argument("--tests", help="the root package's test binary, built likewise, for the item golden")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries the script, on tiny workloads")
    parser.add_argument("--precision", choices=("float32", "tf32", "bf16"), default="float32", help="of Starling and the peers")
    parser.add_argument("--peers", choices=("none", "required", "all"), default="required", help="default: those a goal requires")
    parser.add_argument("--minutes", type=float, default=9, help="the most that the whole run takes")
    parser.add_argument("--set", action="append", default=[], help="a setting for Starling, such as device.memory=40000")
    args = parser.parse_intermixed_args()
    args.items = args.items or [item for item in items if item != "golden" or args.tests]
    if unknown := set(args.items) - set(items):
        parser.error(f"no item {', '.join(sorted(unknown))}; there are {', '.join(items)}")
    if "golden" in args.items and not args.tests:
        parser.error("the item golden requires --tests")
    return args


def main() -> int:
    args = parse_arguments()
    args.deadline, args.workloads = time.monotonic() + 60 * args.minutes, GPU_TRIAL if args.device == "cpu" else GPU
    names = {"cnn" if item == "algorithms" else item for item in args.items}
    specs = {name: spec for name, spec in args.workloads.items() if name in names}
    args.experiments = prepare_experiments(specs, get_timeout(args))
    comparisons = [Comparison(name, args.workloads[name]) for name in GOALS if name in args.items]
    results = {}
    for description, result in check_goals(comparisons, args):
        results[description] = result
        print(f"{description}: {result[1]}", file=sys.stderr)

    print_table(comparisons)
    print(f"- precision: {args.precision}")
    for description, (_, report) in results.items():
        print(f"- {description}: {report}")
    has_failure = any(comparison.failures for comparison in comparisons)
    if args.device == "cpu":
        print("\nThis was a dry run on the CPU. It says nothing of the goals, so only failures set the exit status.")
        return has_failure or any(not is_met and "MISSED" not in report for is_met, report in results.values())
    return has_failure or not all(is_met for is_met, _ in results.values())


if __name__ == "__main__":
    sys.exit(main())
