"""Random 64-bit words as a pure function of integers.

Saved states depend on these values, so they use no library's generator and must never change.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def splitmix(words: np.ndarray) -> np.ndarray:
    """Applies SplitMix64's bijection, in which every input bit affects every output bit."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def derive(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Returns one random word for each key and counter, which broadcast against each other."""
    return splitmix(keys ^ splitmix((counters.astype(np.uint64) + 1) * _GOLDEN_RATIO))


def root_key(seed: int, purpose: str) -> np.ndarray:
    """Returns a one-word key that is unrelated to that of any other seed or purpose."""
    digest = hashlib.sha256(f"{purpose}:{seed}".encode()).digest()
    return np.frombuffer(digest, "<u8", count=1)


def example_keys(seed: int, positions: np.ndarray) -> np.ndarray:
    """Returns JAX key data, `[n, 2]` uint32, made here because positions outgrow JAX's int32."""
    return key_data(derive(root_key(seed, "example"), positions))


def key_data(words: np.ndarray) -> np.ndarray:
    """Splits each word into its high and its low 32 bits."""
    return np.stack([words >> 32, words], -1).astype(np.uint32)


def spread(size: int, count: int) -> Iterator[int]:
    """Yields a fixed sample of `range(size)`: one index per equal stretch, at aperiodic offsets."""
    count = min(size, count)
    for k in range(count):
        start, stop = k * size // count, (k + 1) * size // count
        yield start + k * k * 2654435761 // 7 % (stop - start)
