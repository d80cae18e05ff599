"""Cuts a window out of an example's image, masks, map and additional channels, lazily."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example, channels_of
from jaxdet_input._src.core.limits import for_tiles
from jaxdet_input._src.io.images import Size, decode_channel
from jaxdet_input._src.io.lazy import EncodedPart, ImagePart, LazyArray, Window
from jaxdet_input._src.io.maps import StoredMap
from jaxdet_input._src.io.masks import StoredMask, StoredMasks
from jaxdet_input._src.io.parts import Once, image_part, layer_part
from jaxdet_input._src.sources.segmentation import Segmentation


def layers_in(
    example: Example, size: Size, window: Window, once: Once, objects: np.ndarray | None = None
) -> dict[str, Any]:
    """Returns those fields, as arguments of `Example`. A fault stays with its own field.

    Args:
        size: That of the example's image.
        objects: The indices of the objects whose masks are wanted; by default all.
    """
    image = image_part(example.image, window, once)
    fields: dict[str, Any] = {"image": image, "faults": dict(example.faults)}
    if example.masks is not None:
        try:
            items = StoredMasks.checked(example.masks, example.image, len(example.boxes)).items
            wanted = range(len(items)) if objects is None else objects.tolist()
            fields["masks"] = StoredMasks([_mask_in(items[i], size, window) for i in wanted], image)
        except DataError as error:
            fields["masks"], fields["faults"]["masks"] = None, str(error)
    if example.segmentation is not None:
        whole = StoredMap.of(example.segmentation)
        decode = functools.partial(_part, "the segmentation map", whole.decode, size, window, once)
        fields["segmentation"] = dataclasses.replace(whole, decode=decode)
    if "additional_channels" not in example.faults:
        fields["additional_channels"] = [
            _channel_in(channel, number, size, window, once)
            for number, channel in enumerate(channels_of(example))
        ]
    return fields


def _mask_in(mask: StoredMask, size: Size, window: Window) -> StoredMask:
    if isinstance(mask, Segmentation):
        return functools.partial(mask.part, window)
    return None if mask is None else functools.partial(_mask_part, mask, size, window)


def _mask_part(mask: Any, size: Size, window: Window) -> np.ndarray:
    with for_tiles():
        return layer_part("it", decode_channel(mask() if callable(mask) else mask), size, window)


def _channel_in(channel: Any, number: int, size: Size, window: Window, once: Once) -> Any:
    whole = functools.partial(decode_channel, channel)
    decode = functools.partial(_part, f"channel {number}", whole, size, window, once)
    encoded = channel.whole if isinstance(channel, EncodedPart) else channel
    return EncodedPart(decode, encoded, window) if isinstance(encoded, bytes) else LazyArray(decode)


def _part(name: str, decode: Any, size: Size, window: Window, once: Once) -> np.ndarray:
    with for_tiles():
        return layer_part(name, once(name, decode), size, window)


def decoded(tile: Example) -> Example:
    """Decodes a tile's image, map and channels. It then no longer holds the whole image's file."""
    fields: dict[str, Any] = {"image": tile.image, "faults": dict(tile.faults)}
    if isinstance(tile.image, ImagePart):
        values = np.asarray(tile.image)
        fields["image"] = values[..., 0] if values.shape[2] == 1 else values
    if tile.masks is not None:
        fields["masks"] = StoredMasks(tile.masks.items, fields["image"])
    for name, decode in (
        ("segmentation", _decoded_map),
        ("additional_channels", _decoded_channels),
    ):
        try:
            if (stored := getattr(tile, name)) is not None and name not in tile.faults:
                fields[name] = decode(stored)
        except DataError as error:
            fields["faults"][name] = str(error)
    return dataclasses.replace(tile, **fields)


def _decoded_map(stored: StoredMap) -> StoredMap:
    return dataclasses.replace(stored, decode=np.asarray(stored).copy)


def _decoded_channels(stored: list[Any]) -> list[np.ndarray]:
    return [*map(np.asarray, stored)]
