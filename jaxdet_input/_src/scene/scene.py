"""One example on its way through the ops."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.raw_batch import Objects
from jaxdet_input._src.scene import maps
from jaxdet_input._src.scene import objects as changes
from jaxdet_input._src.scene import warp as warping
from jaxdet_input._src.scene.image_labels import ImageLabels, after_renaming
from jaxdet_input._src.scene.needs import Needs, Unread
from jaxdet_input._src.scene.objects import VISIBLE_SHARE, Points, areas, clipped, joined, moved
from jaxdet_input._src.scene.picture import Picture
from jaxdet_input._src.scene.view import Method, Sampling, ratio, swapped

__all__ = ["Scene"]

Pixels = ArrayLike | Sequence[ArrayLike]
HAS_LABELS = "map_has_labels"


@struct.dataclass
class Scene:
    """One example on its way through the ops: its image and its objects.

    `Op.apply` receives a scene and returns one. A scene is immutable, and each method returns a new
    one in which boxes, rotated boxes, masks, points and the segmentation map have all moved with
    the image.

    | To change | Use |
    |---|---|
    | The image, with all its annotations | `flip`, `rotate90`, `crop`, `pad`, `resize`, `warp` |
    | Each pixel's value, on its own | `recolor`, with `mean_color` |
    | Pixels, by their place or their neighbours | `repaint` |
    | The objects alone | `keep`, `with_boxes`, `with_labels`, `fit_boxes_to_masks` |

    **Coordinates.** Sizes and offsets are `(y, x)`, in whole pixels of the image as it is now. The
    image starts at the size that it has in the dataset, even if the host decoded it at a lower
    resolution. Boxes are fractions of the image.

    **Static shapes.** Objects lie in a fixed number of *slots*, and `valid` tells which of them are
    in use. The image's size may differ between examples, and is then a traced array. For a new size
    that is traced, `pad`, `resize` and `warp` need a `bound`: the most that the size can be.

    **Cost.** Flips, crops, padding and resizes touch no pixel. They only note the change, and the
    image is resampled once, after the last op. A method that must *render* the image before that,
    which is to resample it into a new array, says so.

    A method raises its `ConfigError` when the op is traced, which is when the pipeline first runs.

    Examples:
        An op that cuts a border off the image, and mirrors half of the results:

        >>> class TrimAndMirror(ops.GeometricOp):
        ...     border: int = 8
        ...
        ...     def apply(self, key, scene):
        ...         trimmed = scene.crop((self.border, self.border), scene.size - 2 * self.border)
        ...         return trimmed.flip(axis=1, when=jax.random.bernoulli(key))
    """

    _picture: Picture
    _objects: Objects
    # The affine map from (y, x, 1) as fractions of the picture to (y, x) in stored pixels.
    _to_stored: Float[Array, "2 3"]
    # What the coordinates of the output are to be multiplied by.
    _box_scale: Float[Array, "2"] | None = None
    # Each keypoint's mirror image, where their names tell.
    _mirrored: tuple[int, ...] = struct.field(pytree_node=False, default=())
    # What the host gave for the `HostInput`s of the op that is running.
    _inputs: tuple[Any, ...] = ()
    _image_labels: ImageLabels = struct.field(default_factory=dict)
    # The other fields of the whole image that ops move or read, as those of a single object.
    _per_image: Objects = struct.field(default_factory=dict)
    _needs: Needs | None = None

    @property
    def size(self) -> Any:
        """The image's height and width in pixels, as int32 `[2]`.

        It is a NumPy array where all examples have the same size, as after `ResizeImage`, and
        otherwise a traced array.
        """
        return self._picture.size

    @property
    def bound(self) -> tuple[int, int]:
        """The static height and width of the array into which the image would be rendered.

        An image that is larger is rendered at a lower resolution, and keeps its `size`. Compute the
        `bound` argument of `pad`, `resize` and `warp` from this one.
        """
        return self._picture.bound

    @property
    def boxes(self) -> Float[Array, "slots 4"]:
        """The boxes, `[slots, 4]`, as `(ymin, xmin, ymax, xmax)` in fractions of the image."""
        return self._objects["boxes"]

    @property
    def labels(self) -> Int[Array, " slots"]:
        """The objects' classes, int32 `[slots]`, counted from 0."""
        return self._objects["labels"]

    @property
    def valid(self) -> Bool[Array, " slots"]:
        """A boolean for each slot, `[slots]`, that is true where the slot holds an object."""
        return self._objects["valid"]

    @property
    def visible_share(self) -> Float[Array, " slots"]:
        """The share of each box's area that all crops and warps so far have left, `[slots]`.

        In a pipeline with rotated boxes, it is the share of the rotated box.
        """
        return clipped(self._objects)[VISIBLE_SHARE]

    def keep(self, mask: ArrayLike) -> Self:
        """Drops the objects for which `mask` is false, with all their fields.

        Args:
            mask: Booleans `[slots]`, or one for all objects. It cannot bring back a dropped object.

        Returns:
            The scene without those objects. The others stay in their slots.

        Examples:
            >>> class KeepWholeObjects(ops.Op):
            ...     def apply(self, key, scene):
            ...         return scene.keep(scene.visible_share > 0.99)
        """
        return self._with_objects(valid=self.valid & mask)

    def with_boxes(self, boxes: Float[Array, "slots 4"]) -> Self:
        """Replaces the boxes, and drops any object whose new box has no area.

        A rotated box is stretched as its upright box is. Nothing else moves.

        Args:
            boxes: `[slots, 4]`, as `(ymin, xmin, ymax, xmax)` in fractions of the image.

        Returns:
            The scene with those boxes.
        """
        return self._with_objects(**changes.stretched(self._objects, boxes))._with_bounds(boxes)

    def fit_boxes_to_masks(self) -> Self:
        """Makes each box the bounds of its object's mask, if it has one.

        An object whose mask has left the image is dropped. An image that has moved is rendered
        first.

        Returns:
            The scene with those boxes, or the same scene if the pipeline has no masks.
        """
        if self._picture.masks is None:
            return self
        picture = self._picture.flat()
        tight = picture.mask_bounds()[: len(self.boxes)]
        boxes = jnp.where(self._objects["has_mask"][:, None], tight, self.boxes)
        return dataclasses.replace(self, _picture=picture)._with_bounds(boxes)

    def with_labels(self, labels: Int[Array, " slots"]) -> Self:
        """Replaces the objects' classes.

        With `image_labels`, a class that an object is given no longer counts as absent from the
        image. The segmentation map stays as it is.

        Args:
            labels: Integers `[slots]`, counted from 0.

        Returns:
            The scene with those classes.
        """
        of_image = after_renaming(self._image_labels, self._objects, jnp.asarray(labels))
        return dataclasses.replace(self, _image_labels=of_image)._with_objects(labels=labels)

    def flip(
        self, axis: int, *, when: ArrayLike = True, keypoint_permutation: Sequence[int] = ()
    ) -> Self:
        """Mirrors the image, and swaps left and right keypoints as `RandomHorizontalFlip` does.

        Args:
            axis: 0 mirrors from top to bottom, and 1 from left to right.
            when: A boolean, which may be traced. If it is false, nothing changes.
            keypoint_permutation: For each keypoint, the index of its mirror image. If it is empty,
                the pairs come from the dataset.

        Returns:
            The mirrored scene.

        Raises:
            ConfigError: If `axis` is not 0 or 1, if the keypoints' pairs are unknown, if the
                permutation does not hold each keypoint once, or if there are DensePose points
                without `DensePose(symmetry=...)`.
        """
        if axis not in (0, 1):
            raise ConfigError(f"axis must be 0 or 1, but is {axis!r}.")
        permutation = keypoint_permutation or self._mirrored
        if not permutation and (points := self._objects.get("keypoints")) is not None:
            raise ConfigError(
                "A mirror turns a left eye into a right one, and the keypoints' names do not tell "
                "which are pairs. Give the flip a keypoint_flip_permutation; if there are no "
                f"pairs, it is {list(range(points.shape[1]))}."
            )
        scene = self._flipped(axis, when)._permuted(permutation, when)
        return scene._with_objects(**changes.mirrored_bodies(scene._objects, when))

    def rotate90(self, *, when: ArrayLike = True, keypoint_permutation: Sequence[int] = ()) -> Self:
        """Turns the image by 90 degrees counter-clockwise, which copies its pixels.

        Args:
            when: A boolean, which may be traced. If it is false, nothing changes.
            keypoint_permutation: The keypoints' new order: keypoint `k` becomes the former
                `keypoint_permutation[k]`. If it is empty, they keep their order.

        Returns:
            The turned scene.

        Raises:
            ConfigError: If the permutation does not hold each keypoint once.
        """
        turn = jnp.asarray(when)
        linear, shift = self._to_stored[:, :2], self._to_stored[:, 2]
        scene = dataclasses.replace(
            self._moved(lambda points: swapped(points, turn)),
            _picture=self._picture.transposed(turn),
            _to_stored=jnp.column_stack([swapped(linear, turn), shift]),
        )
        return scene._flipped(0, when)._permuted(keypoint_permutation, when)

    def crop(
        self,
        start: Pixels,
        size: Pixels,
        *,
        min_overlap: ArrayLike = 0.0,
        clip_boxes: ArrayLike = True,
        when: ArrayLike = True,
        bound: tuple[int, int] | None = None,
    ) -> Self:
        """Cuts out a rectangle, and drops the objects outside it.

        A rectangle that reaches beyond the image is moved or cut to lie within it, and has at least
        one pixel.

        Args:
            start: The rectangle's top left pixel, as `(y, x)`.
            size: The rectangle's height and width.
            min_overlap: The share of its box, or of its rotated box, that an object needs in the
                rectangle to stay.
            clip_boxes: Whether to cut the boxes to the rectangle, and hide the keypoints outside
                it.
            when: A boolean, which may be traced. If it is false, nothing changes.
            bound: The largest height and width of the result as Python integers, if they are known.
                It makes later rendering cheaper.

        Returns:
            The cropped scene.
        """
        full = floats(self.size)
        first = jnp.where(when, jnp.clip(floats(start), 0, full - 1), 0)
        extent = jnp.where(when, jnp.clip(floats(size), 1, full - first), full)
        window = jnp.concatenate([first / full, ratio(first + extent, full)])
        shared = areas(self._objects, window)
        # The slack keeps rounding from dropping a box that lies wholly inside.
        stays = (shared > 0) & (shared * (1 + 1e-5) >= min_overlap * areas(self._objects))
        scene = self.keep(stays | jnp.logical_not(when))._reframed(
            self._picture.cropped(first, extent, bound), first / full, ratio(extent, full)
        )
        if self._picture.is_unread:
            picture = dataclasses.replace(scene._picture, unread=Unread())
            scene = dataclasses.replace(scene._narrowed(), _picture=picture)
        return scene._clipped(jnp.logical_and(clip_boxes, when))

    def pad(
        self,
        size: Pixels,
        *,
        start: Pixels = (0, 0),
        fill: ArrayLike | Sequence[float] = 0.0,
        bound: tuple[int, int] | None = None,
    ) -> Self:
        """Places the image on a larger one. An image that is padded already is rendered first.

        Args:
            size: The new height and width, which must hold the image.
            start: Where the image's top left pixel goes, as `(y, x)`.
            fill: The colour around the image, from 0 to 255: one value, red, green and blue, or a
                value for each channel.
            bound: The largest height and width that `size` can be, as Python integers. It is needed
                if `size` is a JAX array.

        Returns:
            The padded scene.

        Raises:
            ConfigError: If `bound` is needed and missing, or if `fill` does not fit the channels.

        Examples:
            Add a white frame of 10 pixels:

            >>> class AddFrame(ops.GeometricOp):
            ...     def apply(self, key, scene):
            ...         bound = scene.bound[0] + 20, scene.bound[1] + 20
            ...         return scene.pad(scene.size + 20, start=(10, 10), fill=255, bound=bound)
        """
        old, first = floats(self.size), floats(start)
        picture = self._picture.padded(size, bound, first, floats(fill))
        return self._reframed(picture, -first / old, ratio(floats(size), old))

    def resize(
        self,
        size: Pixels,
        *,
        bound: tuple[int, int] | None = None,
        half_pixel_centers: bool = True,
        antialias: bool = False,
        method: Method = "BILINEAR",
    ) -> Self:
        """Stretches the image to a new size.

        An image that is resized already is rendered first. So is a padded one, unless `method` is
        `"BILINEAR"`.

        Args:
            size: The new height and width.
            bound: The largest height and width that `size` can be, as Python integers. It is needed
                if `size` is a JAX array.
            half_pixel_centers: Whether to sample with half-pixel centres. False aligns the first
                pixels' centres instead, as TFOD does.
            antialias: Whether to average over all the pixels that a shrunk pixel covers.
            method: The interpolation: `"BILINEAR"`, `"NEAREST_NEIGHBOR"`, `"BICUBIC"` or `"AREA"`.

        Returns:
            The resized scene.

        Raises:
            ConfigError: If `bound` is needed and missing, or if `method` is unknown.
        """
        method = checked("method", method, Method)
        sampling = Sampling(method, "edges" if half_pixel_centers else "first", antialias)
        return self._resized(size, bound, sampling)

    def warp(
        self,
        matrix: ArrayLike | Sequence[Pixels],
        size: Pixels | None = None,
        *,
        bound: tuple[int, int] | None = None,
        fill: ArrayLike | Sequence[float] = 0.0,
        method: warping.WarpMethod = "BILINEAR",
        clip_boxes: ArrayLike = True,
    ) -> Self:
        """Renders the image through an affine map, and drops the objects that leave it.

        Each box is fitted around its moved corners, or those of its rotated box. Keypoints keep
        their order, so use `flip` to mirror.

        Args:
            matrix: The map, `[2, 3]`. It takes `(y, x, 1)` to the new `(y, x)`. Both are in pixels
                from the top left corner, so that the first pixel's centre is at `(0.5, 0.5)`.
            size: The new height and width. None keeps the old ones.
            bound: The largest height and width that `size` can be, as Python integers. It is needed
                if `size` is a JAX array.
            fill: The colour around the moved image, as for `pad`.
            method: The interpolation: `"BILINEAR"` or `"NEAREST_NEIGHBOR"`. Masks and the
                segmentation map always take the nearest pixel.
            clip_boxes: Whether to cut the boxes to the result, and hide the keypoints outside it.

        Returns:
            The warped scene.

        Raises:
            ConfigError: If `matrix` is not `[2, 3]`, if `bound` is needed and missing, if `fill`
                does not fit the channels, or if `method` is unknown.

        Examples:
            Shift each line of pixels to the right, by a random share of its distance from the top:

            >>> class RandomSlant(ops.GeometricOp):
            ...     def apply(self, key, scene):
            ...         slant = jax.random.uniform(key, maxval=0.2)
            ...         return scene.warp([[1, 0, 0], [slant, 1, 0]]).fit_boxes_to_masks()
        """
        affine, method = floats(matrix), checked("method", method, warping.WarpMethod)
        if affine.shape != (2, 3):
            raise ConfigError(f"matrix must have shape [2, 3], but has {list(affine.shape)}.")
        picture = warping.warped(self._picture, affine, size, bound, floats(fill), method)
        in_fractions = warping.rescaled(affine, floats(self.size), 1 / floats(picture.size))
        scene = self._moved(lambda points: warping.mapped_points(in_fractions, points))
        scene = scene._with_objects(**changes.tightened(scene._objects))
        shown = scene.boxes.clip(0, 1)
        # The margin keeps rounding from leaving a trace of a box that ends at the edge.
        stays = (shown[:, 2:] - shown[:, :2] > 1e-6).all(1) & (warping.determinant(affine) != 0)
        if "rotated_boxes" in scene._objects:
            stays &= areas(scene._objects, floats((0, 0, 1, 1))) > 0
        scene = dataclasses.replace(
            scene._clipped(clip_boxes),
            _picture=picture,
            _to_stored=warping.composed(self._to_stored, warping.inverted(in_fractions)),
        ).keep(stays)
        # Any other warp first renders the whole picture, or takes its resolution from the canvas.
        is_crop = size is not None and method == "BILINEAR" and not self._picture.view.resampled
        return scene._narrowed() if is_crop and self._picture.is_unread else scene

    def recolor(self, function: Callable[[Array], Array], *, all_channels: bool = False) -> Self:
        """Changes each pixel's value on its own, including the padding of earlier ops.

        An image that was resized is rendered first.

        Args:
            function: Maps float32 pixels `[height, width, 3]` from 0 to 255 to new ones of the same
                shape. It gets arrays of any height and width, which may hold more than the image,
                so it must treat each pixel on its own. A grey image comes as three equal channels.
            all_channels: Whether `function` gets the channels as they are instead, with the
                additional ones.

        Returns:
            The scene with the new pixels.
        """
        picture = self._picture.recolored(function, all_channels=all_channels)
        return dataclasses.replace(self, _picture=picture)

    def repaint(
        self, function: Callable[[Array, Array], Array], *, all_channels: bool = False
    ) -> Self:
        """Changes pixels by their place or their neighbours.

        An image that has moved is rendered first.

        Args:
            function: Takes `(canvas, extent)` and returns the changed canvas. `canvas` is float32
                `[height, width, 3]` of a static size, with the image in its top left. `extent` is
                the height and width of that part, as floats. It equals `size`, unless the image was
                shrunk to fit the canvas.
            all_channels: Whether `canvas` has the channels as they are instead, with the additional
                ones.

        Returns:
            The scene with the new pixels.

        Examples:
            Darken the image more and more towards its bottom:

            >>> import jax.numpy as jnp
            >>> class FadeDownwards(ops.ColorOp):
            ...     def apply(self, key, scene):
            ...         def fade(canvas, extent):
            ...             depth = jnp.arange(len(canvas), dtype=jnp.float32) / extent[0]
            ...             return canvas * (1 - depth.clip(0, 1) / 2)[:, None, None]
            ...
            ...         return scene.repaint(fade)
        """
        picture = self._picture.flat()

        def paint(canvas: Array) -> Array:
            return function(canvas, picture.extent)

        painted = picture.painted(paint if all_channels else picture.on_colors(paint))
        return dataclasses.replace(self, _picture=painted)

    def mean_color(self, *, all_channels: bool = False) -> Float[Array, " channels"]:
        """Averages the image as it is now, without what was cropped and with any padding.

        Args:
            all_channels: Whether to average the channels as they are, with the additional ones.

        Returns:
            Float32 `[3]` with red, green and blue, which are equal for a grey image. With
            `all_channels`, there is a value for each channel.
        """
        mean = self._picture.mean()
        return mean if all_channels else jnp.broadcast_to(mean[: self._picture.colors], 3)

    def _mean_fill(self) -> Float[Array, "1 channels"]:
        """Returns the mean as a `fill` that cannot be taken for RGB."""
        return self._picture.mean()[None]

    def _narrowed(self) -> Self:
        needs = self._needs and self._needs.within(self._to_stored, self.size)
        return dataclasses.replace(self, _needs=needs)

    def _settled(self) -> Self:
        """Keeps later crops from narrowing the window, where the host could not foresee them."""
        return dataclasses.replace(self, _picture=self._picture.as_read())

    def _resized(self, size: Pixels, bound: tuple[int, int] | None, sampling: Sampling) -> Self:
        return dataclasses.replace(self, _picture=self._picture.resized(size, bound, sampling))

    def _flipped(self, axis: int, when: ArrayLike) -> Self:
        axes = (jnp.arange(2) == axis) & when
        origin = floats(axes)
        return self._reframed(self._picture.flipped(axes), origin, 1 - 2 * origin)

    def _doubled(self, axis: int, when: Array) -> Self:
        """Puts a copy of the picture and its objects below (axis 0) or beside (axis 1) it."""
        along = floats((jnp.arange(2) == axis) & when)
        scene = self._reframed(self._picture.doubled(axis, when), jnp.zeros_like(along), 1 + along)
        copies = moved(scene.keep(when)._objects, lambda points: points + along[None, None] / 2)
        return dataclasses.replace(scene, _objects=joined(scene._objects, copies))

    def _permuted(self, permutation: Sequence[int], when: ArrayLike) -> Self:
        if "keypoints" not in self._objects or not permutation:
            return self
        return self._with_objects(**changes.permuted(self._objects, permutation, when))

    def _with_objects(self, **fields: Any) -> Self:
        return dataclasses.replace(self, _objects=self._objects | fields)

    def _with_bounds(self, boxes: Float[Array, "slots 4"]) -> Self:
        """Replaces the boxes by the bounds of what shows of their objects."""
        return self._with_objects(boxes=boxes).keep((boxes[:, 2:] > boxes[:, :2]).all(1))

    def _with_map_labels(self, change: Callable[[Array], Array]) -> Self:
        """Changes the classes in the map, unless that numbers them otherwise than the objects."""
        if (planes := self._picture.planes.get("segmentation")) is None:
            return self
        changed = jnp.where(self._per_image[HAS_LABELS][0], maps.relabelled(planes, change), planes)
        return dataclasses.replace(self, _picture=self._picture.with_planes(segmentation=changed))

    def _with_points(self, change: Callable[[Objects], Objects]) -> Self:
        """Changes the objects, and in the same way the points of the whole image."""
        objects, per_image = change(self._objects), change(self._per_image)
        return dataclasses.replace(self, _objects=objects, _per_image=per_image)

    def _moved(self, move: Callable[[Points], Points]) -> Self:
        return self._with_points(lambda fields: moved(fields, move))

    def _clipped(self, when: ArrayLike) -> Self:
        per_image = self._per_image and changes.hidden_outside(self._per_image, when)
        return dataclasses.replace(
            self, _objects=clipped(self._objects, when), _per_image=per_image
        )

    def _reframed(self, picture: Picture, origin: Array, extent: Array) -> Self:
        """Moves everything that has coordinates into the frame of a new picture.

        The frame starts at `origin` and spans `extent`, both in fractions of the current picture.
        A negative extent mirrors.
        """
        scene = self._moved(lambda points: (points - origin[None, None]) / extent[None, None])
        linear, shift = self._to_stored[:, :2], self._to_stored[:, 2]
        to_stored = jnp.column_stack(
            [linear * extent[None], shift + (linear * origin[None]).sum(1)]
        )
        return dataclasses.replace(scene, _picture=picture, _to_stored=to_stored)
