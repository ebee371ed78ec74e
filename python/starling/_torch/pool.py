"""The worker processes, as the calling process sees them."""

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, cast

import cloudpickle
import torch
from torch import Tensor

from .._connection import Connection, logger
from .._process import Packet, get_inheritance_options
from .errors import decode_error
from .worker import serve_jobs
from .workload import Workload


def _can_fork() -> bool:
    """Return whether workers can be forks, which start at once. With an accelerator, autograd fails after a fork."""
    return sys.platform == "linux" and not torch.accelerator.is_available()


def count_default_workers(device: str) -> int:
    """Return the most workers to start by default. Each one that is not a fork loads PyTorch, and on a GPU a context."""
    return 4 if device == "cuda" else 32 if _can_fork() else 8


def pickle_loss(loss: Callable[..., Tensor], arguments: dict[str, Any]) -> bytes:
    """Return the loss of a call of `Client.fit`, for a worker."""
    return _pickle_code((loss, arguments), "the loss or one of its arguments")


def _pickle_code(value: Any, subject: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(f"{subject} refers to a value that cannot be sent to a worker process: {error}") from error


@dataclass
class _Worker:
    process_id: int
    writer: IO[bytes]
    reader: IO[bytes]
    wait_for_exit: Callable[[], int]
    conversation: int = 0  # of its job in progress
    exit_error: RuntimeError | None = None


class WorkerPool:
    """Starts the workers, and relays packets between them and Go."""

    def __init__(self, connection: Connection, workload: Workload, shared_file: IO[bytes], worker_count: int) -> None:
        self._connection = connection
        self._workers: list[_Worker] = []
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()  # for each worker's conversation and exit_error
        self._parent_id = os.getpid()
        connection.relay = self  # which closes it
        if _can_fork():
            importlib.import_module("torch._dynamo")  # every optimizer imports it, which takes each worker seconds
            for _ in range(worker_count):
                self._workers.append(_fork_worker(workload, shared_file))
        else:
            pickled = _pickle_code(workload, "the module, the loss, the trainer or the evaluator")
            for _ in range(worker_count):
                self._workers.append(_spawn_worker(shared_file))
            for worker in self._workers:
                _write_message(worker, pickled)
        for worker in self._workers:
            self._threads.append(threading.Thread(target=self._relay_responses, args=(worker,), name="starling", daemon=True))
            self._threads[-1].start()

    def forward_packet(self, packet: Packet) -> bool:
        """Pass a packet to its worker, and return whether it has one."""
        if packet.method == "torch":
            worker = self._workers[packet.body["worker"]]
        elif not (matches := [w for w in self._workers if packet.method == "error" and w.conversation == packet.conversation]):
            return False
        else:
            worker = matches[0]
        with self._lock:
            worker.conversation, exit_error = packet.conversation, worker.exit_error
        if exit_error:
            self._connection.fail_call(packet.conversation, exit_error)
        else:
            _write_message(worker, (packet.method, packet.body, packet.blobs))
        return True

    def _relay_responses(self, worker: _Worker) -> None:
        with contextlib.suppress(EOFError, pickle.UnpicklingError), worker.reader:
            while True:
                method, body, blobs = pickle.load(worker.reader)
                if method == "warning":
                    logger.warning("%s", body)
                    continue
                conversation = worker.conversation
                if method != "query":
                    worker.conversation = 0
                if method == "error":
                    self._connection.fail_call(conversation, decode_error(body))
                else:
                    self._connection.process.send(conversation, method, body, blobs)
        _kill_worker(worker)
        status = worker.wait_for_exit()
        error = RuntimeError(
            f"a worker process of the torch backend exited with status {status}; a run continues with resume=True"
        )
        with self._lock:
            conversation, worker.exit_error = worker.conversation, error
        if conversation:
            self._connection.fail_call(conversation, error)

    def close(self) -> None:
        """End the workers, and wait until they have exited."""
        if os.getpid() != self._parent_id:
            return
        for worker in self._workers:
            if not worker.exit_error:
                _kill_worker(worker)
            with contextlib.suppress(OSError):
                worker.writer.close()
        for thread in self._threads:
            if thread is not threading.current_thread():  # a finalizer may run on any thread
                thread.join()
        for worker in self._workers[len(self._threads) :]:  # after a failed start
            worker.reader.close()
            worker.wait_for_exit()
        self._workers, self._threads = [], []


def _write_message(worker: _Worker, message: Any) -> None:
    with contextlib.suppress(OSError, ValueError):  # the worker's thread reports its exit
        pickle.dump(message, worker.writer, pickle.HIGHEST_PROTOCOL)
        worker.writer.flush()


def _kill_worker(worker: _Worker) -> None:
    """Kill a worker, with any process that the user's code has started in it."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker.process_id, signal.SIGTERM)
        else:
            os.killpg(worker.process_id, signal.SIGKILL)


def _fork_worker(workload: Workload, shared_file: IO[bytes]) -> _Worker:
    (job_reader, job_writer), (response_reader, response_writer), parent_id = os.pipe(), os.pipe(), os.getpid()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()  # or the worker would print their buffers again
    with warnings.catch_warnings(action="ignore"):  # about threads, whose locks a worker never takes
        process_id = os.fork()
    if process_id == 0:
        try:
            os.close(job_writer)
            os.close(response_reader)
            signal.set_wakeup_fd(-1)
            with open(job_reader, "rb") as reader, open(response_writer, "wb") as writer:
                serve_jobs(workload, reader, writer, shared_file.fileno(), parent_id)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # the caller's cleanup must not run twice
    os.setpgid(process_id, process_id)  # which leaves Ctrl-C to the calling process
    os.close(job_reader)
    os.close(response_writer)

    def wait_for_exit() -> int:
        return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])

    return _Worker(process_id, open(job_writer, "wb"), open(response_reader, "rb"), wait_for_exit)  # noqa: SIM115


def _spawn_worker(shared_file: IO[bytes]) -> _Worker:
    """Start a new interpreter. Unlike one of multiprocessing, it does not run the user's script again."""
    descriptor, options = get_inheritance_options(shared_file)
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from starling._torch.worker import run_spawned; run_spawned({descriptor}, {os.getpid()})"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_NUM_THREADS": "1"},
        **options,
    )
    return _Worker(child.pid, cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout), child.wait)
