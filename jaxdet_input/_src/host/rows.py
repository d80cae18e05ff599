"""The static shapes of a raw batch, and how an example is written into one of its rows."""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxdet_input._src.errors import DataError, listing
from jaxdet_input._src.example import Example
from jaxdet_input._src.host.annotations import Screen
from jaxdet_input._src.host.decode import Size, decode
from jaxdet_input._src.raw_batch import Objects, RawBatch

Extras = Mapping[str, jax.ShapeDtypeStruct]

_ALIGNMENT = 64  # The CPU backend takes memory that is aligned like this without a copy.


@dataclasses.dataclass(frozen=True)
class RowFormat:
    """What is the same for every row, on every host.

    Attributes:
        slots: How many objects a row holds before augmentation.
    """

    canvas: Size
    slots: int
    screen: Screen
    object_extras: Extras = dataclasses.field(default_factory=dict)
    image_extras: Extras = dataclasses.field(default_factory=dict)

    def blank(self, rows: int) -> RawBatch:
        """A batch of padding rows: each is one black pixel, with no objects."""

        def per_object(dtype: Any, *shape: int) -> np.ndarray:
            return np.zeros((rows, self.slots, *shape), dtype)

        return RawBatch(
            image=_aligned_zeros((rows, *self.canvas, 3)),
            true_shape=np.ones((rows, 2), np.int32),
            original_shape=np.ones((rows, 2), np.int32),
            record_index=np.full(rows, -1, np.int32),
            example_mask=np.zeros(rows, bool),
            objects=Objects(
                boxes=per_object(np.float32, 4),
                labels=per_object(np.int32),
                valid=per_object(bool),
                weights=per_object(np.float32),
                is_crowd=per_object(bool),
                difficult=per_object(bool),
                group_of=per_object(bool),
                area=per_object(np.float32),
                extras={k: per_object(v.dtype, *v.shape) for k, v in self.object_extras.items()},
            ),
            image_extras={
                k: np.zeros((rows, *v.shape), v.dtype) for k, v in self.image_extras.items()
            },
            num_truncated=np.zeros(rows, np.int32),
            key=np.zeros((rows, 2), np.uint32),
        )

    def write(self, example: Example, raw: RawBatch, row: int) -> collections.Counter[str]:
        """Fills a row and returns what it had to change. An error leaves the row as it was."""
        counts: collections.Counter[str] = collections.Counter()
        kept, boxes = self.screen(example, counts)
        object_extras = _extras(self.object_extras, example.object_extras, len(example.boxes))
        image_extras = _extras(self.image_extras, example.image_extras)
        pixels, size = decode(example.image, self.canvas)

        height, width, _ = pixels.shape
        raw.image[row, :height, :width] = pixels
        raw.true_shape[row], raw.original_shape[row] = (height, width), size
        raw.example_mask[row] = True
        raw.num_truncated[row] = max(len(kept) - self.slots, 0)
        if (height, width) != size:
            counts["shrunk_images"] += 1

        kept, boxes, objects = kept[: self.slots], boxes[: self.slots], raw.objects
        live = row, slice(len(kept))
        objects.boxes[live], objects.valid[live], objects.weights[live] = boxes, True, 1
        if example.area is None:
            objects.area[live] = ((boxes[:, 2:] - boxes[:, :2]) * size).prod(1)
        for name in ("labels", "weights", "is_crowd", "difficult", "group_of", "area"):
            if (values := getattr(example, name)) is not None:
                getattr(objects, name)[live] = values[kept]
        for name, values in object_extras.items():
            objects.extras[name][live] = values[kept]
        for name, values in image_extras.items():
            raw.image_extras[name][row] = values
        return counts


def _extras(declared: Extras, stored: Mapping[str, Any], *rows: int) -> dict[str, np.ndarray]:
    """The declared extras in their declared shape. Flat values, as records hold them, will do."""
    found = {}
    for name, spec in declared.items():
        shape = (*rows, *spec.shape)
        if not math.prod(shape):
            continue
        if name not in stored:
            raise DataError(f"the extra {name!r} is missing. Found: {listing(stored) or 'none'}.")
        values = np.asarray(stored[name])
        if values.shape not in (shape, (math.prod(shape),)):
            raise DataError(
                f"the extra {name!r} has shape {list(values.shape)}, but {list(shape)} is expected."
            )
        if not _fits(values, spec.dtype):
            raise DataError(f"the extra {name!r} holds {values}, which {spec.dtype} cannot.")
        found[name] = values.reshape(shape)
    return found


def _fits(values: np.ndarray, dtype: np.dtype) -> bool:
    if values.dtype.kind in "OSU":
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind not in "biu" or np.array_equal(values.astype(dtype), values)


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    memory = np.zeros(math.prod(shape) + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + math.prod(shape)].reshape(shape)
