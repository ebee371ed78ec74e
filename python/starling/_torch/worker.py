"""A worker process: runs Go's jobs, one at a time."""

import contextlib
import functools
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._random import seed_generators
from .._trace.calls import map_leaves
from .._trace.fingerprint import compute_fingerprint, find_difference
from .._trace.subject import Placeholder, check_loss
from .batches import Batches
from .channel import Channel
from .client import TrainerClient
from .errors import encode_error
from .models import ModelFactory, list_tensors
from .training import GradientTransform, run_trainer, train_model
from .workload import Workload, find_float_type

_PARENT_POLL_SECONDS = 0.2
_MAX_BUFFERED_VALUES = 1 << 20  # of results that Go has yet to consume
_MATMUL_PRECISIONS = {"float32": "highest", "tf32": "high", "bf16": "medium"}


def run_spawned(shared_descriptor: int, parent_id: int) -> None:
    """Serve jobs on the standard streams, after reading the pickled workload there."""
    if sys.platform == "win32":
        import msvcrt

        shared_descriptor = msvcrt.open_osfhandle(shared_descriptor, os.O_RDWR)
    with open(os.dup(0), "rb") as reader, open(os.dup(1), "wb") as writer, open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
        os.dup2(2, 1)  # for what the user's code prints
        serve_jobs(pickle.load(reader), reader, writer, shared_descriptor, parent_id)


def serve_jobs(workload: Workload | bytes, reader: IO[bytes], writer: IO[bytes], shared_descriptor: int, parent_id: int) -> None:
    """Run jobs until the calling process ends. An error in starting is that of the first job."""
    threading.Thread(target=_exit_after_parent, args=(parent_id,), daemon=True).start()
    channel = Channel(reader, writer, shared_descriptor)
    worker = None
    response: tuple[str, Any, Sequence[Tensor]]
    while True:
        try:
            message, pickled_loss = channel.receive_message()
        except EOFError:
            return
        try:
            worker = worker or _Worker(channel, pickle.loads(workload) if isinstance(workload, bytes) else workload)
            response = ("", *worker.run_job(message, pickled_loss))
        except BaseException as error:
            response = "error", encode_error(error), ()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()  # the worker ends by being killed
        channel.send_message(*response)


