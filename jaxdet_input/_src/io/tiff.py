"""Reads and writes TIFFs of any depth and any number of bands, with tifffile."""

import contextlib
import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError, ImageError
from jaxdet_input._src.core.limits import MAX_DECODED_BYTES, check_pixels
from jaxdet_input._src.core.messages import muted

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_INVERTED_GREY, _GREY, _RGB, _UNCOMPRESSED = 0, 1, 2, 1
_ORIENTATION = 274


class TiffHeader(NamedTuple):
    """What a TIFF's first image holds.

    Attributes:
        size: Its height and width, once it is upright.
        is_plain: Whether its bands hold its values, and not a palette's indices, CMYK or the like.
    """

    size: tuple[int, int]
    bands: int
    bits: int
    is_signed: bool
    is_plain: bool
    is_compressed: bool


def tiff_size(data: bytes) -> tuple[int, int]:
    """Returns the upright height and width. The start of a file will do, if it has the header."""
    with _opened(data) as file:
        return _size(file.pages.first)


def tiff_header(data: bytes) -> TiffHeader:
    with _opened(data) as file:
        return _header(file.series[0])


def decode_tiff(data: bytes) -> np.ndarray:
    """Returns the upright values `[height, width, bands]`, in their stored type."""
    with _opened(data) as file:
        (height, width), bands, *_ = _header(series := file.series[0])
        if (count := height * width * bands * series.dtype.itemsize) > MAX_DECODED_BYTES:
            raise DataError(
                f"the image's {bands} bands of {width} x {height} pixels take {count:,} bytes, "
                f"over the limit of {MAX_DECODED_BYTES:,}."
            )
        if "Z" in series.axes or "T" in series.axes or bands > max(min(height, width), 16):
            raise ImageError(
                f"the image is a TIFF of the shape {list(series.shape)} with the axes "
                f"{series.axes}, which is a stack and not one picture. Save each picture "
                "by itself, with its bands as samples: planarconfig='contig' in tifffile."
            )
        values = series.asarray(maxworkers=1)
        values = np.moveaxis(values, [series.axes.index(axis) for axis in "YX"], [0, 1])
        orientation = _orientation(series.keyframe)
    values = values.reshape(*values.shape[:2], bands)
    down, across = (-1 if orientation in turned else 1 for turned in ((3, 4, 6, 7), (2, 3, 7, 8)))
    values = values[::down, ::across]
    return values.swapaxes(0, 1) if orientation >= 5 else values


def encode_tiff(values: np.ndarray) -> bytes:
    """Encodes `[height, width, bands]` without loss."""
    import tifffile

    bands, file = values.shape[2], io.BytesIO()
    tifffile.imwrite(
        file,
        values if bands > 1 else values[..., 0],
        photometric="rgb" if bands >= 3 else "minisblack",
        planarconfig="contig" if bands > 1 else None,
        extrasamples=["unspecified"] * (bands - (3 if bands >= 3 else 1)),
        compression="zlib",
        predictor=values.dtype.kind in "iu" and values.itemsize <= 4,
        metadata=None,
        maxworkers=1,
    )
    return file.getvalue()


def lacks_codecs(what: str) -> ConfigError:
    return ConfigError(f"{what} needs imagecodecs. Install the extra: pip install '.[codecs]'")


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    import tifffile

    try:
        # Closing the stream frees the bytes, which tifffile's cycles would keep until a collection.
        with io.BytesIO(data) as stream, muted("tifffile"), tifffile.TiffFile(stream) as file:
            yield file
    except DataError:
        raise
    except Exception as error:  # A damaged file can raise any, and so can each codec.
        if "'imagecodecs' package" in str(error):
            raise lacks_codecs(f"Decoding a TIFF ({error})") from None
        raise ImageError(f"the image cannot be decoded as a TIFF: {error}") from None


def _header(series: Any) -> TiffHeader:
    page = series.keyframe
    bands = math.prod(series.shape) // math.prod(size := _size(page))
    bits = int(np.max(page.bitspersample))
    # Pillow inverts such a grey only up to 8 bits.
    plain = (_GREY, _RGB, _INVERTED_GREY) if bits > 8 else (_GREY, _RGB)
    is_plain = page.photometric in plain and series.dtype.kind in "iuf"
    is_compressed = page.compression != _UNCOMPRESSED
    return TiffHeader(size, bands, bits, series.dtype.kind == "i", is_plain, is_compressed)


def _size(page: Any) -> tuple[int, int]:
    height, width = int(page.imagelength), int(page.imagewidth)
    if min(height, width) < 1:
        raise ImageError("the image is a TIFF without pixels.")
    check_pixels(height, width)
    return (width, height) if _orientation(page) >= 5 else (height, width)


def _orientation(page: Any) -> int:
    return int(found) if (found := page.tags.valueof(_ORIENTATION)) in range(1, 9) else 1
