"""Chooses a few shapes for a set of sizes, and regroups the rows of a window among them.

All of it is integer arithmetic, and saved states depend on the grouping.
"""

import dataclasses

import numpy as np

from jaxdet_input._src.sampling.hashing import derive

_MOST_SIDES = 48  # The candidate heights, and the candidate widths.
_SWAP_ROUNDS = 2


@dataclasses.dataclass(frozen=True)
class Windows:
    """Cuts the positions before `stop` into windows of whole batches. One starts at `origin`."""

    origin: int
    stop: int
    batch_size: int
    steps: int
    drop_remainder: bool

    def around(self, position: int) -> range:
        """Returns the positions of the window that holds this one, less any that are dropped."""
        start = position - (position - self.origin) % (self.steps * self.batch_size)
        length = max(min(self.steps * self.batch_size, self.stop - start), 0)
        return range(start, start + length - length % self.batch_size * self.drop_remainder)

    def through(self, position: int) -> "Windows":
        """Returns these windows if a batch of theirs starts at `position`, or else new ones."""
        is_on_grid = (position - self.origin) % self.batch_size == 0
        return self if is_on_grid else dataclasses.replace(self, origin=position)


def choose_shapes(
    sizes: np.ndarray, count: int, multiple: int, largest: tuple[int, int]
) -> np.ndarray:
    """Returns up to `count` shapes that hold `[n, 2]` sizes in few pixels. One is `largest`.

    Each is the one that saves most, given those before it. Then each in turn is chosen anew.

    >>> choose_shapes(np.array([[30, 60], [60, 30], [31, 50]]), 2, 16, (64, 64)).tolist()
    [[32, 64], [64, 64]]
    """
    rounded = np.minimum(-(-sizes.astype(np.int64) // multiple) * multiple, largest)
    heights, widths = (_sides(rounded[:, axis]) for axis in (0, 1))
    on_grid = [heights[np.searchsorted(heights, rounded[:, 0])]]
    on_grid += [widths[np.searchsorted(widths, rounded[:, 1])]]
    cells, rows = np.unique(np.stack(on_grid, 1), axis=0, return_counts=True)
    candidates = np.stack(np.meshgrid(heights, widths, indexing="ij"), -1).reshape(-1, 2)
    most = largest[0] * largest[1]
    # For each candidate and cell, the pixels saved against the largest shape.
    saved = holds(candidates, cells).T * (most - candidates.prod(1))[:, None] * rows[None]

    def best_beside(others: list[int]) -> list[int]:
        gains = (saved - saved[others].max(0, initial=0)).clip(0).sum(1)
        return [int(gains.argmax())] if gains.any() else []

    chosen: list[int] = []
    for _ in range(count - 1):
        chosen += best_beside(chosen)
    for _ in range(_SWAP_ROUNDS * len(chosen)):
        chosen = chosen[1:] + best_beside(chosen[1:])
    return by_area(np.array([*candidates[chosen], largest]))


def by_area(shapes: np.ndarray) -> np.ndarray:
    """Returns the distinct shapes, smallest first."""
    distinct = np.unique(shapes, axis=0)
    return distinct[np.argsort(distinct.prod(1), kind="stable")]


def holds(shapes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Tells for each of the sizes which of the shapes hold it, as `[sizes, shapes]`."""
    return (sizes[:, None, 0] <= shapes[:, 0]) & (sizes[:, None, 1] <= shapes[:, 1])


def regroup(
    fits: np.ndarray, batch_size: int, key: np.ndarray
) -> tuple[list[np.ndarray], list[int]]:
    """Cuts a window's rows into batches, in a random order except that a partial one is last.

    The smallest shape is filled first, with whole batches. The rows that are left over move up,
    and are those whose next shape is the smallest.

    Args:
        fits: `[rows, shapes]`, with the shapes by area. The last takes any row.
        key: A uint64 that picks the order.

    Returns:
        The rows of each batch, and the first shape that holds them.
    """
    fits = fits.copy()
    fits[:, -1] = True
    is_left, groups = np.ones(len(fits), bool), []
    for shape in range(fits.shape[1] - 1):
        rows = np.flatnonzero(is_left & fits[:, shape])
        rows = rows[np.argsort(fits[rows, shape + 1 :].argmax(1), kind="stable")]
        groups.append(np.sort(rows[len(rows) % batch_size :]))
        is_left[groups[-1]] = False
    # By their own shapes, so that as few batches as can be need the largest.
    rest = np.flatnonzero(is_left)
    rows = np.concatenate([*groups, rest[np.argsort(-fits[rest].argmax(1), kind="stable")]])
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    full = len(rows) // batch_size
    order = np.argsort(derive(key, np.arange(full)), kind="stable")
    batches[:full] = [batches[number] for number in order]
    return batches, [int(fits[batch].all(0).argmax()) for batch in batches]


def _sides(lengths: np.ndarray) -> np.ndarray:
    """Returns the distinct lengths or, if they are many, evenly spaced ranks up to the largest."""
    if len(distinct := np.unique(lengths)) <= _MOST_SIDES:
        return distinct
    ranks = np.arange(1, _MOST_SIDES + 1) * (len(lengths) - 1) // _MOST_SIDES
    return np.unique(np.sort(lengths)[ranks])
