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
    """What `MatchAnchors` returns, for `A` anchors.

    Attributes:
        labels: The label of each anchor's object, -1 for background, or -2 for one to ignore.
        offsets: The object's box, coded relative to the anchor. Zeros without an object.
        matches: The object's slot in the batch, or -1.
        weights: The object's weight, `background_weight` for background, and 0 if ignored.
    """

    labels: Int[Array, "*B A"]
    offsets: Float[Array, "*B A 4"]
    matches: Int[Array, "*B A"]
    weights: Float[Array, "*B A"]


class MatchAnchors(Arguments):
    """Gives each anchor the object that it overlaps most. It is a function of a `Batch`.

    Of objects that tie, the one in the first slot wins. In a masked row, all anchors are ignored.

    >>> import jaxdet_input as jdi
    >>> example = jdi.Example(np.zeros((64, 64, 3), np.uint8), [[0, 0, 0.5, 0.5]], [7])
    >>> match = MatchAnchors(jdi.targets.GridAnchors([1], [1], (32, 32), 32, (16, 16)))
    >>> resize = jdi.ops.FixedShapeResizer(64, 64)
    >>> batch = jdi.Pipeline([example], batch_size=8, resize=resize, targets=match).batch_at(0)
    >>> np.asarray(batch.targets.labels)[0].tolist()
    [7, -1, -1, -1]

    Attributes:
        anchors: An `Anchors`, `SSDAnchors`, `GridAnchors` or your own `AnchorGenerator`.
        positive_iou: An anchor with at least this IoU gets the object.
        negative_iou: An anchor whose best IoU is lower is background. Between the two it is
            ignored.
        best_anchor: Whether each object also takes the anchor that it overlaps most, however
            little. One of weight 0 does not, and of two that want one anchor the first gets it.
        coder: Makes the offsets.
        ignore_crowds: Whether a crowd is no object, and the background anchors that lie at least
            half within one are ignored. Otherwise it is matched like any object, as in TFOD.
        outside: What happens to anchors that cross the edge of the padded image.
        ignore_padding: Whether anchors whose centre lies in the resizer's padding are ignored.
            With `outside="ignore"`, so are all that reach into it.
        background_weight: The value of background anchors in `weights`.

    Raises:
        ConfigError: If an argument is invalid, or `negative_iou` exceeds `positive_iou`.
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
        """Returns the targets of a batch with any leading axes. It may run within `jit`."""
        with jax.named_scope("match_anchors"), on_own_mesh(batch):
            rows, size = rows_of(batch, self.ignore_crowds), batch.image.shape[-3:-1]
            return over_rows(lambda row: self._row(row, size), rows)

    def decode(self, offsets: ArrayLike, batch: Batch) -> Float[Array, "*B A 4"]:
        """Converts offsets to boxes. It does not clip.

        Args:
            offsets: `[B, A, 4]`, such as a model's.
            batch: The batch, or the view, that they are for.

        Returns:
            `[B, A, 4]` float32, in the pipeline's `box_format` and `box_units`.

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
