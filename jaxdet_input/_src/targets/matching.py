"""Matches anchors with objects by their intersection over union (IoU)."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src.core.arguments import Arguments, Fraction, NonNegative, check_order
from jaxdet_input._src.core.batch import Batch, from_fractions, with_shape
from jaxdet_input._src.core.boxes import area, floats, overlap
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.targets.anchors import AnchorGenerator, Boxes
from jaxdet_input._src.targets.coder import BoxCoder
from jaxdet_input._src.targets.rows import (
    Fields,
    Row,
    Slots,
    on_own_mesh,
    over_blocks,
    over_rows,
    rows_of,
    slot_numbers,
)

BACKGROUND, IGNORED = -1, -2
_CROWD_SHARE = 0.5  # Of an anchor, as COCO's evaluation excuses a detection at IoU 0.5.
_COVERED = -2  # In place of an IoU, for an anchor within a crowd.
_ROUNDING = 1e-3  # In pixels.


@struct.dataclass
class AnchorTargets(Fields):
    """The targets of each of `A` anchors, as `targets.MatchAnchors` returns them.

    It is a pytree. Its fields can also be read by name, as in `batch.targets["labels"]`.

    Attributes:
        labels: `[B, A]`. The label of the anchor's object, -1 for background, or -2 for an anchor
            to ignore.
        offsets: `[B, A, 4]`. The object's box as `(ty, tx, th, tw)`, coded relative to the anchor
            by the `targets.BoxCoder`. Zeros for an anchor without an object.
        matches: `[B, A]`. The object's slot, which is its index along the second axis of
            `Batch.boxes`, or -1. Use it to look up the object's mask, keypoints, `classes` or
            extras.
        weights: `[B, A]`. The object's weight, `background_weight` for background, and 0 for an
            anchor to ignore.

    Examples:
        `matches` leads from each anchor to any field of its object.

        >>> batch = jdi.Pipeline.from_config("demo/shapes.yaml").batch_at(0)
        >>> match = jdi.targets.MatchAnchors(jdi.targets.Anchors(levels=(3, 4, 5)))
        >>> targets = jax.device_get(jax.jit(match)(batch))
        >>> looked_up = np.take_along_axis(np.asarray(batch.labels), targets.matches, axis=1)
        >>> is_positive = targets.matches >= 0
        >>> np.array_equal(looked_up[is_positive], targets.labels[is_positive])
        True
    """

    labels: Int[Array, "*B A"]
    offsets: Float[Array, "*B A 4"]
    matches: Int[Array, "*B A"]
    weights: Float[Array, "*B A"]


class MatchAnchors(Arguments):
    """A targets function that gives each anchor the object that it overlaps most.

    An anchor gets that object if their intersection over union (IoU) is at least `positive_iou`.
    Below `negative_iou` the anchor is background, and between the two it is ignored. If objects
    tie, the one that comes first in the batch wins. All anchors of an image whose `example_mask` is
    false, such as padding or a skipped record, are ignored.

    **The order of the anchors.** The library's generators give anchors map by map, row by row and
    cell by cell. A head's outputs of the shape `[B, rows, columns, anchors_per_cell * K]` thus line
    up with the targets once they are reshaped to `[B, -1, K]` and concatenated.

    **Memory and rounding.** Objects are matched eight at a time, so memory does not grow with
    `max_boxes`. Many anchors overlap a small object equally, so rounding decides which is its best,
    and another backend may pick another of them.

    Args:
        anchors: A `targets.Anchors`, `targets.SSDAnchors` or `targets.GridAnchors`, or your own
            `targets.AnchorGenerator`.
        positive_iou: The least IoU with which an anchor gets an object.
        negative_iou: The IoU below which an anchor is background.
        best_anchor: Whether each object also takes the one anchor that it overlaps most, however
            little. An object of weight 0, or one that overlaps no anchor, takes none. If two
            objects want the same anchor, the first gets it.
        coder: The `targets.BoxCoder` that turns the matched boxes into offsets.
        ignore_crowds: Whether a crowd is a region to ignore instead of an object. Background
            anchors that lie at least half within a crowd are then ignored. If false, a crowd is
            matched like any object, as in TFOD.
        outside: What happens to anchors that cross the edge of the padded image. With `"keep"` they
            take part as they are, with `"clip"` they are cut to the image, and with `"ignore"` they
            are ignored.
        ignore_padding: Whether anchors whose centre lies in the resizer's padding are ignored. With
            `outside="ignore"`, so are all that reach into the padding.
        background_weight: The value of background anchors in `weights`.

    Raises:
        ConfigError: If an argument is invalid, or `negative_iou` exceeds `positive_iou`.

    Examples:
        >>> match = jdi.targets.MatchAnchors(jdi.targets.Anchors(levels=(3, 4, 5)))
        >>> batch = jdi.Pipeline.from_config("demo/shapes.yaml", targets=match).batch_at(0)
        >>> batch.targets.labels.shape, batch.targets.offsets.shape
        ((16, 6804), (16, 6804, 4))

        Decoding the offsets of a positive anchor gives the box of its object.

        >>> boxes = np.asarray(match.decode(batch.targets.offsets, batch))[0]
        >>> matches = np.asarray(batch.targets.matches)[0]
        >>> objects = np.asarray(batch.boxes)[0, matches]
        >>> np.allclose(boxes[matches >= 0], objects[matches >= 0], atol=1e-4)
        True
    """

    anchors: AnchorGenerator
    positive_iou: Fraction = 0.5
    negative_iou: Fraction = 0.4
    best_anchor: bool = True
    coder: BoxCoder = BoxCoder()
    ignore_crowds: bool = True
    outside: Literal["keep", "clip", "ignore"] = "keep"
    ignore_padding: bool = False
    background_weight: NonNegative = 1.0

    def validate(self) -> None:
        check_order(self, "negative_iou", "positive_iou")

    def __call__(self, batch: Batch) -> AnchorTargets:
        """Matches the anchors with the objects of a batch. It may run within `jit`.

        Args:
            batch: A `Batch` or one of its views, with any leading axes.

        Returns:
            The `targets.AnchorTargets`, with the batch's leading axes.

        Raises:
            ConfigError: If `batch` is not a `Batch`, or the generator gives no valid anchors for
                the size of its images.
        """
        with jax.named_scope("match_anchors"), on_own_mesh(batch):
            rows, size = rows_of(batch, self.ignore_crowds), batch.image.shape[-3:-1]
            return over_rows(lambda row: self._row(row, size), rows)

    def decode(self, offsets: ArrayLike, batch: Batch) -> Float[Array, "*B A 4"]:
        """Converts offsets from the anchors, such as a model predicts, to boxes.

        Args:
            offsets: `[B, A, 4]`, coded like those of `targets.AnchorTargets`.
            batch: The batch, or the view, that the offsets are for.

        Returns:
            Boxes as float32 `[B, A, 4]`, in the pipeline's `box_format` and `box_units`. They are
            not clipped to the image.

        Raises:
            ConfigError: If `offsets` has another shape.
        """
        anchors = self._pixels(size := batch.image.shape[-3:-1]) / _twice(size)
        offsets = with_shape(batch, "offsets", offsets, len(anchors), 4)
        return from_fractions(batch, self.coder.decode(offsets, anchors))

    def _pixels(self, size: tuple[int, ...]) -> Boxes:
        anchors = self.anchors._checked(*size)
        return anchors.clip(0, _twice(size)) if self.outside == "clip" else anchors

    def _usable(self, row: Row, size: tuple[int, ...]) -> Bool[Array, " A"]:
        """Tells which anchors take part. Clipping may have left nothing of one."""
        low, high = np.split(self._pixels(size), 2, axis=1)
        usable = jnp.asarray(high > low)
        start, stop = floats(row.window if self.ignore_padding else [(0, 0), size])[:, None]
        if self.outside == "ignore":
            usable &= (start <= low + _ROUNDING) & (high - _ROUNDING <= stop)
        elif self.ignore_padding:
            centres = self.anchors._checked(*size).reshape(-1, 2, 2).mean(1) + _ROUNDING
            usable &= (start <= floats(centres)) & (floats(centres) < stop)
        return usable.all(1) & row.is_real

    def _row(self, row: Row, size: tuple[int, ...]) -> AnchorTargets:
        # The unit decides only how ties round. TFOD's SSD keeps all anchors and works in fractions,
        # and its Faster R-CNN clips or drops some and works in pixels.
        objects, usable = row.objects, self._usable(row, size)
        if self.outside == "keep":
            anchors = self.anchors._fractions(*size)
        else:
            anchors = self._pixels(size)
            objects = objects._replace(boxes=objects.boxes * _twice(size))
        best = _best_overlaps(anchors, usable, objects)

        matches = jnp.where(best.iou >= self.positive_iou, best.slot, -1)
        if self.best_anchor:
            takes = (best.object_iou > 0) & (objects.weights > 0)
            nobody = jnp.full_like(matches, len(takes))
            wanted = jnp.where(takes, best.object_anchor, len(anchors))
            first = nobody.at[wanted].min(slot_numbers(objects), mode="drop")
            matches = jnp.where(first < nobody, first, matches)
        is_matched = matches >= 0
        is_background = usable & (best.iou < self.negative_iou) & ~best.in_region

        tables = objects.boxes, objects.labels, objects.weights
        boxes, labels, weights = (_take(table, matches) for table in tables)
        return AnchorTargets(
            labels=jnp.where(is_matched, labels, jnp.where(is_background, BACKGROUND, IGNORED)),
            offsets=jnp.where(is_matched[:, None], self.coder.encode(boxes, anchors), 0),
            matches=matches,
            weights=jnp.where(is_matched, weights, floats(is_background) * self.background_weight),
        )


def _twice(size: tuple[int, ...]) -> Float[np.ndarray, "1 4"]:
    return np.array([size * 2], np.float32)


class _Best(NamedTuple):
    """The best object of each anchor, and the best anchor of each object. Without one, IoU -1."""

    iou: Float[Array, " A"]
    slot: Int[Array, " A"]
    in_region: Bool[Array, " A"]
    object_iou: Float[Array, " M"]
    object_anchor: Int[Array, " M"]


def _best_overlaps(anchors: Boxes, usable: Bool[Array, " A"], objects: Slots) -> _Best:
    count = len(objects.labels)

    def update(best: _Best, inputs: tuple[Slots, Array]) -> _Best:
        block, numbers = inputs
        ious = cpu.materialize(_ious(anchors, usable, block))
        (iou, place), (object_iou, anchor) = (cpu.first_maximum(ious, axis) for axis in (0, 1))
        slots = jnp.where(block.is_object, numbers, count)
        return _Best(
            jnp.maximum(iou, best.iou),
            jnp.where(iou > best.iou, numbers[0] + place, best.slot),
            best.in_region | (functools.reduce(jnp.minimum, ious) == _COVERED),
            best.object_iou.at[slots].set(object_iou, mode="drop"),
            best.object_anchor.at[slots].set(anchor, mode="drop"),
        )

    start = _Best(
        jnp.full(len(anchors), -1, jnp.float32),
        jnp.zeros(len(anchors), jnp.int32),
        jnp.zeros(len(anchors), bool),
        jnp.full(count, -1, jnp.float32),
        jnp.zeros(count, jnp.int32),
    )
    slots = objects, slot_numbers(objects)
    return over_blocks(update, start, slots, objects.is_object | objects.is_region)


def _ious(anchors: Boxes, usable: Bool[Array, " A"], block: Slots) -> Float[Array, "n A"]:
    """Returns the IoUs, and -1 or `_COVERED` for a pair that cannot match."""
    # NumPy slices the anchors, so each edge lies in one run of memory, which a CPU can vectorise.
    shared = overlap(block.boxes, anchors)  # type: ignore[arg-type]
    # A product that is clipped cannot fuse with the sum, which would round ties unlike TFOD.
    shared = jnp.maximum(shared, 0)
    own, areas = jnp.maximum(area(block.boxes), 0)[:, None], area(anchors)[None]  # type: ignore[arg-type]
    ious = jnp.where(shared > 0, shared / (own + areas - shared), 0)
    is_covered = block.is_region[:, None] & (shared >= _CROWD_SHARE * areas)
    return jnp.where(
        block.is_object[:, None] & usable[None], ious, jnp.where(is_covered, _COVERED, -1)
    )


def _take(table: Array, slots: Int[Array, " A"]) -> Array:
    """Looks up a few rows many times. A TPU gathers slowly, and so selects and sums."""

    def gather(table: Array, slots: Array) -> Array:
        return jnp.take(table, slots, 0, mode="clip")

    return jax.lax.platform_dependent(table, slots, tpu=_select_and_sum, default=gather)


def _select_and_sum(table: Array, slots: Int[Array, " A"]) -> Array:
    is_own = jnp.arange(len(table), dtype=jnp.int32)[:, None] == slots[None]
    is_own = jnp.expand_dims(is_own, range(2, table.ndim + 1))
    return jnp.where(is_own, table[:, None], 0).sum(0, table.dtype)
