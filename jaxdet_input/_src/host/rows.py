"""The static shapes of a raw batch, and how an example is written into one of its rows."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxdet_input._src.decode import Size, decode_into, stored_size
from jaxdet_input._src.errors import DataError, listing
from jaxdet_input._src.example import Example
from jaxdet_input._src.host.annotations import Screen
from jaxdet_input._src.raw_batch import Objects, RawBatch

Extras = Mapping[str, jax.ShapeDtypeStruct]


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

    def blank(self, canvases: np.ndarray) -> RawBatch:
        """A batch of padding rows, one pixel large and without objects, on these canvases."""
        rows = len(canvases)

        def per_object(dtype: Any, *shape: int) -> np.ndarray:
            return np.zeros((rows, self.slots, *shape), dtype)

        return RawBatch(
            image=canvases,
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

    def write_objects(self, example: Example, raw: RawBatch, row: int) -> collections.Counter[str]:
        """Fills in a row's annotations, and returns what it had to change."""
        counts: collections.Counter[str] = collections.Counter()
        kept, boxes = self.screen(example, counts)
        raw.num_truncated[row] = max(len(kept) - self.slots, 0)
        kept, boxes, objects = kept[: self.slots], boxes[: self.slots], raw.objects
        live = row, slice(len(kept))
        objects.boxes[live], objects.valid[live], objects.weights[live] = boxes, True, 1
        raw.original_shape[row] = size = stored_size(example.image)
        if example.area is None:
            objects.area[live] = ((boxes[:, 2:] - boxes[:, :2]) * size).prod(1)
        for name in ("labels", "weights", "is_crowd", "difficult", "group_of", "area"):
            if (values := getattr(example, name)) is not None:
                getattr(objects, name)[live] = values[kept]
        for name, values in _extras(self.object_extras, example.object_extras, len(example.boxes)):
            objects.extras[name][live] = values[kept]
        for name, values in _extras(self.image_extras, example.image_extras):
            raw.image_extras[name][row] = values
        return counts

    def write_image(self, example: Example, raw: RawBatch, row: int) -> bool:
        """Completes a row that has its annotations. Returns whether the image had to shrink."""
        size = tuple(raw.original_shape[row].tolist())
        raw.true_shape[row] = fitted = decode_into(raw.image[row], example.image, size)
        raw.example_mask[row] = True
        return fitted != size


def mask_row(raw: RawBatch, row: int) -> None:
    """Makes a row one black pixel without objects, whatever was written to it."""
    for array in jax.tree.leaves([raw.image, raw.objects, raw.image_extras, raw.num_truncated]):
        array[row] = 0
    raw.true_shape[row] = raw.original_shape[row] = 1


def _extras(
    declared: Extras, stored: Mapping[str, Any], *rows: int
) -> Iterator[tuple[str, np.ndarray]]:
    """The declared extras in their declared shape. Flat values, as in records, will do."""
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
        yield name, values.reshape(shape)


def _fits(values: np.ndarray, dtype: np.dtype) -> bool:
    if values.dtype.kind in "OSU":
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind not in "biu" or np.array_equal(values.astype(dtype), values)
