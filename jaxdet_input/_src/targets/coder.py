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
    """Faster R-CNN's coding of a box as offsets `(ty, tx, th, tw)` from an anchor.

    `ty` and `tx` are the shift of the centre, in units of the anchor's height and width. `th` and
    `tw` are the logarithms of the box's height and width over the anchor's. Each of the four is
    then multiplied by its scale.

    Args:
        scales: The factors on `ty`, `tx`, `th` and `tw`. Detectron2's RetinaNet and RPN use ones.

    Raises:
        ConfigError: If there are not four positive scales.

    Examples:
        >>> coder, anchor = jdi.targets.BoxCoder(), [0, 0, 10, 10]
        >>> offsets = coder.encode([2, 0, 12, 10], anchor)
        >>> offsets.tolist()
        [2.0, 0.0, 0.0, 0.0]
        >>> coder.decode(offsets, anchor).tolist()
        [2.0, 0.0, 12.0, 10.0]
    """

    scales: tuple[Positive, Positive, Positive, Positive] = (10.0, 10.0, 5.0, 5.0)

    def encode(self, boxes: ArrayLike, anchors: ArrayLike) -> Float[Array, "*n 4"]:
        """Converts boxes to offsets from anchors.

        Args:
            boxes: `[..., 4]`, as `yxyx` in any unit.
            anchors: `yxyx` boxes in the same unit, of a shape that broadcasts with that of `boxes`.

        Returns:
            The offsets, as float32 `[..., 4]`.

        Raises:
            ConfigError: If the shapes do not end in 4, or do not broadcast together.
        """
        boxes, anchors = _broadcast("boxes", boxes, anchors)
        (centre, size), (origin, unit) = _centre_and_size(boxes), _centre_and_size(anchors)
        size, unit = size + _LEAST_SIDE, unit + _LEAST_SIDE
        offsets = jnp.concatenate([(centre - origin) / unit, jnp.log(size / unit)], -1)
        return offsets * jnp.broadcast_to(floats(self.scales), offsets.shape)

    def decode(self, offsets: ArrayLike, anchors: ArrayLike) -> Float[Array, "*n 4"]:
        """Converts offsets from anchors to boxes, which inverts `encode`.

        A box is at most a million times as high and as wide as its anchor, so that an untrained
        model's boxes stay finite.

        Args:
            offsets: `[..., 4]`, as `(ty, tx, th, tw)`.
            anchors: `yxyx` boxes, of a shape that broadcasts with that of `offsets`.

        Returns:
            The `yxyx` boxes in the anchors' unit, as float32 `[..., 4]`.

        Raises:
            ConfigError: If the shapes do not end in 4, or do not broadcast together.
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
