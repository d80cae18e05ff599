"""Ops that combine several examples into one.

The other examples are *partners*: records drawn uniformly by the example's position alone, and read
by its own host. So they are the same on any pod, and no device needs another's rows.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxdet_input._src.core.arguments import Count, Fraction, NonNegative, check_order
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.base import GeometricOp, Op, absent_after, copies_of, cuts_pixels
from jaxdet_input._src.ops.combinators import check_no_resizer
from jaxdet_input._src.ops.draws import between, uniform
from jaxdet_input._src.ops.host_inputs import HostInput, Partner
from jaxdet_input._src.ops.pad import check_color
from jaxdet_input._src.ops.resize import detr_size
from jaxdet_input._src.ops.run import (
    checked_inputs,
    host_inputs_of,
    inner_key_data,
    inputs_used,
    run_ops,
    with_density,
)
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.image_labels import joined_labels, of_objects_alone
from jaxdet_input._src.scene.masks import occlusion, side_by_side, union
from jaxdet_input._src.scene.needs import Needs
from jaxdet_input._src.scene.objects import joined, visible_where
from jaxdet_input._src.scene.picture import Picture
from jaxdet_input._src.scene.render import within
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.start import scene_of, with_needs
from jaxdet_input._src.scene.view import ratio

__all__ = ["CopyPaste", "GridMosaic", "MixUp", "Mosaic"]

_CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]


class _Mixing(GeometricOp):
    _num_partners: ClassVar[int] = 1

    _: dataclasses.KW_ONLY
    partner_ops: tuple[Op, ...] = ()

    @property
    def _partners_have_objects(self) -> bool:
        return True

    @property
    def _host_inputs(self) -> tuple[HostInput, ...]:
        inputs: list[HostInput] = []
        for number in range(self._num_partners):
            inputs.append(Partner(str(number), self._partners_have_objects))
            inputs += host_inputs_of(self.partner_ops, f"{number}/")
        return tuple(inputs)

    def _inputs_used(self, key: PRNGKeyArray) -> list[Any]:
        used: list[Any] = []
        for number in range(self._num_partners):
            used += [True, *inputs_used(self.partner_ops, inner_key_data(key, str(number)))]
        return used

    def _absent_labels(self, before: frozenset[int]) -> frozenset[int]:
        return before & absent_after(self.partner_ops)

    @property
    def _added_labels(self) -> frozenset[int]:
        return frozenset(label for op in self.partner_ops for label in op._added_labels)

    @property
    def _most_copies(self) -> int:
        return copies_of(self.partner_ops)

    @property
    def _cuts_pixels(self) -> bool | None:
        return cuts_pixels(self.partner_ops) or (False if isinstance(self, _OfFour) else None)

    def validate(self) -> None:
        check_no_resizer(self.partner_ops)

    def _partners(self, key: PRNGKeyArray, scene: Scene) -> list[Scene]:
        inputs, partners = checked_inputs(self, scene), []
        for number in range(self._num_partners):
            partner = dataclasses.replace(scene_of(inputs[0], scene._mirrored), _inputs=inputs[1:])
            if scene._needs:
                partner = with_needs(partner, inputs[0], len(scene._needs.table))
            partner = run_ops(self.partner_ops, inner_key_data(key, str(number)), partner)
            if partner._picture.colors != scene._picture.colors:
                raise ConfigError(f"RGBtoGray must come after {type(self).__name__}.")
            inputs = partner._inputs
            partners.append(partner)
        return partners


class _OfFour(_Mixing):
    _num_partners: ClassVar[int] = 3

    @property
    def _partners_have_objects(self) -> bool:
        return False


class Mosaic(_OfFour):
    """Puts the image and three partners around a random point, as YOLOX does.

    The *partners* are further records of the source, drawn at random. Each of the four images is
    scaled to fit a square of `size`, and has one corner at the point. The result is a square of
    twice `size`, and what reaches beyond it is cut off. The example's own image is the top left
    one, and the one that `Batch.to_original` maps to.

    The result has the objects of four images, so leave room for them in `max_boxes`.

    Args:
        size: The longer side of each of the four images, in pixels.
        min_center: The smallest coordinate of the point on each axis, as a multiple of `size`.
        max_center: The largest coordinate of the point, as a multiple of `size`. It is at most 2.
        pad_color: The colour of the area that the images leave free, as red, green and blue from 0
            to 255.
        partner_ops: The ops that each partner goes through first. The ops before this one see only
            the example's own image.

    Examples:
        Make a mosaic of 1280 x 1280 pixels, and take a scaled and shifted view of 640 x 640 from
        it:

        >>> view = ops.RandomAffine(
        ...     max_rotation=0, min_scale=0.5, max_scale=1.5, max_translation=0.1, output_size=640
        ... )
        >>> augment = [ops.Mosaic(size=640), view, ops.DropCutBoxes()]
    """

    size: Count = 640
    min_center: NonNegative = 0.5
    max_center: NonNegative = 1.5
    pad_color: tuple[float, ...] = (114.0, 114.0, 114.0)

    def validate(self) -> None:
        super().validate()
        check_order(self, "min_center", "max_center")
        check_color(self, "pad_color")
        if self.max_center > 2:
            raise ConfigError(f"max_center must be at most 2, but is {self.max_center}.")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        side, fill = self.size, self.pad_color or 0.0
        tiles = list(map(self._tile, [scene, *self._partners(key, scene)], _CORNERS))
        whole = np.array([2 * side, 2 * side], np.int32)
        centred = _two_by_two(tiles, whole)
        shift = jnp.floor(side * uniform(key, 2, low=self.min_center, high=self.max_center)) - side
        shown = centred.crop(jnp.maximum(-shift, 0), 2 * side - jnp.abs(shift))
        return shown.pad(whole, start=jnp.maximum(shift, 0), fill=fill)

    def _tile(self, scene: Scene, corner: tuple[int, int]) -> Scene:
        """Renders the scene on a square, against the corner that is the mosaic's centre."""
        square, size = (self.size, self.size), floats(scene.size)
        fitted = jnp.maximum(jnp.floor(self.size * ratio(size, size.max()) + 1e-3), 1)
        start = (self.size - fitted) * (1 - floats(corner))
        scene = scene.resize(fitted, bound=square)
        scene = scene.pad(square, start=start, fill=self.pad_color or 0)
        return dataclasses.replace(scene, _picture=scene._picture.flat())


