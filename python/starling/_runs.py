"""Reads run directories into DataFrames and figures."""

import base64
import contextlib
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ._connection import Connection
from ._observers import decode_settings
from ._process import Packet

if TYPE_CHECKING:
    import pandas

Directories = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load_runs(directories: Directories, *, all_rounds: bool = False) -> "pandas.DataFrame":
    """Return a row for each run, with the metrics of its last evaluated round. No code in a directory is executed.

    The columns are "directory", "status" ("finished", "diverged" or "unfinished"), "arm" if a sweep has arms, "seed",
    the dotted keys in which the runs differ, "round", and the metrics. A key that is also the name of a metric, such
    as "train.loss", gets the prefix "config.".

    Args:
        directories: One or more directories of runs, of sweeps, or that hold such directories.
        all_rounds: Return a row for each evaluated round of each run instead.

    Raises:
        ValueError: A directory holds no run, or a corrupt one.
    """
    import pandas

    response = _send_request("load_runs", {"directories": _list_paths(directories), "all_rounds": all_rounds})
    runs, blobs = response.body, iter(response.blobs)
    metric_keys = dict.fromkeys(["round", *(key for run in runs for key in run["metrics"] or ())])
    labels, curves = [], []
    for run in runs:
        settings = {f"config.{k}" if k in metric_keys else k: v for k, v in decode_settings(run["settings"]).items()}
        labels.append({key: run[key] for key in ("directory", "status", "arm") if run[key]} | settings)
        curve = {key: np.frombuffer(next(blobs), np.float64) for key in run["metrics"] or ()}
        curves.append(pandas.DataFrame(curve or {"round": np.zeros(1)}))
    metrics = pandas.concat(curves, keys=range(len(runs))).droplevel(1).reindex(columns=list(metric_keys))
    return pandas.DataFrame(labels).join(metrics.astype({"round": int})).reset_index(drop=True)


def compare_runs(
    directories: Directories,
    *,
    metrics: Sequence[str] = (),
    last: int = 1,
    baseline: str | None = None,
    target: float | None = None,
    std: bool = False,
    best_round: bool = False,
) -> "pandas.DataFrame":
    """Return the table of `starling table`: a row for each method, with means over seeds and 95% confidence intervals.

    Tuned values are selected on validation data. The table's footnotes are in `attrs["notes"]`.

    Args:
        directories: As for `load_runs`.
        metrics: The metrics to compare. The default is accuracy or, without classes, loss.
        last: The number of final rounds over which each run's metrics are averaged.
        baseline: The row or arm that the column "difference" subtracts. The default is the first.
        target: A value of the first metric, for the rounds and bytes needed to reach it.
        std: Give standard deviations instead of confidence intervals.
        best_round: Take each run's metrics from its best round on validation data.
    """
    import pandas

    if last < 1 or last > 1 and best_round:
        raise ValueError(f"last: found {last}; expected a positive integer, and 1 with best_round")
    options = {
        "Metrics": [metrics] if isinstance(metrics, str) else list(metrics),
        "Last": last,
        "Baseline": baseline,
        "Target": target,
        "StandardDeviation": std,
        "BestRound": best_round,
    }
    body = _send_request("compare_runs", {"directories": _list_paths(directories), "options": options}).body
    table = pandas.read_csv(io.StringIO(body["csv"]), float_precision="round_trip")
    table.attrs["notes"] = body["notes"]
    return table


def render_figures(directory: Path) -> str:
    """Return a run's first figures as HTML, or nothing if its directory no longer holds it."""
    try:
        images = _send_request("plot_run", str(directory)).blobs
    except ValueError:
        return ""
    sources = (f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}" for image in images)
    return "".join(f'<img src="{source}" alt="A figure of the run" style="display: inline">' for source in sources)


def _list_paths(directories: Directories) -> list[str]:
    paths = [os.fspath(path) for path in ([directories] if isinstance(directories, str | os.PathLike) else directories)]
    if not paths:
        raise ValueError("directories: found none; expected the directory of a run or a sweep")
    return paths


def _send_request(method: str, body: Any) -> Packet:
    with contextlib.closing(Connection()) as connection:
        return connection.request(method, body)
