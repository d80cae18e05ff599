"""Opens and shrinks images with Pillow, under our limit on pixels and in little memory."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from jaxdet_input._src.core.errors import ConfigError, DataError, ImageError
from jaxdet_input._src.core.limits import check_pixels
from jaxdet_input._src.core.messages import muted
from jaxdet_input._src.io.depth import in_8_bits
from jaxdet_input._src.io.lazy import Window

PNG_START = b"\x89PNG"
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")
HEIC = "a HEIC photo, which is not read. Convert it to JPEG"
HEIC_START = rb"....ftyp(hei|hev|mif1)"
# What else is found under an image's name, by how it begins.
_OTHER_CONTENT = {
    HEIC_START: HEIC,
    rb"\xff\x0a|....JXL ": "JPEG XL, which is not read. Convert it to JPEG",
    rb".{128}DICM": "DICOM, which is not read. Convert it to PNG",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype )?html": "a web page. Download the image again",
    rb"\Z": "empty",
}
_UNKNOWN_SAMPLES = ("unknown pixel mode", "string index out of range")  # As Pillow says it.
_STRIP_PIXELS = 2**22


@contextlib.contextmanager
def open_image(data: bytes) -> Iterator[Image.Image]:
    """Opens an image without decoding it, and turns Pillow's errors into a `DataError`."""
    try:
        with muted("PIL.TiffImagePlugin"), _identified(data) as opened:
            check_pixels(opened.height, opened.width)
            if _has_deep_planes(opened):
                raise ImageError(f"the image {_tiff_samples(data)}.")
            yield opened
    except (ConfigError, DataError):
        raise
    except (OSError, RuntimeError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ImageError(f"the image cannot be decoded: {error}") from None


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
    return picture if picture.mode == "RGB" else in_8_bits(picture).convert("RGB")


def part_of(picture: Image.Image, window: Window) -> Image.Image:
    top, left, height, width = window
    return picture.crop((left, top, left + width, top + height))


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
    cause = ""
    for name in filter(Image.OPEN.__contains__, _FORMATS):
        factory, accepts = Image.OPEN[name]
        try:
            if accepts and accepts(data[:16]) is True:
                return factory(io.BytesIO(data), "")
        except (SyntaxError, IndexError, TypeError, struct.error) as error:
            is_unusual = name == "TIFF" and str(error) in _UNKNOWN_SAMPLES
            cause = _tiff_samples(data) if is_unusual else f"is not a valid {name} file: {error}"
    cause = cause or (
        f"is not a valid {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} file. "
        f"Its {len(data)} bytes begin with {data[:12]!r}"
    )
    others = (f"is {text}" for start, text in _OTHER_CONTENT.items() if re.match(start, data, re.S))
    raise ImageError(f"the image {next(others, cause)}.")


def _has_deep_planes(opened: Image.Image) -> bool:
    """Tells whether it is an uncompressed TIFF of deep planes, which Pillow takes for 8 bits."""
    tags, tag = getattr(opened, "tag_v2", {}), ExifTags.Base
    has_planes = tags.get(tag.PlanarConfiguration) == 2 and tags.get(tag.SamplesPerPixel, 1) > 1
    is_deep = tags.get(tag.BitsPerSample, (1,))[0] > 8
    return has_planes and is_deep and tags.get(tag.Compression, 1) == 1


def _tiff_samples(data: bytes) -> str:
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2] == ord("+") else 8])
    (file := io.BytesIO(data)).seek(tags.next)
    tags.load(file)
    kind = {2: "signed", 3: "float"}.get(tags.get(ExifTags.Base.SampleFormat, (1,))[0], "unsigned")
    return (
        f"is a TIFF with {tags.get(ExifTags.Base.SamplesPerPixel, 1)} bands of "
        f"{tags.get(ExifTags.Base.BitsPerSample, (1,))[0]}-bit {kind} values, which is read only "
        "with pixel_range=(low, high), the values that stand for black and white"
    )
