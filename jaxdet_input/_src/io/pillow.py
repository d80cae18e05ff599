"""Opens and shrinks images with Pillow, under our limit on pixels and in little memory."""

import contextlib
import io
import struct
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.limits import check_pixels

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_STRIP_PIXELS = 2**22


@contextlib.contextmanager
def open_image(data: bytes) -> Iterator[Image.Image]:
    """Opens an image without decoding it, and turns Pillow's errors into a `DataError`."""
    try:
        with _identified(data) as opened:
            check_pixels(opened.height, opened.width)
            yield opened
    except DataError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"the image cannot be decoded: {error}") from None


def loaded(opened: Image.Image) -> Image.Image:
    """Decodes an opened image, in the mode in which it is stored."""
    tags = getattr(opened, "tag_v2", None)
    if (
        isinstance(opened, ImageFile.ImageFile)
        and tags
        and tags.get(ExifTags.Base.Orientation, 1) == 1
    ):
        ImageFile.ImageFile.load_prepare(opened)  # TIFF's own would warn of Pillow's limit.
    opened.load()
    opened.info.pop("transparency", None)
    return opened


def in_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def resized_rgb(
    picture: Image.Image, size: tuple[int, int], method: Image.Resampling
) -> np.ndarray:
    """Converts and resizes to a height and a width, without a second copy of a large picture.

    Pillow resizes the rows and then the columns, so narrowing it in strips gives the same pixels.
    """
    width, height = picture.size
    if height > (rows := max(_STRIP_PIXELS // width, 1)):
        narrow = Image.new("RGB", (size[1], height))
        for top in range(0, height, rows):
            strip = in_rgb(picture.crop((0, top, width, min(top + rows, height))))
            narrow.paste(strip.resize((size[1], strip.height), method), (0, top))
        picture = narrow
    return np.asarray(in_rgb(picture).resize(size[::-1], method))


def _identified(data: bytes) -> Image.Image:
    """Does what `Image.open` does, but for its limit on pixels, which only a global could lift."""
    Image.init()
    for factory, accepts in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
            if accepts and accepts(data[:16]) is True:
                return factory(io.BytesIO(data), "")
    raise DataError(
        f"the image is not a valid {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} file. "
        f"Its {len(data)} bytes begin with {data[:12]!r}."
    )
