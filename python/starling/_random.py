"""Seeds, saves and restores the global random generators of Python, NumPy and PyTorch's CPU."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


def seed_generators(seed: int) -> None:
    """Seed the three generators."""
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    torch.default_generator.manual_seed(seed)


def draw_from_generators() -> tuple[float, float, float]:
    """Return the next number of each generator. After equal seeds, they differ if anything has drawn before."""
    return random.random(), np.random.normal() + np.random.random(), torch.rand((), dtype=torch.float64).item()


@contextlib.contextmanager
def lend_generators() -> Iterator[None]:
    """Restore the generators on exit, for a block whose code installs a NumPy bit generator of its own.

    That avoids copying NumPy's state, which is slow. It drops the normal variate that NumPy may have cached.
    """
    python_state, bit_generator, torch_state = random.getstate(), np.random.get_bit_generator(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_bit_generator(bit_generator)
        torch.set_rng_state(torch_state)


@contextlib.contextmanager
def fork_generators(seed: int | None = None) -> Iterator[None]:
    """Restore the generators exactly on exit. If seed is given, seed them on entry."""
    numpy_state = np.random.get_state(legacy=False)
    try:
        with lend_generators():
            if seed is not None:
                seed_generators(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
