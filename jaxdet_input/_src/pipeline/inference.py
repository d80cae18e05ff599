"""Implements `Pipeline.apply`: plain images through the resizer and the normalisation alone."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.raw_batch import RawBatch, Variant
from jaxdet_input._src.device.options import OutputOptions
from jaxdet_input._src.device.program import Program
from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.host.rows import row_shapes
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.ops.augmentation import Augmentation
from jaxdet_input._src.ops.sizes import OutputSizes
from jaxdet_input._src.sampling.buckets import holds


class Inference:
    """Makes batches of images that come without annotations."""

    def __init__(self, host: HostHalf, options: OutputOptions) -> None:
        self._host = host
        plain = dataclasses.replace(options, masks=False, keypoints=False, targets=None)
        self._program = Program(dataclasses.replace(plain, augmentation=Augmentation()))
        self._sizes: dict[Size, OutputSizes] = {}  # By canvas.

    def __call__(self, images: Any, additional_channels: Sequence[Any] | None) -> Batch:
        is_many = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        images = list(images) if is_many else [images]
        if not images:
            raise DataError("apply needs at least one image.")
        if additional_channels is None:
            additional_channels = [()] * len(images)
        elif not is_many:
            additional_channels = [additional_channels]
        if len(additional_channels) != len(images):
            raise DataError(
                f"There are {len(images)} images, but additional channels for "
                f"{len(additional_channels)}."
            )
        raw = self._host.decode(images, additional_channels)
        has_buckets = self._host.listed_shapes or self._host.planner
        return self._program(self._in_bucket(raw) if has_buckets else raw)

    def _in_bucket(self, raw: RawBatch) -> RawBatch:
        """Picks the smallest shape that holds all the images."""
        canvas, options = raw.image.shape[1:3], self._host.shape_options
        if canvas not in self._sizes:
            self._sizes[canvas] = OutputSizes(Augmentation(), options.resize, row_shapes(raw), ())
        sizes = self._sizes[canvas].at(raw.key, raw.original_shape, ())[:, 0]
        shapes = self._host.listed_shapes or self._host.shapes
        fits = holds(np.array(shapes), sizes)
        if not fits[:, -1].all():
            if options.buckets and isinstance(options.buckets.shapes, int):
                return raw  # The resizer has no largest size, so the output follows the images.
            row = fits[:, -1].argmin()
            raise DataError(
                f"Image {row} is resized to (height, width) = {tuple(sizes[row].tolist())}, which "
                f"no shape of buckets holds: {listing(shapes)}. List a larger one, or apply a "
                "pipeline without buckets."
            )
        variant = Variant(canvas, raw.objects["valid"].shape[1], shapes[fits.all(0).argmax()])
        return dataclasses.replace(raw, variant=variant)
