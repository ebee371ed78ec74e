"""Starling's random streams, for methods that draw samples: ChaCha8Rand (c2sp.org/chacha8rand) under SHA-256 keys."""

import hashlib
import math
import struct
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_CONSTANTS = np.frombuffer(b"expand 32-byte k", "<u4")
_DOUBLE_ROUND = (
    (0, 4, 8, 12), (1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15), (0, 5, 10, 15), (1, 6, 11, 12), (2, 7, 8, 13), (3, 4, 9, 14))


def _derive_key(key: bytes, purpose: str, *indices: int) -> bytes:
    return hashlib.sha256(key + purpose.encode() + b"\0" + struct.pack(f"<{len(indices)}q", *indices)).digest()


def _compute_blocks(key: bytes) -> bytes:
    """Sixteen ChaCha8 blocks, interleaved in fours."""
    key_words = np.frombuffer(key, "<u4")[:, None]
    state: NDArray[np.uint32] = np.zeros((16, 16), np.uint32)  # by word, then by block
    state[:4], state[4:12], state[12] = _CONSTANTS[:, None], key_words, np.arange(16)
    for a, b, c, d in 4 * _DOUBLE_ROUND:
        for total, addend, rotated, bits in (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7):
            state[total] += state[addend]
            mixed = state[rotated] ^ state[total]
            state[rotated] = mixed << bits | mixed >> 32 - bits
    state[4:12] += key_words
    return state.reshape(16, 4, 4).transpose(1, 0, 2).astype("<u4").tobytes()


def _iterate_words(key: bytes) -> Iterator[int]:
    while True:
        blocks = _compute_blocks(key)
        yield from struct.unpack("<124Q", blocks[:-32])
        key = blocks[-32:]


class Stream:
    """The stream of a seed, a purpose and its indices, such as a round."""

    def __init__(self, seed: int, purpose: str, *indices: int) -> None:
        root = _derive_key(bytes(32), "seed", seed >> 32, seed & 0xFFFFFFFF)
        self._words = _iterate_words(_derive_key(root, purpose, *indices))

    def draw_uniform(self, *shape: int) -> Tensor:
        """As a traced step draws: two samples of 24 bits from each word."""
        count = math.prod(shape)
        words = [next(self._words) for _ in range((count + 1) // 2)]
        samples = [(word >> shift & 0xFFFFFF) / 2**24 for word in words for shift in (0, 32)]
        return torch.tensor(samples[:count], dtype=torch.float64).view(shape)

    def draw_initial_weights(self, bound: float, *shape: int) -> Tensor:
        """Uniform within `bound` of 0, rounded to float32."""
        samples = [bound * (2 * (next(self._words) % 2**53) / 2**53 - 1) for _ in range(math.prod(shape))]
        return torch.tensor(samples, dtype=torch.float32).view(shape)
