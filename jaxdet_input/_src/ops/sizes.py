"""Works out how large the ops make a picture, without its pixels."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.ops.augmentation import Augmentation
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.on_host import OnHost
from jaxdet_input._src.ops.resize import FixedShapeResizer, Resizer
from jaxdet_input._src.ops.run import run_ops
from jaxdet_input._src.scene.picture import Shape
from jaxdet_input._src.scene.start import scene_of


class OutputSizes:
    """Gives `Batch.true_shape` for rows whose pixels have not been read.

    Results have an entry for each resizer of a `MultiScale`, and otherwise one. With views, a size
    is the least that holds them all.

    Args:
        row: One raw row with all its inputs, or its shapes.

    Attributes:
        shapes: The resizer's output, which holds every size.
        fixed: The size of all rows, if tracing shows that they have the same.
    """

    shapes: list[Shape]

    def __init__(
        self, augmentation: Augmentation, resize: Resizer, row: RawBatch, mirrored: tuple[int, ...]
    ) -> None:
        self._ops, self.row, self._mirrored = augmentation.every_op, row, mirrored
        self._resizers = resizers = resize._choices
        self.fixed: list[Shape] | None = None
        if all(type(each) is FixedShapeResizer for each in resizers):  # Spares the tracing.
            self.shapes = self.fixed = [each.output_shape for each in resizers]
            return

        def size_of(row: RawBatch) -> jax.Array:
            scenes = augmentation.run(row.key, scene_of(row, mirrored)).values()
            sizes = [[run_ops([each], row.key, s).size for s in scenes] for each in resizers]
            shapes = [[each._shape_for(scene.bound) for scene in scenes] for each in resizers]
            self.shapes = list(map(tuple, np.max(shapes, 1).tolist()))
            if all(isinstance(size, np.ndarray) for size in jax.tree.leaves(sizes)):
                self.fixed = list(map(tuple, np.max(sizes, 1).tolist()))
            return jnp.array(sizes, jnp.int32).max(1)

        self._on_host = OnHost(size_of, row)

    def __call__(self, **fields: Any) -> np.ndarray:
        """Returns `[n, resizers, 2]` sizes, given the fields of `n` rows that they depend on."""
        count = len(fields["key"])
        if self.fixed:
            return np.tile(self.fixed, (count, 1, 1))
        return self._on_host(dataclasses.replace(self.row, **fields), count)

    def at(self, keys: np.ndarray, stored: np.ndarray, flags: Sequence[Any]) -> np.ndarray:
        """Returns the sizes for these keys, stored sizes and inputs, with None for each partner."""
        inputs = zip(flags, self.row.inputs, strict=True)
        filled = tuple(partner if flag is None else flag for flag, partner in inputs)
        return self(key=keys, original_shape=stored, inputs=filled)

    @property
    def needs_content(self) -> bool:
        """Tells whether a size depends on the boxes, the pixels or the like, so that `at` fails."""
        return not self.fixed and _reads_content(self._on_host.reads)

    @property
    def needs_pixels(self) -> bool:
        """Tells whether a size depends on an image or its masks."""
        return not self.fixed and reads_pixels(self._on_host.reads)

    def ops_that_need_content(self) -> list[str]:
        """Names the innermost ops that make a size depend on more than the draws and the size."""
        row, names = dataclasses.replace(self.row, inputs=()), []
        for op in _innermost([*self._ops, *self._resizers]):

            def size_of(row: RawBatch, op: Op = op) -> jax.Array:
                return jnp.asarray(run_ops([op], row.key, scene_of(row, self._mirrored)).size)

            if _reads_content(OnHost(size_of, row).reads):
                names.append(type(op).__name__)
        return list(dict.fromkeys(names))


def reads_pixels(reads: RawBatch) -> bool:
    """Tells from `OnHost.reads` whether a result depends on an image or its planes."""
    rows = [reads, *(each for each in reads.inputs if isinstance(each, RawBatch))]
    return any(jax.tree.leaves([(row.image, row.planes) for row in rows]))


def _reads_content(reads: RawBatch) -> bool:
    partners = [each for each in reads.inputs if isinstance(each, RawBatch)]
    rest = dataclasses.replace(reads, key=False, original_shape=False, inputs=tuple(partners))
    return any(jax.tree.leaves(rest))


def _innermost(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        if hasattr(op, "_branches"):
            yield from _innermost([inner for branch in op._branches for inner in branch])
        elif not op._host_inputs:  # An op that mixes takes no size from its partners.
            yield op
