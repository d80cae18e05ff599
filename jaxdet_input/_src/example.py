"""One stored example, as a source returns it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from jaxdet_input._src.errors import DataError

_PER_OBJECT = {
    "weights": np.float32,
    "is_crowd": np.bool_,
    "difficult": np.bool_,
    "group_of": np.bool_,
    "area": np.float32,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """An image and its `n` objects. Lists are converted to arrays.

    >>> Example(b"...", boxes=[[0.1, 0.2, 0.5, 0.6]], labels=[3]).boxes.shape
    (1, 4)

    Attributes:
        image: Encoded bytes, or a uint8 array `[height, width]` or `[height, width, 1, 3 or 4]`.
        boxes: `[n, 4]`, `(ymin, xmin, ymax, xmax)` as fractions of the image.
        labels: `[n]`, zero-based.
        source_id: The dataset's own name for the image.
        weights: `[n]` loss weights; 1 by default.
        is_crowd: `[n]`; false by default, like `difficult` and `group_of`.
        area: `[n]` in stored pixels; the box's area by default.
        masks: Instance masks. Pipelines do not deliver them yet, nor the keypoints.
        object_extras: Your own arrays, with one row per object.
        image_extras: Your own arrays for the whole image.
        unknown_names: The class text of objects that the label map lacks. Their label is -1.
    """

    image: bytes | np.ndarray = dataclasses.field(repr=False)
    boxes: Any = ()
    labels: Any = ()
    _: dataclasses.KW_ONLY
    source_id: str = ""
    weights: Any = None
    is_crowd: Any = None
    difficult: Any = None
    group_of: Any = None
    area: Any = None
    masks: Any = dataclasses.field(default=None, repr=False)
    keypoints: Any = None
    keypoint_visibility: Any = None
    object_extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    image_extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unknown_names: Sequence[str] = ()

    def __post_init__(self) -> None:
        boxes = _array("boxes", self.boxes, np.float32)
        if boxes.size == 0:
            boxes = boxes.reshape(0, 4)
        if boxes.shape[1:] != (4,):
            raise DataError(f"boxes must have shape [n, 4], but has {list(boxes.shape)}.")
        object.__setattr__(self, "boxes", boxes)

        labels = np.asarray(self.labels)
        if labels.dtype.kind not in "iu" and (labels.dtype.kind != "f" or (labels % 1).any()):
            raise DataError(f"labels must be integers, but are {self.labels!r}.")
        for name, dtype in {"labels": np.int64, **_PER_OBJECT}.items():
            if getattr(self, name) is not None:
                values = _array(name, getattr(self, name), dtype)
                if values.shape != (len(boxes),):
                    raise DataError(
                        f"{name} has shape {list(values.shape)}, but boxes has {len(boxes)} rows."
                    )
                object.__setattr__(self, name, values)


def _array(name: str, values: Any, dtype: type) -> np.ndarray:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not an array of numbers: {error}") from None


class Source(Protocol):
    """Random access to examples. It is called from several threads at once."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Example: ...


def spread(size: int, count: int) -> Iterator[int]:
    """A fixed sample of a source: one index in each equal stretch, in step with no period."""
    count = min(size, count)
    for k in range(count):
        start, stop = k * size // count, (k + 1) * size // count
        yield start + k * k * 2654435761 // 7 % (stop - start)
