"""Draws a batch as the trainer has it, with a model's predictions if there are any."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from PIL import Image

from jaxdet_input._src.core.arguments import Count, checked
from jaxdet_input._src.core.batch import Batch, in_fractions
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.io.label_map_file import as_label_map
from jaxdet_input._src.ops.normalize import Normalize
from jaxdet_input._src.pipeline.pipeline import Pipeline, host_of
from jaxdet_input._src.sources.paths import PathLike
from jaxdet_input._src.tools.preview import drawing
from jaxdet_input._src.tools.preview.rows import (
    before_normalize,
    corners_in_fractions,
    in_grey_levels,
    is_out_of_range,
    objects_of,
    stretched,
)

_NORMALIZED = 8  # Values within this of zero, some of them negative, are no grey levels.


def draw(
    batch: Batch,
    boxes: ArrayLike | Sequence[ArrayLike] | None = None,
    scores: ArrayLike | Sequence[ArrayLike] | None = None,
    labels: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    pipeline: Pipeline | None = None,
    label_map: PathLike | LabelMap | Sequence[str] | None = None,
    min_score: float = 0.3,
    rows: int = 16,
    size: int = drawing.SIDE,
    show_labels: bool = True,
) -> Image.Image:
    """Draws the images of a batch with their objects, and beside each a model's predictions.

    It shows the batch as the trainer has it, in any layout and box convention. Padding rows are
    left out. On a pod, each host draws only the images that it holds. If the batch has no objects,
    as one from `Pipeline.apply`, only the predictions are drawn.

    Below, `B` stands for the batch's leading axes and `n` for the number of predictions per image.
    `boxes`, `scores` and `labels` may also be lists, with an array of any length for each image.

    Args:
        batch: A `Batch` from an iterator, `Pipeline.batch_at` or `Pipeline.apply`.
        boxes: The predicted boxes, `[B, n, 4]`, in the batch's own `box_format` and `box_units`.
            If the batch has `Batch.rotated_boxes`, they may be `[B, n, 5]` in that form. Without
            `boxes`, only the batch's own objects are drawn.
        scores: The score of each prediction, `[B, n]`, which is shown after its class name.
        labels: The label of each prediction, `[B, n]`, from 0. A negative label leaves it out.
        pipeline: The pipeline that made the batch, to get the class names and to undo its
            `ops.Normalize`. Without it, normalised values are stretched over the grey levels.
        label_map: The class names, in place of the pipeline's: a `LabelMap`, the path of a `.pbtxt`
            file, or a list of names.
        min_score: The lowest score of a prediction that is drawn.
        rows: The largest number of images to show.
        size: The longer side of each image in the picture, from 16 to 4,096 pixels.
        show_labels: Whether to write the class names and the scores on the boxes.

    Returns:
        A `PIL.Image.Image`, which a notebook shows.

    Raises:
        ConfigError: If an argument is wrong or has another shape, `scores` or `labels` come without
            `boxes`, or this host's part of the batch is all padding.

    Examples:
        >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
        >>> batch = pipeline.batch_at(0)
        >>> jdi.draw(batch, pipeline=pipeline, rows=4).save("batch.png")

        Here the batch's own objects stand in for a model's predictions.

        >>> boxes, scores, labels = batch.boxes, batch.weights, batch.labels
        >>> jdi.draw(batch, boxes, scores, labels, pipeline=pipeline).save("predictions.png")
    """
    if not isinstance(batch, Batch):
        raise ConfigError(f"draw takes a Batch, not a {type(batch).__name__}. Try preview.")
    if not isinstance(pipeline, Pipeline | None):
        raise ConfigError(f"pipeline must be a Pipeline, but is {pipeline!r:.200}.")
    look, rows = drawing.checked_look(size, show_labels), checked("rows", rows, Count)
    min_score = checked("min_score", min_score, float)
    batch, predicted = _on_host(batch, _checked_predictions(batch, boxes, scores, labels))
    host = pipeline and host_of(pipeline)
    classes = host.source.label_map if host else None
    if label_map is not None:
        classes = as_label_map(label_map)
    style = {"names": classes.names if classes else (), **look._asdict()}
    point_names = host.keypoint_names() if host and batch.keypoints is not None else ()
    if host and batch.segmentation is not None and host.maps_have_labels:
        style["map_names"] = style["names"]
    if not (shown := np.flatnonzero(batch.example_mask)[:rows].tolist()):
        raise ConfigError("The batch has only padding here, so there is nothing to draw.")
    # A batch from `apply` has no objects to show beside the predictions.
    has_truth, tiles = not predicted or batch.valid.any(), []
    for row, image in zip(shown, _pixels(np.asarray(batch.image[shown]), pipeline), strict=True):
        if has_truth:
            truth = drawing.draw(
                image, keypoint_names=point_names, **objects_of(batch, row), **style
            )
            tiles.append(drawing.captioned(truth, f"row {row}: record {batch.record_index[row]}"))
        if predicted:
            found = _predictions_of(batch, predicted, row, min_score)
            title = f"row {row}: {len(found['boxes'])} predicted"
            tiles.append(drawing.captioned(drawing.draw(image, **found, **style), title))
    per_row = len(tiles) // len(shown)
    return drawing.sheet(tiles, per_row * max(drawing.columns_for(look) // per_row, 1))


def _checked_predictions(batch: Batch, boxes: Any, scores: Any, labels: Any) -> dict[str, Any]:
    given = {"boxes": boxes, "scores": scores, "labels": labels}
    given = {name: values for name, values in given.items() if values is not None}
    if given and boxes is None:
        raise ConfigError("Predicted scores and labels need their boxes.")
    given = {name: _as_numbers(name, values) for name, values in given.items()}
    is_rotated = batch.rotated_boxes is not None and given and given["boxes"].shape[-1:] == (5,)
    for name, values in given.items():
        count = given["boxes"].shape[-2:-1] or ("n",)
        expected = (
            *batch.example_mask.shape,
            *count,
            *[5 if is_rotated else 4] * (name == "boxes"),
        )
        if values.shape != expected:
            shown = ", ".join(map(str, expected))
            raise ConfigError(f"{name} must have shape [{shown}], but has {list(values.shape)}.")
    return given


def _as_numbers(name: str, values: Any) -> Any:
    """Returns an array. A list with an array for each image is padded with empty slots."""
    if isinstance(values, jax.Array):
        return values
    try:
        if not isinstance(values, list | tuple):
            return np.asarray(values, float)
        rows = [np.asarray(row, float) for row in values]
        width = next((row.shape[-1] for row in rows if row.size), 4)
        rows = [row.reshape(0, width) if name == "boxes" and not row.size else row for row in rows]
        most = max(map(len, rows))
        return np.stack(
            [np.concatenate([x, np.zeros((most - len(x), *x.shape[1:]))]) for x in rows]
        )
    except (TypeError, ValueError):
        raise ConfigError(
            f"{name} must be numbers, a row for each image, but is {values!r:.80}."
        ) from None


def _on_host(batch: Batch, predicted: dict[str, Any]) -> tuple[Batch, dict[str, np.ndarray]]:
    """Returns this host's rows as NumPy arrays with one leading axis."""
    leading = batch.example_mask.shape

    def whole(values: Any) -> np.ndarray:
        if not isinstance(values, jax.Array) or values.is_fully_addressable:
            return np.asarray(values)
        filled = np.zeros(values.shape, values.dtype)  # The other hosts' rows look like padding.
        for shard in values.addressable_shards:
            filled[shard.index] = shard.data
        return filled

    def flat(values: Any) -> np.ndarray:
        return whole(values).reshape(math.prod(leading), *values.shape[len(leading) :])

    return jax.tree.map(flat, (batch, predicted))


