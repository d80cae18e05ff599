"""Brings images of more than 8 bits down to 8, and tells when that leaves them nearly black."""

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
    extremes = [_extremes(np.asarray(picture.crop(strip))) for strip in strips]
    scale = _scale(picture, float(np.min(extremes)), float(np.max(extremes)))
    grey = Image.new("L", picture.size)
    for strip in strips:
        values = np.nan_to_num(np.asarray(picture.crop(strip), np.float32), posinf=0, neginf=0)
        levels = values * scale + 1e-3  # A level that was divided by 255 comes back whole.
        grey.paste(Image.fromarray(levels.clip(0, 255).astype(np.uint8)), strip)
    return grey


def _extremes(values: np.ndarray) -> tuple[float, float]:
    finite = np.isfinite(values)
    return values.min(initial=0, where=finite), values.max(initial=0, where=finite)


def _scale(picture: Image.Image, low: float, high: float) -> float:
    """Returns the factor that brings the values to 8 bits, or raises if their range is unknown."""
    if picture.mode == "F":
        for top, most in ((1, 1.5), (255, 255 * (1 + _OVERSHOOT))):
            if low >= -_OVERSHOOT * high and high <= most:
                return 255 / top
        kind, ranges = "float", "0 to 1, or 0 to 255"
    elif low >= 0 and high < 2**16:
        declared = getattr(picture, "tag_v2", {}).get(ExifTags.Base.BitsPerSample)
        return 1 / 16 if declared == (12,) else 1 / 256
    else:
        kind, ranges = "signed or 32-bit", "0 to 65,535"
    raise ImageError(
        f"the image holds {kind} values from {low:g} to {high:g}, and only the range {ranges} can "
        "be brought to 8 bits. Scale the images to that range."
    )
