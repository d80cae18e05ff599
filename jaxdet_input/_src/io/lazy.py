"""Pixels that are decoded only when they are needed."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Window(NamedTuple):
    """A rectangle of an image, in whole pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclasses.dataclass(frozen=True, eq=False)
class LazyArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for the array that `decode` returns, which NumPy calls for each use."""

    decode: Callable[[], np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.decode().shape

    def __getitem__(self, index: Any) -> Any:
        return self.decode()[index]

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.decode(), dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class EncodedPart(LazyArray):
    """A window of an encoded image or channel. As an array, it has the values that are stored."""

    whole: bytes = dataclasses.field(repr=False)
    window: Window


@dataclasses.dataclass(frozen=True, eq=False)
class ImagePart(EncodedPart):
    """A window of an image, `[height, width, bands]`.

    Attributes:
        rgb: Returns it in 8-bit RGB, given whether a JPEG is to be decoded accurately.
    """

    rgb: Callable[[bool], np.ndarray]
