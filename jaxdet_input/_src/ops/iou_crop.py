"""The two steps by which torchvision's SSD changes the size of objects: zoom out, then crop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdet_input._src.core import boxes as box_math
from jaxdet_input._src.core.arguments import (
    AtLeastOne,
    Count,
    Fraction,
    Positive,
    Share,
    check_order,
)
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import between, uniform, whole_between
from jaxdet_input._src.ops.pad import check_color, scale_bound
from jaxdet_input._src.scene.scene import Scene

__all__ = ["RandomIoUCrop", "RandomZoomOut"]

_MAX_PICKS = 50


class RandomZoomOut(GeometricOp):
    """Places the image at random on a larger one of the same aspect ratio, as torchvision does.

    After the resizer, the objects are then smaller.

    Args:
        probability: The probability of zooming out.
        min_ratio: The smallest factor by which both sides grow. It is at least 1.
        max_ratio: The largest factor by which both sides grow.
        pad_color: The padding's colour, as red, green and blue from 0 to 255. If it is empty, the
            image's mean colour is used.

    Examples:
        Zoom out on black, and then crop:

        >>> augment = [ops.RandomZoomOut(max_ratio=2, pad_color=0), ops.RandomIoUCrop()]
    """

    probability: Fraction = 0.5
    min_ratio: AtLeastOne = 1.0
    max_ratio: AtLeastOne = 4.0
    pad_color: tuple[float, ...] = (123.0, 117.0, 104.0)

    def validate(self) -> None:
        check_order(self, "min_ratio", "max_ratio")
        check_color(self, "pad_color")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        (for_chance, for_ratio), for_start = uniform(key, 2, 2)
        size = floats(scene.size)
        larger = jnp.floor(size * between(for_ratio, self.min_ratio, self.max_ratio))
        padded = jnp.where(for_chance < self.probability, larger, size)
        start = whole_between(for_start, 0, padded - size)
        bound = scale_bound(scene.bound, (self.max_ratio, self.max_ratio))
        fill = self.pad_color or scene._mean_fill()
        return scene.pad(padded, start=start, fill=fill, bound=bound)


class _Pick(NamedTuple):
    number: Array
    window: Array
    crops: Array
    is_last: Array


class RandomIoUCrop(GeometricOp):
    """Crops to a random rectangle that overlaps some object enough, as torchvision does.

    The op picks one of `thresholds`, and draws `attempts` rectangles. It takes the first whose
    intersection over union (IoU) with a box centred in it reaches the threshold. The objects whose
    centres lie in that rectangle stay, and their boxes are cut to it.

    If no rectangle will do, the op picks a threshold again. torchvision does so without end,
    whereas this op gives up after 50 picks and leaves the image whole. An image without objects
    stays whole too.

    Its name in configs is `random_iou_crop`.

    Args:
        min_scale: The smallest length of each side of the crop, as a share of the image's side.
        max_scale: The largest length of each side of the crop, as a share of the image's side.
        min_aspect_ratio: The smallest width over height of the crop.
        max_aspect_ratio: The largest width over height of the crop.
        thresholds: The IoU thresholds, of which one is picked uniformly. Picking 1 leaves the image
            whole.
        attempts: How many rectangles are tried for each pick.

    Examples:
        SSD's zoom and crop, as torchvision has them:

        >>> augment = [ops.RandomZoomOut(), ops.RandomIoUCrop()]
    """

    _name = "random_iou_crop"

    min_scale: Share = 0.3
    max_scale: Share = 1.0
    min_aspect_ratio: Positive = 0.5
    max_aspect_ratio: Positive = 2.0
    thresholds: tuple[Fraction, ...] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    attempts: Count = 40

    def validate(self) -> None:
        check_order(self, "min_scale", "max_scale")
        check_order(self, "min_aspect_ratio", "max_aspect_ratio")
        if not self.thresholds:
            raise ConfigError("thresholds needs at least one value, but is empty.")

    @property
    def zoom(self) -> float:
        return 1 / self.min_scale

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        size = floats(scene.size)
        boxes = scene.boxes * jnp.tile(size, 2)[None]

        def pick(last: _Pick) -> _Pick:
            draws = uniform(jax.random.fold_in(key, last.number), 1 + self.attempts, 4)
            choice = (draws[0, 0] * len(self.thresholds)).astype(jnp.int32)
            needed = jnp.take(floats(self.thresholds), choice, mode="clip")
            windows, possible = self._candidates(draws[1:], size)
            matches = _centred_in(windows, boxes) & _iou_reaches(windows, boxes, needed)
            accepted = possible & (matches & scene.valid[None]).any(1) & (needed < 1)
            is_last = accepted.any() | (needed == 1) | (last.number + 1 == _MAX_PICKS)
            return _Pick(last.number + 1, windows[accepted.argmax()], accepted.any(), is_last)

        initial = _Pick(jnp.int32(0), floats([0] * 4), jnp.asarray(False), ~scene.valid.any())
        _, window, crops, _ = jax.lax.while_loop(lambda last: ~last.is_last, pick, initial)
        scene = scene.keep(_centred_in(window[None], boxes)[0] | ~crops)
        return scene._settled().crop(window[:2], window[2:] - window[:2], when=crops)

    def _candidates(
        self, draws: Float[Array, "n 4"], size: Float[Array, "2"]
    ) -> tuple[Float[Array, "n 4"], Bool[Array, " n"]]:
        """Returns windows in whole pixels, and which of them have an allowed aspect ratio."""
        extent = jnp.floor(size[None] * between(draws[:, :2], self.min_scale, self.max_scale))
        start = whole_between(draws[:, 2:], 0, size[None] - extent)
        height, width = extent.T
        narrowest, widest = self.min_aspect_ratio * height, self.max_aspect_ratio * height
        possible = (narrowest <= width) & (width <= widest)
        return jnp.concatenate([start, start + extent], -1), possible


def _centred_in(windows: Float[Array, "w 4"], boxes: Float[Array, "n 4"]) -> Bool[Array, "w n"]:
    """Tells which box centres lie strictly inside each window, with a margin for rounding."""

    def along(axis: int) -> Array:
        centres = (boxes[None, :, axis] + boxes[None, :, axis + 2]) / 2
        start, stop = windows[:, None, axis], windows[:, None, axis + 2]
        return (start + 1e-3 < centres) & (centres < stop - 1e-3)

    return along(0) & along(1)


def _iou_reaches(
    windows: Float[Array, "w 4"], boxes: Float[Array, "n 4"], needed: Array
) -> Bool[Array, "w n"]:
    shared = box_math.overlap(windows, boxes)
    union = box_math.area(windows)[:, None] + box_math.area(boxes)[None] - shared
    return shared >= needed * union
