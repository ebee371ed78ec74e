"""Times Starling beside its peers, and prints a Markdown table.

The simulators alternate on the same data, initial weights and cohorts. A time counts only if the
simulator consumed the same examples and reached the same test loss as the first peer.
"""

import argparse
import fnmatch
import json
import statistics
import sys
from dataclasses import dataclass

from .simulators import (
    CORES,
    SimulatorError,
    Summary,
    check_work,
    list_peers,
    prepare_workload,
    run_module,
    run_peer,
    run_starling,
)
from .workloads import NETWORKS, STANDARD, WIDE, Spec


@dataclass
class WorkloadResult:
    seconds: dict[str, float]  # each simulator's median
    flops: float  # of the timed work, counted as dense
    peak_bytes: dict[str, int]

    @property
    def ratio(self) -> float:
        return min(seconds for simulator, seconds in self.seconds.items() if simulator != "starling") / self.seconds["starling"]

    def find_fastest(self, prefix: str) -> str | None:
        return min((name for name in self.seconds if name.startswith(prefix)), key=lambda name: self.seconds[name], default=None)


def run_workload(name: str, spec: Spec, args: argparse.Namespace) -> WorkloadResult:
    directory, timed = prepare_workload(spec), spec.get("timed", "train")
    experiment, peers = directory / "experiment.yaml", list_peers(spec, args.compile)
    print(f"{name:24} {experiment}", file=sys.stderr)
    results: dict[str, list[Summary]] = {peer: [] for peer in peers}
    for _ in range(args.runs):
        for peer in peers:
            results[peer].append(run_peer(peer, experiment))
        if args.product:
            results.setdefault("starling", []).append(run_starling(args.product, experiment))
    expected, seconds = results[peers[0]][0], {}
    for simulator, runs in results.items():
        median, wall = (statistics.median(run[key] for run in runs) for key in (f"{timed}_seconds", "wall_seconds"))
        seconds[simulator], loss = median, runs[0]["shared"]["loss"]
        print(f"{name:24} {simulator:28} {timed:5} {median:7.3f} s  process {wall:6.2f} s  loss {loss:.4f}", file=sys.stderr)
        check_work(simulator, runs[0], expected)
    cost = json.loads((directory / "arithmetic.json").read_text())
    flops = cost["eval_round"] * spec["rounds"] if timed == "eval" else cost["train_example"] * expected["train_examples"]
    peak_bytes = {simulator: max(run["peak_bytes"] for run in runs) for simulator, runs in results.items()}
    return WorkloadResult(seconds, flops, peak_bytes)


def print_table(workload_results: dict[str, WorkloadResult], limit: float) -> None:
    print("| workload | PyTorch, s | JAX, s | Starling, s | ratio | share of peak | PyTorch, MB | Starling, MB |")
    print("| --- |" + " ---: |" * 7)
    for name, result in workload_results.items():
        torch, jax, starling = map(result.find_fastest, ("torch", "jax", "starling"))
        cells = [name, *(f"{result.seconds[simulator]:.3f}" if simulator else "" for simulator in (torch, jax, starling))]
        if starling:
            cells += [f"{result.ratio:.2f}x", f"{result.flops / result.seconds[starling] / (limit * 1e9 * CORES):.0%}"]
        else:
            cells += ["", ""]
        cells += [f"{result.peak_bytes[simulator] / 1e6:.0f}" if simulator else "" for simulator in (torch, starling)]
        print("| " + " | ".join(cells) + " |")


def main() -> int:
    every_workload = STANDARD | WIDE | NETWORKS
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"names or patterns, of: {', '.join(every_workload)}")
    suites = parser.add_mutually_exclusive_group()
    suites.add_argument("--wide", dest="suite", action="store_const", const=WIDE, help="run the short workloads of many shapes")
    suites.add_argument("--networks", dest="suite", action="store_const", const=NETWORKS, help="run the networks from ONNX")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="skip the networks' torch.compile peers")
    parser.add_argument("--product", help="the starling binary; without it only the peers run")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many counts")
    parser.add_argument("--least", type=float, default=0, help="fail where a ratio is under this")
    parser.add_argument("--change", type=json.loads, default={}, help='JSON laid over each workload: \'{"batch": 32}\'')
    parser.add_argument("--limit", type=float, help="one core's peak in GFLOP/s; default: its measured rate on a large matmul")
    args = parser.parse_args()
    chosen = {} if args.workloads else args.suite or STANDARD
    for pattern in args.workloads:
        known = args.suite or every_workload
        if not (names := fnmatch.filter(known, pattern)):
            parser.error(f"no workload matches {pattern!r}")
        chosen |= {name: known[name] for name in names}

    workload_results = {}
    for name, spec in chosen.items():
        try:
            workload_results[name] = run_workload(name, spec | args.change, args)
        except SimulatorError as error:
            print(f"{name}: {error}", file=sys.stderr)
    limit = args.limit or float(run_module("limit")[0])
    print_table(workload_results, limit)
    ratios = [result.ratio for result in workload_results.values() if args.product]
    print(f"\n{CORES} cores, each with a {'stated' if args.limit else 'measured'} peak of {limit:.0f} GFLOP/s.")
    if ratios:
        print(f"Against the fastest peer: geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x.")
    return len(workload_results) < len(chosen) or any(ratio < args.least for ratio in ratios)


sys.exit(main())
