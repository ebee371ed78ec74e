"""What the torch backend rejects, errors in its workers, and the death of any process."""

import os
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn

from _starling_binary import find_binary
from helpers import SHUFFLED, assert_identical, build_mlp, run_small
from starling import TrainerClient
from test_failures import is_running, linux_only, list_children
from test_torch_backend import Branching, train_with_sgd


def shift_weights(model: nn.Module, batches: Any, client: TrainerClient) -> None:
    for parameter in model.parameters():
        parameter.data += 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "apfl"}, "apfl has its own training step"),
        ({"algorithm": "fedala"}, "fedala has its own training step"),
        ({"algorithm": "fedem"}, "fedem has its own training step"),
        ({"algorithm": "moon"}, "moon has its own training step"),
        ({"cluster": "access"}, "torch backend.*cluster"),
        ({"privacy": {"unit": "example", "clip": 1, "noise_multiplier": 1}}, "privacy.unit.*native engine"),
        ({"backend": "jax"}, "backend: found 'jax'"),
        ({"model": "resnet18"}, "the torch backend needs an nn.Module"),
        ({"backend": "native", "train": {"trainer": shift_weights}}, "found native, but train.trainer"),
        ({"algorithm": "fedprox", "train": {"trainer": shift_weights}}, "would ignore the algorithm's penalty"),
        ({"algorithm": "fedrep", "train": {"trainer": shift_weights}}, "changed encoder.fc1.weight, which is frozen"),
        ({"train": {"trainer": train_with_sgd, "optimizer": "adam"}}, "would ignore train.optimizer"),
        ({"train": {"trainer": train_with_sgd, "label_smoothing": 0.1}}, "would ignore .*label_smoothing"),
    ],
)
def test_unsupported_option_is_rejected_before_training(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        run_small(**{"model": build_mlp, "backend": "torch", "output_directory": "run", "workers": 1} | arguments)
    assert not Path("run").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_missing_gpu_is_rejected() -> None:
    with pytest.raises(ValueError, match="finds no GPU"):
        run_small(backend="torch", device="cuda")


def test_command_line_rejects_what_needs_the_module() -> None:
    run_small(model=Branching, rounds=1, output_directory="run")
    Path("x.csv").write_text("a,b,c,d,e\n1,2,3,4,5\n")
    for arguments in (["export", "run", "-o", "model.onnx"], ["predict", "run", "x.csv"], ["resume", "run", "--rounds", "2"]):
        output = subprocess.run([find_binary(), *arguments], capture_output=True, text=True)
        assert output.returncode == 2 and "holds no code" in output.stderr, output.stderr
    subprocess.run([find_binary(), "export", "run", "-o", "model.safetensors"], check=True)


def test_changed_code_is_detected_on_resuming() -> None:
    class Changed(Branching):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.layers(x)

    run_small(model=Branching, train={"trainer": train_with_sgd}, rounds=1, output_directory="run")
    for model, trainer, message in [(Changed, train_with_sgd, "the module"), (Branching, shift_weights, "train.trainer")]:
        with pytest.raises(ValueError, match=message):
            run_small(model=model, train={"trainer": trainer}, output_directory="run", resume=True)


def test_state_in_a_trainer_is_reported(caplog: pytest.LogCaptureFixture) -> None:
    client_ids: list[str] = []
    run_small(train={"trainer": lambda model, batches, client: client_ids.append(client.id)}, backend="torch", workers=2)
    assert ["state `client_ids`" in message for message in caplog.messages] == [True]


def test_user_exception_keeps_its_class_and_traceback() -> None:
    class TrainerError(Exception):
        pass

    def raise_error(model: nn.Module, batches: Any, client: TrainerClient) -> None:
        if client.round == 2:
            raise TrainerError(client.id) from KeyError("cause")

    with pytest.raises(TrainerError) as caught:
        run_small(train={"trainer": raise_error}, workers=2)
    frame = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (frame.name, frame.line) == ("raise_error", 'raise TrainerError(client.id) from KeyError("cause")')
    assert isinstance(caught.value.__cause__, KeyError)


@linux_only
@pytest.mark.parametrize("victim", ["worker", "engine", "caller"])
def test_run_resumes_after_a_signal(victim: str) -> None:
    earlier_children = set(list_children(os.getpid()))

    def train_and_signal(model: nn.Module, batches: Any, client: TrainerClient) -> None:
        if client.round == 2 and client.id == "b" and not Path("signaled").exists():
            Path("signaled").touch()
            [engine] = set(list_children(os.getppid())) - earlier_children - {os.getpid()}
            target = {"worker": os.getpid(), "engine": engine, "caller": os.getppid()}[victim]
            os.kill(target, signal.SIGINT if victim == "caller" else signal.SIGKILL)
            time.sleep(0.2)
        train_with_sgd(model, batches, client)

    arguments = {"train": SHUFFLED | {"trainer": train_and_signal}, "workers": 1}
    with pytest.raises(KeyboardInterrupt if victim == "caller" else RuntimeError):
        run_small(output_directory="run", **arguments)
    assert_identical(run_small(output_directory="run", resume=True, **arguments), run_small(**arguments))
    assert set(list_children(os.getpid())) <= earlier_children


@linux_only
def test_busy_workers_end_when_python_is_killed() -> None:
    script = """
import os, signal
from helpers import run_small
from test_failures import list_children

def kill_caller(model, batches, client):
    print(*list_children(os.getppid()), flush=True, file=open("children", "w"))
    os.kill(os.getppid(), signal.SIGKILL)
    while True:
        pass

run_small(train={"trainer": kill_caller}, workers=2)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=120)
    assert output.returncode == -signal.SIGKILL, output.stderr
    children, deadline = Path("children").read_text().split(), time.monotonic() + 30
    assert len(children) == 3
    while any(is_running(int(child)) for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.01)
