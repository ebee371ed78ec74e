"""The arguments of a run."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ._algorithm import Algorithm
from ._connection import Connection
from ._dataset import FederatedDataset
from ._named_models import NamedModules
from ._pretrained import Snapshot
from ._tensors import decode_state_dict
from ._torch import Workload
from ._trace import Trace, convert_state_dict
from ._trace.calls import map_leaves

Data = FederatedDataset | Mapping[str, Any] | str
Model = nn.Module | Callable[[], nn.Module] | Mapping[str, Any] | str | None
Method = Algorithm | type[Algorithm] | Mapping[str, Any] | str


@dataclass
class Experiment:
    """The arguments of a run. The module and its trace are kept, so that a later session need not build them again."""

    data: Data
    model: Model
    algorithm: Method
    sections: dict[str, Any]
    workers: int | None = None

    module: nn.Module | None = None
    trace: Trace | None = None
    workload: Workload | None = None  # on the torch backend
    snapshot: Snapshot | None = None  # of a module that Go reads as a pretrained model

    def __post_init__(self) -> None:
        # A Result reads these later, when the caller may have changed its own for another run.
        self.data, self.model, self.sections = map_leaves(lambda leaf: leaf, (self.data, self.model, self.sections))
        self.algorithm = copy.copy(self.algorithm)
        self.named_modules = NamedModules(self.sections)

    def convert_state_dict(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return Go's tensors as a state_dict of the module, if there is one."""
        if self.snapshot:
            return self.snapshot.decode_state_dict(tensors)
        return tensors if self.module is None else convert_state_dict(self.module, tensors)

    def fetch_model(self, connection: Connection, client_id: str | None) -> dict[str, Tensor]:
        """Return the global model, or a client's, as a state_dict of its module, if it has one."""
        response = connection.request("get_model", client_id)
        tensors = decode_state_dict(response.body, response.blobs)
        name = "" if client_id is None else connection.request("get_model_name", client_id).body
        return self.named_modules.convert_state_dict(name, tensors) if name else self.convert_state_dict(tensors)