class GridMosaic(_OfFour):
    """Puts the image and three partners on a grid of two by two, uncut, as DEIM does.

    The *partners* are further records of the source, drawn at random. Each of the four images lies
    in the top left of a cell that is as high and as wide as the largest of them. The example's own
    image is the top left one, and the one that `Batch.to_original` maps to.

    Args:
        size: The shorter side of each of the four images, in pixels. Whatever its shape, a cell is
            rendered at the resolution of a square of 1.5 times `size`.
        pad_color: The colour of the area that the images leave free, as red, green and blue from 0
            to 255.
        antialias: Whether to average over all the pixels that a shrunk pixel covers.
        partner_ops: The ops that each partner goes through first. The ops before this one see only
            the example's own image.

    Examples:
        Flip each of the four images independently:

        >>> flip = ops.RandomHorizontalFlip()
        >>> augment = [flip, ops.GridMosaic(size=320, partner_ops=[flip])]
    """

    size: Count = 320
    pad_color: tuple[float, ...] = (0.0, 0.0, 0.0)
    antialias: bool = False

    def validate(self) -> None:
        super().validate()
        check_color(self, "pad_color")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        scenes, side = [scene, *self._partners(key, scene)], 3 * self.size // 2
        sizes = [detr_size(each.size, self.size, None) for each in scenes]
        cell, square = jnp.stack(sizes).max(0), (side, side)

        def tile(scene: Scene, size: Array) -> Scene:
            on_square = jnp.round(side * ratio(floats(size), floats(cell))).clip(1)
            scene = scene.resize(on_square, bound=square, antialias=self.antialias)
            scene = scene.pad(square, fill=self.pad_color or 0)
            return dataclasses.replace(scene, _picture=scene._picture.flat())

        return _two_by_two(list(map(tile, scenes, sizes)), 2 * cell)


