"""Boxes as offsets from anchors."""

import math

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxdet_input._src.core.arguments import Arguments, Positive
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError

_LEAST_SIDE = 1e-8  # Keeps the logarithm of an empty box finite.
_MOST_GROWTH = math.log(1e6)  # Keeps an untrained model's boxes finite.


class BoxCoder(Arguments):
    """Faster R-CNN's coding of a box relative to an anchor, as `(ty, tx, th, tw)`.

    `ty` and `tx` are the shift of the centre in anchor sizes, and `th` and `tw` the logarithms of
    the ratios of the sizes, each times its scale.

    >>> BoxCoder().encode([2, 0, 12, 10], anchors=[0, 0, 10, 10]).tolist()
    [2.0, 0.0, 0.0, 0.0]

    Attributes:
        scales: Those of `ty`, `tx`, `th` and `tw`. Detectron2's RetinaNet and RPN use ones.

    Raises:
        ConfigError: If there are not four positive scales.
    """

    scales: tuple[Positive, Positive, Positive, Positive] = (10.0, 10.0, 5.0, 5.0)

    def encode(self, boxes: ArrayLike, anchors: ArrayLike) -> Float[Array, "*n 4"]:
        """Returns the offsets of boxes from anchors.

        Args:
            boxes: `[..., 4]`, `yxyx` in any unit.
            anchors: In the same unit, and of a shape that broadcasts with that of `boxes`.

        Raises:
            ConfigError: If the shapes do not fit.
        """
        boxes, anchors = _broadcast("boxes", boxes, anchors)
        (centre, size), (origin, unit) = _centre_and_size(boxes), _centre_and_size(anchors)
        size, unit = size + _LEAST_SIDE, unit + _LEAST_SIDE
        offsets = jnp.concatenate([(centre - origin) / unit, jnp.log(size / unit)], -1)
        return offsets * jnp.broadcast_to(floats(self.scales), offsets.shape)

    def decode(self, offsets: ArrayLike, anchors: ArrayLike) -> Float[Array, "*n 4"]:
        """Returns the `yxyx` boxes of offsets, in the anchors' unit. It inverts `encode`.

        A box is at most a million times as high and as wide as its anchor.

        Raises:
            ConfigError: If the shapes do not fit.
        """
        offsets, anchors = _broadcast("offsets", offsets, anchors)
        offsets /= jnp.broadcast_to(floats(self.scales), offsets.shape)
        origin, unit = _centre_and_size(anchors)
        centre = offsets[..., :2] * unit + origin
        size = jnp.exp(jnp.minimum(offsets[..., 2:], _MOST_GROWTH)) * unit
        return jnp.concatenate([centre - size / 2, centre + size / 2], -1)


def _centre_and_size(boxes: Array) -> tuple[Array, Array]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + size / 2, size


def _broadcast(name: str, values: ArrayLike, anchors: ArrayLike) -> tuple[Array, Array]:
    first, second = floats(values), floats(anchors)
    pairs = zip(first.shape[::-1], second.shape[::-1], strict=False)
    if {first.shape[-1:], second.shape[-1:]} != {(4,)} or any(1 != a != b != 1 for a, b in pairs):
        raise ConfigError(
            f"{name} and anchors must be [..., 4] and broadcast together, but have the shapes "
            f"{list(first.shape)} and {list(second.shape)}."
        )
    first, second = jnp.broadcast_arrays(first, second)
    return first, second
