"""python -m bench.vmap_jax FILE DEVICE PRECISION BLOCKS: FedAvg in JAX on one device, with `jax.vmap` over the clients.

A round is one compiled call. Clients are sorted by size and cut into BLOCKS equal blocks, each of which takes only as
many steps as its longest client. Images and filters are channels-last.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from safetensors.numpy import load_file

from .common import Experiment, Stack

Weights = dict[str, Array]

jax.config.update("jax_platforms", sys.argv[2])
jax.config.update("jax_default_matmul_precision", "highest" if sys.argv[3] == "float32" else "tensorfloat32")
operand_type = jnp.bfloat16 if sys.argv[3] == "bf16" else jnp.float32
job, blocks = Experiment(Path(sys.argv[1])), int(sys.argv[4])
job.require_plain_sgd()


def conv(w: Weights, layer: str, x: Array, stride: int = 1, padding: int = 0) -> Array:
    axes = "NHWC", "OHWI", "NHWC"
    x, filters = x.astype(operand_type), w[f"{layer}.weight"].astype(operand_type)
    y = lax.conv_general_dilated(x, filters, (stride, stride), [(padding, padding)] * 2, dimension_numbers=axes)
    return y.astype(jnp.float32)


def apply_linear(w: Weights, layer: str, x: Array) -> Array:
    return x.astype(operand_type) @ w[f"{layer}.weight"].astype(operand_type).T + w[f"{layer}.bias"]


def pool(x: Array, size: int, padding: int = 0) -> Array:
    return lax.reduce_window(x, -np.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), [(0, 0), *[(padding, padding)] * 2, (0, 0)])


def normed_conv(w: Weights, layer: str, norm: str, x: Array, stride: int) -> Array:
    x, groups = conv(w, layer, x, stride, w[f"{layer}.weight"].shape[1] // 2), job.model.get("groups", 2)
    grouped = x.reshape(len(x), -1, groups, x.shape[3] // groups)
    centred = grouped - grouped.mean((1, 3), keepdims=True)
    standard = centred * lax.rsqrt((centred**2).mean((1, 3), keepdims=True) + 1e-5)
    return standard.reshape(x.shape) * w[f"{norm}.weight"] + w[f"{norm}.bias"]


def resnet18(w: Weights, x: Array) -> Array:
    x = pool(jax.nn.relu(normed_conv(w, "conv1", "bn1", x, 2)), 3, 1)
    for block in (f"layer{stage}.{i}" for stage in range(1, 5) for i in range(2)):
        shrinks = f"{block}.downsample.0.weight" in w
        y = jax.nn.relu(normed_conv(w, f"{block}.conv1", f"{block}.bn1", x, 1 + shrinks))
        if shrinks:
            x = normed_conv(w, f"{block}.downsample.0", f"{block}.downsample.1", x, 2)
        x = jax.nn.relu(x + normed_conv(w, f"{block}.conv2", f"{block}.bn2", y, 1))
    return x.mean((1, 2))


def sequential_encoder(w: Weights, x: Array) -> Array:
    """The features of the mlp and the cnn."""
    layers = sorted({name.partition(".")[0] for name in w})
    for layer in (layer for layer in layers if layer.startswith("conv")):
        x = jax.nn.relu(pool(conv(w, layer, x), 2) + w[f"{layer}.bias"])
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    for layer in (layer for layer in layers if layer.startswith("fc")):
        x = jax.nn.relu(apply_linear(w, layer, x))
    return x


def loss(w: Weights, x: Array, y: Array, shares: Array | float) -> tuple[Array, Array]:
    """The loss, and the logits."""
    logits = apply_linear(w, "head", (resnet18 if job.model["name"] == "resnet18" else sequential_encoder)(w, x))
    return -(jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1)[:, 0] * shares).sum(), logits


@jax.jit
def averaged(shared: Weights, x: Array, y: Array, stack: Stack) -> Weights:
    def block(total: Weights, part: Stack) -> tuple[Weights, None]:
        def step(i: Array, w: Weights) -> Weights:  # a client that has finished gets a gradient of zero
            gradient, _ = jax.vmap(jax.grad(loss, has_aux=True))(w, x[part.rows[i]], y[part.rows[i]], part.shares[i])
            return jax.tree.map(lambda p, g: p - job.lr * g, w, gradient)

        start = jax.tree.map(lambda p: lax.broadcast(p, part.weights.shape), shared)
        trained = lax.fori_loop(0, part.shares.any((1, 2)).sum(), step, start)
        return jax.tree.map(lambda t, p: t + jnp.tensordot(part.weights, p, 1), total, trained), None

    return lax.scan(block, jax.tree.map(jnp.zeros_like, shared), stack)[0]


def plan(stack: Stack) -> Stack:
    """With a first axis over the blocks."""
    return jax.device_put(Stack(*(np.stack(np.split(array, blocks, axis)) for array, axis in zip(stack, (1, 1, 0), strict=True))))


def channels_last(array: np.ndarray) -> Array:
    return jnp.asarray(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array)


def train_round(index: int) -> None:
    weights.update(jax.block_until_ready(averaged(weights, x, y, plans[index])))


def evaluate() -> list[tuple[float, int]]:
    x, y = map(channels_last, job.test)
    total, logits = jax.jit(loss)(weights, x, y, 1.0)
    return [(float(total), int((np.argmax(np.asarray(logits), 1) == job.test[1]).sum()))]


weights = {name.removeprefix("encoder."): channels_last(array) for name, array in load_file(job.init).items()}
x, y = map(channels_last, job.pooled())
plans = [plan(job.stack(cohort)) for cohort in job.cohorts]
if __name__ == "__main__":
    job.run(train_round, evaluate)
