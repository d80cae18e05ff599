"""Simulates the losses of JPEG compression, step by step as in libjpeg."""

import functools
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdet_input._src.core.arguments import Fraction, Rule, check_order
from jaxdet_input._src.ops.base import ColorOp
from jaxdet_input._src.ops.draws import uniform, whole_between
from jaxdet_input._src.scene.levels import whole_levels
from jaxdet_input._src.scene.scene import Scene

__all__ = ["RandomJpegQuality"]

Quality = Annotated[int, Rule("from 0 to 100", lambda value: 0 <= value <= 100)]
Planes = Float[Array, "planes height width"]

# The steps of quantisation at quality 50, from annex K of the JPEG standard.
_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ],
    np.int32,
)
_CHROMA_STEPS = np.pad(
    np.array([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], np.int32),
    (0, 4),
    constant_values=99,
)

# In units of 2**-16, so that float32 holds every sum exactly.
_TO_YCC = ((19595, 38470, 7471), (-11059, -21709, 32768), (32768, -27439, -5329))
_FROM_CHROMA = ((0, 91881), (-22554, -46802), (116130, 0))

# The DCT, [frequency, pixel], times the root of 8 and to 13 binary places.
_GAINS = np.where(np.arange(8) == 0, 1, np.sqrt(2))
_WAVES = _GAINS[:, None] * np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8)
_DCT = (np.round(_WAVES * 2**13) / 2**13).astype(np.float32)
# TensorFlow decodes with the fast inverse DCT, which rounds each step after multiplying it by this.
_FAST_GAINS = _GAINS * np.cos(np.arange(8) * np.pi / 16)
_FAST_SCALES = (4 * np.outer(_FAST_GAINS, _FAST_GAINS)).astype(np.float32)


class RandomJpegQuality(ColorOp):
    """Gives the image the artefacts of saving it as a JPEG of a random quality.

    The compression is simulated on the devices, step by step as libjpeg does it.

    Args:
        min_jpeg_quality: The lowest quality, from 0 to 100.
        max_jpeg_quality: The value that the quality stays below, unless the two bounds are equal.
        random_coef: The probability of leaving the image as it is.

    Unlike TFOD:
        The two bounds may be equal, and additional channels are left alone. Values outside 0 to 255
        are clipped, and do not wrap around.

    Examples:
        Compress half of the images, at a quality from 30 to 89:

        >>> augment = [ops.RandomJpegQuality(30, 90, random_coef=0.5)]
    """

    min_jpeg_quality: Quality = 0
    max_jpeg_quality: Quality = 100
    random_coef: Fraction = 0.0

    def validate(self) -> None:
        check_order(self, "min_jpeg_quality", "max_jpeg_quality")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        for_quality, for_skip = uniform(key, 2)
        quality = whole_between(for_quality, self.min_jpeg_quality, self.max_jpeg_quality)

        def paint(canvas: Array, extent: Array) -> Array:
            changed = compressed(canvas, extent, quality)
            return jnp.where(for_skip < self.random_coef, canvas, changed)

        return scene.repaint(paint)


def compressed(canvas: Float[Array, "height width 3"], extent: Array, quality: Array) -> Array:
    """Encodes and decodes the picture in the top left `extent` of the canvas."""
    height, width, _ = canvas.shape
    size = extent.astype(jnp.int32)
    rows, columns = (jnp.arange(n + -n % 16, dtype=jnp.int32) for n in (height, width))
    rgb = jnp.moveaxis(whole_levels(canvas), -1, 0)
    # The picture's last row and column repeat, up to whole blocks of 16 by 16.
    rgb = jnp.take(rgb, jnp.minimum(rows, size[0] - 1), 1, mode="clip")
    rgb = jnp.take(rgb, jnp.minimum(columns, size[1] - 1), 2, mode="clip")
    luma, blue, red = (_weighted_sum(rgb, weights) for weights in _TO_YCC)
    luma = _quantize(_round(luma)[None] - 128, _scale_steps(_LUMA_STEPS, quality))
    # Halves round down here, which keeps pure blue and red in range.
    chroma = _downsample(-_round(-jnp.stack([blue, red])), size)
    chroma = _upsample(_quantize(chroma, _scale_steps(_CHROMA_STEPS, quality)), size)
    decoded = [luma[0] + 128 + _round(_weighted_sum(chroma, weights)) for weights in _FROM_CHROMA]
    return jnp.stack(decoded, -1)[:height, :width].clip(0, 255)


def _scale_steps(at_50: np.ndarray, quality: Array) -> Float[Array, "8 8"]:
    quality = jnp.maximum(quality.astype(jnp.int32), 1)
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    return ((percent * at_50 + 50) // 100).clip(1, 255).astype(jnp.float32)


def _quantize(planes: Planes, steps: Float[Array, "8 8"]) -> Planes:
    """Rounds the frequencies of each block of 8 by 8 values, which run from -128 to 127."""
    count, height, width = planes.shape
    # Any less precise, and a TPU would put some coefficients a whole step off.
    product = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)
    blocks = planes.reshape(count, height // 8, 8, width // 8, 8)
    # The encoder keeps two binary places between its passes, and ends on eighths.
    by_rows = _round(4 * product("piyjx,vx->piyjv", blocks, _DCT))
    eighths = _round(product("piyjv,uy->piujv", by_rows, _DCT) / 4)
    per_step = (1 / (8 * steps))[None, None, :, None]
    multiples = jnp.sign(eighths) * _round((jnp.abs(eighths) + 0.5) * per_step)
    restored = multiples * (_round(steps * _FAST_SCALES) / _FAST_SCALES)[None, None, :, None]
    blocks = product("piyjv,vx->piyjx", product("piujv,uy->piyjv", restored, _DCT), _DCT)
    return jnp.floor(blocks / 8 + 1e-3).clip(-128, 127).reshape(planes.shape)


def _downsample(planes: Planes, size: Array) -> Planes:
    """Averages 2 by 2 pixels. Ties round down and up in turn, and the last row repeats."""
    count, height, width = planes.shape
    sums = planes.reshape(count, height // 2, 2, width // 2, 2).sum((2, 4))
    bias = np.resize(np.array([1, 2], np.float32), (1, 1, width // 2))
    rows = jnp.minimum(jnp.arange(height // 2, dtype=jnp.int32), (size[0] - 1) // 2)
    return jnp.take(jnp.floor((sums + bias) / 4), rows, 1, mode="clip")


def _upsample(planes: Planes, size: Array) -> Planes:
    """Doubles both sides by linear interpolation, or by repeating up to a width of 4 pixels."""
    for axis in (1, 2):
        pixels = jnp.arange(2 * planes.shape[axis], dtype=jnp.int32)
        side = jnp.where(size[1] > 4, pixels % 2 * 2 - 1, 0)
        neighbours = (pixels // 2 + side).clip(0, (size[axis - 1] - 1) // 2)
        planes = 3 * jnp.repeat(planes, 2, axis) + jnp.take(planes, neighbours, axis, mode="clip")
    bias = np.resize(np.array([8, 7], np.float32), (1, 1, planes.shape[2]))
    return jnp.floor((planes + bias) / 16)


def _weighted_sum(planes: Planes, weights: tuple[int, ...]) -> Array:
    terms = (plane * (weight / 2**16) for plane, weight in zip(planes, weights, strict=True))
    return functools.reduce(jnp.add, terms)


def _round(values: Array) -> Array:
    return jnp.floor(values + 0.5)
