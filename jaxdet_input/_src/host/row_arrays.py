"""Moves a loaded row from one raw batch to another, without the empty part of its canvas."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.io.images import clear_around


class RowArrays:
    """The rows of a batch, each as a list of arrays: all that follows from its record alone."""

    def __init__(self, raw: RawBatch) -> None:
        self.raw = raw
        apart = dict.fromkeys(("image", "masks", "additional_channels", "record_index", "key"))
        self._annotations = jax.tree.leaves(dataclasses.replace(raw, **apart))  # type: ignore[arg-type]

    def __getitem__(self, row: int) -> list[np.ndarray]:
        return [array[row] for array in self._annotations] + self._layers(row)

    def __setitem__(self, row: int, parts: Sequence[np.ndarray]) -> None:
        """Masks and additional channels keep what they held outside the parts."""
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
        if raw.masks is not None:
            planes = math.ceil(np.count_nonzero(raw.objects.valid[row]) / 8)
            layers.append(raw.masks[row, :planes, :height, :width])
        if raw.additional_channels is not None:
            layers.append(raw.additional_channels[row, :height, :width])
        return layers
