"""Reads what the trackers have stored, with their own libraries."""

import json
from pathlib import Path

import pytest

import starling
from helpers import run_small


def run_and_resume(callback: starling.Callback) -> starling.Result:
    run_small(rounds=2, output_directory="tracked", callbacks=[callback])
    return run_small(rounds=4, output_directory="tracked", callbacks=[callback], resume=True)


def test_wandb_offline(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, console="off")
    result = run_and_resume(starling.WandbCallback(project="test", config={"note": 7}, settings=settings))
    wandb.teardown()

    records = []
    for path in sorted(tmp_path.glob("wandb/offline-run-*/*.wandb")):
        store = DataStore()
        store.open_for_scan(str(path))
        records += map(Record.FromString, iter(store.scan_data, None))
    runs = [record.run for record in records if record.HasField("run")]
    assert len({run.run_id for run in runs}) == 1
    config = {item.key: json.loads(item.value_json) for item in runs[0].config.update}
    assert (config["train.optimizer.lr"], config["algorithm.name"], config["note"]) == (0.1, "fedavg", 7)
    items = [item for record in records for item in record.history.item if [*item.nested_key] == ["shared.loss"]]
    assert [json.loads(item.value_json) for item in items] == result.metrics["shared.loss"].tolist()


def test_mlflow_local(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    callback = starling.MLflowCallback("test", uri)
    result = run_and_resume(callback)
    with pytest.raises(starling.DivergenceError):
        run_small(train={"optimizer": {"lr": 1e30}}, callbacks=[callback])

    client = mlflow.MlflowClient(uri)
    failed, run = client.search_runs([client.get_experiment_by_name("test").experiment_id])
    assert (failed.info.status, run.info.status, run.info.run_name) == ("FAILED", "FINISHED", "tracked")
    assert run.data.params["train.optimizer.lr"] == "0.1"
    history = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "shared.loss"))
    assert history == list(zip(result.metrics["round"], result.metrics["shared.loss"], strict=True))


def test_tensorboard_has_the_hyperparameters() -> None:
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    events = EventAccumulator(str(run_small("fedprox").directory / "tensorboard")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (values["algorithm.name"].string_value, values["train.optimizer.lr"].number_value) == ("fedprox", 0.1)


def test_progress_bar_is_off_in_a_pipe(capsys: pytest.CaptureFixture[str]) -> None:
    run_small()
    assert capsys.readouterr().err == ""
    result = run_small(progress=True)
    assert f"shared.loss={result.metrics['shared.loss'].iloc[-1]:.3g}" in capsys.readouterr().err
