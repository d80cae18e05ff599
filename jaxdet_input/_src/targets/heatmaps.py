"""The targets of CenterNet (Zhou et al., 2019), as TFOD makes them."""

import dataclasses
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxdet_input._src.core.arguments import Arguments, Count, Positive, Rule
from jaxdet_input._src.core.batch import (
    Batch,
    from_fractions,
    points_in_fractions,
    with_shape,
)
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.targets.rows import (
    Fields,
    Row,
    Slots,
    on_own_mesh,
    over_blocks,
    over_rows,
    rows_of,
)

Shape = tuple[int, int]
Overlap = Annotated[float, Rule("above 0 and below 1", lambda value: 0 < value < 1)]
_ROUNDING = 1e-4  # In cells.
_KEYPOINT_OVERLAP = 0.7  # TFOD's keypoints do not follow the setting for boxes.


@struct.dataclass
class HeatmapTargets(Fields):
    """CenterNet's targets on a grid of `h` by `w` cells, as `targets.CenterHeatmaps` returns them.

    Pairs are `(y, x)` and in cells, whatever the pipeline's box format. The axis `M` is that of the
    batch's slots, its fixed places for objects. A slot without an object, and a keypoint that is
    not visible, hold zeros. The fields of keypoints are None unless the pipeline has `keypoints`.

    It is a pytree. Its fields can also be read by name, as in `batch.targets["heatmaps"]`.

    Attributes:
        heatmaps: `[B, h, w, K]`. For each class, the highest of its objects' Gaussians. Each
            Gaussian peaks at the object's weight, in the cell of the object's centre.
        heatmap_mask: `[B, h, w, K]`. False where a loss should not look: in the resizer's padding,
            in an image whose `example_mask` is false, and under a crowd of that class, except at an
            object's peak.
        indices: `[B, M, 2]`. The cell of each object's centre.
        offsets: `[B, M, 2]`. The way from that cell's top left corner to the centre.
        sizes: `[B, M, 2]`. The object's height and width.
        weights: `[B, M]`. The object's weight, and 0 for an empty slot or an ignored crowd.
        keypoint_heatmaps: `[B, h, w, P]`. Like `heatmaps`, for each of the `P` keypoints.
        keypoint_mask: `[B, h, w, P]`. False in padding, as `heatmap_mask` is, and within the box of
            an object of any class that lacks this keypoint. Other objects' peaks there stay true,
            unless `mask_keypoint_peaks` is set.
        keypoint_indices: `[B, M, P, 2]`. The cell of each keypoint.
        keypoint_offsets: `[B, M, P, 2]`. The way from that cell's corner to the keypoint.
        keypoint_displacements: `[B, M, P, 2]`. The way from the corner of the object's cell to the
            keypoint.
        keypoint_weights: `[B, M, P]`. `Batch.keypoint_weights` times the object's weight.

    Examples:
        An object of class 1, 32 pixels high and 16 wide, lies in the top left corner.

        >>> example = jdi.Example(np.zeros((64, 64, 3), np.uint8), [[0, 0, 0.5, 0.25]], [1])
        >>> resize, heatmaps = ops.FixedShapeResizer(64, 64), jdi.targets.CenterHeatmaps(stride=4)
        >>> pipeline = jdi.Pipeline(
        ...     [example], batch_size=8, resize=resize, num_classes=3, targets=heatmaps
        ... )
        >>> targets = jax.device_get(pipeline.batch_at(0).targets)
        >>> targets.indices[0, 0].tolist(), targets.sizes[0, 0].tolist()
        ([4, 2], [8.0, 4.0])
        >>> targets.heatmaps[0, 4, 2].tolist()
        [0.0, 1.0, 0.0]
    """

    heatmaps: Float[Array, "*B h w K"]
    heatmap_mask: Bool[Array, "*B h w K"]
    indices: Int[Array, "*B M 2"]
    offsets: Float[Array, "*B M 2"]
    sizes: Float[Array, "*B M 2"]
    weights: Float[Array, "*B M"]
    keypoint_heatmaps: Float[Array, "*B h w P"] | None = None
    keypoint_mask: Bool[Array, "*B h w P"] | None = None
    keypoint_indices: Int[Array, "*B M P 2"] | None = None
    keypoint_offsets: Float[Array, "*B M P 2"] | None = None
    keypoint_displacements: Float[Array, "*B M P 2"] | None = None
    keypoint_weights: Float[Array, "*B M P"] | None = None


