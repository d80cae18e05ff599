"""Reads the stated depth of JPEG 2000 and PPM files, whose values Pillow stretches to its own."""

import numpy as np
from PIL import Image

_JPEG2000_SIZES = b"\xff\x4f\xff\x51"  # The codestream's first two markers.
_FIRST_DEPTH = 42  # From there: the bits less one, and a sign in the highest bit.


def deep_range(opened: Image.Image, data: bytes) -> range | None:
    """Returns the values that such a file may hold, or None if they fit unsigned 8 bits."""
    found, tiles = range(256), getattr(opened, "tile", [])
    if opened.format == "JPEG2000":
        start = data.find(_JPEG2000_SIZES)
        if start >= 0 and len(data) > start + _FIRST_DEPTH:
            is_signed, bits = divmod(data[start + _FIRST_DEPTH], 128)
            found = range(-(2**bits), 2**bits) if is_signed else range(2 ** (bits + 1))
    elif opened.format == "PPM" and opened.mode != "1" and tiles[0].codec_name != "raw":
        found = range(tiles[0].args[1] + 1)
    return found if found.start < 0 or found.stop > 256 else None


def ppm_values(opened: Image.Image, data: bytes) -> np.ndarray:
    """Returns `[height, width, bands]` of a PPM or PGM that has a `deep_range`."""
    codec, _, start, _ = getattr(opened, "tile", [])[0]
    count = opened.height * opened.width * len(opened.getbands())
    if codec == "ppm_plain":
        values = np.array(data[start:].split()[:count], float).clip(0, 2**16 - 1)
    else:
        values = np.frombuffer(data, ">u2", count, start)
    return values.astype(np.uint16).reshape(opened.height, opened.width, len(opened.getbands()))
