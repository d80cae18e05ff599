"""The pixels, masks and classes of one example, which move lazily: as a canvas and a view of it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.masks import Planes, bounds, render_whole
from jaxdet_input._src.scene.needs import Unread
from jaxdet_input._src.scene.render import Canvas, mean_color, render, within
from jaxdet_input._src.scene.view import Pair, Sampling, View, swapped

Shape = tuple[int, int]
_LUMA = (0.2989, 0.587, 0.114)


@struct.dataclass
class Picture:
    """A canvas and its view. Sizes are in the picture's pixels; the canvas may have fewer.

    Attributes:
        planes: What lies over the canvas and is never blended: `masks` and `segmentation`, if the
            pipeline has them.
        size: A NumPy array if it is the same for all examples.
        bound: The shape of a fresh canvas, should one be needed.
        colors: 3, or 1 for grey. Any further channels are additional ones.
        unread: Set only where the host works out a crop's window.
    """

    canvas: Canvas
    planes: dict[str, Planes]
    view: View
    size: Any
    bound: Shape = struct.field(pytree_node=False)
    colors: int = struct.field(pytree_node=False, default=3)
    unread: Unread | None = struct.field(pytree_node=False, default=None)

    @property
    def is_unread(self) -> bool:
        """Tells whether the host works out a window, and no op has needed the whole picture."""
        return self.unread is not None and self.unread.holds

    def as_read(self) -> Self:
        """Returns the picture, of which later crops no longer narrow the window."""
        return self if self.unread is None else dataclasses.replace(self, unread=None)

    @property
    def extent(self) -> Pair:
        """Returns the part of the canvas that a `flat` picture covers."""
        return self.view.high + 1

    @property
    def masks(self) -> Planes | None:
        return self.planes.get("masks")

    def each_plane(self, function: Callable[[Planes], Planes]) -> dict[str, Planes]:
        """Returns `planes` after a function that moves their pixels."""
        return {name: function(planes) for name, planes in self.planes.items()}

    def with_planes(self, **changes: Planes) -> Self:
        return dataclasses.replace(self, planes=self.planes | changes)

    def flat(self) -> Self:
        """Renders the picture into the top left of a canvas of size `bound`, shrunk to fit."""
        if not self.view.moved:
            return self.as_read()
        size = floats(self.size)
        fitted = jnp.minimum(size, floats(self.bound))
        view = self.view.thinned(size, fitted)
        planes = self.each_plane(lambda each: render_whole(each, view, fitted, self.bound))
        return self._on(render(self.canvas, view, self.bound), planes, self.size, fitted)

    def flipped(self, axes: Array) -> Self:
        """Mirrors the picture along the axes that are true."""
        return dataclasses.replace(self, view=self.view.flipped(floats(self.size), axes))

    def cropped(self, start: Pair, size: Pair, bound: Shape | None) -> Self:
        """Cuts out a window that lies inside the picture, and is at most `bound`."""
        height, width = map(min, self.bound, bound or self.bound)
        view = self.view.shifted(start)
        return dataclasses.replace(
            self, view=view, size=size.astype(jnp.int32), bound=(height, width)
        )

    def padded(self, size: Any, bound: Shape | None, start: Pair, fill: Array) -> Self:
        """Places the picture on one of `size`. A view holds one fill, so a second renders."""
        picture = self.flat() if self.view.padded else self
        colour = per_channel(fill, self.canvas.shape[-1], self.colors)
        view = picture.view.surrounded(floats(self.size), colour).shifted(-start)
        return dataclasses.replace(picture, view=view, **_sized(size, bound))

    def resized(self, size: Any, bound: Shape | None, sampling: Sampling) -> Self:
        """Stretches the picture. A view holds one resize, and blends its fill only bilinearly."""
        sized = _sized(size, bound)
        both_static = isinstance(self.size, np.ndarray) and isinstance(sized["size"], np.ndarray)
        if both_static and np.array_equal(self.size, sized["size"]):
            return self
        is_full = self.view.resampled or (self.view.padded and sampling.method != "BILINEAR")
        picture = self.flat() if is_full else self
        view = picture.view.resized(floats(self.size), floats(size), sampling)
        return dataclasses.replace(picture, view=view, **sized)

    def thinned(self, size: Pair, bound: Shape) -> Self:
        """Reads the picture at no more points than it has, which never needs a rendering."""
        view = self.view.thinned(floats(self.size), size)
        return dataclasses.replace(self, view=view, size=size.astype(jnp.int32), bound=bound)

    def transposed(self, when: Array) -> Self:
        """Swaps rows and columns. The canvas becomes square, to hold either."""

        def transpose(array: Array, axis: int) -> Array:
            side = max(array.shape[axis : axis + 2])
            room = [(0, (side - n) * (0 <= i - axis < 2)) for i, n in enumerate(array.shape)]
            square = jnp.pad(array, room)
            return jnp.where(when, square.swapaxes(axis, axis + 1), square)

        is_square = isinstance(self.size, np.ndarray) and self.size[0] == self.size[1]
        return dataclasses.replace(
            self,
            canvas=transpose(self.canvas, 0),
            planes=self.each_plane(lambda each: transpose(each, 1)),
            view=self.view.transposed(when),
            size=self.size if is_square else swapped(jnp.asarray(self.size), when),
            bound=(max(self.bound), max(self.bound)),
        )

    def doubled(self, axis: int, when: Array) -> Self:
        """Appends a copy of the picture, whose masks come in planes of their own."""
        picture = self.flat()
        length = picture.extent[axis].astype(jnp.int32)
        pixels = jnp.arange(2 * picture.canvas.shape[axis], dtype=jnp.int32)
        in_copy = pixels >= length
        sources = jnp.where(in_copy, pixels - length, pixels)
        planes = picture.each_plane(lambda each: jnp.take(each, sources, axis + 1, mode="clip"))
        if (masks := planes.get("masks")) is not None:
            in_copy = jnp.expand_dims(in_copy, (0, 2 - axis))
            halves = jnp.where(in_copy, 0, masks), jnp.where(in_copy, masks, 0)
            planes["masks"] = jnp.concatenate(halves)
        factor = 1 + ((jnp.arange(2) == axis) & when).astype(jnp.int32)
        canvas = jnp.take(picture.canvas, sources, axis, mode="clip")
        return picture._on(canvas, planes, self.size * factor, picture.extent * floats(factor))

    def recolored(self, function: Callable[[Array], Array], *, all_channels: bool) -> Self:
        """Applies a function of single pixels to the canvas and the fill."""
        picture = self._unresampled()
        change = function if all_channels else self.on_colors(function)
        view = dataclasses.replace(picture.view, fill=change(picture.view.fill[None, None])[0, 0])
        return dataclasses.replace(picture.painted(change), view=view)

    def painted(self, function: Callable[[Array], Array]) -> Self:
        """Applies a function to the whole canvas, as float32."""
        canvas = cpu.materialize(self.canvas)
        if canvas.dtype == jnp.uint8:
            # Channel by channel, or a TPU stores the floats for a function that splits them.
            channels = jnp.split(canvas, canvas.shape[-1], -1)
            canvas = jnp.concatenate(list(map(floats, channels)), -1)
        return dataclasses.replace(self, canvas=cpu.materialize(function(floats(canvas))))

    def grayed(self) -> Self:
        """Replaces the three colours by one channel."""
        picture = self.recolored(lambda pixels: to_gray(pixels, self.colors), all_channels=True)
        return dataclasses.replace(picture, colors=1)

    def on_colors(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """Adapts a function of RGB pixels to this picture's channels. Grey passes for RGB."""

        def change(pixels: Array) -> Array:
            rgb = jnp.broadcast_to(pixels[..., : self.colors], (*pixels.shape[:-1], 3))
            changed = function(rgb) if self.colors == 3 else function(rgb)[..., :1]
            if pixels.shape[-1] == self.colors:
                return changed
            return jnp.concatenate([changed, pixels[..., self.colors :]], -1)

        return change

    def mean(self) -> Float[Array, " channels"]:
        """Averages the picture, without what was cropped and with the padding."""
        if self.unread:
            self.unread.holds = False
        picture = self._unresampled()
        return mean_color(picture.canvas, picture.view, floats(self.size))

    def mask_bounds(self) -> Float[Array, "slots 4"]:
        """Returns the box around each mask of a `flat` picture in fractions, or zeros if empty."""
        return bounds(self.shown_masks()) / jnp.tile(self.extent, 2)[None]

    def shown_masks(self) -> Planes:
        """Returns the masks of a `flat` picture, with zeros on the rest of the canvas."""
        assert self.masks is not None
        inside = within(jnp.zeros_like(self.extent), self.extent, self.masks.shape[1:])
        return jnp.where(inside[None, :, :, 0], self.masks, 0)

    def _unresampled(self) -> Self:
        return self.flat() if self.view.resampled else self

    def _on(self, canvas: Canvas, planes: dict[str, Planes], size: Any, extent: Pair) -> Self:
        height, width, channels = canvas.shape
        view = View.of(floats(size), extent, channels)
        canvas = cpu.materialize(canvas)
        return dataclasses.replace(
            self.as_read(),
            canvas=canvas,
            planes=planes,
            view=view,
            size=size,
            bound=(height, width),
        )


