"""A simulation whose round loop is the caller's."""

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Self, Unpack

from torch import Tensor, nn

from ._experiment import Data, Experiment, Method, Model
from ._process import Blob, Packet
from ._run import decode_metrics
from ._session import Session
from ._tensors import encode_state_dict
from .options import Sections

_MAX_ROUNDS = 2**31 - 1


class Simulation:
    """A simulation that runs one round at a time, and writes no run directory. The arguments are those of `run`.

    `rounds` is unlimited by default, unless a privacy budget or a schedule depends on it. Use the simulation in a
    `with` statement, or call `close`, to end its process. Its methods must not be called concurrently.

    Attributes:
        client_ids: The clients that can train.
        round: The number of completed rounds.
        backend: "native", or "torch" where PyTorch does the training.
    """

    def __init__(
        self,
        *,
        data: Data,
        model: Model = None,
        algorithm: Method = "fedavg",
        workers: int | None = None,
        **sections: Unpack[Sections],
    ) -> None:
        train = sections.get("train")
        if not sections.get("privacy") and not (isinstance(train, Mapping) and train.get("schedule")):
            sections.setdefault("rounds", _MAX_ROUNDS)
        self._experiment = Experiment(data, model, algorithm, dict(sections), workers)
        session = Session(self._experiment)
        self._connection = session.connection
        self._finalizer = weakref.finalize(self, session.connection.close)
        try:
            self.client_ids: list[str] = session.request_with_experiment("open").body["client_ids"]
        except BaseException:
            self.close()
            raise
        self.round = 0
        self.backend = session.backend

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the simulation's process."""
        self._finalizer()

    def run_round(self, clients: Iterable[str | int] | None = None) -> dict[str, float]:
        """Run one round, and return its metrics under the keys of `Result.metrics`.

        Args:
            clients: The ids of the clients that train. Nothing is evaluated then. By default the sampling section
                chooses them, and the round is evaluated if `eval["every"]` says so.
        """
        if isinstance(clients, str):
            raise TypeError(f"clients is the string {clients!r}; expected a list of ids")
        client_ids = None if clients is None else [str(client) for client in clients]
        metrics = decode_metrics(self._connection.request("run_round", client_ids).body)
        self.round = int(metrics["round"])
        return metrics

    def evaluate_model(self, model: nn.Module | Mapping[str, Tensor] | None = None) -> dict[str, float]:
        """Return the metrics of the current models, or of a module or state_dict as if it were the global model."""
        response = self._connection.request("evaluate_model") if model is None else self._send_model("evaluate_model", model)
        return decode_metrics(response.body)

    def get_global_model(self) -> dict[str, Tensor]:
        """Return the global model as a state_dict. A part that stays on the clients has its initial values."""
        return self._fetch_model(None)

    def set_global_model(self, model: nn.Module | Mapping[str, Tensor]) -> None:
        """Replace tensors of the global model by those of a module or a state_dict."""
        self._send_model("set_model", model)

    def get_client_model(self, client: str | int) -> dict[str, Tensor]:
        """Return a client's personalized model as a state_dict. With `keep_local=True`, that is its last trained one."""
        return self._fetch_model(str(client))

    def save_checkpoint(self, directory: str | os.PathLike[str]) -> None:
        """Save all state in directory. The checkpoint that is there stays valid until the new one is."""
        self._connection.request("save_checkpoint", os.path.abspath(directory))

    def load_checkpoint(self, directory: str | os.PathLike[str]) -> None:
        """Continue from a checkpoint of a simulation with the same arguments. A ValueError closes this simulation."""
        try:
            self.round = self._connection.request("load_checkpoint", os.path.abspath(directory)).body
        except ValueError:
            self.close()
            raise

    def _fetch_model(self, client_id: str | None) -> dict[str, Tensor]:
        return self._experiment.fetch_model(self._connection, client_id)

    def _send_model(self, method: str, model: nn.Module | Mapping[str, Tensor]) -> Packet:
        blobs: list[Blob] = []
        state = model.state_dict() if isinstance(model, nn.Module) else model
        if snapshot := self._experiment.snapshot:
            names = [spec["name"] for spec in self._connection.request("get_model", None).body]
            state = snapshot.encode_state_dict(state, has_deltas=any(name.endswith(".base_delta") for name in names))
        specs = encode_state_dict(state, blobs)
        return self._connection.request(method, specs, blobs)