class CenterHeatmaps(Arguments):
    """A targets function that draws a Gaussian at each object's centre, as CenterNet needs.

    It also gives each object's cell, offset and size, and the same for keypoints if the pipeline
    has them. The grid has `ceil(side / stride)` cells along each axis. The pipeline must know
    `num_classes`, and cannot have `merge_multiple_boxes`.

    Heatmaps are large. For 80 classes at 512 x 512 pixels and a stride of 4, they take 6.6 MB an
    image with their mask.

    Args:
        stride: The side of a cell, in pixels.
        min_overlap: Sets the width of an object's Gaussian, by how far the corners of a box may
            move while the box keeps this intersection over union with the object. It is above 0 and
            below 1. The Gaussians of keypoints always use 0.7, as in TFOD.
        ignore_crowds: Whether a crowd is a region to ignore instead of an object. It then masks its
            class within its box. If false, a crowd is drawn like any object, as in TFOD.
        keypoint_stds: A factor on the width of a keypoint's Gaussian, either one for each keypoint
            or one for all.
        mask_keypoint_peaks: Whether an object that lacks a keypoint also masks the peaks of other
            objects within its box, as in TFOD.

    Raises:
        ConfigError: If an argument is invalid.

    Examples:
        >>> heatmaps = jdi.targets.CenterHeatmaps(stride=4)
        >>> batch = jdi.Pipeline.from_config("demo/shapes.yaml").batch_at(0)
        >>> targets = jax.jit(heatmaps)(batch)  # Or pass targets=heatmaps to the pipeline.
        >>> targets.heatmaps.shape
        (16, 48, 48, 3)

        Decoding the targets gives the batch's boxes again.

        >>> boxes = heatmaps.decode(targets.indices, targets.offsets, targets.sizes, batch)
        >>> valid = np.asarray(batch.valid)
        >>> np.allclose(np.asarray(boxes)[valid], np.asarray(batch.boxes)[valid], atol=1e-5)
        True
    """

    stride: Count = 4
    min_overlap: Overlap = 0.7
    ignore_crowds: bool = True
    keypoint_stds: tuple[Positive, ...] | Positive = (1.0,)
    mask_keypoint_peaks: bool = False

    def __call__(self, batch: Batch) -> HeatmapTargets:
        """Makes the targets of a batch. It may run within `jit`.

        Args:
            batch: A `Batch` or one of its views, with any leading axes.

        Returns:
            The `targets.HeatmapTargets`, with the batch's leading axes.

        Raises:
            ConfigError: If `batch` is not a `Batch`, its number of classes is unknown, or
                `keypoint_stds` has the wrong length.
        """
        with jax.named_scope("center_heatmaps"), on_own_mesh(batch):
            return self._rows(batch)

    def decode(
        self, indices: ArrayLike, offsets: ArrayLike, sizes: ArrayLike, batch: Batch
    ) -> Float[Array, "*B n 4"]:
        """Converts the peaks that a model found to boxes.

        All pairs are `(y, x)` and in cells, as in `targets.HeatmapTargets`.

        Args:
            indices: `[B, n, 2]`. The cell of each peak.
            offsets: `[B, n, 2]`. The way from that cell's top left corner to the box's centre.
            sizes: `[B, n, 2]`. The box's height and width.
            batch: The batch, or the view, that the peaks are for.

        Returns:
            Boxes as float32 `[B, n, 4]`, in the pipeline's `box_format` and `box_units`. They are
            not clipped to the image.

        Raises:
            ConfigError: If an array has another shape.
        """
        cells = floats(with_shape(batch, "indices", indices, "n", 2))
        centres = cells + floats(with_shape(batch, "offsets", offsets, cells.shape[-2], 2))
        half = floats(with_shape(batch, "sizes", sizes, cells.shape[-2], 2)) / 2
        boxes = jnp.concatenate([centres - half, centres + half], -1)
        return from_fractions(
            batch, boxes / np.broadcast_to(np.tile(self._cells(batch), 2), boxes.shape)
        )

    def _rows(self, batch: Batch) -> HeatmapTargets:
        rows, keypoints = rows_of(batch, self.ignore_crowds), None
        if (num_classes := batch.num_classes) is None:
            raise ConfigError("CenterHeatmaps needs num_classes, or a source with a label map.")
        if batch.keypoints is not None:
            if (given := np.size(self.keypoint_stds)) not in (1, batch.keypoints.shape[-2]):
                raise ConfigError(
                    f"keypoint_stds has {given} entries, but there are "
                    f"{batch.keypoints.shape[-2]} keypoints."
                )
            points = points_in_fractions(batch, floats(batch.keypoints))
            keypoints = points, batch.keypoint_visibility, batch.keypoint_weights

        def of_row(row: Row, keypoints: Any) -> HeatmapTargets:
            return self._row(row, keypoints, self._cells(batch), num_classes)

        return over_rows(of_row, rows, keypoints)

    def _cells(self, batch: Batch) -> np.ndarray:
        """Returns the image's height and width in cells, which need not be whole."""
        return np.array(batch.image.shape[-3:-1], np.float32) / self.stride

    def _row(self, row: Row, keypoints: Any, cells: np.ndarray, num_classes: int) -> HeatmapTargets:
        shape = int(np.ceil(cells[0])), int(np.ceil(cells[1]))
        objects = row.objects._replace(boxes=row.objects.boxes * np.tile(cells, 2)[None])
        sizes = objects.boxes[:, 2:] - objects.boxes[:, :2]
        centres = objects.boxes[:, :2] + sizes / 2
        indices = _cell_of(centres, shape)
        weights = jnp.where(objects.is_object, objects.weights, 0)
        window = floats(jnp.concatenate([*row.window]))[None] / self.stride
        in_picture = _touched(window, shape)[0] & row.is_real

        def draw(planes: Array, block: Any) -> Array:
            labels, *gaussians = block
            return planes.at[labels].max(_gaussians(shape, *gaussians), mode="drop")

        def cover(planes: Array, block: Slots) -> Array:
            covered = _touched(block.boxes, shape) & block.is_region[:, None, None]
            return planes.at[block.labels].max(covered, mode="drop")

        slots = objects.labels, indices, _sigmas(sizes, self.min_overlap), weights
        empty = jnp.zeros((num_classes, *shape), jnp.float32)
        heat = over_blocks(draw, empty, slots, objects.is_object)
        mask = jnp.broadcast_to(in_picture, heat.shape)
        if self.ignore_crowds:
            in_crowd = over_blocks(cover, empty > 0, objects, objects.is_region)
            mask &= ~in_crowd | _marked(heat, objects.labels, indices, weights)
        is_object = objects.is_object[:, None]
        targets = HeatmapTargets(
            heatmaps=jnp.moveaxis(heat, 0, -1),
            heatmap_mask=jnp.moveaxis(mask, 0, -1),
            indices=jnp.where(is_object, indices, 0),
            offsets=jnp.where(is_object, centres - floats(indices), 0),
            sizes=jnp.where(is_object, sizes, 0),
            weights=weights,
        )
        if keypoints is None:
            return targets
        points, visible, point_weights = keypoints
        scaled = points * cells[None, None], visible & is_object, point_weights
        return self._with_keypoints(targets, objects, in_picture, *scaled)

    def _with_keypoints(
        self,
        targets: HeatmapTargets,
        objects: Slots,
        in_picture: Bool[Array, "h w"],
        points: Float[Array, "M P 2"],
        visible: Bool[Array, "M P"],
        weights: Float[Array, "M P"],
    ) -> HeatmapTargets:
        shape = in_picture.shape[0], in_picture.shape[1]
        is_live = objects.is_object | objects.is_region
        indices, shown = _cell_of(points, shape), visible[..., None]
        stds = np.broadcast_to(np.array(self.keypoint_stds, np.float32), (1, points.shape[1]))
        sigmas = _sigmas(targets.sizes, _KEYPOINT_OVERLAP)[:, None] * stds
        peaks = floats(visible) * targets.weights[:, None]

        def draw(planes: tuple[Array, Array], block: Any) -> tuple[Array, Array]:
            (heat, hidden), (boxes, is_lacking, *gaussians) = planes, block
            inside = _corners_within(boxes, shape)[:, None] & is_lacking[..., None, None]
            return jnp.maximum(heat, _gaussians(shape, *gaussians).max(0)), hidden | inside.any(0)

        empty = jnp.zeros((points.shape[1], *shape), jnp.float32)
        slots = objects.boxes, is_live[:, None] & (peaks == 0), indices, sigmas, peaks
        heat, hidden = over_blocks(draw, (empty, empty > 0), slots, is_live)
        if not self.mask_keypoint_peaks:
            hidden &= ~_marked(heat, np.arange(len(heat), dtype=np.int32)[None], indices, peaks)
        return dataclasses.replace(
            targets,
            keypoint_heatmaps=jnp.moveaxis(heat, 0, -1),
            keypoint_mask=jnp.moveaxis(in_picture[None] & ~hidden, 0, -1),
            keypoint_indices=jnp.where(shown, indices, 0),
            keypoint_offsets=jnp.where(shown, points - floats(indices), 0),
            keypoint_displacements=jnp.where(shown, points - floats(targets.indices)[:, None], 0),
            keypoint_weights=weights * peaks,
        )


