"""Rotated boxes. Inside the library one is four `(y, x)` corners, in order around it."""

from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

A = TypeVar("A", Array, np.ndarray)

# The float32 that lies just inside, so that the range holds at any precision.
_QUARTER_TURN = np.nextafter(np.float32(np.pi / 2), np.float32(0))
_ROUNDING = 1e-4  # Of an angle in radians, and of a side as a share of the longer.


def upright_hulls(corners: np.ndarray) -> np.ndarray:
    """Returns the box around each rotated box, cut to the image unless it is far outside that.

    >>> upright_hulls(np.array([[[0.5, -0.25], [0, 0.25], [0.5, 0.75], [1, 0.25]]])).tolist()
    [[0.0, 0.0, 1.0, 0.75]]
    """
    low, high = corners.min(1), corners.max(1)
    hulls = np.concatenate([low, high], 1)
    is_near = ((low > -1) & (low < 1) & (high > 0) & (high < 2)).all(1, keepdims=True)
    return np.where(is_near, hulls.clip(0, 1), hulls)


def nearest_rectangles(corners: Float[Array, "*n 4 2"]) -> Float[Array, "*n 5"]:
    """Fits `(cx, cy, w, h, angle)` to corners in pixels, by least squares.

    The long side is `w`, and its angle is from -π/2 to below π/2, clockwise on the screen. A square
    has the angle that is nearest to 0.
    """
    first, second, third, fourth = jnp.unstack(corners, axis=-2)
    ay, ax = jnp.unstack((second - first + third - fourth) / 2, axis=-1)
    by, bx = jnp.unstack((fourth - first + third - second) / 2, axis=-1)
    # With the two mean sides as complex numbers, a² - b² has twice the best angle of side a.
    angle = jnp.arctan2(2 * (ax * ay - bx * by), ax**2 - ay**2 - bx**2 + by**2) / 2
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    along, across = jnp.abs(ax * cos + ay * sin), jnp.abs(by * cos - bx * sin)
    long, short = jnp.maximum(along, across), jnp.minimum(along, across)
    is_square = long - short <= _ROUNDING * long
    turns = jnp.where(is_square, jnp.abs(angle) > np.pi / 4 + _ROUNDING, across > along)
    angle = jnp.where(turns, angle - jnp.copysign(np.pi / 2, angle), angle)
    angle = jnp.where(jnp.abs(angle) > _QUARTER_TURN - _ROUNDING, -_QUARTER_TURN, angle)
    y, x = jnp.unstack(corners.mean(-2), axis=-1)
    return jnp.stack([x, y, long, short, angle], -1)


def corners_of(rectangles: Float[Array, "*n 5"]) -> Float[Array, "*n 4 2"]:
    """Returns the corners of `(cx, cy, w, h, angle)`, clockwise on the screen.

    >>> corners_of(jnp.array([5.0, 3, 4, 2, 0])).tolist()
    [[2.0, 3.0], [2.0, 7.0], [4.0, 7.0], [4.0, 3.0]]
    """
    x, y, width, height, angle = jnp.unstack(rectangles, axis=-1)
    cos, sin, centre = jnp.cos(angle), jnp.sin(angle), jnp.stack([y, x], -1)
    a = jnp.stack([sin * width, cos * width], -1) / 2
    b = jnp.stack([cos * height, -sin * height], -1) / 2
    return jnp.stack([centre - a - b, centre + a - b, centre + a + b, centre - a + b], -2)


def in_order(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts the corners around their centre, so that no sides cross, and measures the areas."""
    y, x = np.moveaxis(corners - corners.mean(1, keepdims=True), -1, 0)
    corners = np.take_along_axis(corners, np.arctan2(y, x).argsort(1)[..., None], 1)
    (y0, x0), (y1, x1) = (corners[:, 2] - corners[:, 0]).T, (corners[:, 3] - corners[:, 1]).T
    return corners, np.abs(x0 * y1 - y0 * x1) / 2


def area_within(corners: A, windows: A) -> A:
    """Returns the area of each rotated box `[n, 4, 2]` in its own upright window `[n, 4]`.

    Each side adds or takes away the part of the window that lies to its left.
    """
    xp: Any = corners.__array_namespace__()
    start: Any = corners - windows[:, None, :2]
    height, width = xp.unstack(xp.maximum(windows[:, 2:] - windows[:, :2], 0)[:, None], axis=-1)
    (y0, x0), (y1, x1) = (xp.unstack(each, axis=-1) for each in (start, xp.roll(start, -1, 1)))
    rows = y0.clip(0, height), y1.clip(0, height)
    rise = xp.where(y0 == y1, 1, y1 - y0)
    ends = [x0 + (x1 - x0) * ((y - y0) / rise).clip(0, 1) for y in rows]
    low, high = xp.minimum(*ends), xp.maximum(*ends)
    left, right = low.clip(0, width), high.clip(0, width)
    beyond = xp.maximum(high, width) - xp.maximum(low, width)
    total = (right - left) * (left + right) / 2 + beyond * width
    mean = xp.where(high > low, total / xp.where(high > low, high - low, 1), left)
    return xp.abs(((rows[1] - rows[0]) * mean).sum(1))
