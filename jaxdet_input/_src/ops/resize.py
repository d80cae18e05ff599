"""Resizers: the last op of a recipe, which fixes the shape of the output."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, check_order
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.forms import as_shape
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.pad import check_color
from jaxdet_input._src.scene.picture import Shape
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.view import Method, Sampling, ratio

__all__ = [
    "ConditionalShapeResizer",
    "FixedShapeResizer",
    "IdentityResizer",
    "KeepAspectRatioResizer",
    "LetterboxResizer",
    "PadToMultipleResizer",
    "Resizer",
]

Rounding = Literal["NEAREST", "DETR"]


class Resizer(Op):
    """The base class of the ops that fix the output's shape, for `Pipeline(resize=...)`.

    A resizer runs after all of `augment`, and brings the image to at most `output_shape`. The
    pipeline then pads the bottom and the right with `pad_value`. A resizer cannot go in `augment`
    or within another op, where `ResizeImage` serves instead.

    To write your own, define `output_shape` and `apply`.

    Examples:
        Scale every image to a height of 64, and squeeze it if it is then wider than 256:

        >>> class FixedHeightResizer(ops.Resizer):
        ...     @property
        ...     def output_shape(self):
        ...         return 64, 256
        ...
        ...     def apply(self, key, scene):
        ...         height, width = scene.size
        ...         scaled_width = (width * 64 // height).clip(1, 256)
        ...         return scene.resize((64, scaled_width), bound=self.output_shape)
    """

    _centers: ClassVar[bool] = False  # Whether the pipeline pads all four sides instead.

    @property
    @abc.abstractmethod
    def output_shape(self) -> tuple[int, int]:
        """The height and width of `Batch.image`, or the largest ones if batches differ in shape.

        A resizer that needs a `max_size` and has none raises a `ConfigError` here, since its shape
        follows from the data. `Pipeline.shapes` then has the answer.
        """

    @property
    def pad_value(self) -> tuple[float, ...]:
        """The padding's colour: one value, red, green and blue, or a value for each channel."""
        return (0.0,)

    @property
    def _is_gray(self) -> bool:
        return getattr(self, "convert_to_grayscale", False)

    @property
    def _is_open(self) -> bool:
        """Tells whether the output's shape follows from the data."""
        return False

    def _shape_for(self, bound: Shape) -> Shape:
        """Returns the output's shape for pictures of at most `bound`."""
        return self.output_shape

    @property
    def _choices(self) -> tuple["Resizer", ...]:
        """Lists the resizers of which each batch gets one."""
        return (self,)

    def _limited(self, max_size: Any) -> "Resizer":
        """Returns the resizer with `Pipeline.max_size`, if it takes one."""
        return self


class FixedShapeResizer(Resizer):
    """Stretches every image to the same height and width, without padding.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        half_pixel_centers: Whether to sample with half-pixel centres. False samples as TFOD does,
            and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
        resize_method: The interpolation: `"BILINEAR"`, `"NEAREST_NEIGHBOR"`, `"BICUBIC"` or
            `"AREA"`.
        convert_to_grayscale: Whether the output has one grey channel in place of three colours.

    Examples:
        >>> ops.FixedShapeResizer(height=320, width=480).output_shape
        (320, 480)
    """

    height: Count = 300
    width: Count = 300
    half_pixel_centers: bool = True
    antialias: bool = False
    resize_method: Method = "BILINEAR"
    convert_to_grayscale: bool = False

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.height, self.width

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return scene.resize(
            self.output_shape,
            half_pixel_centers=self.half_pixel_centers,
            antialias=self.antialias,
            method=self.resize_method,
        )


class KeepAspectRatioResizer(Resizer):
    """Scales the shorter side to `min_dimension`, or less if the longer would pass `max_dimension`.

    The image lies in the top left of a square of `max_dimension`, and `Batch.true_shape` tells it
    from the padding. Much of that square can be padding, which `Pipeline(buckets=...)` trims.

    Args:
        min_dimension: The length of the shorter side, in pixels.
        max_dimension: The largest length of the longer side, in pixels.
        pad_to_max_dimension: An argument of TFOD's that makes no difference here, since the output
            is always padded.
        per_channel_pad_value: The padding's colour, as red, green and blue, or with a value for
            every channel. If it is empty, the padding is zero.
        half_pixel_centers: Whether to sample with half-pixel centres. False samples as TFOD does,
            and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
        resize_method: The interpolation: `"BILINEAR"`, `"NEAREST_NEIGHBOR"`, `"BICUBIC"` or
            `"AREA"`.
        convert_to_grayscale: Whether the output has one grey channel in place of three colours.
        multiple: The square's side is rounded up to a multiple of this, such as the model's stride.
        rounding: How the sides become whole pixels. `"NEAREST"` rounds both. `"DETR"` rounds the
            shorter side, and computes the longer from that, rounded down.

    Unlike TFOD:
        It pads without `pad_to_max_dimension` too, so boxes are fractions of the padded image.

    Examples:
        >>> resize = ops.KeepAspectRatioResizer(min_dimension=800, max_dimension=1333, multiple=32)
        >>> resize.output_shape
        (1344, 1344)
    """

    min_dimension: Count = 600
    max_dimension: Count = 1024
    pad_to_max_dimension: bool = False
    per_channel_pad_value: tuple[float, ...] = ()
    half_pixel_centers: bool = True
    antialias: bool = False
    resize_method: Method = "BILINEAR"
    convert_to_grayscale: bool = False
    multiple: Count = 1
    rounding: Rounding = "NEAREST"

    def validate(self) -> None:
        check_order(self, "min_dimension", "max_dimension")
        check_color(self, "per_channel_pad_value")

    @property
    def output_shape(self) -> tuple[int, int]:
        side = self.multiple * math.ceil(self.max_dimension / self.multiple)
        return side, side

    @property
    def pad_value(self) -> tuple[float, ...]:
        return self.per_channel_pad_value or super().pad_value

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        # A static size stays static, so that a resize to the same size costs nothing.
        xp: Any = scene.size.__array_namespace__()
        size = scene.size.astype(np.float32)
        scale = xp.minimum(self.min_dimension / size.min(), self.max_dimension / size.max())
        scaled = xp.maximum(xp.round(scale * size), 1)
        if self.rounding == "DETR":
            scaled = detr_size(scene.size, self.min_dimension, self.max_dimension)
        return scene.resize(
            scaled,
            bound=self.output_shape,
            half_pixel_centers=self.half_pixel_centers,
            antialias=self.antialias,
            method=self.resize_method,
        )


class LetterboxResizer(Resizer):
    """Scales the image to fit a rectangle, and centres it there, as Ultralytics does.

    The aspect ratio stays. With `buckets`, the image is centred in the batch's own shape.
    `Batch.true_shape` is the whole shape with its padding, so `box_units="true"` equals `"padded"`,
    and it is `Batch.pixel_mask` that tells the image from the padding.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        pad_color: The padding's colour, as red, green and blue from 0 to 255. It is normalised with
            the image, even with `pad_after_normalize`.
        scale_up: Whether an image that is smaller than the rectangle is enlarged.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.

    Examples:
        >>> ops.LetterboxResizer(height=384, width=640).output_shape
        (384, 640)
    """

    _centers: ClassVar[bool] = True

    height: Count = 640
    width: Count = 640
    pad_color: tuple[float, ...] = (114.0, 114.0, 114.0)
    scale_up: bool = True
    antialias: bool = False

    def validate(self) -> None:
        check_color(self, "pad_color")

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def pad_value(self) -> tuple[float, ...]:
        return self.pad_color or super().pad_value

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        # A static size stays static, so that a resize to the same size costs nothing.
        xp: Any = scene.size.__array_namespace__()
        size, room = scene.size.astype(np.float32), np.array(self.output_shape, np.float32)
        scale = xp.minimum((room / size).min(), np.inf if self.scale_up else 1)
        scaled = xp.clip(xp.round(scale * size), 1, room)
        return scene.resize(scaled, bound=self.output_shape, antialias=self.antialias)


class OpenResizer(Resizer):
    """A resizer whose result has no largest size of its own, so that `max_size` must give one."""

    _is_base = True

    _: dataclasses.KW_ONLY
    max_size: tuple[Count, ...] | Count | None = None

    def validate(self) -> None:
        object.__setattr__(self, "max_size", as_shape("max_size", self.max_size))

    @property
    def output_shape(self) -> tuple[int, int]:
        if self._is_open:
            raise ConfigError(f"The output of {self} follows from the data. Give it a max_size.")
        return self._shape_for((1, 1))

    @property
    def _is_open(self) -> bool:
        return self.max_size is None

    def _shape_for(self, bound: Shape) -> Shape:
        return as_shape("max_size", self.max_size) or bound

    def _limited(self, max_size: Any) -> Resizer:
        return dataclasses.replace(self, max_size=max_size)

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return shrunk_to_fit(scene, self._shape_for(scene.bound))


class IdentityResizer(OpenResizer):
    """Leaves each image at its size, and pads it to `max_size`.

    Use it where the ops have chosen the size already, or for images of one size.

    Args:
        max_size: The output's height and width, or one number for both. A larger image is shrunk to
            fit. `Pipeline(max_size=...)` overrides it. By default it holds a sample of the data, up
            to a side of 2048.

    Unlike TFOD:
        It pads to one shape, so boxes are fractions of the padded image.

    Examples:
        >>> ops.IdentityResizer(max_size=(480, 640)).output_shape
        (480, 640)
    """


class PadToMultipleResizer(OpenResizer):
    """Leaves each image at its size, and pads it to `max_size`, rounded up to a multiple.

    Args:
        multiple: The output's height and width are multiples of this, such as the model's stride.
        convert_to_grayscale: Whether the output has one grey channel in place of three colours.
        max_size: The output's height and width before that rounding, or one number for both. An
            image that is larger than the output is shrunk to fit. `Pipeline(max_size=...)`
            overrides it. By default it holds a sample of the data, up to a side of 2048.

    Unlike TFOD:
        It works in a pipeline config, and pads every image to the same shape.

    Examples:
        >>> ops.PadToMultipleResizer(multiple=32, max_size=(500, 640)).output_shape
        (512, 640)
    """

    multiple: Count = 1
    convert_to_grayscale: bool = False

    def _shape_for(self, bound: Shape) -> Shape:
        height, width = (math.ceil(n / self.multiple) for n in super()._shape_for(bound))
        return height * self.multiple, width * self.multiple


class ConditionalShapeResizer(OpenResizer):
    """Scales only the images that are too large, or only those that are too small.

    The aspect ratio stays, and every image is padded to `max_size`.

    Args:
        condition: Which images to scale. `"GREATER"` shrinks an image whose longer side exceeds
            `size_threshold`, and `"SMALLER"` enlarges one whose shorter side is under it.
        size_threshold: The length in pixels to which that side is scaled.
        resize_method: The interpolation: `"BILINEAR"`, `"NEAREST_NEIGHBOR"`, `"BICUBIC"` or
            `"AREA"`.
        convert_to_grayscale: Whether the output has one grey channel in place of three colours.
        half_pixel_centers: Whether to sample with half-pixel centres. False aligns the corner
            pixels as TFOD does, and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
        max_size: The output's height and width, or one number for both. A larger image is shrunk to
            fit. `Pipeline(max_size=...)` overrides it. By default it is `size_threshold` for
            `"GREATER"`. For `"SMALLER"` it holds a sample of the data, and is at least twice
            `size_threshold`.

    Unlike TFOD:
        It pads to one shape, so boxes are fractions of the padded image.

    Examples:
        Shrink large images, and leave small ones as they are:

        >>> ops.ConditionalShapeResizer("GREATER", size_threshold=640).output_shape
        (640, 640)
    """

    condition: Literal["GREATER", "SMALLER"] = "GREATER"
    size_threshold: Count = 300
    resize_method: Method = "BILINEAR"
    convert_to_grayscale: bool = False
    half_pixel_centers: bool = True
    antialias: bool = False

    @property
    def _is_open(self) -> bool:
        return super()._is_open and self.condition == "SMALLER"

    def _shape_for(self, bound: Shape) -> Shape:
        side = self.size_threshold
        if self.condition == "GREATER":
            return super()._shape_for((side, side))
        return super()._shape_for((max(bound[0], 2 * side), max(bound[1], 2 * side)))

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        size, threshold = floats(scene.size), floats(self.size_threshold)
        if self.condition == "GREATER":
            scale = jnp.minimum(ratio(threshold, size.max()), 1)
        else:
            scale = jnp.maximum(ratio(threshold, size.min()), 1)
        align: Any = "edges" if self.half_pixel_centers else "corners"
        sampling = Sampling(self.resize_method, align, self.antialias)
        shape = self._shape_for(scene.bound)
        scaled = _fitted(jnp.maximum(jnp.floor(size * scale), 1), shape)
        return scene._resized(scaled, shape, sampling)


def detr_size(size: Any, shorter: Any, longest: int | None) -> Array:
    """Scales a size as DETR does: it rounds the shorter side, and then cuts off the longer one.

    The longer side stays within `longest`, which DETR's may pass by that rounding.
    """
    size = jnp.asarray(size, jnp.int32)
    short, long = size.min(), size.max()
    if longest is not None:
        whole, rest = jnp.divmod(longest * short, long)
        rounded = jnp.where(2 * rest + whole % 2 > long, whole + 1, whole)  # A half goes to even.
        shorter = jnp.where(shorter * long > longest * short, rounded.clip(1), shorter)
    return (shorter * size // short).clip(1, longest)


def shrunk_to_fit(scene: Scene, shape: Shape) -> Scene:
    """Shrinks the picture in proportion if `shape` cannot hold it, and else changes nothing."""
    picture = scene._picture.thinned(_fitted(floats(scene.size), shape), shape)
    return dataclasses.replace(scene, _picture=picture)


def _fitted(size: Array, shape: Shape) -> Array:
    room = floats(shape)
    return jnp.clip(jnp.round(size * jnp.minimum(ratio(room, size).min(), 1)), 1, room)
