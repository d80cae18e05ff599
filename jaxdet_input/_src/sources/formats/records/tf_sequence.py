"""Turns a frame of a `tf.SequenceExample`, with MediaSequence's keys, into a `tf.Example`."""

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.sources.formats.records.tf_features import OBJECT_EXTRA, Features

IMAGES = "image/encoded"

_REGION, _IS_ANNOTATED = "region/", "region/is_annotated"
_OF_THE_FRAME = (_IS_ANNOTATED, "region/timestamp", "region/num_regions", "region/unmodified")
_KEYS = {
    **{f"region/bbox/{c}": f"image/object/bbox/{c}" for c in ("ymin", "xmin", "ymax", "xmax")},
    "region/label/string": "image/object/class/text",
    "region/label/index": "image/object/class/label",
    "region/label/confidence": "image/object/weight",
}


def count_frames(features: Features) -> int:
    """Returns the number of images, which is 1 in a plain `tf.Example`."""
    if not features.is_sequence:
        return 1
    if IMAGES not in features.lists or not features.lists[IMAGES].feature:
        raise DataError(
            f"the record is a tf.SequenceExample without frames under {IMAGES!r}. Its lists are: "
            f"{listing(sorted(features.lists))}."
        )
    return len(features.lists[IMAGES].feature)


def drawn_frame(features: Features, draw: int) -> int:
    """Picks one of the annotated frames by a random number, or any frame if none is annotated."""
    frames = range(count_frames(features))
    flags = features.lists[_IS_ANNOTATED].feature if _IS_ANNOTATED in features.lists else ()
    annotated = [k for k, flag in zip(frames, flags, strict=False) if any(flag.int64_list.value)]
    choices = annotated or frames
    return choices[draw % len(choices)]


def frame_of(features: Features, number: int) -> Features:
    """Returns one frame with the sequence's context, under TFOD's keys for a single image."""
    if number >= (count := count_frames(features)):
        raise DataError(f"it has no frame {number}: its frames run from 0 to {count - 1}.")
    if not features.is_sequence:
        return features
    frame = Features(b"")
    for key, feature in features.by_key.items():
        frame.by_key[key].CopyFrom(feature)
    for key, each in features.lists.items():
        if len(each.feature) == count:
            is_per_object = key.startswith(_REGION) and not key.startswith(_OF_THE_FRAME)
            own = _KEYS.get(key, OBJECT_EXTRA + key if is_per_object else key)
            frame.by_key[own].CopyFrom(each.feature[number])
        elif each.feature and key in _KEYS:
            raise DataError(f"{key} has {len(each.feature)} frames, but {IMAGES} has {count}.")
    return frame
