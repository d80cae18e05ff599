"""Instance masks that stay in their stored form until one is needed."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.images import Stored, decode_channel, stored_size

# An encoded image, an array, a picklable function that makes the array, or None for no mask.
StoredMask = bytes | np.ndarray | Callable[[], np.ndarray] | None


@dataclasses.dataclass(frozen=True, eq=False)
class StoredMasks:
    """Behaves like a boolean array `[n, height, width]`, and decodes a mask when it is indexed.

    >>> masks = StoredMasks([np.eye(2), None], image=np.zeros((2, 2), np.uint8))
    >>> np.asarray(masks).sum((1, 2)).tolist()
    [2, 0]
    """

    items: Sequence[StoredMask]  # One for each object. Any value above zero is the object.
    image: Stored  # The image that they belong to, whose size an absent mask takes.

    @classmethod
    def of(cls, masks: Any, image: Stored) -> "StoredMasks":
        """Wraps any value that `Example.masks` accepts."""
        if isinstance(masks, cls):
            return masks
        if isinstance(masks, bytes) or not hasattr(masks, "__len__"):
            raise DataError(f"masks must hold one mask per object, but is {masks!r:.80}.")
        return cls(masks, image)

    @classmethod
    def checked(cls, masks: Any, image: Stored, count: int) -> "StoredMasks":
        """Wraps the masks of so many objects. With None, none has a mask."""
        found = cls.of([None] * count if masks is None else masks, image)
        if len(found) != count:
            raise DataError(f"there are {len(found)} masks, but {count} boxes.")
        return found

    @property
    def shape(self) -> tuple[int, ...]:
        """Returns `(n, height, width)`."""
        return len(self), *stored_size(self.image)

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> np.ndarray:
        item = self.items[index]
        if item is None:
            return np.zeros(stored_size(self.image), bool)
        try:
            values = decode_channel(item() if callable(item) else item)
        except DataError as error:
            raise DataError(f"mask {index}: {error}") from None
        # Pillow makes booleans whose byte is 255, which would spill into other bits.
        return (values.view(np.uint8) if values.dtype == bool else values) > 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self) or np.zeros(self.shape), dtype or bool)
