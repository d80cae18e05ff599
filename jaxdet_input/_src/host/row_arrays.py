"""Moves a loaded row from one raw batch to another, without the empty part of its canvas."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from jaxdet_input._src.core.fields import fields_in
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.io.images import clear_around


class RowArrays:
    """Gives each row of a batch as the list of arrays that depend on its record alone."""

    def __init__(self, raw: RawBatch) -> None:
        self.raw, self._planes = raw, fields_in(raw.planes)
        self._annotations = [raw.true_shape, raw.original_shape, raw.example_mask]
        small = {name: each for name, each in raw.per_image.items() if name != "context_features"}
        self._annotations += jax.tree.leaves([raw.num_truncated, raw.objects, small, raw.window])

    def __getitem__(self, row: int) -> list[np.ndarray]:
        return [array[row] for array in self._annotations] + self._layers(row)

    def __setitem__(self, row: int, parts: Sequence[np.ndarray]) -> None:
        """Writes a row. Planes keep what they held outside the parts."""
        for array, part in zip(self._annotations, parts, strict=False):
            array[row] = part
        layers = self._layers(row)  # By the annotations just written.
        for layer, part in zip(layers, parts[len(self._annotations) :], strict=True):
            layer[...] = part
        clear_around(self.raw.image[row], layers[0].shape[:2])

    def _layers(self, row: int) -> list[np.ndarray]:
        raw = self.raw
        height, width = raw.true_shape[row].tolist()
        layers = [raw.image[row, :height, :width]]
        for field in self._planes:
            planes = math.ceil(np.count_nonzero(raw.objects["valid"][row]) / 8)
            used = {"H": height, "W": width, "planes": planes}
            layers.append(raw.planes[field.name][row, *(slice(used.get(n)) for n in field.shape)])
        if (context := raw.per_image.get("context_features")) is not None:  # Most of it is padding.
            layers.append(context[row, : raw.per_image["num_context_features"][row]])
        return layers
