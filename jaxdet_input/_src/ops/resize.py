"""Resizers: the last op of a recipe, which fixes the shape of the output."""

import abc
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdet_input._src.arguments import Count, check_order
from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.scene import Scene

__all__ = ["FixedShapeResizer", "KeepAspectRatioResizer", "Resizer"]


class Resizer(Op):
    """Brings the picture to at most `output_shape`. The pipeline pads the bottom and the right."""

    @property
    @abc.abstractmethod
    def output_shape(self) -> tuple[int, int]:
        """The static height and width of `Batch.image`."""

    @property
    def pad_value(self) -> tuple[float, ...]:
        """The padding: one value, or one per channel."""
        return (0.0,)


class FixedShapeResizer(Resizer):
    """Stretches every image to the same size.

    >>> FixedShapeResizer(height=320, width=480).output_shape
    (320, 480)

    Attributes:
        half_pixel_centers: False samples as TFOD does, and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
    """

    height: Count = 300
    width: Count = 300
    half_pixel_centers: bool = True
    antialias: bool = False

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.height, self.width

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        return scene.resize(
            self.output_shape, half_pixel_centers=self.half_pixel_centers, antialias=self.antialias
        )


class KeepAspectRatioResizer(Resizer):
    """Scales the shorter side to `min_dimension`, or less if the longer would pass `max_dimension`.

    >>> KeepAspectRatioResizer(min_dimension=800, max_dimension=1333).output_shape
    (1333, 1333)

    Attributes:
        pad_to_max_dimension: Makes no difference. Shapes are static, so the output is always a
            square of `max_dimension`, and `Batch.true_shape` tells the image from the padding.
        per_channel_pad_value: The padding's red, green and blue; zero by default.
        half_pixel_centers: False samples as TFOD does, and is what a TFOD config sets.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
    """

    min_dimension: Count = 600
    max_dimension: Count = 1024
    pad_to_max_dimension: bool = False
    per_channel_pad_value: tuple[float, ...] = ()
    half_pixel_centers: bool = True
    antialias: bool = False

    def validate(self) -> None:
        check_order(self, "min_dimension", "max_dimension")
        if len(self.per_channel_pad_value) not in (0, 3):
            raise ConfigError(
                f"per_channel_pad_value needs 3 values, but is {self.per_channel_pad_value}."
            )

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.max_dimension, self.max_dimension

    @property
    def pad_value(self) -> tuple[float, ...]:
        return self.per_channel_pad_value or super().pad_value

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        # A static size stays static, so that a resize to the same size costs nothing.
        xp: Any = scene.size.__array_namespace__()
        size = scene.size.astype(np.float32)
        scale = xp.minimum(self.min_dimension / size.min(), self.max_dimension / size.max())
        return scene.resize(
            xp.maximum(xp.round(scale * size), 1),
            bound=self.output_shape,
            half_pixel_centers=self.half_pixel_centers,
            antialias=self.antialias,
        )