def _cell_of(points: Float[Array, "*n 2"], shape: Shape) -> Int[Array, "*n 2"]:
    last = np.broadcast_to(np.array(shape, np.int32) - 1, points.shape)
    return jnp.floor(points).astype(jnp.int32).clip(0, last)


def _marked(like: Array, planes: Any, cells: Int[Array, "*n 2"], peaks: Array) -> Array:
    """Tells for each plane and cell whether a Gaussian has its peak there."""
    places = jnp.zeros_like(like, bool).at[planes, cells[..., 0], cells[..., 1]]
    return places.max(peaks > 0, mode="drop")


def _sigmas(sizes: Float[Array, "M 2"], iou: float) -> Float[Array, " M"]:
    """Returns a sixth of the diameter within which a box's corners may move and keep the IoU.

    The three cases are a box that shifts, shrinks and grows. Each root is divided by 2 and not by
    `2 * a`, as in CenterNet's own code and in every model that was tuned with it.
    """
    total, product = sizes.sum(-1), sizes.prod(-1)

    def root(a: float, b: Array, c: Array) -> Array:
        return (jnp.sqrt(jnp.maximum(b * b - 4 * a * c, 0)) - b) / 2

    radii = (
        root(1, -total, product * (1 - iou) / (1 + iou)),
        root(4, -2 * total, (1 - iou) * product),
        root(4 * iou, 2 * iou * total, (iou - 1) * product),
    )
    return (2 * jnp.maximum(jnp.floor(jnp.stack(radii).min(0)), 0) + 1) / 6


