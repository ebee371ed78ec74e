"""Times a cluster on this machine, with a worker of one core for each core, beside a local run on all of them.

The server and the coordinator take their time from the same cores, unless --apart sets one aside for them.
The two runs must give the same model.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .simulators import SimulatorError, Summary, prepare_workload, run_starling
from .workloads import STANDARD, WIDE


@contextlib.contextmanager
def start_process(*command: object) -> Iterator[None]:
    """Starts a process, and waits for its first line of output."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE) as process:
        assert process.stderr
        process.stderr.readline()
        try:
            yield
        finally:
            process.terminate()


def run(product: str, experiment: Path, on_cluster: bool, cores: list[int], server_cores: list[int]) -> Summary:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as processes:
        flags = ["--cluster", f"{scratch}/access"] if on_cluster else []
        if on_cluster:  # a new one, so that nothing is cached
            os.sched_setaffinity(0, server_cores)  # processes inherit it
            processes.enter_context(start_process(product, "cluster", "--dir", scratch, "--listen", "127.0.0.1:0"))
            os.sched_setaffinity(0, cores)
            for _ in cores:
                processes.enter_context(start_process(product, "worker", "--workers", 1, *flags))
        os.sched_setaffinity(0, server_cores if on_cluster else cores)
        return run_starling(product, experiment, *flags)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(STANDARD))
    parser.add_argument("--product", required=True, help="the starling binary")
    parser.add_argument("--runs", type=int, default=5, help="the median of this many counts")
    parser.add_argument("--change", type=json.loads, default={}, help="JSON laid over each workload")
    parser.add_argument("--apart", action="store_true", help="keep one core for the server and the coordinator alone")
    args = parser.parse_args()
    cores = server_cores = sorted(os.sched_getaffinity(0))
    if args.apart:
        if len(cores) < 2:
            parser.error("--apart needs two cores")
        cores, server_cores = cores[1:], cores[:1]
    print("| workload | local, s | cluster, s | speed | local process, s | coordinator process, s |")
    print("| --- |" + " ---: |" * 5)
    for name in args.workloads:
        experiment = prepare_workload((STANDARD | WIDE)[name] | args.change) / "experiment.yaml"
        run_pairs = [
            [run(args.product, experiment, on_cluster, cores, server_cores) for on_cluster in (False, True)]
            for _ in range(args.runs)
        ]
        if len({r["model_hash"] for pair in run_pairs for r in pair}) > 1:
            raise SimulatorError(f"{name}: the models differ")
        train_local, train_cluster, wall_local, wall_cluster = (
            statistics.median(pair[side][key] for pair in run_pairs)
            for key in ("train_seconds", "wall_seconds")
            for side in (0, 1)
        )
        training = f"{train_local:.2f} | {train_cluster:.2f} | {train_local / train_cluster:.0%}"
        print(f"| {name} | {training} | {wall_local:.2f} | {wall_cluster:.2f} |", flush=True)


if __name__ == "__main__":
    main()
