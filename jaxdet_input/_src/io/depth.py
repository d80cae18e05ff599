"""Brings images of more than 8 bits down to 8, and tells when that leaves them nearly black."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from PIL import ExifTags, Image

from jaxdet_input._src.core.errors import ImageError

_DARK_LEVELS = 16  # What 12 bits keep of 256 levels, when they are stored in 16.
_OVERSHOOT = 0.05  # Resampling leaves floats a little outside their range.
_STRIP_PIXELS = 2**15


def is_deep(opened: Image.Image) -> bool:
    """Tells whether an image that is not yet loaded stores more than 8 bits a value."""
    tiles = getattr(opened, "tile", ())
    return opened.mode[0] in "IF" or any(";16" in str(tile.args) for tile in tiles[:1])


def is_dark(pixels: np.ndarray) -> bool:
    """Tells whether 8-bit pixels are all nearly black, but for a sensor's few hot ones."""
    return bool(
        np.count_nonzero(pixels >= _DARK_LEVELS)
        <= min(pixels.size // 100, 6 + pixels.size // 10_000)
    )


def in_8_bits(picture: Image.Image) -> Image.Image:
    """Scales a grey image of integers or floats, which Pillow's `convert` would clip."""
    if picture.mode[0] not in "IF":
        return picture
    width, height = picture.size
    rows = max(_STRIP_PIXELS // width, 1)
    strips = [(0, top, width, min(top + rows, height)) for top in range(0, height, rows)]
    to_levels = _converter(picture, (np.asarray(picture.crop(strip)) for strip in strips))
    grey = Image.new("L", picture.size)
    for strip in strips:
        levels = to_levels(np.asarray(picture.crop(strip)))
        grey.paste(Image.fromarray(levels.astype(np.uint8)), strip)
    return grey


def _converter(
    picture: Image.Image, strips: Iterable[np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from values to levels, or raises if the values' range is unknown."""
    # Every unsigned 16-bit value is in range, which spares a pass over the pixels.
    low, high = (0, 0) if picture.mode.startswith("I;16") else _extremes(strips)
    if picture.mode == "F":
        for top, most in ((1, 1.5), (255, 255 * (1 + _OVERSHOOT))):
            if low >= -_OVERSHOOT * high and high <= most:
                return functools.partial(_scaled, 255 / top)
        kind, ranges = "float", "0 to 1, or 0 to 255"
    elif low >= 0 and high < 2**16:
        declared = getattr(picture, "tag_v2", {}).get(ExifTags.Base.BitsPerSample)
        shift = 4 if declared == (12,) else 8
        return lambda values: values >> shift
    else:
        kind, ranges = "signed or 32-bit", "0 to 65,535"
    raise ImageError(
        f"the image holds {kind} values from {low:g} to {high:g}, and only the range {ranges} can "
        "be brought to 8 bits. Pass pixel_range=(low, high), the values for black and white."
    )


def _extremes(strips: Iterable[np.ndarray]) -> tuple[float, float]:
    low = high = 0.0
    for values in strips:
        finite = np.isfinite(values)
        low = min(low, float(values.min(initial=0, where=finite)))
        high = max(high, float(values.max(initial=0, where=finite)))
    return low, high


def _scaled(scale: float, values: np.ndarray) -> np.ndarray:
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    return (finite * scale + 1e-3).clip(0, 255)  # A level divided by 255 comes back whole.
