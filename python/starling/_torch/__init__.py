"""The torch backend: PyTorch computes the model in worker processes, and Go simulates the rest.

Go sends jobs (internal/bridge/torch_job.go), which the calling process relays. Weights and batches are in shared memory.
"""

from .client import TrainerClient
from .pool import WorkerPool, count_default_workers, pickle_loss
from .workload import Workload, create_workload

__all__ = ["TrainerClient", "WorkerPool", "Workload", "count_default_workers", "create_workload", "pickle_loss"]
