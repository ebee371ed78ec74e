"""Runs an experiment to its end, and reads its results."""

import functools
import html
import json
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import safetensors.torch
import torch
from torch import Tensor, nn

from ._connection import logger
from ._dataset import FederatedDataset
from ._experiment import Data, Experiment, Method, Model
from ._observers import Callback, ProgressBar, RunInfo, decode_settings, is_progress_shown
from ._runs import render_figures
from ._session import Session
from .options import Sections

if TYPE_CHECKING:
    import pandas

_COUNT_KEYS = ("round", "train.clients", "traffic.bytes_up", "traffic.bytes_down")


class Result:
    """A finished run.

    Attributes:
        directory: The run directory, which the command line can read too.
        summary: The content of summary.json.
        backend: "native", or "torch" where PyTorch did the training.
    """

    def __init__(self, directory: Path, experiment: Experiment, backend: str) -> None:
        self.directory = directory
        self.summary: dict[str, Any] = json.loads((directory / "summary.json").read_bytes())
        self.backend = backend
        self._experiment = experiment
        # The files are read now, since resuming the run replaces them.
        self._metric_lines = (directory / "metrics.jsonl").read_bytes().splitlines()
        model_path = directory / "model.safetensors"
        self._encoded_model = model_path.read_bytes() if model_path.exists() else None

    def __repr__(self) -> str:
        return f"Result(directory={str(self.directory)!r}, rounds={self.summary['round']}, backend={self.backend!r})"

    def _repr_html_(self) -> str:
        """Return the last rounds' main metrics and the curves, for a notebook."""
        table = self.metrics.filter(regex=r"^round$|^\w+\.(accuracy|loss|epsilon)$").tail().to_html(index=False)
        return f"<p>{html.escape(repr(self))}</p>{table}<div>{render_figures(self.directory)}</div>"

    @functools.cached_property
    def metrics(self) -> "pandas.DataFrame":
        """One row for each evaluated round, with columns such as "round" and "shared.loss"."""
        import pandas  # it takes long to import, and only this needs it

        return pandas.json_normalize([json.loads(line) for line in self._metric_lines])

    def state_dict(self, client: str | int | None = None) -> dict[str, Tensor]:
        """Return the global model, or a client's personalized model, as `load_state_dict` accepts it."""
        if client is not None:
            return self._experiment.fetch_model(self._session.connection, str(client))
        if self._encoded_model is None:
            raise ValueError("the algorithm has no global model; name a client")
        if self.summary.get("partial_model"):
            logger.warning("the part of this model that stays on the clients has its initial weights; name a client")
        return self._experiment.convert_state_dict(safetensors.torch.load(self._encoded_model))

    @functools.cached_property
    def _session(self) -> Session:
        """A process at the run's checkpoint, which lasts as long as this result."""
        session = Session(self._experiment)
        close = weakref.finalize(self, session.connection.close)
        try:
            opened = session.request_with_experiment("open", directory=str(self.directory), resume=True).body
            if opened["round"] != self.summary["round"]:
                raise ValueError(f"the run in {self.directory} has continued to round {opened['round']}; use its result")
        except BaseException:
            close()
            raise
        return session


