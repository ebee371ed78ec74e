"""Runs the examples as a user does."""

import json
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "python"


def run_example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.mark.parametrize("name", ["apfl.py", "custom_trainer.py", "gpfl.py", "qfedavg.py", "quickstart.py"])
def test_example_learns(name: str) -> None:
    losses = run_example(name)["result"].metrics.filter(regex=r"^(personal|shared)\.loss$").iloc[:, -1]
    assert losses.iloc[-1] < losses.iloc[0]


def test_custom_step_learns() -> None:
    variables = run_example("custom_step.py")
    assert variables["simulation"].backend == "torch"
    assert variables["metrics"]["shared.confidence"] > 0.5
    assert variables["noisy_accuracy"] > 0.6


def test_manual_starts_with_the_quickstart() -> None:
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "how-to" / "python.md").read_text(), re.DOTALL)
    assert snippets[0] == (EXAMPLES / "quickstart.py").read_text()


INTERRUPTED_CELL = """
import os, signal, time

def interrupt_kernel(metrics):
    if metrics["round"] == 4:
        os.killpg(os.getpid(), signal.SIGINT)  # as Jupyter does: to the kernel's process group
        time.sleep(60)

starling.run(**experiment, output_directory="interrupted", callbacks=[interrupt_kernel])
"""
RESUMED_CELL = """
resumed = starling.run(**experiment, output_directory="interrupted", resume=True)
assert resumed.metrics.equals(starling.run(**experiment, progress=False).metrics)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
def test_notebook_shows_results_and_survives_an_interrupt() -> None:
    import nbclient
    import nbformat

    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(INTERRUPTED_CELL, metadata={"tags": ["raises-exception"]}))
    notebook.cells.append(nbformat.v4.new_code_cell(RESUMED_CELL))
    nbclient.execute(notebook, cwd=os.getcwd())

    _, run, sweep, table, interrupted, resumed = (json.dumps(cell.outputs) for cell in notebook.cells if "outputs" in cell)
    for expected in ("15/15", "shared.accuracy=", "<table", "data:image/svg+xml"):
        assert expected in run
    assert "6/6" in sweep
    assert "Distill" in table
    assert "KeyboardInterrupt" in interrupted
    assert "The checkpoint of round 4 is in" in interrupted
    assert "4/15" in resumed
