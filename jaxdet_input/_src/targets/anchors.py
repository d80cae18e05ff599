"""The anchor boxes of an image.

The arithmetic is in float32, in the order that TFOD uses, and so is that of the IoUs in
`matching.py`. Many anchors overlap a small object equally, so the last bit decides which of them is
its best. Another backend may round otherwise, and pick another of those anchors.
"""

import abc
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdet_input._src.core.arguments import (
    Arguments,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Rule,
    check_order,
    checked,
)
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.limits import MAX_ANCHORS

Boxes = Float[np.ndarray, "A 4"]
Level = Annotated[int, Rule("from 0 to 16", lambda value: 0 <= value <= 16)]


class Grid(NamedTuple):
    """One feature map. Its anchors come row by row, and cell by cell within a row."""

    rows: int
    columns: int
    anchors_per_cell: int


class AnchorGenerator(Arguments, abc.ABC):
    """The base class of anchor generators, which `targets.MatchAnchors` takes.

    To lay out anchors of your own, subclass it and write `boxes` with NumPy. A subclass becomes a
    frozen dataclass by itself, so declare its arguments as annotated fields.

    Examples:
        >>> class Squares(jdi.targets.AnchorGenerator):
        ...     side: int = 32
        ...
        ...     def boxes(self, height, width):
        ...         corners = np.mgrid[0 : height : self.side, 0 : width : self.side]
        ...         corners = corners.reshape(2, -1).T
        ...         return np.hstack([corners, corners + self.side]).astype(np.float32)
        >>> match = jdi.targets.MatchAnchors(Squares(side=64))
        >>> match.anchors.boxes(64, 128).tolist()
        [[0.0, 0.0, 64.0, 64.0], [0.0, 64.0, 64.0, 128.0]]
    """

    @abc.abstractmethod
    def boxes(self, height: int, width: int) -> Boxes:
        """Returns the anchors of an image of this size.

        Args:
            height: The height of the batch's images in pixels, padding included.
            width: Their width.

        Returns:
            A float32 NumPy array `[A, 4]` of `yxyx` boxes in pixels. Each must have an area.
        """

    def _fractions(self, height: int, width: int) -> Boxes:
        return self._checked(height, width) * (1 / _floats([height, width] * 2))

    def _checked(self, height: int, width: int) -> Boxes:
        boxes = _floats(self.boxes(height, width))
        if boxes.shape[1:] != (4,) or not boxes.size or not (boxes[:, 2:] > boxes[:, :2]).all():
            raise ConfigError(
                f"{type(self).__name__}.boxes must return [A, 4] boxes, yxyx, that have an area."
            )
        return boxes


class _Tiled(AnchorGenerator):
    """Anchors that repeat in each cell of some grids."""

    def grids(self, height: int, width: int) -> tuple[Grid, ...]:
        """Returns the size of each feature map, to shape a model's heads by.

        Args:
            height: The height of the batch's images in pixels, padding included.
            width: Their width.

        Returns:
            A named tuple `(rows, columns, anchors_per_cell)` for each map, in the anchors' order.

        Raises:
            ConfigError: If the image is too small for a map, or has over 2^24 anchors.
        """
        size = checked("height", height, Count), checked("width", width, Count)
        grids = tuple(self._grids(size))
        where = f"For {height} x {width} pixels, {type(self).__name__}"
        if min(map(min, grids)) < 1:
            raise ConfigError(f"{where} has an empty feature map: {list(map(tuple, grids))}.")
        if (count := sum(map(math.prod, grids))) > MAX_ANCHORS:
            raise ConfigError(f"{where} has {count:,} anchors, over the limit of {MAX_ANCHORS:,}.")
        return grids

    @abc.abstractmethod
    def _grids(self, size: tuple[int, int]) -> Iterable[Grid]: ...


