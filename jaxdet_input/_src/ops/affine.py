"""Random rotation, shear, scale and translation."""

import dataclasses
import math
from typing import Annotated, Literal

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.core import arguments
from jaxdet_input._src.core.arguments import Count, Fraction, NonNegative, Positive, Rule
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.forms import as_shape
from jaxdet_input._src.ops.base import GeometricOp
from jaxdet_input._src.ops.draws import between, uniform
from jaxdet_input._src.ops.pad import check_color
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.warp import Affine, WarpMethod, composed, scaled

__all__ = ["RandomAffine", "RandomRotation"]

_Shear = Annotated[float, Rule("at least 0 and below 90", lambda value: 0 <= value < 90)]


class RandomAffine(GeometricOp):
    """Rotates, shears, scales and shifts the image, each by a uniformly drawn amount.

    A box becomes the bounds of its mask if it has one, and otherwise of its rotated box or its
    moved corners. Boxes are cut to the result, and objects that leave it are dropped. To drop those
    that nearly leave it, follow this op with `DropCutBoxes`.

    Libraries compose the steps differently, and `style` says which one to follow:

    - `"TORCHVISION"` shears and then rotates about the image's centre, which goes to the result's
      centre. It shifts by whole pixels.
    - `"YOLOX"` rotates and then shears about the top left corner.
    - `"ULTRALYTICS"` rotates and then shears about the image's centre, which goes to the result's
      centre.

    Args:
        max_rotation: The largest angle in either direction, in degrees.
        min_scale: The smallest factor by which both sides are scaled.
        max_scale: The largest factor by which both sides are scaled.
        max_shear_x: The largest tilt of vertical lines in either direction, in degrees below 90.
        max_shear_y: The largest tilt of horizontal lines in either direction, in degrees below 90.
        max_translation: The largest shift each way, as a share of the result's height or width.
        output_size: The result's height and width, or one number for both. None keeps the image's
            size.
        pad_color: The colour around the moved image, as red, green and blue from 0 to 255. If it is
            empty, the image's mean colour is used.
        style: `"TORCHVISION"`, `"YOLOX"` or `"ULTRALYTICS"`.
        method: The interpolation: `"BILINEAR"`, or `"NEAREST_NEIGHBOR"`, which is torchvision's
            default.

    Examples:
        Rotate by up to 10 degrees, scale and shift, and drop the objects that are mostly cut off:

        >>> augment = [
        ...     ops.RandomAffine(min_scale=0.5, max_scale=1.5, max_translation=0.1),
        ...     ops.DropCutBoxes(min_visible=0.25),
        ... ]
    """

    max_rotation: NonNegative = 10.0
    min_scale: Positive = 1.0
    max_scale: Positive = 1.0
    max_shear_x: _Shear = 0.0
    max_shear_y: _Shear = 0.0
    max_translation: Fraction = 0.0
    output_size: tuple[Count, ...] | Count | None = None
    pad_color: tuple[float, ...] = (0.0, 0.0, 0.0)
    style: Literal["TORCHVISION", "YOLOX", "ULTRALYTICS"] = "TORCHVISION"
    method: WarpMethod = "BILINEAR"

    def validate(self) -> None:
        arguments.check_order(self, "min_scale", "max_scale")
        check_color(self, "pad_color")
        object.__setattr__(self, "output_size", as_shape("output_size", self.output_size))

    @property
    def zoom(self) -> float:
        return max(self.max_scale, 1.0)

    @property
    def _cuts_pixels(self) -> bool | None:
        return True if self.output_size else None

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        output = as_shape("output_size", self.output_size)
        matrix = self._matrix(uniform(key, 6), floats(scene.size), floats(output or scene.size))
        fill = self.pad_color or scene._mean_fill()
        moved = scene.warp(matrix, output, fill=fill, method=self.method)
        is_upright = not (self.max_rotation or self.max_shear_x or self.max_shear_y)
        if is_upright and self.method == "BILINEAR":
            # The same picture, without a lookup for each pixel.
            picture = scaled(scene._picture, matrix, output, floats(fill))
            moved = dataclasses.replace(moved, _picture=picture)
        return moved.fit_boxes_to_masks()

    def _matrix(self, draws: Float[Array, "6"], size: Array, output: Array) -> Affine:
        """Builds the map from draws for the angle, two shears, two shifts and the scale."""
        most = jnp.radians(floats((self.max_rotation, self.max_shear_y, self.max_shear_x)))
        angles = between(draws[:3], -most, most)
        shift = output * between(draws[3:5], -self.max_translation, self.max_translation)
        scale = between(draws[5], self.min_scale, self.max_scale)
        cos, sin = scale * jnp.cos(angles[0]), scale * jnp.sin(angles[0])
        rotation, (along_y, along_x) = _linear(cos, -sin, sin, cos), jnp.tan(angles[1:])
        if self.style == "TORCHVISION":
            linear = composed(rotation, _linear(1 + along_y * along_x, along_y, along_x, 1))
            shift = jnp.round(shift)
        else:
            linear = composed(_linear(1, along_y, along_x, 1), rotation)
        if self.style == "YOLOX":
            return linear.at[:, 2].set(shift)
        return linear.at[:, 2].set(_centring(linear, size, output) + shift)