def _gaussians(
    shape: Shape, cells: Int[Array, "*n 2"], sigmas: Float[Array, " *n"], peaks: Float[Array, " *n"]
) -> Float[Array, "*n h w"]:
    spread = 2 * jnp.where(peaks > 0, sigmas, 1)[..., None] ** 2
    rows, columns = (
        jnp.exp(-((_places(count, peaks) - floats(cells[..., axis, None])) ** 2) / spread)
        for axis, count in enumerate(shape)
    )
    return (peaks[..., None] * rows)[..., :, None] * columns[..., None, :]


def _places(count: int, like: Array) -> np.ndarray:
    return np.arange(count, dtype=np.float32).reshape(*(1,) * like.ndim, count)


def _corners_within(boxes: Float[Array, "n 4"], shape: Shape) -> Bool[Array, "n h w"]:
    """Tells for each cell whether its top left corner lies in a box."""
    rows, columns = (
        (boxes[:, axis, None] <= places) & (places < boxes[:, axis + 2, None])
        for axis, places in enumerate(_places(count, boxes[:, 0]) for count in shape)
    )
    return rows[:, :, None] & columns[:, None, :]


def _touched(boxes: Float[Array, "n 4"], shape: Shape) -> Bool[Array, "n h w"]:
    """Tells for each cell whether any of it lies in a box."""
    starts, stops = jnp.floor(boxes[:, :2] + _ROUNDING), boxes[:, 2:] - _ROUNDING
    return _corners_within(jnp.concatenate([starts, stops], -1), shape)
