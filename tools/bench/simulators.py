"""Runs one simulator once.

This process imports nothing large, because Linux counts its memory toward the peak of each process that it starts.
"""

import hashlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from .workloads import Spec

CORES = len(os.sched_getaffinity(0))
LOSS_TOLERANCE = 0.02
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "starling" / "bench"

Summary = dict[str, Any]

# The peers at their best: OpenBLAS picks its own kernels, and freed tensors are not handed back to the system.
_PEER_ENV = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")} | {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")])),
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a daemon process cannot start a pool
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
}


class SimulatorError(Exception):
    """A simulator failed, or did different work from the others."""


def list_peers(spec: Spec, compiled: bool = True) -> list[str]:
    """The peers that could be the fastest on this workload. Each suffix of "torch" is a flag of `peer_torch`."""
    idle_cores = "giant" in spec or spec["cohort"] < CORES
    torch = ["torch"] + ["torch+threads"] * idle_cores
    if "network" in spec:
        torch += [f"{name}+channels-last" for name in torch if spec.get("channels_last")]
        return torch + [f"{name}+compile" for name in torch if compiled]
    model = spec["model"]["name"]
    jax = model in ("linear", "mlp") and "algorithm" not in spec
    if jax and model == "linear" and 0 < spec["batch"] <= 32:
        return ["jax"]  # PyTorch is some 20 times slower here
    return torch + ["jax"] * jax


def _call(command: list[object], env: dict[str, str] | None, seconds: int) -> tuple[str, Summary]:
    """The command's output and resource usage. A positive `seconds` is its timeout."""
    limit = ["timeout", "--foreground", "--signal=KILL", str(seconds)] if seconds else []
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen([*limit, *map(str, command)], stdout=out, stderr=err, env=env)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        cost = {"wall_seconds": time.perf_counter() - start, "peak_bytes": usage.ru_maxrss * 1024}
        out.seek(0)
        err.seek(0)
        if process.returncode and 0 < seconds <= cost["wall_seconds"]:
            raise SimulatorError(f"stopped after {seconds} s")
        if process.returncode:
            raise SimulatorError(f"{' '.join(map(str, command))} failed: {err.read().strip()[-3000:]}")
        return out.read(), cost


def run_module(name: str, *arguments: object, seconds: int = 0) -> tuple[str, Summary]:
    return _call([sys.executable, "-m", f"bench.{name}", *arguments], _PEER_ENV, seconds)


def prepare_workload(spec: Spec, seconds: int = 0) -> Path:
    """The workload's directory, which is written once for each version of the code that writes it."""
    text = json.dumps(spec, sort_keys=True)
    modules = ["prepare_network", spec["network"].split(".")[0]] if "network" in spec else [spec.get("writer", "prepare")]
    sources = b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in (*modules, "prepare", "vit"))
    directory = CACHE / hashlib.sha256(text.encode() + sources).hexdigest()[:12]
    if not (directory / "complete").exists():
        run_module(modules[0], text, directory, seconds=seconds)
        (directory / "complete").touch()
    return directory


def check_work(simulator: str, run: Summary, expected: Summary) -> None:
    loss, examples = run["shared"]["loss"], run["train_examples"]
    if examples != expected["train_examples"] or not abs(loss / expected["shared"]["loss"] - 1) <= LOSS_TOLERANCE:
        raise SimulatorError(f"{simulator} did other work than the first peer: {examples} examples, loss {loss:.4f}")


def run_peer(name: str, experiment: Path) -> Summary:
    framework, *flags = name.split("+")
    output, cost = run_module(f"peer_{framework}", experiment, *(f"--{flag}" for flag in flags))
    return cost | json.loads(output)


def run_starling(binary: str, experiment: Path, *options: str, seconds: int = 0, env: dict[str, str] | None = None) -> Summary:
    with tempfile.TemporaryDirectory() as scratch:
        _, cost = _call([binary, "run", experiment, "--out", f"{scratch}/run", *options], env, seconds)
        model = Path(scratch, "run/model.safetensors")
        with model.open("rb") if model.exists() else io.BytesIO() as file:
            cost["model_hash"] = hashlib.file_digest(file, "sha256").hexdigest()
        return json.loads(Path(scratch, "run/summary.json").read_text()) | cost