def _pixels(images: np.ndarray, pipeline: Pipeline | None) -> np.ndarray:
    """Returns the colours of some images as grey levels."""
    extra = pipeline.num_additional_channels if pipeline else 0
    images = images[..., : images.shape[-1] - extra][..., :3].astype(np.float32)
    normalize = pipeline and pipeline.normalize
    if pipeline and isinstance(normalize, Normalize | None):
        images = before_normalize(images, normalize) if normalize else images
        images = in_grey_levels(images, images.shape[-1], pipeline.augment)
    if images.max() <= (_NORMALIZED if images.min() < 0 else 1.1) or is_out_of_range(images):
        return stretched(images)
    return images


def _predictions_of(
    batch: Batch, predicted: dict[str, np.ndarray], row: int, min_score: float
) -> dict[str, Any]:
    """Returns a row's predictions as arguments of `drawing.draw`, with the best last, on top."""
    if predicted["boxes"].shape[-1] == 4:
        corners, boxes = None, np.asarray(in_fractions(batch, predicted["boxes"]))[row]
    else:
        corners = corners_in_fractions(batch, predicted["boxes"][row])
        boxes = np.concatenate([corners.min(1), corners.max(1)], 1)
    labels = predicted["labels"][row] if "labels" in predicted else np.zeros(len(boxes))
    scores = predicted["scores"][row].astype(float) if "scores" in predicted else None
    kept = np.flatnonzero((labels >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1))
    if scores is not None:
        kept = kept[scores[kept] >= min_score]
        kept = kept[np.argsort(scores[kept], kind="stable")]
    return {
        "boxes": boxes[kept],
        "corners": None if corners is None else corners[kept],
        "labels": labels[kept] if "labels" in predicted else None,
        "scores": None if scores is None else scores[kept].tolist(),
    }
