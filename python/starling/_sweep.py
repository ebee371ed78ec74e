"""Runs many variants of an experiment. Go expands the sweep section into trials."""

import contextlib
import json
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from ._connection import Connection, logger
from ._errors import DivergenceError
from ._experiment import Data, Experiment, Method, Model
from ._observers import Callback, create_bar, is_progress_shown
from ._placeholders import Placeholders, expose_partition
from ._run import run
from ._runs import load_runs
from ._session import Session
from .options import Sections, Sweep

if TYPE_CHECKING:
    import pandas


class _Trial(NamedTuple):
    index_in_sweep: int
    directory: Path
    is_tuned: bool
    arguments: dict[str, Any]  # of run

    @property
    def has_started(self) -> bool:
        return (self.directory / "config.yaml").exists()


def run_sweep(
    *,
    data: Data,
    model: Model = None,
    algorithm: Method = "fedavg",
    output_directory: str | os.PathLike[str],
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | Iterable[int] | None = None,
    sweep: Sweep | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    callbacks: Sequence[Callback | Callable[[dict[str, float]], None]] = (),
    **sections: Unpack[Sections],
) -> "pandas.DataFrame":
    """Run every combination of the varied values and the seeds, and return `load_runs(output_directory)`.

    Every setting is validated before any trial starts. The same call resumes an interrupted sweep, and runs only new
    trials. A trial is bitwise identical to the same `run`. One that diverges has the status "diverged".

    Args:
        data, model, algorithm, workers, progress, callbacks, **sections: As for `run`.
        output_directory: Gets a subdirectory for each trial.
        vary: A list of values for each dotted key, such as `{"train.optimizer.lr": [0.1, 0.01]}`. A value may be any
            object that `run` accepts. "algorithm.NAME" sets a field of an Algorithm, and "data.NAME" one of a
            FederatedDataset.
        seeds: The seeds, or their number, consecutive from `seed`.
        sweep: The sweep section of an experiment file, for `arms` and `tune`. vary and seeds are added to it.

    Raises:
        ValueError: An argument is invalid, or output_directory holds a trial with other settings. Nothing has run.
    """
    section: dict[str, Any] = dict(sweep or {})
    section["vary"] = {**section.get("vary", {}), **(vary or {})}
    if isinstance(seeds, Iterable):
        section["vary"]["seed"] = list(seeds)
    elif seeds is not None:
        section["seeds"] = seeds
    if workers is not None and operator.index(workers) < 1:
        raise ValueError(f"workers: found {workers}; expected a positive integer")
    experiment = {"data": expose_partition(data), "model": model, "algorithm": algorithm, **sections}
    placeholders = Placeholders(experiment | {"sweep": section})
    request = {"sections": json.dumps(placeholders.document, ensure_ascii=False), "directory": os.fspath(output_directory)}
    if not request["directory"]:
        raise ValueError("output_directory: is empty; name a directory")

    with contextlib.closing(Connection()) as connection, _open_bar(progress) as show_progress:
        if not placeholders.objects and not callbacks:
            options = {"workers": operator.index(workers or 0), "emits_rounds": is_progress_shown(progress)}
            connection.request("run_sweep", request | options, listeners={"progress": show_progress})
            return load_runs(output_directory)

        trials = []
        for index, trial in enumerate(connection.request("expand_sweep", request).body):
            arguments = placeholders.restore_arguments(trial["sections"]) | {"seed": trial["seed"]}
            trials.append(_Trial(index, Path(output_directory, trial["directory"]), trial["is_tuned"], arguments))
        first_seed = trials[0].arguments["seed"]
        pending = [
            trial
            for trial in sorted(trials, key=lambda trial: trial.arguments["seed"])
            if trial.arguments["seed"] != first_seed and not trial.has_started or not _check_trial(trial, workers, request)
        ]
        connection.request("write_sweep", request)
        for ended_count, trial in enumerate(pending, len(trials) - len(pending)):
            show_progress((ended_count, len(trials)))
            with _annotate_errors(trial):
                _run_trial(trial, workers=workers, callbacks=callbacks)
        show_progress((len(trials), len(trials)))
    return load_runs(output_directory)


def _check_trial(trial: _Trial, workers: int | None, request: dict[str, str]) -> bool:
    """Validate a trial, and compare it with the run in its directory. Return whether that run has ended."""
    sections = dict(trial.arguments)
    experiment = Experiment(sections.pop("data"), sections.pop("model", None), sections.pop("algorithm"), sections, workers)
    with _annotate_errors(trial), Session(experiment) as session:
        opened = session.request_with_experiment("open", directory=str(trial.directory), resume=trial.has_started).body
        if trial.is_tuned:
            session.connection.request("check_trial", request | {"index": trial.index_in_sweep})
    is_finished = (trial.directory / "summary.json").exists() and opened["round"] == opened["rounds"]
    return is_finished or (trial.directory / "diverged.txt").exists()


def _run_trial(trial: _Trial, **options: Any) -> None:
    try:
        run(**trial.arguments, **options, output_directory=trial.directory, resume=trial.has_started, progress=False)
    except DivergenceError as error:
        logger.warning("%s failed: %s", trial.directory.name, error)


@contextlib.contextmanager
def _annotate_errors(trial: _Trial) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"The trial was {trial.directory}.")
        raise


@contextlib.contextmanager
def _open_bar(progress: bool | None) -> Iterator[Callable[[Sequence[int]], None]]:
    """Yield a function that shows the number of ended trials and the number of all."""
    with create_bar(unit="trial", disable=not is_progress_shown(progress)) as bar:

        def show_progress(counts: Sequence[int]) -> None:
            ended_count, bar.total = counts
            bar.update(ended_count - bar.n)

        yield show_progress
