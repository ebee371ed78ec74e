"""python -m bench.peer_jax FILE: FedAvg for dense models in JAX, tuned.

One compiled call per core and round trains all of that core's clients, so Python is out of the loop.
Compilation, batching and planning are not timed.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from safetensors.numpy import load_file

from .common import Experiment, Lane
from .simulators import CORES

Weights = list[Array]
Carry = tuple[Weights, list[Weights]]  # weights, and the optimizer's moments

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"  # read when the first array is made
jax.config.update("jax_cpu_enable_async_dispatch", False)
job = Experiment(Path(sys.argv[1]))
state = load_file(job.init)
layers = sorted({key.rsplit(".", 1)[0] for key in state})
weights = [np.ascontiguousarray(a) for n in layers for a in (state[f"{n}.weight"].T, state[f"{n}.bias"])]


def pack() -> tuple[list[Array], dict[str, tuple[int, int]]]:
    """Every client's batches in one array, and each client's span. `share` is 1/rows for an example and 0 for padding."""
    size = min(job.batch, max(len(y) for _, y in job.train.values()))
    spans, parts, first = {}, [], 0
    for name, (x, y) in job.train.items():
        padding = -len(y) % size
        real = np.pad(np.ones(len(y), np.float32), (0, padding)).reshape(-1, size)
        x = np.pad(x.reshape(len(y), -1), [(0, padding), (0, 0)]).reshape(len(real), size, -1)
        parts.append((x, np.pad(y, (0, padding)).reshape(-1, size), real / real.sum(1, keepdims=True)))
        spans[name] = first, first + len(real)
        first += len(real)
    return [jnp.asarray(np.concatenate(column)) for column in zip(*parts, strict=True)], spans


def loss(w: Weights, x: Array, y: Array, share: Array | float) -> tuple[Array, Array]:
    """The loss, and the logits."""
    for i in range(0, len(w) - 2, 2):
        x = jax.nn.relu(x @ w[i] + w[i + 1])
    logits = x @ w[-2] + w[-1]
    return -(jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1)[:, 0] * share).sum(), logits


def update(w: Weights, moments: list[Weights], gradient: Weights, count: Array) -> Carry:
    each = jax.tree.map
    if job.clip:
        scale = jnp.minimum(1, job.clip / (jnp.sqrt(sum(jnp.vdot(g, g) for g in gradient)) + 1e-6))
        gradient = [scale * g for g in gradient]
    if job.adam:
        moments = [
            each(lambda m, g: 0.9 * m + 0.1 * g, moments[0], gradient),
            each(lambda v, g: 0.999 * v + 0.001 * g * g, moments[1], gradient),
        ]
        first, second = 1 / (1 - 0.9**count), lax.rsqrt(1 - 0.999**count)
        gradient = each(lambda m, v: first * m / (second * jnp.sqrt(v) + 1e-8), *moments)
    elif job.momentum:
        gradient = each(lambda m, g: job.momentum * m + g, moments[0], gradient)
        moments = [gradient]
    return each(lambda p, g: p - job.lr * g, w, gradient), moments


@jax.jit
def train_lane(w: Weights, data: list[Array], spans: Array, shares: Array, clients: Array) -> Weights:
    zeros = [jnp.zeros_like(p) for p in w]

    def client(k: Array, total: Weights) -> Weights:
        def step(i: Array, carry: Carry) -> Carry:
            gradient, _ = jax.grad(loss, has_aux=True)(carry[0], *(column[i] for column in data))
            return update(*carry, gradient, i - spans[k, 0] + 1.0)

        trained, _ = lax.fori_loop(spans[k, 0], spans[k, 1], step, (w, [zeros] * job.moments))
        return [t + shares[k] * p for t, p in zip(total, trained, strict=True)]

    return lax.fori_loop(0, clients, client, zeros)


@jax.jit
def evaluate_lane(w: Weights, x: Array, y: Array) -> tuple[Array, Array]:
    total, logits = loss(w, x, y, 1.0)
    return total, (logits.argmax(1) == y).sum()


def plan(lane: Lane, length: int) -> tuple[Array, Array, Array]:
    """Padded to one length, so that one compilation serves every round."""
    rest = length - len(lane)
    span = np.array([spans[name] for name, _ in lane] + [(0, 0)] * rest, np.int32)
    share = np.array([share for _, share in lane] + [0] * rest, np.float32)
    return jax.device_put((span, share, np.int32(len(lane))))


def on_every_core(compiled: Callable[..., Any], arguments: list[Any]) -> list[Any]:
    def call(rest: Any) -> list[np.ndarray]:
        return [np.asarray(result) for result in compiled(weights, *rest)]

    pending = [pool.submit(call, rest) for rest in arguments[1:]]
    return [call(arguments[0]), *(future.result() for future in pending)]


def train_round(index: int) -> None:
    weights[:] = [sum(totals[1:], totals[0]) for totals in zip(*on_every_core(train_lane, plans[index]), strict=True)]


batches, spans = pack()
plans = [[(batches, *plan(lane, len(cohort))) for lane in job.balance(cohort, CORES)] for cohort in job.cohorts]
tests = [jax.device_put((x.reshape(len(x), -1), y)) for x, y in job.test_shares(CORES)]
# Compile from one thread: after two threads have raced to it, every later call is several times slower.
train_lane(weights, *plans[0][0])
for test in tests:
    evaluate_lane(weights, *test)
with ThreadPoolExecutor(max(CORES - 1, 1)) as pool:
    job.run(train_round, lambda: on_every_core(evaluate_lane, tests))
