"""Rescaling of pixel values: the model's normalisation, and the ops that resemble it."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.core.arguments import Arguments, Positive
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.base import ColorOp
from jaxdet_input._src.scene.picture import per_channel
from jaxdet_input._src.scene.scene import Scene

__all__ = ["Normalize", "NormalizeImage", "SubtractChannelMean"]


class Normalize(Arguments):
    """Computes `(image - mean) / std` on pixels from 0 to 255, for `Pipeline(normalize=...)`.

    >>> Normalize(mean=127.5, std=127.5)(jnp.array([0.0, 127.5, 255.0])).tolist()
    [-1.0, 0.0, 1.0]

    Attributes:
        mean: One value, or one for each colour of the output. Three values leave additional
            channels alone, and give a grey image three channels. More cover the additional ones.
        std: The divisor, given like `mean`.
        bgr: Whether to reverse the colours first.
    """

    mean: tuple[float, ...] | float = 0.0
    std: tuple[Positive, ...] | float = 1.0
    bgr: bool = False

    def validate(self) -> None:
        for name in ("mean", "std"):
            if np.size(getattr(self, name)) in (0, 2):
                raise ConfigError(f"{name} needs 1 or 3 values, but is {getattr(self, name)}.")
        if len({np.size(self.mean), np.size(self.std)} - {1}) > 1:
            raise ConfigError(f"mean {self.mean} and std {self.std} differ in length.")

    def __call__(self, image: Float[Array, "*pixels C"]) -> Float[Array, "*pixels C"]:
        count, channels = max(np.size(self.mean), np.size(self.std)), image.shape[-1]
        if count > 3:
            if count != channels:
                raise ConfigError(f"{self} is for {count} channels, but the image has {channels}.")
        elif self.bgr or count == 3:
            if channels == 2:
                raise ConfigError(f"{self} is for colours, but the image is grey with one more.")
            if channels > 3:
                return jnp.concatenate([self(image[..., :3]), image[..., 3:]], -1)
        if self.bgr:
            colors = jnp.flip(image[..., :3], -1)
            image = jnp.concatenate([colors, image[..., 3:]], -1) if count > 3 else colors
        mean, std = (np.array(x, np.float32, ndmin=image.ndim) for x in (self.mean, self.std))
        return (image - mean) / std


class NormalizeImage(ColorOp):
    """Maps one range of values linearly onto another, in every channel.

    Most colour ops expect 0 to 255, and the pipeline's `normalize` still follows.

    >>> NormalizeImage(target_minval=-1).original_maxval
    255.0

    Unlike TFOD:
        Arguments may be left out.
    """

    original_minval: float = 0.0
    original_maxval: float = 255.0
    target_minval: float = 0.0
    target_maxval: float = 1.0

    def validate(self) -> None:
        if self.original_minval == self.original_maxval:
            raise ConfigError("original_minval and original_maxval must differ.")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        low, new_low = self.original_minval, self.target_minval
        slope = (self.target_maxval - new_low) / (self.original_maxval - low)
        return scene.recolor(lambda pixels: (pixels - low) * slope + new_low, all_channels=True)


class SubtractChannelMean(ColorOp):
    """Subtracts a value from each channel.

    >>> SubtractChannelMean(means=[123.7, 116.3, 103.5]).means
    (123.7, 116.3, 103.5)

    Attributes:
        means: Red, green and blue, or one for every channel.

    Unlike TFOD:
        It works in a pipeline config.
    """

    means: tuple[float, ...]

    def validate(self) -> None:
        if not self.means:
            raise ConfigError("means needs a value for each channel.")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        def subtract(pixels: Array) -> Array:
            means = per_channel(self.means, pixels.shape[-1], scene._picture.colors)
            return pixels - means[None, None]

        return scene.recolor(subtract, all_channels=True)
