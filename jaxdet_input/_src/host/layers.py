"""Writes the layers that align with the image's pixels: masks, classes, additional channels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example, channels_of, required_field
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.io.images import Size, decode_channel, is_darkened, stored_size
from jaxdet_input._src.io.lazy import EncodedPart
from jaxdet_input._src.io.maps import IN_ONE_BYTE, StoredMap, resized_map
from jaxdet_input._src.io.masks import StoredMasks


def masks_of(example: Example) -> StoredMasks:
    """Returns one mask for each box, without decoding any."""
    stored = required_field(example, "masks")
    return StoredMasks.checked(stored, example.image, len(example.boxes))


def write_masks(planes: np.ndarray, example: Example, kept: np.ndarray, size: Size) -> None:
    """Sets the kept objects' mask bits in the top left `size` of zeroed planes.

    One mask is decoded at a time, and a plane without objects is never touched.
    """
    masks, stored = masks_of(example), stored_size(example.image)
    for slot, index in enumerate(kept.tolist()):
        if masks.items[index] is not None:
            mask = masks[index].view(np.uint8)
            _check_proportion(f"mask {index}", mask.shape, stored)
            mask = _resized(mask, size, Image.Resampling.NEAREST)
            planes[slot // 8, : size[0], : size[1]] |= mask * np.uint8(1 << slot % 8)


def map_of(example: Example) -> StoredMap | None:
    """Returns an example's segmentation map, without decoding it."""
    stored = required_field(example, "segmentation")
    return None if stored is None else StoredMap.of(stored)


def write_map(
    plane: np.ndarray, example: Example, checker: ObjectChecker, counts: dict[str, int]
) -> bool:
    """Fills a zeroed plane with each pixel's class plus one. Returns whether those are labels."""
    if (stored := map_of(example)) is None:
        counts["missing_maps"] = 1
        return True
    classes, size = np.asarray(stored), stored_size(example.image)
    fitted = resized_map(classes, size, plane.shape)
    if classes.shape != size:
        counts["resized_maps"] = 1
    highest, limit = classes.max(), checker.num_classes
    if stored.has_labels and limit and highest >= limit:
        beyond = {*np.unique(classes[classes >= limit]).tolist()} - checker.passing_labels
        if beyond:
            label = min(beyond)
            hint = " To have it ignored, make it -1, or the map uint8." * (label == IN_ONE_BYTE)
            hint += " If 0 is its background, as in VOC, raise num_classes." * (label == limit)
            raise DataError(
                f"the segmentation map holds the label {label}, but with num_classes={limit}, "
                f"labels run from 0 to {limit - 1}.{hint}"
            )
    if highest >= np.iinfo(plane.dtype).max:
        raise DataError(
            f"the segmentation map holds the class {highest}, but maps are sent in one byte, since "
            "the sampled ones fit into that. Save all maps with 16 bits."
        )
    np.add(fitted, 1, out=plane, casting="unsafe")
    return stored.has_labels


def write_channels(canvas: np.ndarray, example: Example, size: Size) -> bool:
    """Fills the top left `size` of a canvas with the additional channels.

    Returns whether one of more than 8 bits came out nearly black.
    """
    if (count := len(channels_of(example))) != canvas.shape[-1]:
        hint = " The image's own further bands need pixel_range." * (not count)
        raise DataError(
            f"there are {count} additional channels, but num_additional_channels is "
            f"{canvas.shape[-1]}.{hint}"
        )
    has_dark = False
    for index, (stored, values) in enumerate(decoded_channels(example)):
        if isinstance(stored, bytes | EncodedPart) and values.dtype == np.uint16:
            values = (values >> 8).astype(np.uint8)
            has_dark |= is_darkened(stored, values)
        if values.dtype != np.uint8:
            raise DataError(
                f"additional channel {index} must be uint8, but is {values.dtype}. Other types "
                "need pixel_range."
            )
        canvas[: size[0], : size[1], index] = _resized(values, size, Image.Resampling.BILINEAR)
    return has_dark


def decoded_channels(example: Example) -> Iterator[tuple[Any, np.ndarray]]:
    """Yields each additional channel as it is stored, and its values `[height, width]`."""
    for index, channel in enumerate(channels_of(example)):
        name = f"additional channel {index}"
        try:
            values = decode_channel(channel)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
        _check_proportion(name, values.shape, stored_size(example.image))
        yield channel, values


def _check_proportion(name: str, layer: tuple[int, ...], image: Size) -> None:
    """Checks a layer's size. It may have another resolution, but not another aspect ratio."""
    (height, width), (image_height, image_width) = layer, image
    if abs(height * image_width - width * image_height) > sum(layer) + sum(image):
        raise DataError(
            f"{name} has {width} x {height} pixels, which is not in proportion to the image's "
            f"{image_width} x {image_height}. Was one of them rotated or cropped?"
        )


def _resized(values: np.ndarray, size: Size, method: Image.Resampling) -> np.ndarray:
    if values.shape == size:
        return values
    return np.asarray(Image.fromarray(values).resize(size[::-1], method))
