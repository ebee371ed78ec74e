"""Federated learning in PyTorch, simulated and trained by Starling's engine.

data = starling.FederatedDataset(train={"a": (x_a, y_a), "b": (x_b, y_b)}, test={...})
result = starling.run(data=data, model=module, algorithm="fedprox", rounds=50)
"""

from . import options
from ._algorithm import Algorithm, Server
from ._client import Client, FitStats
from ._dataset import FederatedDataset
from ._errors import ConformanceError, DivergenceError, SerializationError
from ._observers import Callback, RunInfo
from ._replies import Delta, Each, Mean
from ._run import Result, check_algorithm, run
from ._runs import compare_runs, load_runs
from ._simulation import Simulation
from ._sweep import run_sweep
from ._torch import TrainerClient
from ._tracking import MLflowCallback, WandbCallback
from ._weights import Weights

__version__ = "0.1.0"

__all__ = [
    "Algorithm",
    "Callback",
    "Client",
    "ConformanceError",
    "Delta",
    "DivergenceError",
    "Each",
    "FederatedDataset",
    "FitStats",
    "MLflowCallback",
    "Mean",
    "Result",
    "RunInfo",
    "SerializationError",
    "Server",
    "Simulation",
    "WandbCallback",
    "TrainerClient",
    "Weights",
    "check_algorithm",
    "compare_runs",
    "load_runs",
    "options",
    "run",
    "run_sweep",
]
