"""A keyed permutation of `range(size)` that takes constant time and memory per element.

This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). A round pairs each `x` with
`pivot - x` modulo the size, and swaps each pair on a coin toss. A round is its own inverse, so
the whole is a permutation at every size.
"""

import numpy as np

from jaxdet_input._src.sampling.hashing import derive, splitmix

# A round halves the chance that two elements still keep their distance.
_ROUNDS = 64


def permute(indices: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    """Maps each of `indices` through the permutation that its uint64 key picks."""
    distinct, which = np.unique(keys, return_inverse=True)
    words = derive(distinct[None, :], np.arange(2 * _ROUNDS)[:, None])
    pivots, coins = words[:_ROUNDS] % size + size, words[_ROUNDS:]
    current = indices.astype(np.uint64)
    for pivot, coin in zip(pivots, coins, strict=True):
        partner = (pivot[which] - current) % size
        swap = splitmix(np.maximum(current, partner) ^ coin[which]) >> 63
        current = np.where(swap, partner, current)
    return current.astype(np.int64)
