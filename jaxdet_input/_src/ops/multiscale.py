"""Multi-scale training: a size for each image as in Detectron2, or for each batch as in YOLOX."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, NonNegative, check_order
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.limits import MAX_SHAPES
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import uniform, whole_between
from jaxdet_input._src.ops.resize import Resizer, Rounding, detr_size
from jaxdet_input._src.sampling.hashing import derive, root_key
from jaxdet_input._src.scene.scene import Scene

__all__ = ["MultiScale", "RandomShortestSize", "RandomSizeCrop"]


class RandomShortestSize(GeometricOp):
    """Scales the shorter side to one of `sizes`, or less if the longer would pass `max_size`.

    The aspect ratio stays, and each image gets a size of its own, as in Detectron2. Follow the op
    with a resizer that only pads, such as `PadToMultipleResizer`. For one size for the whole batch,
    use `MultiScale`.

    Args:
        sizes: The lengths of the shorter side in pixels, of which one is picked uniformly.
        max_size: The largest length of the longer side. None sets no limit. If a later op then has
            to render the image before it is cropped, each side is rendered with at most twice as
            many pixels as the largest of `sizes`.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
        rounding: How the sides become whole pixels. `"NEAREST"` rounds both, as Detectron2 does.
            `"DETR"` rounds the shorter side, and computes the longer from that, rounded down.

    Examples:
        >>> augment = [ops.RandomShortestSize([640, 672, 704, 736, 768, 800], max_size=1333)]
        >>> resize = ops.PadToMultipleResizer(32, max_size=1333)
    """

    _cuts_pixels = False

    sizes: tuple[Count, ...]
    max_size: Count | None = None
    antialias: bool = False
    rounding: Rounding = "NEAREST"

    def validate(self) -> None:
        if not self.sizes:
            raise ConfigError("sizes needs at least one value, but is empty.")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        pick = (uniform(key) * len(self.sizes)).astype(jnp.int32)
        size, shorter = floats(scene.size), jnp.take(floats(self.sizes), pick, mode="clip")
        scale = shorter / size.min()
        if self.max_size:
            scale = jnp.minimum(scale, self.max_size / size.max())
        # The margin rounds a half up on every platform.
        scaled = jnp.maximum(jnp.floor(size * scale + 0.5003), 1)
        if self.rounding == "DETR":
            scaled = detr_size(scene.size, shorter.astype(jnp.int32), self.max_size)
        side = self.max_size or 2 * max(self.sizes)
        return scene.resize(scaled, bound=(side, side), antialias=self.antialias)


class RandomSizeCrop(GeometricOp):
    """Crops to a rectangle of a random height and width at a random place, as DETR does.

    The sizes are in pixels. After a resize they are those of the resized image. Otherwise they are
    stored pixels, and the crop has their full resolution however large the image is. Boxes are cut
    to the crop, and objects outside it are dropped.

    Args:
        min_size: The smallest length of each side. An image's side that is shorter stays whole.
        max_size: The largest length of each side, which is included. The image's side limits it
            too.

    Examples:
        Train on crops of 256 x 256 pixels from a large image. The host sends little more than each
        crop to the devices:

        >>> large = jdi.Example(np.zeros((2000, 2000, 3), np.uint8))
        >>> pipeline = jdi.Pipeline(
        ...     [large],
        ...     batch_size=8,
        ...     augment=[ops.RandomSizeCrop(min_size=256, max_size=256)],
        ...     resize=ops.FixedShapeResizer(256, 256),
        ... )
        >>> pipeline.describe().facts["canvas"]
        [288, 288]
    """

    _cuts_pixels = True

    min_size: Count = 384
    max_size: Count = 600

    def validate(self) -> None:
        check_order(self, "min_size", "max_size")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_extent, for_start = uniform(key, 2, 2)
        size = floats(scene.size)
        least, most = jnp.minimum(size, self.min_size), jnp.minimum(size, self.max_size)
        extent = whole_between(for_extent, least, most + 1)
        start = whole_between(for_start, 0, size - extent + 1)
        return scene.crop(start, extent, bound=(self.max_size, self.max_size))


class MultiScale(Resizer):
    """Draws one of several resizers for the whole batch, as in YOLOX's multi-scale training.

    Pass it as the pipeline's `resize`. The draw follows from the seed and the step, so all hosts
    draw alike and a resumed run draws the same. The step is the number of examples before the
    batch, divided by the batch size.

    Each distinct resizer compiles a program of its own. `Pipeline.shapes` lists their shapes, and
    `Pipeline.specs` and `Pipeline.compile` serve to compile for all of them ahead of time.
    `output_shape` is the largest height and the largest width among them. `Pipeline.apply` always
    uses the first resizer.

    A pipeline cannot have both this resizer and `buckets`.

    Args:
        resizers: The choices, of which one is picked uniformly. List one twice to make it twice as
            likely. Either all or none must be a `LetterboxResizer`, and either all or none must
            convert to greyscale. A `MultiScale` cannot be among them.
        every: How many steps a draw lasts.
        stop_epoch: Batches that start in this epoch or later get the first resizer. It counts from
            0 and may be fractional, and needs a source with random access. None keeps drawing to
            the end.

    Examples:
        Draw a new size every ten steps, and stay at 64 x 64 from epoch 90 on:

        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> sizes = [ops.FixedShapeResizer(side, side) for side in (64, 32, 96)]
        >>> resize = ops.MultiScale(sizes, every=10, stop_epoch=90)
        >>> jdi.Pipeline(source, batch_size=8, resize=resize).shapes
        ((32, 32), (64, 64), (96, 96))
    """

    resizers: tuple[Resizer, ...]
    every: Count = 1
    stop_epoch: NonNegative | None = None

    def validate(self) -> None:
        if not self.resizers or any(isinstance(each, MultiScale) for each in self.resizers):
            raise ConfigError("resizers needs at least one resizer, and no other MultiScale.")
        if len(self._choices) > MAX_SHAPES:
            raise ConfigError(
                f"there are {len(self._choices)} resizers, over the limit of {MAX_SHAPES}. Each is "
                "compiled."
            )
        if len({each._is_gray for each in self.resizers}) > 1:
            raise ConfigError("either all resizers convert to greyscale, or none does.")
        if len({each._centers for each in self.resizers}) > 1:
            raise ConfigError("either all resizers are letterboxes, or none is.")

    @property
    def output_shape(self) -> tuple[int, int]:
        """Returns the largest height and the largest width of the resizers' outputs."""
        height, width = map(max, zip(*(each.output_shape for each in self._choices), strict=True))
        return height, width

    @property
    def pad_value(self) -> tuple[float, ...]:
        return self.resizers[0].pad_value

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return self.resizers[0].apply(key, scene)

    @property
    def _is_gray(self) -> bool:
        return self.resizers[0]._is_gray

    @property
    def _is_open(self) -> bool:
        return any(each._is_open for each in self.resizers)

    @property
    def _choices(self) -> tuple[Resizer, ...]:
        return tuple(dict.fromkeys(self.resizers))

    def _limited(self, max_size: Any) -> Resizer:
        return dataclasses.replace(
            self, resizers=tuple(r._limited(max_size) for r in self.resizers)
        )

    def _draw(self, seed: int, position: int, batch_size: int, epoch_length: int) -> int:
        """Returns which of `_choices` the batch at this position gets. It must never change."""
        if self.stop_epoch is not None and position >= round(self.stop_epoch * epoch_length):
            return 0
        turn = np.array([position // batch_size // self.every])
        word = int(derive(root_key(seed, "multi_scale"), turn)[0])
        return self._choices.index(self.resizers[word % len(self.resizers)])