class Anchors(_Tiled):
    """The anchors of a feature pyramid, as in RetinaNet and EfficientDet.

    They come level by level, row by row and cell by cell. Within a cell they come ratio by ratio,
    with the scale changing fastest. TFOD calls this the `multiscale_anchor_generator`.

    Args:
        levels: The levels of the pyramid, from 0 to 16. Level `n` has a stride of `2 ** n` pixels.
        scale: The side of a level's smallest square anchor, in strides.
        scales_per_octave: How many sizes a level has. Each is `2 ** (1 / scales_per_octave)` times
            the one before.
        aspect_ratios: The anchors' widths over their heights.
        offset: Where in its cell an anchor's centre lies, from 0 to 1. By default 0.5, but 0 along
            an axis that the stride does not divide, as in TFOD. With `Buckets`, set it, so that an
            image has the same anchors in every shape.
        pad_to_multiple: For a model that pads its input at the bottom and the right to a multiple
            of this many pixels. The feature maps then cover that padding too.

    Raises:
        ConfigError: If an argument is invalid.

    Examples:
        >>> jdi.targets.Anchors().boxes(640, 640).shape
        (76725, 4)
        >>> [tuple(grid) for grid in jdi.targets.Anchors(levels=(3, 4, 5)).grids(192, 192)]
        [(24, 24, 9), (12, 12, 9), (6, 6, 9)]
        >>> squares = jdi.targets.Anchors(levels=(5,), scales_per_octave=1, aspect_ratios=(1,))
        >>> squares.boxes(32, 64).tolist()
        [[-48.0, -48.0, 80.0, 80.0], [-48.0, -16.0, 80.0, 112.0]]
    """

    levels: tuple[Level, ...] = (3, 4, 5, 6, 7)
    scale: Positive = 4.0
    scales_per_octave: Count = 3
    aspect_ratios: tuple[Positive, ...] = (1.0, 2.0, 0.5)
    offset: Fraction | None = None
    pad_to_multiple: Count = 1

    def validate(self) -> None:
        _require_some(self, "levels", "aspect_ratios")

    def boxes(self, height: int, width: int) -> Boxes:
        """Returns the anchors of an image as float32 `[A, 4]`, `yxyx` in pixels."""
        grids, count = self.grids(height, width), self.scales_per_octave
        shapes = _every_pair([2 ** (i / count) for i in range(count)], self.aspect_ratios)
        tiles = []
        for level, grid in zip(self.levels, grids, strict=True):
            stride = 2**level
            starts = [stride * self._offset(side, stride) for side in (height, width)]
            tiles.append(_tile(grid, shapes, stride * self.scale, stride, starts))
        return np.concatenate(tiles)

    def _offset(self, side: int, stride: int) -> float:
        return (0.0 if side % stride else 0.5) if self.offset is None else self.offset

    def _grids(self, size: tuple[int, int]) -> Iterable[Grid]:
        per_cell = self.scales_per_octave * len(self.aspect_ratios)
        return (_grid(size, 2**level, per_cell, self.pad_to_multiple) for level in self.levels)


class SSDAnchors(_Tiled):
    """The default boxes of SSD (Liu et al., 2016), whose sizes are shares of the shorter side.

    They come map by map, row by row and cell by cell. The defaults are those of TFOD's
    `ssd_anchor_generator` on MobileNet.

    Args:
        strides: The stride of each feature map, in pixels. A map has `ceil(side / stride)` cells
            along each axis.
        min_scale: The size of the first map's anchors. Sizes rise evenly from it to `max_scale`.
        max_scale: The size of the last map's anchors.
        scales: A size for each map, in place of `min_scale` and `max_scale`.
        aspect_ratios: The anchors' widths over their heights.
        interpolated_aspect_ratio: The aspect ratio of one more anchor in each cell, whose size is
            the geometric mean of this map's and the next one's. With 0 there is no such anchor.
        reduce_first_map: Whether the first map has only three anchors in each cell: a square of
            size 0.1, and the aspect ratios 2 and 0.5.
        base_size: Two factors, on the height and on the width of every anchor.
        steps: For each map, the distance `(y, x)` between centres, in pixels. By default the cells
            divide the image evenly.
        offsets: For each map, the first centre `(y, x)`, in pixels. By default half a step.
        margins: For each map, the pixels of the image's side that unpadded convolutions lose.
        pad_to_multiple: For a model that pads its input at the bottom and the right to a multiple
            of this many pixels. The cells are then counted on the padded size.

    Raises:
        ConfigError: If an argument is invalid, or a list does not have one entry per stride.

    Examples:
        >>> anchors = jdi.targets.SSDAnchors()
        >>> anchors.boxes(300, 300).shape
        (1917, 4)
        >>> [tuple(grid) for grid in anchors.grids(300, 300)]
        [(19, 19, 3), (10, 10, 6), (5, 5, 6), (3, 3, 6), (2, 2, 6), (1, 1, 6)]
    """

    strides: tuple[Count, ...] = (16, 32, 64, 128, 256, 512)
    min_scale: Positive = 0.2
    max_scale: Positive = 0.95
    scales: tuple[Positive, ...] = ()
    aspect_ratios: tuple[Positive, ...] = (1.0, 2.0, 0.5, 3.0, 0.3333)
    interpolated_aspect_ratio: NonNegative = 1.0
    reduce_first_map: bool = True
    base_size: tuple[Positive, Positive] = (1.0, 1.0)
    steps: tuple[tuple[Positive, Positive], ...] = ()
    offsets: tuple[tuple[float, float], ...] = ()
    margins: tuple[Natural, ...] = ()
    pad_to_multiple: Count = 1

    def validate(self) -> None:
        _require_some(self, "strides", "aspect_ratios")
        check_order(self, "min_scale", "max_scale")
        for name in ("scales", "steps", "offsets", "margins"):
            if (count := len(getattr(self, name))) not in (0, len(self.strides)):
                raise ConfigError(
                    f"{name} has {count} entries, but there are {len(self.strides)} feature maps."
                )

    def boxes(self, height: int, width: int) -> Boxes:
        """Returns the anchors of an image as float32 `[A, 4]`, `yxyx` in pixels."""
        return self._fractions(height, width) * _floats([height, width] * 2)

    def _fractions(self, height: int, width: int) -> Boxes:
        grids, size = self.grids(height, width), _floats([height, width])
        base, tiles = size.min() / size * _floats(self.base_size), []
        for number, (grid, shapes) in enumerate(zip(grids, self._shapes(), strict=True)):
            step = _floats(self.steps[number]) / size if self.steps else 1 / _floats(grid[:2])
            start = _floats(self.offsets[number]) / size if self.offsets else step / 2
            tiles.append(_tile(grid, shapes, base, step, start))
        return np.concatenate(tiles)

    def _shapes(self) -> list[list[tuple[float, float]]]:
        """Returns the scale and the aspect ratio of each anchor of a cell, for each map."""
        (low, high), last = (
            _floats([self.min_scale, self.max_scale]).tolist(),
            len(self.strides) - 1,
        )
        even = [low + (high - low) * number / max(last, 1) for number in range(last + 1)]
        shapes: list[list[tuple[float, float]]] = []
        for scale, following in itertools.pairwise([*(_floats(self.scales).tolist() or even), 1]):
            cell = _every_pair([scale], self.aspect_ratios)
            if self.interpolated_aspect_ratio:
                cell.append((math.sqrt(scale * following), self.interpolated_aspect_ratio))
            if self.reduce_first_map and not shapes:
                cell = [(0.1, 1.0), (scale, 2.0), (scale, 0.5)]
            shapes.append(cell)
        return shapes

    def _grids(self, size: tuple[int, int]) -> Iterable[Grid]:
        margins = self.margins or (0,) * len(self.strides)
        for stride, margin, cell in zip(self.strides, margins, self._shapes(), strict=True):
            yield _grid(size, stride, len(cell), self.pad_to_multiple, margin)


