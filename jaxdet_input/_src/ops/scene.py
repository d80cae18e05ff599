"""One example on its way through the ops."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src import boxes as box_math
from jaxdet_input._src.device.render import mean_color, render
from jaxdet_input._src.device.view import View, ratio
from jaxdet_input._src.errors import ConfigError
from jaxdet_input._src.raw_batch import Objects, RawBatch

__all__ = ["Scene"]

Pixels = ArrayLike | Sequence[ArrayLike]


@struct.dataclass
class Scene:
    """A picture and its objects. Each method returns a new scene in which both moved together.

    No method touches a pixel, except where it says so: the picture is resampled once, after the
    last op. Sizes and offsets are `(y, x)` in whole pixels of the current picture, which starts
    at the stored image's size however large the canvas is.

    Attributes:
        size: The picture's height and width. A NumPy array if it is the same for all examples.
        bound: The static size at which the picture is rendered, should that be needed.
    """

    size: Any
    _canvas: Array
    _view: View
    _objects: Objects
    # The affine map from (y, x, 1) as fractions of the picture to (y, x) in stored pixels.
    _to_stored: Float[Array, "2 3"]
    bound: tuple[int, int] = struct.field(pytree_node=False)

    @property
    def boxes(self) -> Float[Array, "slots 4"]:
        """`(ymin, xmin, ymax, xmax)` as fractions of the picture."""
        return self._objects.boxes

    @property
    def labels(self) -> Int[Array, " slots"]:
        """Zero-based."""
        return self._objects.labels

    @property
    def valid(self) -> Bool[Array, " slots"]:
        """Which slots hold an object."""
        return self._objects.valid

    def keep(self, mask: ArrayLike) -> Self:
        """Drops the objects for which `mask` is false, with all their fields."""
        return self._with_objects(valid=self.valid & mask)

    def flip(self, axis: int, *, when: ArrayLike = True) -> Self:
        """Mirrors the picture: top to bottom for axis 0, left to right for axis 1."""
        if axis not in (0, 1):
            raise ConfigError(f"axis must be 0 or 1, but is {axis!r}.")
        axes = (jnp.arange(2) == axis) & when
        origin = axes.astype(jnp.float32)
        return self._reframed(
            origin, 1 - 2 * origin, _view=self._view.flipped(_floats(self.size), axes)
        )

    def crop(
        self,
        start: Pixels,
        size: Pixels,
        *,
        min_overlap: ArrayLike = 0.0,
        clip_boxes: ArrayLike = True,
        when: ArrayLike = True,
    ) -> Self:
        """Cuts out a window, limited to the picture, and drops the objects outside it.

        Args:
            start: The window's top left pixel.
            size: Its height and width.
            min_overlap: The share of its box that an object needs in the window to stay.
            clip_boxes: Whether to cut the boxes that stay to the window.
            when: If false, nothing happens.
        """
        full = _floats(self.size)
        first = jnp.where(when, jnp.clip(_floats(start), 0, full - 1), 0)
        extent = jnp.where(when, jnp.clip(_floats(size), 1, full - first), full)
        window = jnp.concatenate([first / full, ratio(first + extent, full)])
        shared = box_math.overlap(window[None], self.boxes)[0]
        # The slack keeps rounding from dropping a box that lies wholly inside.
        stays = (shared > 0) & (shared * (1 + 1e-5) >= min_overlap * box_math.area(self.boxes))
        scene = self.keep(stays | jnp.logical_not(when))._reframed(
            first / full,
            ratio(extent, full),
            size=extent.astype(jnp.int32),
            _view=self._view.shifted(first),
        )
        clip = jnp.logical_and(clip_boxes, when)
        return scene._with_objects(boxes=jnp.where(clip, scene.boxes.clip(0, 1), scene.boxes))

    def pad(
        self,
        size: Pixels,
        *,
        start: Pixels = (0, 0),
        fill: ArrayLike | Sequence[float] = 0.0,
        bound: tuple[int, int] | None = None,
    ) -> Self:
        """Places the picture on a larger one. A picture that is padded already is rendered first.

        Args:
            size: The new height and width, which must hold the picture.
            start: Where the picture's top left pixel goes.
            fill: The colour around it, from 0 to 255: one value, or one per channel.
            bound: The largest `size`; needed if that is traced.
        """
        scene = self._rendered() if self._view.padded else self
        old, first = _floats(self.size), _floats(start)
        colour = jnp.broadcast_to(_floats(fill), self._view.fill.shape)
        view = scene._view.surrounded(old, colour).shifted(-first)
        return scene._reframed(
            -first / old, ratio(_floats(size), old), _view=view, **self._sized(size, bound)
        )

    def resize(
        self,
        size: Pixels,
        *,
        bound: tuple[int, int] | None = None,
        half_pixel_centers: bool = True,
        antialias: bool = False,
    ) -> Self:
        """Stretches the picture, bilinearly. One already resized or padded is rendered first.

        Args:
            size: The new height and width.
            bound: The largest `size`; needed if that is traced.
            half_pixel_centers: False aligns the first pixels' centres instead, as TFOD does.
            antialias: Whether to average over all the pixels that a shrunk pixel covers.
        """
        sized = self._sized(size, bound)
        both_static = isinstance(self.size, np.ndarray) and isinstance(sized["size"], np.ndarray)
        if both_static and np.array_equal(self.size, sized["size"]):
            return self
        scene = self._rendered() if self._view.resampled or self._view.padded else self
        view = scene._view.resized(
            _floats(self.size),
            _floats(size),
            half_pixel_centers=half_pixel_centers,
            antialias=antialias,
        )
        return dataclasses.replace(scene, _view=view, **sized)

    def recolor(self, function: Callable[[Array], Array]) -> Self:
        """Changes every pixel, padding included. A picture that was resized is rendered first.

        Args:
            function: Maps float32 pixels `[height, width, channels]` of any height and width to
                new ones, each pixel on its own.
        """
        scene = self._unresampled()
        fill = function(scene._view.fill[None, None])[0, 0]
        return dataclasses.replace(
            scene,
            _canvas=function(scene._canvas.astype(jnp.float32)),
            _view=dataclasses.replace(scene._view, fill=fill),
        )

    def mean_color(self) -> Float[Array, " channels"]:
        """The mean over the picture as it is now: without what was cropped, with the padding."""
        scene = self._unresampled()
        return mean_color(scene._canvas, scene._view, _floats(self.size))

    def _unresampled(self) -> Self:
        return self._rendered() if self._view.resampled else self

    def _sized(self, size: Pixels, bound: tuple[int, int] | None) -> dict[str, Any]:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(size)):
            if bound is None:
                raise ConfigError(
                    "The size differs between examples, so pass bound=(height, width): the most "
                    "that it can be, given that the picture is at most scene.bound."
                )
            return {"size": jnp.asarray(size).astype(jnp.int32), "bound": bound}
        static = np.asarray(size, np.int32)
        return {"size": static, "bound": tuple(static.tolist())}

    def _with_objects(self, **changes: Any) -> Self:
        return dataclasses.replace(self, _objects=dataclasses.replace(self._objects, **changes))

    def _reframed(self, origin: Array, extent: Array, **changes: Any) -> Self:
        """Moves everything that has coordinates into a new frame.

        The frame starts at `origin` and spans `extent`, both in fractions of the current picture.
        A negative extent mirrors.
        """
        corners = (self.boxes.reshape(-1, 2, 2) - origin[None, None]) / extent[None, None]
        boxes = jnp.concatenate([corners.min(1), corners.max(1)], -1)
        linear, shift = self._to_stored[:, :2], self._to_stored[:, 2]
        to_stored = jnp.column_stack(
            [linear * extent[None], shift + (linear * origin[None]).sum(1)]
        )
        return dataclasses.replace(self._with_objects(boxes=boxes), _to_stored=to_stored, **changes)

    def _rendered(self) -> Self:
        """The same scene on a fresh canvas of size `bound`, shrunk to that if it must be."""
        size = _floats(self.size)
        fitted = jnp.minimum(size, _floats(self.bound))
        view = self._view.resized(size, fitted, half_pixel_centers=True, antialias=False)
        canvas = render(self._canvas, view, self.bound)
        return dataclasses.replace(
            self, _canvas=canvas, _view=View.of(size, fitted, canvas.shape[-1])
        )


def scene_of(row: RawBatch) -> Scene:
    """The scene of one row of a raw batch."""
    height, width, channels = row.image.shape
    size = _floats(row.original_shape)
    view = View.of(size, _floats(row.true_shape), channels)
    to_stored = jnp.eye(2, 3, dtype=jnp.float32) * size[:, None]
    return Scene(row.original_shape, row.image, view, row.objects, to_stored, (height, width))


def finish(scene: Scene, shape: tuple[int, int]) -> tuple[Array, Objects, Array]:
    """The rendered picture, its objects, and the map from its pixels to the stored image's."""
    per_pixel = jnp.append(1 / _floats(scene.size), jnp.float32(1))
    image = render(scene._canvas, scene._view, shape)
    return image, scene._objects, scene._to_stored * per_pixel[None]


def _floats(values: Any) -> Array:
    return jnp.asarray(values).astype(jnp.float32)