def to_gray(pixels: Array, colors: int = 3) -> Array:
    """Replaces the three colours by their brightness, and keeps any further channels."""
    if colors == 1:
        return pixels
    gray = sum(pixels[..., channel, None] * weight for channel, weight in enumerate(_LUMA))
    return jnp.concatenate([jnp.asarray(gray), pixels[..., 3:]], -1)


def per_channel(color: Any, channels: int, colors: int) -> Float[Array, " channels"]:
    """Makes a colour for all channels from one value, from one for each, or from RGB and zeros.

    Three values are RGB even for grey with two more channels, unless they come as a row `[1, 3]`.
    """
    color = jnp.atleast_1d(floats(color))
    if color.shape == (1, channels):
        return color[0]
    if len(color) in (1, channels) and (len(color) != 3 or colors == 3):
        return jnp.broadcast_to(color, channels)
    if len(color) != 3:
        raise ConfigError(f"A colour has {len(color)} values, but there are {channels} channels.")
    return jnp.pad(color if colors == 3 else to_gray(color), (0, channels - colors))


def _sized(size: Any, bound: Shape | None) -> dict[str, Any]:
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(size)):
        if bound is None:
            raise ConfigError(
                "The size differs between examples, so pass bound=(height, width): the most "
                "that it can be, given that the picture is at most scene.bound."
            )
        return {"size": jnp.asarray(size).astype(jnp.int32), "bound": bound}
    static = np.asarray(size, np.int32)
    return {"size": static, "bound": tuple(static.tolist())}