class MixUp(_Mixing):
    """Blends the image with a partner, and keeps the objects of both.

    The *partner* is a further record of the source, drawn at random. It is not scaled. Where it is
    larger than the image it is cropped at a random place, and where it is smaller it is padded with
    black at the bottom and the right.

    Classes cannot be blended, so `Batch.segmentation` has those of the image with the larger share,
    or the example's own if the shares are equal.

    Args:
        min_weight: The partner's smallest share of each pixel.
        max_weight: The partner's largest share of each pixel.
        weigh_objects: Whether each object's entry in `Batch.weights` is multiplied by its image's
            share, as in DEIM.
        needs_objects: Whether to blend only images that have objects, as YOLOX does. A partner
            without objects is then drawn again, and an image without objects stays as it is.
        partner_ops: The ops that the partner goes through first, for example to bring it to the
            image's scale. The ops before this one see only the example's own image.

    Examples:
        Bring both images to one size, and give the partner a share of 40% to 60%:

        >>> same_size = ops.ResizeImage(640, 640)
        >>> augment = [same_size, ops.MixUp(0.4, 0.6, partner_ops=[same_size])]
    """

    min_weight: Fraction = 0.5
    max_weight: Fraction = 0.5
    weigh_objects: bool = False
    needs_objects: bool = True

    @property
    def _partners_have_objects(self) -> bool:
        return self.needs_objects

    def validate(self) -> None:
        super().validate()
        check_order(self, "min_weight", "max_weight")

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        draws, (partner,) = uniform(key, 3), self._partners(key, scene)
        is_mixed = scene._inputs[0].example_mask  # False for a bad record that was skipped.
        if self.needs_objects:
            is_mixed = scene.valid.any() & partner.valid.any()
        scene, partner = _render_aligned(scene, partner, draws[:2])
        weight = jnp.where(is_mixed, between(draws[2], self.min_weight, self.max_weight), 0)
        own, other = scene._picture, partner._picture
        canvas = cpu.materialize(between(weight, floats(own.canvas), other.canvas))
        picture = dataclasses.replace(own, canvas=canvas)
        if own.masks is not None:
            picture = picture.with_planes(masks=jnp.concatenate([own.masks, other.shown_masks()]))
        if (classes := other.planes.get("segmentation")) is not None:
            picture = _with_classes_of(other, picture, (weight > 0.5) & classes.any(0))
        if self.weigh_objects:
            scene = scene._with_objects(weights=scene._objects["weights"] * (1 - weight))
            partner = partner._with_objects(weights=partner._objects["weights"] * weight)
        return _joined([scene, partner.keep(is_mixed)], picture, is_mixed)


class CopyPaste(_Mixing):
    """Pastes some of a partner's objects onto the image, through their masks (Ghiasi et al., 2021).

    The *partner* is a further record of the source, drawn at random from those that have objects.
    It is cropped or padded to the image's size as in `MixUp`. If it has `n` objects that are no
    crowds, from 0 to `n` of them are pasted. The pipeline needs `masks`.

    An object that the pasted ones cover loses those pixels and keypoints, and gets the box of what
    is left. It is dropped if it is both occluded and small, as `max_shift` and `min_area` define.
    In `Batch.segmentation`, the pasted pixels bring their classes along.

    Args:
        max_shift: An object counts as occluded if a side of its box moves by more than this many
            pixels.
        min_area: An occluded object stays only if more than this many of its pixels are left.
        partner_ops: The ops that the partner goes through first. They are usually the same as those
            before this op, which see only the example's own image.

    Raises:
        ConfigError: When the pipeline runs, if it has no masks.

    Examples:
        Give both images large-scale jitter, and then paste:

        >>> jitter = [ops.RandomHorizontalFlip(), ops.RandomScaleCropAndPadToSquare(1024)]
        >>> augment = [*jitter, ops.CopyPaste(partner_ops=jitter)]
    """

    max_shift: NonNegative = 10.0
    min_area: NonNegative = 300.0

    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        if scene._picture.masks is None:
            raise ConfigError("CopyPaste pastes through masks: give the pipeline masks=True.")
        (partner,) = self._partners(key, scene)
        draws = uniform(key, 3 + len(partner.valid))
        scene, partner = _render_aligned(scene, partner, draws[:2])
        has_pixels = partner._picture.mask_bounds()[: len(partner.valid)].any(1)
        partner = partner.keep(has_pixels & ~partner._objects["is_crowd"])
        ranks = jnp.where(partner.valid, draws[3:], 2).argsort().argsort()
        num_pasted = jnp.floor(draws[2] * (floats(partner.valid.sum()) + 1))
        partner = partner.keep(floats(ranks) < num_pasted)

        planes = partner._picture.shown_masks()
        pasted = cpu.materialize(union(planes, partner.valid))
        scene = self._covered(scene, pasted)
        own = scene._picture
        canvas = jnp.where(pasted[..., None], partner._picture.canvas, floats(own.canvas))
        canvas = cpu.materialize(canvas)
        masks = jnp.concatenate([own.shown_masks(), planes])
        partner = dataclasses.replace(
            partner, _image_labels=of_objects_alone(partner._image_labels)
        )
        picture = dataclasses.replace(own, canvas=canvas).with_planes(masks=masks)
        if "segmentation" in own.planes:
            picture = _with_classes_of(partner._picture, picture, pasted)
        return _joined([scene, partner], picture, partner.valid.any())

    def _covered(self, scene: Scene, pasted: Bool[Array, "height width"]) -> Scene:
        before, slots, size = scene._picture, len(scene.valid), floats(scene.size)
        extent, planes = before.extent, before.masks
        assert planes is not None
        shown = within(jnp.zeros_like(extent), extent, pasted.shape)[..., 0]
        is_covered, old, new, area = occlusion(planes, shown, pasted)
        boxes, pixel = new / jnp.tile(extent, 2)[None], ratio(size, extent)
        shifts = jnp.abs(new - old) * jnp.tile(pixel, 2)[None]
        stays = (shifts.max(1) <= self.max_shift + 1e-3) | (area * pixel.prod() > self.min_area)
        after = before.with_planes(masks=jnp.where(pasted[None], 0, planes))

        def is_free(points: Array) -> Array:
            pixels = (points * extent[None, None]).astype(jnp.int32)
            return ~pasted.at[pixels[..., 0], pixels[..., 1]].get(mode="clip")

        scene = scene._with_points(lambda fields: visible_where(fields, is_free))
        scene = dataclasses.replace(scene, _picture=after).keep(stays[:slots])
        return scene._with_bounds(jnp.where(is_covered[:slots, None], boxes[:slots], scene.boxes))