def _exit_after_parent(parent_id: int) -> None:
    while sys.platform == "win32" or os.getppid() == parent_id:  # on Windows, only the closed pipe ends a worker
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _configure_process(workload: Workload) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(True)
    np.random.set_bit_generator(np.random.MT19937(0))
    if workload.device == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which deterministic cuBLAS needs
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.set_float32_matmul_precision(_MATMUL_PRECISIONS[workload.precision])
        torch.backends.cudnn.allow_tf32 = workload.precision != "float32"
    batch_norm = functional.batch_norm

    def normalize_batch(x: Tensor, mean: Any, variance: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Use the running statistics for a batch of one value, which PyTorch rejects, as the native engine does."""
        if mean is not None and len(args) > 2 and x.numel() == x.shape[1]:
            args = (*args[:2], False, *args[3:])
        return batch_norm(x, mean, variance, *args, **kwargs)

    functional.batch_norm = normalize_batch  # type: ignore[assignment]


class _Worker:
    def __init__(self, channel: Channel, workload: Workload) -> None:
        _configure_process(workload)
        self._channel = channel
        self._has_trained = False
        self._workload = workload
        self._factory = ModelFactory(workload)
        self._float_type = find_float_type(workload.module)

    def run_job(self, message: dict[str, Any], pickled_loss: bytes) -> tuple[dict[str, Any], list[Tensor]]:
        """Return the body and the blobs of the result. See torchJob and torchResult in internal/bridge."""
        job, workload, factory = message["job"], self._workload, self._factory
        factory.load_constants(self._view_tensors(job["constants"]))
        is_training, weights = job["kind"] in ("fit", "gradient"), self._view_tensors(job["weights"])
        is_trusted = not job["trainer"] and job["kind"] != "evaluate"
        model = factory.create_model(weights, set(job["trained"]), is_trusted=is_trusted).train(is_training)
        batches, client = Batches(self._channel, workload, self._float_type, message), TrainerClient(self._channel, workload, job)
        seed_generators(job["seed"])
        if workload.device == "cuda":
            torch.cuda.manual_seed(job["seed"])

        blobs: list[Tensor] = []
        if is_training:
            with self._warn_about_state(message["worker"]):
                result = self._train(job, model, batches, client, self._load_loss(job, pickled_loss) or client.compute_loss)
        elif job["kind"] == "evaluate" and workload.evaluator:
            result = {"metrics": _encode_metrics(workload.evaluator(model, batches, client))}
        else:
            result, blobs = self._predict(job["kind"], model, batches, client)
        logs = {name: _encode_mean(sum(values), len(values)) for name, values in client._logs.items()}
        return result | {"step_count": batches.step_count, "example_count": batches.example_count, "logs": logs}, blobs

    @contextlib.contextmanager
    def _warn_about_state(self, worker_index: int) -> Iterator[None]:
        """Check once whether the trainer or the loss changes Python state, of which each worker has its own copy."""
        is_checked = worker_index == 0 and not self._has_trained
        roots = {"train.loss": self._workload.loss, **self._workload.trainers} if is_checked else {}
        self._has_trained, before = True, compute_fingerprint(roots, includes_tensors=False)
        yield
        if name := find_difference(before, compute_fingerprint(roots, includes_tensors=False)):
            self._channel.send_message(
                "warning",
                f"training changes the Python state `{name}`, but each worker process has its own copy, which no checkpoint "
                "holds; if a later call reads it, results depend on workers and on resuming",
            )

    def _view_tensors(self, shared: dict[str, Any]) -> dict[str, Tensor]:
        return self._channel.view_tensors(shared["start"], shared["names"], self._factory.shapes)

    def _load_loss(self, job: dict[str, Any], pickled_loss: bytes) -> Any:
        """Return the loss of a call of `Client.fit` with its arguments, if there is one."""
        if not pickled_loss:
            return None
        loss, arguments = pickle.loads(pickled_loss)
        frozen = [self._factory.create_model(self._view_tensors(shared)).eval() for shared in job["loss_arguments"]]

        def resolve_leaf(leaf: Any) -> Any:
            if isinstance(leaf, Placeholder):
                return frozen[leaf.index]
            return leaf.detach().to(self._workload.device) if isinstance(leaf, Tensor) else leaf

        bound = functools.partial(loss, **map_leaves(resolve_leaf, arguments))
        return lambda model, x, y: check_loss(bound(model, x, y))

    def _train(self, job: dict[str, Any], model: nn.Module, batches: Batches, client: TrainerClient, loss: Any) -> dict[str, Any]:
        parameters, returned = dict(model.named_parameters()), set(job["returned"])
        trained = {name: parameters[name] for name in job["trained"]}
        if job["kind"] == "gradient":
            ((x, y),) = batches
            (value := loss(model, x, y)).backward()
            gradients = {name: p.new_zeros(()) if p.grad is None else p.grad.to_dense() for name, p in parameters.items()}
            self._return_tensors(job, gradients)
            return {"loss": _encode_mean(value.item() * len(y), len(y))}

        def copy_tensors(shared: dict[str, Any]) -> dict[str, Tensor]:
            return {n: torch.empty_like(trained[n]).copy_(t) for n, t in self._view_tensors(shared).items() if n in trained}

        penalties = [(penalty["mu"], copy_tensors(penalty["weights"])) for penalty in job["penalties"]]
        transform = GradientTransform(trained, penalties, job["clip_norm"])
        frozen = {name: parameters[name].detach().clone() for name in job["weights"]["names"] if name not in returned}
        if job["trainer"]:
            loss_sum, weight = run_trainer(self._workload.trainers[job["trainer"]], model, batches, client, transform)
        else:
            loss_sum, weight = train_model(model, batches, client, loss, transform), batches.example_count
        state = list_tensors(model)
        self._factory.check_constants(state, frozen, returned)
        self._return_tensors(job, state)
        return {"loss": _encode_mean(loss_sum, weight)}

    def _return_tensors(self, job: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
        for name, view in self._view_tensors({"start": 0, "names": job["returned"]}).items():
            view.copy_(tensors[name])

    def _predict(
        self, kind: str, model: nn.Module, batches: Batches, client: TrainerClient
    ) -> tuple[dict[str, Any], list[Tensor]]:
        results: list[Tensor] = []
        labels: list[Tensor] = []
        features: list[Tensor] = []
        if kind == "features":
            model.get_submodule(self._workload.head).register_forward_pre_hook(lambda _, args: features.append(args[0].clone()))
        shape: list[int] = []
        loss_sum, has_loss = 0.0, kind == "predict" and self._workload.loss is not None
        for x, y in batches:
            if has_loss:  # with autograd, which the loss may use, and on a copy, which it may modify
                loss_sum += client.compute_loss(model, *map_leaves(Tensor.clone, (x, y))).item() * len(y)
            with torch.no_grad():
                outputs = client._compute_outputs(model, x, len(y))
            if sum(map(Tensor.numel, results)) >= _MAX_BUFFERED_VALUES:
                self._channel.send_query({"name": "consume", "shape": shape}, [torch.cat(results), torch.cat(labels)])
                results, labels = [], []
            results.append(features[0] if features else outputs)
            labels.append(y)
            features.clear()
            shape = list(results[-1].shape[1:])
        body = {"shape": shape, "loss": _encode_mean(loss_sum, batches.example_count if has_loss else 0)}
        return body, [torch.cat(results), torch.cat(labels)]


def _encode_mean(total: float, weight: float) -> list[str]:
    return [repr(float(total)), repr(float(weight))]


def _encode_metrics(metrics: Any) -> dict[str, str]:
    if not isinstance(metrics, Mapping):
        raise TypeError(f"eval.evaluator returned {type(metrics).__name__}; expected a dict of numbers")
    values = {name: value.detach() if isinstance(value, Tensor) else value for name, value in metrics.items()}
    return {str(name): repr(float(value)) for name, value in values.items() if value is not None}
