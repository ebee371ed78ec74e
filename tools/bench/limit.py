"""python -m bench.limit: one core's best float32 rate on a large matrix multiplication, in GFLOP/s."""

import timeit

import numpy as np

SIDE = 1536

a, b, out = np.ones((3, SIDE, SIDE), np.float32)
print(2 * SIDE**3 / min(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=20)) / 1e9)