def run(
    *,
    data: Data,
    model: Model = None,
    algorithm: Method = "fedavg",
    output_directory: str | os.PathLike[str] | None = None,
    resume: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
    callbacks: Sequence[Callback | Callable[[dict[str, float]], None]] = (),
    cluster: str | os.PathLike[str] | None = None,
    **sections: Unpack[Sections],
) -> Result:
    """Run an experiment, and store it in a directory.

    Args:
        data: A FederatedDataset, or the data section of an experiment file.
        model: An nn.Module, which is not modified; a function that builds one, called with the global generators
            seeded by the run's seed; or the model section, such as "cnn". A dict with the key "module" gives a module
            with options: `head`, the name of its head, and those of the model section, such as `frozen`.
        algorithm: An Algorithm, or the algorithm section, such as `{"name": "fedprox", "mu": 0.1}`.
        output_directory: Where to store the run. It must not hold an earlier one. The default is new, under runs/.
        resume: Continue the run in output_directory, up to `rounds`. All other arguments must be as they were.
        workers: How many clients train at once. It never changes a result. The default is one for each core.
        progress: Whether to show a progress bar. By default a terminal or a notebook shows one.
        callbacks: Callbacks, or functions that receive each round's metrics.
        cluster: The access file or the URL of a cluster that trains the clients.
        **sections: The other keys of an experiment file: seed, rounds, train, sampling, eval, privacy and so on.
            `backend` forces "native" or "torch". The default is the native engine, unless the module cannot be traced,
            or `train["trainer"]` or `eval["evaluator"]` is a function `(model, batches, client)`; see TrainerClient.
            `train["loss"]` may be a function `(model, x, y)`. `eval["metrics"]` may include functions
            `(outputs, labels)` that return a number or a dict of numbers.

    Raises:
        ValueError: An argument or the data is invalid. Nothing has been written.
        DivergenceError: Training has produced NaN or infinity.
        KeyboardInterrupt: The run was interrupted, and has saved a checkpoint.
    """
    if resume and output_directory is None:
        raise ValueError("resume: needs output_directory, the directory of the run to continue")
    callbacks = [ProgressBar(), *callbacks] if is_progress_shown(progress) else callbacks
    observers = [callback for callback in callbacks if isinstance(callback, Callback)]
    round_listeners = [callback.on_round if isinstance(callback, Callback) else callback for callback in callbacks]
    experiment = Experiment(data, model, algorithm, dict(sections), workers)
    result = None

    def start_observers(event: dict[str, Any]) -> None:
        directory, settings = Path(event["directory"]).absolute(), decode_settings(event["settings"])
        info = RunInfo(directory, event["completed_rounds"], event["rounds"], session.backend, settings)
        for observer in observers:
            observer.on_start(info)

    def report_round(event: dict[str, str]) -> None:
        for listener in round_listeners:
            listener(decode_metrics(event))

    try:
        with Session(experiment) as session:
            directory = session.request_with_experiment(
                "run",
                {"start": start_observers, "round": report_round},
                directory=os.fspath(output_directory or ""),
                resume=bool(resume),
                cluster=os.fspath(cluster or ""),
                emits_rounds=bool(round_listeners),
            ).body
        result = Result(Path(directory).absolute(), experiment, session.backend)
        return result
    finally:
        for observer in observers:
            observer.on_end(result)


def decode_metrics(encoded: dict[str, str]) -> dict[str, float]:
    """Return a round's metrics as Go has sent them."""
    return {key: int(float(value)) if key in _COUNT_KEYS else float(value) for key, value in encoded.items()}


def check_algorithm(algorithm: Method, *, data: Data | None = None, model: Model = None, **sections: Unpack[Sections]) -> None:
    """Run the conformance suite, which every built-in algorithm passes.

    The metrics and models must be bitwise identical with one worker and with several, when the run is checkpointed
    and restored after every round, and whether or not the rounds on the way are evaluated.

    Args:
        algorithm: The algorithm to check.
        data: As for `run`. The default is six small clients, with 6 features and 3 classes.
        model: As for `run`. The default for the default data is an MLP with the submodules `encoder` and `head`.
        **sections: As for `run`. The default is 4 rounds of 2 epochs, with 4 clients in each for the default data.

    Raises:
        ConformanceError: The algorithm has failed a check.
    """
    defaults: dict[str, Any] = {"rounds": 4, "train": {"epochs": 2, "batch_size": 4, "optimizer": {"lr": 0.05}}}
    if data is None:
        data, model, defaults["sampling"] = _create_check_data(), model or _CheckModel, {"clients": 4}
    with Session(Experiment(data, model, algorithm, defaults | dict(sections))) as session:
        session.request_with_experiment("check")


class _CheckModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(6, 9), nn.ReLU())
        self.head = nn.Linear(9, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x))


def _create_check_data() -> FederatedDataset:
    generator = torch.Generator().manual_seed(1)

    def draw_examples(client: int, count: int) -> tuple[Tensor, Tensor]:
        y = (client + torch.randint(3, (count,), generator=generator) * (torch.arange(count) % 2)) % 3
        return (torch.arange(6) + y[:, None]) % 3 - 1 + torch.randn(count, 6, generator=generator), y

    sizes = {"train": [13, 3, 22, 9, 16, 8], "validation": [4] * 6, "test": [5, 6, 7, 8, 9, 10]}
    train, validation, test = ({f"c{k}": draw_examples(k, n) for k, n in enumerate(row)} for row in sizes.values())
    return FederatedDataset(train, test, validation)
