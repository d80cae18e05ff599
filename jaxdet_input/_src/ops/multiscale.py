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

    >>> RandomShortestSize(sizes=[640, 672, 704], max_size=1333).sizes
    (640, 672, 704)

    Attributes:
        sizes: The choices, picked uniformly.
        max_size: None sets no limit. If the image must then be rendered before it is cropped, a
            side gets at most twice the largest of `sizes` in pixels.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
        rounding: `"NEAREST"` rounds both sides, as Detectron2 does. `"DETR"` rounds the shorter
            one, and the longer follows from that, rounded down.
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
    """Crops to a window of a random height and width at a random place, as DETR does.

    The sizes are in pixels: after a resize in those of the resized image, and otherwise in stored
    ones, at full resolution however large the image is. Boxes are cut to the window.

    >>> RandomSizeCrop()
    RandomSizeCrop(min_size=384, max_size=600)

    Attributes:
        min_size: With `max_size`, the range of each side, both included. The image's side limits
            the range, and stays whole if it is under `min_size`.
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
    """Draws one of several resizers for the whole batch, on all hosts alike.

    The draw follows from the seed and the step, which is the batch's first position over the batch
    size. `Pipeline.shapes` lists the shapes, and `Pipeline.apply` uses the first resizer.

    >>> from jaxdet_input.ops import FixedShapeResizer
    >>> MultiScale([FixedShapeResizer(side, side) for side in (640, 480, 800)]).output_shape
    (800, 800)

    Attributes:
        resizers: The choices, picked uniformly. List one twice to make it twice as likely.
        every: How many steps a draw lasts.
        stop_epoch: Batches that start in this epoch or later get the first resizer. It counts
            from 0, and may be fractional.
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
