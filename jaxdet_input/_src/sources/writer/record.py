"""Builds the records of a converted dataset."""

import collections
import contextlib
import dataclasses
import hashlib
import os

import numpy as np

from jaxdet_input._src.core.errors import DataError, ImageError
from jaxdet_input._src.core.example import Example, channels_of, required_field
from jaxdet_input._src.core.fields import fields_in
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.limits import check_record_size
from jaxdet_input._src.io import images
from jaxdet_input._src.io.images import Size, fitted_size, stored_size
from jaxdet_input._src.io.masks import StoredMasks
from jaxdet_input._src.sources.formats.records import tf_example as keys
from jaxdet_input._src.sources.formats.records.tf_features import Features
from jaxdet_input._src.sources.formats.records.tf_optional import (
    CHANNELS,
    MASK,
    MASK_WEIGHT,
    PANOPTIC,
    SEMANTIC,
)
from jaxdet_input._src.sources.tiles.cutting import NO_TILE_SHOWS
from jaxdet_input._src.sources.writer import annotations, pixels
from jaxdet_input._src.sources.writer.further import FurtherFields

_FORMAT, _HASH = "image/format", "image/key/sha256"
_MAPS = (SEMANTIC, PANOPTIC, "image/panoptic/instance_mask")
_UNREADABLE = "unreadable objects, masks or keypoints were left out"
_IN_NO_TILE = f"objects were left out, since {NO_TILE_SHOWS} of them. Lower that, or raise size"


@dataclasses.dataclass(frozen=True)
class RecordWriter:
    """Turns examples into `tf.Example`s."""

    label_map: LabelMap | None
    max_size: int | None = None  # The longest side that an image may keep.
    for_tfod: bool = True  # Whether images must be in a format that TFOD decodes.
    has_tfod_keys: bool = True  # Whether original records do. Those of TFDS have their own.

    def __call__(
        self,
        example: Example,
        original: bytes | None,
        file_name: str,
        notes: collections.Counter[str],
    ) -> bytes:
        """Serializes an example, and counts in `notes` what the user should hear of.

        Args:
            original: The `tf.Example` that it was read from. What need not change is copied.
            file_name: That of the image, if there was one.
        """
        stored = stored_size(example.image)
        size = self.written_size(stored)
        if original is not None and self.has_tfod_keys:
            features = annotations.cast_for_tfod(Features(original), example)
            is_new = size != stored
            notes.update(f"records have unusable {name}, copied as is" for name in example.faults)
        else:
            features, is_new = annotations.features_of(example, self.label_map, notes), True
            annotations.add_texts(features, Features(original or b""), example)
        if file_name:
            features.put(keys.FILENAME, [os.fsencode(file_name)])
        self._put_image(features, example, size, notes)
        for cause in example.left_out:
            notes[_IN_NO_TILE if cause.startswith(NO_TILE_SHOWS) else _UNREADABLE] += 1

        if is_new and len(channels := channels_of(example)):
            encoded = (pixels.encode_channel(c, stored, size, self.for_tfod) for c in channels)
            features.put(CHANNELS, list(encoded))
        if (masks := required_field(example, "masks") if is_new else example.masks) is not None:
            masks = StoredMasks.of(masks, example.image)
            if is_new or any(item is None for item in masks.items):
                _put_masks(features, masks, example.mask_weights, stored, size)
        if original is None or not self.has_tfod_keys:
            FurtherFields(features, example, self.label_map, size, notes).put()
        elif size != stored:
            for key in filter(features.kind, _MAPS):
                try:
                    each = features.texts(key)
                    features.put(
                        key, [m and pixels.resize_encoded_map(m, stored, size) for m in each]
                    )
                except DataError:
                    notes[f"records have unusable {key}, copied as is"] += 1
        if size != stored and example.area is not None:
            share = size[0] * size[1] / (stored[0] * stored[1])
            features.put(fields_in(["area"])[0].key, example.area * share)
        record = features.serialize()
        check_record_size(len(record))
        return record

    def written_size(self, stored: Size) -> Size:
        """Returns the height and width that an image of this size is written with."""
        return fitted_size(stored, (self.max_size,) * 2) if self.max_size else stored

    def _put_image(
        self, features: Features, example: Example, size: Size, notes: collections.Counter[str]
    ) -> None:
        image = example.image
        if not isinstance(image, bytes):
            image = pixels.encode_array(image)
            notes[
                f"images were arrays, and were encoded as {pixels.image_format(image).upper()}"
            ] += 1
        if change := pixels.reason_to_encode(image, size, self.for_tfod):
            notes[f"images were {change}"] += 1
            image = pixels.encode_image(image, size, self.for_tfod, notes)
        elif self.for_tfod and images.lacks_end_marker(image):
            change = "given the JPEG end marker that they lacked"
            notes[f"images were {change}"] += 1
            image += images.JPEG_END
        with contextlib.suppress(ImageError):  # Without pixel_range, it is not read at all.
            if images.is_darkened(image):
                notes["images of over 8 bits read as black without pixel_range"] += 1
        features.put(keys.IMAGE, [image])
        if change and features.kind(_HASH):
            features.put(_HASH, [hashlib.sha256(image).hexdigest().encode()])
        if change or not features.kind(_FORMAT):
            features.put(_FORMAT, [pixels.image_format(image).encode()])
        features.put("image/height", np.array(size[:1]))
        features.put("image/width", np.array(size[1:]))


def _put_masks(
    features: Features, masks: StoredMasks, weights: np.ndarray | None, stored: Size, size: Size
) -> None:
    """Stores the masks. TFOD cannot decode an absent one, so that becomes empty, of weight 0."""
    present = np.array([item is not None for item in masks.items], np.float32)
    resized = (pixels.resized_mask(mask, stored, size) for mask in masks)
    if features.kind(MASK) == "float_list":  # A config's `mask_type` depends on it.
        features.put(MASK, np.array(list(resized), np.float32))
    else:
        features.put(MASK, list(map(pixels.encode_mask, resized, present)))
    if weights is not None or not present.all():
        features.put(MASK_WEIGHT, present if weights is None else present * weights)