class RandomRotation(GeometricOp):
    """Rotates the image about its centre by a uniformly drawn angle.

    An upright box grows when it turns, unless it has a mask or the pipeline has rotated boxes.
    Boxes are cut to the result, and objects that leave it are dropped.

    Args:
        min_degrees: The smallest angle. Positive angles are clockwise on the screen.
        max_degrees: The largest angle.
        probability: The probability of rotating.
        expand: Whether the image grows to hold its corners. Otherwise they are cut off.
        pad_color: The colour around the rotated image, as red, green and blue from 0 to 255. If it
            is empty, the image's mean colour is used.
        method: The interpolation: `"BILINEAR"` or `"NEAREST_NEIGHBOR"`.

    Examples:
        Tilt half of the photos a little, or turn aerial images by any angle without losing their
        corners:

        >>> tilt = ops.RandomRotation(min_degrees=-15, max_degrees=15, probability=0.5)
        >>> turn = ops.RandomRotation(expand=True)
    """

    min_degrees: float = -180.0
    max_degrees: float = 180.0
    probability: Fraction = 1.0
    expand: bool = False
    pad_color: tuple[float, ...] = (0.0, 0.0, 0.0)
    method: WarpMethod = "BILINEAR"

    def validate(self) -> None:
        arguments.check_order(self, "min_degrees", "max_degrees")
        check_color(self, "pad_color")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        draws, size = uniform(key, 2), floats(scene.size)
        degrees = between(draws[0], self.min_degrees, self.max_degrees)
        angle = jnp.radians(jnp.where(draws[1] < self.probability, degrees, 0))
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        linear, grown, bound = _linear(cos, sin, -sin, cos), None, None
        if self.expand:
            # The margin keeps a quarter turn from adding a pixel.
            grown = jnp.ceil((jnp.abs(linear[:, :2]) * size[None]).sum(1) - 0.01)
            bound = (math.ceil(math.hypot(*scene.bound)),) * 2
        matrix = linear.at[:, 2].set(_centring(linear, size, size if grown is None else grown))
        fill = self.pad_color or scene._mean_fill()
        turned = scene.warp(matrix, grown, bound=bound, fill=fill, method=self.method)
        return turned.fit_boxes_to_masks()


def _centring(linear: Affine, size: Array, output: Array) -> Float[Array, "2"]:
    """Returns the shift after `linear` that takes the picture's centre to the output's."""
    centre = (linear[:, :2] * size[None] / 2).sum(1)
    return output / 2 - centre


def _linear(a: Array | int, b: Array, c: Array, d: Array | int) -> Affine:
    return floats([[a, b, 0], [c, d, 0]])
