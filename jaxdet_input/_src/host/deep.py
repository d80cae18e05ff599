"""Writes the image and the additional channels of a pipeline with `pixel_range`."""

import numpy as np
from PIL import Image

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.host.layers import decoded_channels
from jaxdet_input._src.io.bands import decode_bands, resized_bands
from jaxdet_input._src.io.images import Size, clear_around, size_on
from jaxdet_input._src.io.pixel_range import PixelRange


def write_deep(
    canvas: np.ndarray,
    channels: np.ndarray | None,
    example: Example,
    pixel_range: PixelRange,
    accurate_jpeg: bool = False,
) -> tuple[Size, dict[str, int]]:
    """Fills the canvas and its zeroed channels. Returns the size covered, and the repairs' counts.

    The channels are the image's further bands, and then the example's own.
    """
    values = decode_bands(example.image, accurate_jpeg)
    size, colours = size_on(canvas.shape[:2], values.shape), 3 if values.shape[2] >= 3 else 1
    further = values.shape[2] - colours
    own = [] if channels is None else [values[..., None] for _, values in decoded_channels(example)]
    wanted = 0 if channels is None else channels.shape[2] - len(own)
    if not 0 <= wanted <= further:
        raise DataError(
            f"there are {len(own)} additional channels, and the image has {further} further bands, "
            f"but num_additional_channels is {wanted + len(own)}."
        )
    layers = [values[..., : colours + wanted], *own]
    image, *others = (
        resized_bands(pixel_range.levels(each), size, Image.Resampling.BILINEAR) for each in layers
    )
    canvas[: size[0], : size[1]] = image[..., :colours]
    clear_around(canvas, size)
    if channels is not None:
        channels[: size[0], : size[1]] = np.dstack([image[..., colours:], *others])
    return size, {
        "nan_pixels": sum(map(_count_nan, layers)),
        "unused_bands": further - wanted,
        "out_of_range_images": int(pixel_range.is_missed(image[..., :colours])),
    }


def _count_nan(values: np.ndarray) -> int:
    is_nan = values.dtype.kind == "f" and np.isnan(values.min())
    return int(np.count_nonzero(np.isnan(values).any(2))) if is_nan else 0
