"""Errors in user code, and the death of either process."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

import starling
from helpers import MLP, FedAvg, assert_identical, run_small
from starling import Client, Delta, Weights

PRIVATE = {"privacy": {"clip": 1, "noise_multiplier": 1}, "model": MLP | {"classes": 3}}


def create_algorithm(train: Callable[[Any, Client, dict[str, Any], Weights], Any]) -> starling.Algorithm:
    return type("Method", (starling.Algorithm,), {"train_client": train})()


@pytest.mark.parametrize("failing_round", [1, 2])
def test_user_exception_keeps_its_traceback(failing_round: int) -> None:
    def divide_by_zero(_: Any, client: Client, state: Any, message: Weights) -> Delta:
        return Delta(message, 1 / (client.round - failing_round) ** 2)

    with pytest.raises(ZeroDivisionError) as caught:
        run_small(create_algorithm(divide_by_zero), workers=4)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "divide_by_zero"
    assert "client " in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("train", "sections", "message"),
    [
        (lambda _, c, s, m: s.update(cache={"lock": threading.Lock()}), {}, r"state\['cache'\]\['lock'\] is a lock"),
        (lambda _, c, s, m: s.update(cycle=s), {}, r"contains itself"),
        (lambda self, c, s, m: setattr(self, "count", 1), {}, r"changed self\.count"),
        (lambda _, c, s, m: {"name": c.id}, {}, r"reply\['name'\] is a str.*Each"),
        (lambda _, c, s, m: Delta(m - m.head), {}, r"test_failures\.py:\d+: the weights have different tensors"),
        (lambda _, c, s, m: Delta(m.select("decoder")), {}, r'no layer "decoder"'),
        (lambda _, c, s, m: Delta(m, -1), {}, r"must not be negative"),
        (lambda _, c, s, m: c.fit(m, epochs=2), {}, r"with_settings"),
        (lambda _, c, s, m: c.fit(m), {}, r"return a Delta"),
        (lambda _, c, s, m: (Delta(m), 1), PRIVATE, r"under privacy"),
        (lambda _, c, s, m: starling.Mean(m), {"aggregator": "median"}, r"must return a Delta"),
        (lambda _, c, s, m: Delta(m), {"cluster": "access"}, r"algorithm: is Python code.*cluster"),
    ],
)
def test_invalid_algorithm_is_rejected(train: Any, sections: dict[str, Any], message: str) -> None:
    with pytest.raises((ValueError, TypeError), match=message):
        run_small(create_algorithm(train), rounds=1, **sections)


def test_misspelled_method_is_rejected() -> None:
    class Misspelled(FedAvg):
        def get_personalised_model(self) -> None: ...

    with pytest.raises(ValueError, match="rename it to get_personalized_model"):
        run_small(Misspelled())


def test_weights_expire() -> None:
    kept = []

    def keep_message(_: Any, client: Client, state: Any, message: Weights) -> Delta:
        kept.append(message)
        return Delta(message - kept[0])

    with pytest.raises(RuntimeError, match="keep them in the method's state"):
        run_small(create_algorithm(keep_message))


def test_changed_source_or_option_is_detected() -> None:
    source = """
def scale(weights): return weights * 0.5  # a comment
@dataclass
class Method(starling.Algorithm):
    beta: float = 1.0
    def train_client(self, client, state, message): return starling.Delta(scale(client.fit(message) - message))
"""

    def run_source(text: str, options: dict[str, float], **arguments: Any) -> starling.Result:
        namespace: dict[str, Any] = {"__name__": __name__, "starling": starling, "dataclass": dataclass}
        exec(text, namespace)
        return run_small(namespace["Method"](**options), output_directory="run", **arguments)

    run_source(source, {}, rounds=1)
    with pytest.raises(ValueError, match=r"algorithm\.source was"):
        run_source(source.replace("0.5", "0.6"), {}, resume=True)
    with pytest.raises(ValueError, match=r"algorithm\.options\.beta was 1\.0, and is now 2\.0"):
        run_source(source, {"beta": 2.0}, resume=True)
    assert len(run_source(source.replace("# a comment", "\n\n"), {}, resume=True).metrics) == 3


def list_children(process_id: int) -> list[int]:
    return [int(word) for path in Path(f"/proc/{process_id}/task").glob("*/children") for word in path.read_text().split()]


def is_running(process_id: int) -> bool:
    try:
        return Path(f"/proc/{process_id}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@linux_only
@pytest.mark.parametrize("victim", ["child", "caller"])
def test_run_resumes_after_a_signal(victim: str) -> None:
    earlier_children, descriptor_count = set(list_children(os.getpid())), len(os.listdir("/proc/self/fd"))
    pending = [victim]

    class Signaling(FedAvg):
        def train_client(self, client: Client, state: dict[str, Any], message: Weights) -> Any:
            if client.round == 2 and pending and pending.pop() == "child":
                [child] = set(list_children(os.getpid())) - earlier_children
                os.kill(child, signal.SIGKILL)
            elif client.round == 2 and client.id == "b" and not Path("interrupted").exists():
                Path("interrupted").touch()
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.2)
            return super().train_client(client, state, message)

    if victim == "child":
        Path("interrupted").touch()
    with pytest.raises(RuntimeError if victim == "child" else KeyboardInterrupt):
        run_small(Signaling(), output_directory="run", workers=1)
    assert_identical(run_small(Signaling(), output_directory="run", resume=True), run_small())
    assert set(list_children(os.getpid())) <= earlier_children
    assert len(os.listdir("/proc/self/fd")) <= descriptor_count + 1  # the last reader thread may still be closing its pipe


@linux_only
def test_child_ends_when_python_is_killed() -> None:
    script = """
import os, signal
from helpers import FedAvg, run_small
from test_failures import list_children

def kill_process(metrics):
    if metrics["round"] == 2:
        print(*list_children(os.getpid()), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

run_small(FedAvg(), output_directory="run", callbacks=[kill_process])
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=120)
    assert output.returncode == -signal.SIGKILL, output.stderr
    deadline = time.monotonic() + 30
    while is_running(int(output.stdout)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    rounds: list[float] = []
    result = run_small(FedAvg(), output_directory="run", resume=True, callbacks=[lambda metrics: rounds.append(metrics["round"])])
    assert rounds == [3]
    assert_identical(result, run_small())
