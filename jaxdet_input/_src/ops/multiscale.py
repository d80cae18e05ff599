"""Multi-scale training as in DETR and Detectron2, which give sizes in pixels."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, check_order
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import uniform, whole_between
from jaxdet_input._src.scene.scene import Scene

__all__ = ["RandomShortestSize", "RandomSizeCrop"]


class RandomShortestSize(GeometricOp):
    """Scales the shorter side to one of `sizes`, or less if the longer would pass `max_size`.

    Sides are rounded to the nearest pixel as in Detectron2, where torchvision rounds down.

    >>> RandomShortestSize(sizes=[640, 672, 704], max_size=1333).sizes
    (640, 672, 704)

    Attributes:
        sizes: The choices, picked uniformly.
        max_size: None sets no limit. If the image must then be rendered before it is cropped, a
            side gets at most twice the largest of `sizes` in pixels.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
    """

    sizes: tuple[Count, ...]
    max_size: Count | None = None
    antialias: bool = False

    def validate(self) -> None:
        if not self.sizes:
            raise ConfigError("sizes needs at least one value, but is empty.")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        pick = (uniform(key) * len(self.sizes)).astype(jnp.int32)
        size = floats(scene.size)
        scale = jnp.take(floats(self.sizes), pick, mode="clip") / size.min()
        if self.max_size:
            scale = jnp.minimum(scale, self.max_size / size.max())
        # The margin rounds a half up on every platform.
        scaled = jnp.maximum(jnp.floor(size * scale + 0.5003), 1)
        side = self.max_size or 2 * max(self.sizes)
        return scene.resize(scaled, bound=(side, side), antialias=self.antialias)


class RandomSizeCrop(GeometricOp):
    """Crops to a window of a random height and width at a random place, as DETR does.

    The sizes are in pixels, so it belongs after a resize. Boxes are cut to the window.

    >>> RandomSizeCrop()
    RandomSizeCrop(min_size=384, max_size=600)

    Attributes:
        min_size: With `max_size`, the range of each side, both included. The image's side limits
            the range, and stays whole if it is under `min_size`.
    """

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
