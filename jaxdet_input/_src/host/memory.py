"""Reuses memory, which saves the kernel from clearing it for every batch.

Canvases are reused once the last view of them is gone. Fresh ones cost page faults, and fragment
the heap.
"""

import collections
import math
import mmap
import weakref

import numpy as np
import numpy.typing as npt


class CanvasPool:
    """Hands out arrays of one shape, with whatever they last held.

    Memory comes back only when the last view of it is gone. JAX holds a view for as long as it
    transfers or aliases an array, and so does a caller who keeps a batch. It is page-aligned,
    which lets the CPU backend take it without a copy.
    """

    def __init__(self, shape: tuple[int, ...], spare: int, dtype: npt.DTypeLike = np.uint8) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._free: collections.deque[mmap.mmap] = collections.deque(maxlen=spare)

    def take(self) -> np.ndarray:
        """Returns an array that is not in use."""
        try:
            memory = self._free.pop()
        except IndexError:
            memory = mmap.mmap(-1, math.prod(self._shape) * self._dtype.itemsize, mmap.MAP_PRIVATE)
        owner = np.frombuffer(memory, self._dtype)  # NumPy makes this the base of every view.
        weakref.finalize(owner, _release, weakref.ref(self), memory).atexit = False
        return owner.reshape(self._shape)


def lazy_zeros(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """Returns an array that takes memory only for the pages that are written to."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    return np.frombuffer(memory, dtype).reshape(shape)


def retain_freed_memory() -> None:
    """Stops glibc from returning a task's records to the kernel, only to fault them in again.

    It keeps twice as much free memory as the largest block that was ever freed.
    """
    np.empty(4 * 2**20, np.uint8)


def _release(pool: weakref.ref[CanvasPool], memory: mmap.mmap) -> None:
    if (alive := pool()) is not None:
        alive._free.append(memory)
