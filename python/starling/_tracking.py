"""Callbacks for experiment trackers. Each stores its run's id in the run directory, so that a resumed run continues it."""

import re
import time
from typing import Any

from ._observers import Callback, RunInfo
from ._run import Result


def _read_run_id(info: RunInfo, file_name: str) -> str | None:
    path = info.directory / file_name
    return path.read_text() if info.completed_rounds and path.exists() else None


class WandbCallback(Callback):
    """Logs a run's settings and metrics to Weights & Biases. It needs the extra `wandb`.

    Args:
        **options: The arguments of `wandb.init`, such as `project` or `mode`.
    """

    _ID_FILE = "wandb_run_id.txt"

    def __init__(self, **options: Any) -> None:
        import wandb

        self._init_run = wandb.init
        self._options = options
        self._run: Any = None

    def on_start(self, info: RunInfo) -> None:
        options: dict[str, Any] = {"name": info.directory.name}
        if run_id := _read_run_id(info, self._ID_FILE):
            options |= {"id": run_id, "resume": "allow", "allow_val_change": True}
        self._run = self._init_run(**options | self._options | {"config": info.settings | self._options.get("config", {})})
        self._run.define_metric("*", step_metric="round")
        (info.directory / self._ID_FILE).write_text(self._run.id)

    def on_round(self, metrics: dict[str, float]) -> None:
        self._run.log(metrics)

    def on_end(self, result: Result | None) -> None:
        if self._run is not None:
            self._run.finish(exit_code=int(result is None))
            self._run = None


class MLflowCallback(Callback):
    """Logs a run's settings and metrics to MLflow. It needs the extra `mlflow`.

    Args:
        experiment_name: The MLflow experiment, which is created if necessary.
        tracking_uri: The server or database, such as "sqlite:///mlflow.db". The default is MLflow's.
    """

    _ID_FILE = "mlflow_run_id.txt"

    def __init__(self, experiment_name: str = "starling", tracking_uri: str | None = None) -> None:
        import mlflow

        self._client = mlflow.MlflowClient(tracking_uri)
        self._experiment_name = experiment_name
        self._run_id = ""

    def on_start(self, info: RunInfo) -> None:
        from mlflow.entities import Param

        client = self._client
        self._run_id = _read_run_id(info, self._ID_FILE) or ""
        if self._run_id:
            client.update_run(self._run_id, "RUNNING")
            return
        experiment = client.get_experiment_by_name(self._experiment_name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(self._experiment_name)
        self._run_id = client.create_run(experiment_id, run_name=info.directory.name).info.run_id
        (info.directory / self._ID_FILE).write_text(self._run_id)
        client.log_batch(self._run_id, params=[Param(_sanitize_key(key), str(value)) for key, value in info.settings.items()])

    def on_round(self, metrics: dict[str, float]) -> None:
        from mlflow.entities import Metric

        milliseconds, step = int(time.time() * 1000), int(metrics["round"])
        entries = [Metric(_sanitize_key(key), value, milliseconds, step) for key, value in metrics.items() if key != "round"]
        self._client.log_batch(self._run_id, metrics=entries)

    def on_end(self, result: Result | None) -> None:
        if self._run_id:
            self._client.set_terminated(self._run_id, "FAILED" if result is None else "FINISHED")
            self._run_id = ""


def _sanitize_key(key: str) -> str:
    """Replace the characters that MLflow rejects."""
    return re.sub(r"[^\w.\- ]", "_", key)