class GridAnchors(_Tiled):
    """The anchors of one feature map, as in Faster R-CNN.

    They come row by row and cell by cell. Within a cell they come ratio by ratio, with the scale
    changing fastest. TFOD calls this the `grid_anchor_generator`.

    Args:
        scales: The anchors' sizes, as multiples of `base_size`.
        aspect_ratios: The anchors' widths over their heights.
        base_size: The height and width of an anchor of scale 1 and ratio 1, in pixels.
        stride: The distance between centres, in pixels.
        offset: The first centre `(y, x)`, in pixels.

    Raises:
        ConfigError: If an argument is invalid.

    Examples:
        >>> anchors = jdi.targets.GridAnchors()
        >>> anchors.grids(600, 800)
        (Grid(rows=38, columns=50, anchors_per_cell=9),)
        >>> anchors.boxes(600, 800)[4].tolist()  # Scale 1 and ratio 1, in the first cell.
        [-128.0, -128.0, 128.0, 128.0]
    """

    scales: tuple[Positive, ...] = (0.5, 1.0, 2.0)
    aspect_ratios: tuple[Positive, ...] = (0.5, 1.0, 2.0)
    base_size: tuple[Positive, Positive] = (256.0, 256.0)
    stride: Count = 16
    offset: tuple[float, float] = (0.0, 0.0)

    def validate(self) -> None:
        _require_some(self, "scales", "aspect_ratios")

    def boxes(self, height: int, width: int) -> Boxes:
        """Returns the anchors of an image as float32 `[A, 4]`, `yxyx` in pixels."""
        (grid,) = self.grids(height, width)
        shapes = _every_pair(self.scales, self.aspect_ratios)
        return _tile(grid, shapes, self.base_size, self.stride, self.offset)

    def _grids(self, size: tuple[int, int]) -> Iterable[Grid]:
        yield _grid(size, self.stride, len(self.scales) * len(self.aspect_ratios))


def _require_some(anchors: AnchorGenerator, *names: str) -> None:
    for name in names:
        if not getattr(anchors, name):
            raise ConfigError(f"{name} must not be empty.")


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def _every_pair(scales: Sequence[float], ratios: Sequence[float]) -> list[tuple[float, float]]:
    return [(scale, ratio) for ratio in ratios for scale in scales]


def _grid(
    size: tuple[int, int], stride: int, per_cell: int, multiple: int = 1, margin: int = 0
) -> Grid:
    padded = (math.ceil(side / multiple) * multiple for side in size)
    rows, columns = (math.ceil((side - margin) / stride) for side in padded)
    return Grid(rows, columns, per_cell)


def _tile(grid: Grid, shapes: list[tuple[float, float]], base: Any, step: Any, start: Any) -> Boxes:
    """Puts each `(scale, aspect ratio)` in each cell. The others are `(y, x)`, or one for both."""
    scales, ratios = _floats(shapes).T
    sizes = np.stack([scales / np.sqrt(ratios), scales * np.sqrt(ratios)], -1) * _floats(base)
    cells = np.indices(grid[:2], np.float32).reshape(2, -1, 1).transpose(1, 2, 0)
    centres = cells * _floats(step) + _floats(start)
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1).reshape(-1, 4)
