"""Built-in algorithms, by name."""

import pytest

from helpers import run_small


@pytest.mark.parametrize("name", ["cfl", "fedcac", "fedem", "fedgen", "fedpac", "fedsam"])
def test_algorithm_reduces_the_loss(name: str) -> None:
    losses = list(run_small(name, rounds=6).metrics["train.loss"])
    assert losses[-1] < losses[0]
