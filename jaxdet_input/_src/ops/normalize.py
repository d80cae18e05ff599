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

    It is not an op, and does not go in `augment`. The pipeline calls it on each image after the
    resizer, which gives the same result as calling it before, since it is affine. Any other JAX
    function of one image can take its place.

    The resizer's padding is normalised too, unless the pipeline has `pad_after_normalize=True`. The
    padding of a `LetterboxResizer` always is.

    Args:
        mean: What to subtract. One value applies to every channel. Three values apply to the
            colours in the output's order, leave additional channels alone, and give a grey image
            three channels. More than three must cover every channel, the additional ones included.
        std: What to divide by, given in the same way as `mean`.
        bgr: Whether to reverse the colours to blue, green and red first. A single `mean` and `std`
            then leave additional channels alone too.

    Examples:
        ImageNet's statistics:

        >>> normalize = ops.Normalize(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))

        Pixels from -1 to 1:

        >>> normalize = ops.Normalize(mean=127.5, std=127.5)
        >>> normalize(np.array([[[0, 127.5, 255]]], np.float32)).tolist()
        [[[-1.0, 0.0, 1.0]]]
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
        """Normalises an image.

        Args:
            image: Floats from 0 to 255 with the channels last, such as `[H, W, C]`.

        Returns:
            An array of the same shape, except that a grey image gets three channels from three
            values.

        Raises:
            ConfigError: If the number of values does not fit the image's channels.
        """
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

    This op is here for TFOD configs. To normalise a model's input, use `Normalize`, which the
    pipeline still applies after this op. Most colour ops expect values from 0 to 255, so put them
    before it.

    Args:
        original_minval: The value that becomes `target_minval`.
        original_maxval: The value that becomes `target_maxval`. It must differ from
            `original_minval`.
        target_minval: The low end of the new range.
        target_maxval: The high end of the new range.

    Unlike TFOD:
        Arguments may be left out.

    Examples:
        Map the range from 0 to 255 onto that from -1 to 1:

        >>> augment = [ops.NormalizeImage(target_minval=-1, target_maxval=1)]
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
    """Subtracts a fixed value from each channel.

    This op is here for TFOD configs. To normalise a model's input, use `Normalize`.

    Args:
        means: The values for red, green and blue, which leave additional channels alone. It may
            also be one value for all channels, or a value for each.

    Raises:
        ConfigError: When the pipeline runs, if the number of values does not fit its channels.

    Unlike TFOD:
        It works in a pipeline config.

    Examples:
        >>> augment = [ops.SubtractChannelMean(means=[123.68, 116.78, 103.94])]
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
