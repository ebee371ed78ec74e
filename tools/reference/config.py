"""The deterministic subset of the experiment file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

Options = dict[str, Any]

_TOP: Options = {
    "seed": 1, "rounds": 50, "data": {}, "model": {}, "models": {}, "algorithm": {"name": "fedavg"}, "train": {},
    "sampling": {}, "eval": {}, "checkpoint": {}, "incentives": [], "aggregator": {}, "server_optimizer": {},
}
_DATA: Options = {"format": None, "path": None, "shape": None}
_TRAIN: Options = {
    "epochs": None, "steps": None, "batch_size": 10, "shuffle": True, "loss": "cross-entropy",
    "clip_norm": 0, "optimizer": {},
}
_SAMPLING: Options = {"scheme": "uniform", "clients": None, "cohorts": None, "dropped": None}


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"))


@dataclass(frozen=True)
class Experiment:
    directory: Path  # relative paths start here
    seed: int
    rounds: int
    data: Options
    model: Options
    models: dict[str, Options]  # widths of `model`, with their clients
    algorithm: Options
    train: Options
    sampling: Options
    eval_every: int
    incentives: list[str]
    aggregator: Options
    server_optimizer: Options


def with_defaults(where: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Options:
    """Fills in defaults and rejects keys that have none."""
    unknown = sorted(set(given) - set(defaults))
    if unknown:
        raise ValueError(f"{where}: the reference does not support {', '.join(unknown)}")
    return {**defaults, **given}


def parse_experiment(document: Mapping[str, Any], directory: Path) -> Experiment:
    top = with_defaults("experiment", document, _TOP)
    train = with_defaults("train", top["train"], _TRAIN)
    train["optimizer"] = {"name": "sgd", "lr": 0.005, **train["optimizer"]}
    if train["shuffle"]:
        raise ValueError("train.shuffle: the reference needs false")
    if train["epochs"] is not None and train["steps"] is not None:
        raise ValueError("train: give epochs or steps, not both")
    if train["epochs"] is None and train["steps"] is None:
        train["epochs"] = 1
    return Experiment(
        directory=directory,
        seed=top["seed"],
        rounds=top["rounds"],
        data=with_defaults("data", top["data"], _DATA),
        model=dict(top["model"]),
        models={name: with_defaults("models", m, {"width": 1, "clients": []}) for name, m in top["models"].items()},
        algorithm=dict(top["algorithm"]),
        train=train,
        sampling=with_defaults("sampling", top["sampling"], _SAMPLING),
        eval_every=with_defaults("eval", top["eval"], {"every": 1})["every"],
        incentives=list(top["incentives"]),
        aggregator=dict(top["aggregator"]),
        server_optimizer=dict(top["server_optimizer"]),
    )


def read_yaml(path: Path) -> Any:
    return yaml.load(path.read_text(), Loader=_Loader)


def load_experiment(path: Path) -> Experiment:
    return parse_experiment(read_yaml(path), path.parent)
