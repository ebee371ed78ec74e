"""Tests the installed distribution."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

import starling
from _starling_binary import create_environment

ROOT = Path(__file__).parents[2]
COMMAND = Path(sysconfig.get_path("scripts"), "starling")


def build_distribution(target: str, search_path: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", os.getcwd()]
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": search_path}, capture_output=True, text=True)


def test_wheel_is_typed_and_specific_to_a_platform() -> None:
    metadata = importlib.metadata.distribution("starling-fl").read_text("WHEEL") or ""
    assert "Tag: py3-none-" in metadata
    assert "none-any" not in metadata
    assert Path(starling.__file__).with_name("py.typed").exists()


def test_command_needs_neither_go_nor_torch() -> None:
    environment = os.environ | {"PATH": "", "PYTHONPROFILEIMPORTTIME": "1"}
    finished = subprocess.run([COMMAND, "run", "--out", "demo"], env=environment, capture_output=True, text=True)
    assert finished.returncode == 0
    assert "_starling_binary" in finished.stderr
    assert "torch" not in finished.stderr
    assert starling.load_runs("demo").status.tolist() == ["finished"]
    assert subprocess.run([COMMAND, "run", "missing.yaml"], capture_output=True).returncode == 2


def test_cuda_plugins_are_those_of_this_interpreter(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    plugins = [tmp_path / "jax_plugins" / name / "xla_cuda_plugin.so" for name in ("xla_cuda98", "xla_cuda99")]
    for plugin in plugins:
        plugin.parent.mkdir(parents=True)
        plugin.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("STARLING_PJRT", raising=False)
    assert set(create_environment()["STARLING_PJRT"].split(os.pathsep)) >= set(map(str, plugins))
    monkeypatch.setenv("STARLING_PJRT", "chosen.so")
    assert create_environment()["STARLING_PJRT"] == "chosen.so"


@pytest.mark.skipif(shutil.which("go") is None, reason="it needs Go")
def test_wheel_without_cgo_says_how_to_get_gpu_support(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CGO_ENABLED", "0")
    assert build_distribution("wheel", os.environ["PATH"]).returncode == 0
    (wheel,) = Path().glob("*.whl")
    with zipfile.ZipFile(wheel) as file:
        binary = Path(file.extract(next(name for name in file.namelist() if name.startswith("starling/bin/"))))
    binary.chmod(0o700)
    finished = subprocess.run([binary, "run", "--set", "device=cuda"], capture_output=True, text=True)
    assert finished.returncode == 2
    assert "install a C compiler" in finished.stderr
    assert 'pip install ".[cuda]"' in finished.stderr


def test_missing_go_is_reported() -> None:
    finished = build_distribution("wheel", "")
    assert finished.returncode == 1
    assert "needs Go 1.26" in finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.skipif(shutil.which("go") is None, reason="it needs Go")
def test_sdist_is_small_and_has_every_source_of_the_binary() -> None:
    assert build_distribution("sdist", "").returncode == 0
    (archive,) = Path().glob("*.tar.gz")
    assert archive.stat().st_size < 2 << 20
    with tarfile.open(archive) as file:
        file.extractall(filter="data")
    unpacked = Path(archive.name.removesuffix(".tar.gz"))
    template = "{{.ImportPath}} {{.GoFiles}} {{.CgoFiles}} {{.SFiles}} {{.HFiles}} {{.EmbedFiles}}"
    command = ["go", "list", "-deps", "-buildvcs=false", "-tags", "xla", "-f", template, "./cmd/starling"]
    assert subprocess.check_output(command, cwd=unpacked) == subprocess.check_output(command, cwd=ROOT)
    assert (unpacked / "python" / "hatch_build.py").exists()
