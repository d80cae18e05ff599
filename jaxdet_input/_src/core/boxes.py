"""Box conventions. Inside the library a box is `(ymin, xmin, ymax, xmax)`."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

BoxFormat = Literal["yxyx", "xyxy", "xywh", "cxcywh"]
BoxUnits = Literal["padded", "true", "pixels"]

# `boxes[..., CORNERS]` gives each box's four `(y, x)` corners, in order around it.
CORNERS = np.array([[0, 1], [0, 3], [2, 3], [2, 1]])
# Annotation tools overshoot the edge a little. More than this share of the image is a mistake.
BOX_TOLERANCE = 0.1


def to_format(boxes: Float[Array, "*n 4"], box_format: BoxFormat) -> Float[Array, "*n 4"]:
    """Converts boxes from `yxyx` to `box_format`."""
    if box_format == "yxyx":
        return boxes
    low, high = jnp.flip(boxes[..., :2], -1), jnp.flip(boxes[..., 2:], -1)
    halves = {
        "xyxy": (low, high),
        "xywh": (low, high - low),
        "cxcywh": ((low + high) / 2, high - low),
    }
    return jnp.concatenate(halves[box_format], -1)


def from_format(boxes: Float[Array, "*n 4"], box_format: BoxFormat) -> Float[Array, "*n 4"]:
    """Converts boxes from `box_format` to `yxyx`."""
    if box_format == "yxyx":
        return boxes
    first, second = jnp.flip(boxes[..., :2], -1), jnp.flip(boxes[..., 2:], -1)
    halves = {
        "xyxy": (first, second),
        "xywh": (first, first + second),
        "cxcywh": (first - second / 2, first + second / 2),
    }
    return jnp.concatenate(halves[box_format], -1)


def points_to_format(points: Float[Array, "*n 2"], box_format: BoxFormat) -> Float[Array, "*n 2"]:
    """Converts `(y, x)` points to the axis order of `box_format`, or back."""
    return points if box_format == "yxyx" else jnp.flip(points, -1)


def unit_in_pixels(
    units: BoxUnits, padded_shape: tuple[int, ...], true_shape: Array
) -> Float[Array, "*batch 1 4"]:
    """Returns the size of one unit in output pixels, shaped to multiply `yxyx` boxes."""
    size = {"padded": padded_shape, "true": true_shape, "pixels": 1}[units]
    size = jnp.broadcast_to(jnp.asarray(size, jnp.float32), true_shape.shape)
    return jnp.concatenate([size, size], -1)[..., None, :]


def bounds_of(corners: Float[Array, "*n 4 2"]) -> Float[Array, "*n 4"]:
    """Returns the upright box around each four corners."""
    return jnp.concatenate([corners.min(-2), corners.max(-2)], -1)


def area(boxes: Float[Array, "*n 4"]) -> Float[Array, " *n"]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def overlap(windows: Float[Array, "w 4"], boxes: Float[Array, "n 4"]) -> Float[Array, "w n"]:
    """Returns the area of the intersection of each window with each box."""

    def shared(axis: int) -> Array:
        start = jnp.maximum(windows[:, None, axis], boxes[None, :, axis])
        stop = jnp.minimum(windows[:, None, axis + 2], boxes[None, :, axis + 2])
        return jnp.maximum(stop - start, 0)

    return shared(0) * shared(1)


def floats(values: Any) -> Array:
    """Converts `values` to a float32 array."""
    return jnp.asarray(values).astype(jnp.float32)
