"""The interface for observing a run, and the progress bar."""

import json
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._run import Result


@dataclass(frozen=True)
class RunInfo:
    """Describes a run that is about to train."""

    directory: Path
    completed_rounds: int  # not 0 if it is resumed
    rounds: int
    backend: str
    settings: dict[str, Any]  # config.yaml, by dotted key


class Callback:
    """Observes a run, on the thread that called `run`. An exception stops the run at a checkpoint, and is raised."""

    def on_start(self, info: RunInfo) -> None:
        """Run before the first round that this call of `run` trains."""

    def on_round(self, metrics: dict[str, float]) -> None:
        """Run after each round, evaluated or not. The keys are those of `Result.metrics`."""

    def on_end(self, result: "Result | None") -> None:
        """Run last. result is None if the run has failed or was interrupted."""


class ProgressBar(Callback):
    """Shows the rounds, and the latest accuracy and loss."""

    _bar: Any = None

    def on_start(self, info: RunInfo) -> None:
        self._bar = create_bar(initial=info.completed_rounds, total=info.rounds, unit="round")

    def on_round(self, metrics: dict[str, float]) -> None:
        prefix = next((name for name in ("personal", "shared", "central") if f"{name}.loss" in metrics), None)
        if prefix:
            keys = (f"{prefix}.accuracy", f"{prefix}.loss")
            self._bar.set_postfix({key: metrics[key] for key in keys if key in metrics}, refresh=False)
        self._bar.update()

    def on_end(self, result: "Result | None") -> None:
        if self._bar is not None:
            self._bar.close()


def is_progress_shown(progress: bool | None) -> bool:
    """Return progress, or for None whether standard error is a terminal or a notebook."""
    if progress is None:
        return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))
    return progress


def create_bar(**options: Any) -> Any:
    """Return a tqdm bar, which is a widget in a notebook that has ipywidgets."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm

    return tqdm(**options)


def decode_settings(settings: Mapping[str, str]) -> dict[str, Any]:
    """Return Go's settings with numbers and booleans as such, without those that are absent."""
    return {key: _decode_setting(text) for key, text in settings.items() if text}


def _decode_setting(text: str) -> Any:
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return text if isinstance(value, list | dict) else value  # a string can be a DataFrame's group key
