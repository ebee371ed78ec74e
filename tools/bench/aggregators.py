"""Times NumPy's median and Krum of 100 updates of a million weights, as `go test -bench Rules ./robust` does Starling's.

Each aggregator comes in its usual form and in the fastest that we know, on all cores. The updates are already one matrix.
"""

import functools
import os
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy import ndarray


def median(updates: ndarray) -> ndarray:
    return np.median(updates, axis=0)


def median_by_blocks(updates: ndarray, width: int = 2048) -> ndarray:
    """Sorts blocks that fit the cache along their contiguous axis, where NumPy uses vector instructions."""
    n = len(updates)

    def block(at: int) -> ndarray:
        ordered = np.ascontiguousarray(updates[:, at:at + width].T)
        ordered.sort(axis=1)
        return (ordered[:, (n - 1) // 2] + ordered[:, n // 2]) / 2

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(block, range(0, updates.shape[1], width))))


def _choose(updates: ndarray, squares: ndarray, byzantine: int = 1) -> ndarray:
    return updates[np.sort(squares, axis=1)[:, 1:len(updates) - byzantine - 1].sum(1).argmin()]


def krum(updates: ndarray) -> ndarray:
    squares = np.zeros((len(updates), len(updates)))
    for i, a in enumerate(updates):
        for j, b in enumerate(updates[:i]):
            gap = a - b
            squares[i, j] = squares[j, i] = gap @ gap
    return _choose(updates, squares)


def krum_by_gram(updates: ndarray) -> ndarray:
    """One BLAS matrix multiplication, in float32."""
    dots = updates @ updates.T
    return _choose(updates, dots.diagonal()[:, None] + dots.diagonal() - 2 * dots)


if __name__ == "__main__":
    values = np.random.default_rng(1).random((100, 1_000_000), dtype=np.float32) - 0.5
    rules: list[Callable[[ndarray], ndarray]] = [median, median_by_blocks, krum, krum_by_gram]
    for rule in rules:
        print(f"{rule.__name__:18}{min(timeit.repeat(functools.partial(rule, values), number=1, repeat=5)) * 1000:6.0f} ms")