def _with_classes_of(other: Picture, picture: Picture, region: Array) -> Picture:
    """Gives a region of a picture the classes that another, on the same canvas, has there."""
    own, theirs = picture.planes["segmentation"], other.planes["segmentation"]
    return picture.with_planes(segmentation=jnp.where(region[None], theirs, own))


def _two_by_two(tiles: Sequence[Scene], size: Any) -> Scene:
    """Joins four rendered scenes, each of which fills its canvas, into a picture of `size`."""
    pictures = [tile._picture for tile in tiles]
    canvases = cpu.materialize([picture.canvas for picture in pictures])
    canvas = jnp.vstack([jnp.hstack(canvases[:2]), jnp.hstack(canvases[2:])])
    planes = {}
    if pictures[0].masks is not None:
        planes["masks"] = side_by_side([picture.shown_masks() for picture in pictures], _CORNERS)
    if "segmentation" in pictures[0].planes:
        maps = [picture.planes["segmentation"] for picture in pictures]
        planes["segmentation"] = jnp.block([maps[:2], maps[2:]])
    whole = pictures[0]._on(canvas, planes, size, floats(canvas.shape[:2]))
    placed = [
        tile._reframed(whole, -floats(corner), floats((2, 2)))
        for tile, corner in zip(tiles, _CORNERS, strict=True)
    ]
    return _joined(placed, whole)


def _render_aligned(scene: Scene, partner: Scene, draws: Array) -> tuple[Scene, Scene]:
    """Renders both scenes, with the partner cropped or padded to the scene's size and canvas."""
    own, size = scene._picture.flat(), floats(scene.size)
    start = jnp.floor(draws * jnp.maximum(floats(partner.size) - size, 0))
    sizes = partner.size, scene.size
    are_static = all(isinstance(each, np.ndarray) for each in sizes)
    is_covering = are_static and np.greater_equal(*sizes).all()
    partner = partner._settled().crop(start, size)
    if not is_covering:  # Padding a padded picture would render it once more.
        partner = partner.pad(size, bound=own.bound)
    rendered = partner._picture.thinned(own.extent, own.bound).flat()
    other = dataclasses.replace(own, canvas=rendered.canvas, planes=rendered.planes)
    return dataclasses.replace(scene, _picture=own), dataclasses.replace(partner, _picture=other)


def _joined(scenes: Sequence[Scene], picture: Picture, is_mixed: ArrayLike = True) -> Scene:
    """Puts the objects of all scenes on one picture, whose mask planes are in the same order.

    Args:
        is_mixed: If false, the picture shows the first scene alone.
    """
    objects = joined(*(scene._objects for scene in scenes))
    labels = joined_labels([(scene._image_labels, scene._objects) for scene in scenes], is_mixed)
    first = scenes[0]
    if needs := [each for scene in scenes if (each := with_density(scene)._needs)]:
        first = dataclasses.replace(first, _needs=functools.reduce(Needs.joined, needs))
    return dataclasses.replace(first, _picture=picture, _objects=objects, _image_labels=labels)
