"""Draws a batch as a contact sheet: each stored image, beside what the pipeline makes of it."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.forms import Masks
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.boxes import ScaleBoxesToPixelCoordinates
from jaxdet_input._src.ops.normalize import NormalizeImage, SubtractChannelMean
from jaxdet_input._src.pipeline.pipeline import Pipeline, first_rows, host_of
from jaxdet_input._src.scene.picture import per_channel
from jaxdet_input._src.tools.preview.drawing import SIDE, captioned, draw, sheet
from jaxdet_input._src.tools.preview.examples import draw_stored, stored_example, stored_names

_COLUMNS, _MASK_SIDE = 6, 192
_OVERSHOOT = 64  # Grey levels. Bicubic resizing passes 0 and 255 by less.


def save_picture(pipeline: Pipeline, step: int, path: Path, rows: int, draws: int = 1) -> int:
    """Draws the first `rows` images of a step before normalisation, and returns how many.

    Each gets `draws` augmentations, of which the first is the step's own.
    """
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ConfigError(f"The picture must be a .png or .jpg file, but is {path}.")
    host = host_of(pipeline)
    is_whole = (step + 1) * pipeline.batch_size <= host.partners.order.length
    is_whole &= not host.source.is_sequential
    visible = dataclasses.replace(
        pipeline,
        augment=[op for op in pipeline.augment if not isinstance(op, ScaleBoxesToPixelCoordinates)],
        remainder=pipeline.remainder if is_whole else "pad",
        num_workers=0,
        normalize=None,
        masks=Masks(size=_MASK_SIDE) if pipeline.masks else False,
        retain_original_image=False,
        dtype=jnp.float32,
        box_format="yxyx",
        box_units="padded",
    )
    rows = min(rows, pipeline.batch_size)
    batches = list(_batches(visible, step, rows, draws if visible.augment else 1))
    indices = [index for index in batches[0].record_index.tolist() if index >= 0]
    source = host_of(visible).source
    label_map = source.label_map or stored_names(source, indices)
    groups = [[_stored_tile(visible, label_map, batches[0], row)] for row in range(len(indices))]
    names = label_map.names if label_map else ()
    for number, batch in enumerate(batches):
        for row, group in enumerate(groups):
            title = "another draw" if number else f"step {step}, row {row}"
            own = _tiles(visible, names, batch, row, title)
            group.extend([next(own)] if number else own)  # Channels are shown for one draw.
    per_group = len(groups[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    tiles = [tile for group in groups for tile in group]
    sheet(tiles, per_group * max(_COLUMNS // per_group, 1)).save(path)
    return len(groups)


def _batches(pipeline: Pipeline, step: int, rows: int, draws: int) -> Iterator[Batch]:
    """Yields the step's first rows, and then the same rows with other random keys."""
    if step > (last := (host_of(pipeline).partners.order.length - 1) // pipeline.batch_size):
        raise ConfigError(f"There is no step {step}: the stream ends with step {last}.")
    raw = first_rows(pipeline, step, rows)
    yield jax.device_get(pipeline.transform(raw))
    # The bucket was picked for the step's own draws.
    variant = raw.variant and dataclasses.replace(raw.variant, shape=None)
    for number in range(1, draws):
        keyed = dataclasses.replace(raw, key=raw.key ^ np.uint32(number), variant=variant)
        yield jax.device_get(pipeline.transform(keyed))


def _stored_tile(
    pipeline: Pipeline, label_map: LabelMap | None, batch: Batch, row: int
) -> Image.Image:
    index = int(batch.record_index[row])
    if not batch.example_mask[row]:
        return captioned(draw(np.zeros((1, 1))), f"record {index}   (skipped)")
    example = stored_example(host_of(pipeline).source, index)
    masks, keypoints = bool(pipeline.masks), bool(pipeline.keypoints)
    picture = draw_stored(example, label_map, masks=masks, keypoints=keypoints)
    return captioned(picture, f"stored: record {index}   {example.source_id}", SIDE)


def _tiles(
    pipeline: Pipeline, names: Sequence[str], batch: Batch, row: int, title: str
) -> Iterator[Image.Image]:
    """Draws a row's colour image, and then each of its additional channels."""
    live = np.asarray(batch.valid[row])
    values = np.asarray(batch.image[row])
    colours = values.shape[-1] - pipeline.num_additional_channels
    image = _in_grey_levels(values, colours, pipeline.augment)
    low, high = image.min(), image.max()
    if low < high and (low < -_OVERSHOOT or high > 255 + _OVERSHOOT):
        image = (image - low) * (255 / (high - low))
        title += f"   (values {values.min():.3g} to {values.max():.3g})"
    if cut := batch.num_truncated[row]:
        title += f"   ({cut} objects cut)"
    points = None
    if batch.keypoints is not None and batch.keypoint_visibility is not None:
        visible = batch.keypoint_visibility[row][live, :, None]
        points = np.where(visible, batch.keypoints[row][live], np.nan)
    boxes, labels = batch.boxes[row][live], batch.labels[row][live]
    picture = draw(
        image[..., :colours],
        boxes,
        labels,
        names=names,
        masks=None if batch.masks is None else np.asarray(batch.masks[row])[live],
        keypoints=points,
        keypoint_names=host_of(pipeline).keypoint_names(),
    )
    yield captioned(picture, title)
    for channel in range(pipeline.num_additional_channels):
        picture = draw(image[..., colours + channel], boxes, labels, names=names)
        yield captioned(picture, f"its additional channel {channel}")


def _in_grey_levels(image: np.ndarray, colours: int, augment: Sequence[Op]) -> np.ndarray:
    """Undoes the ops that only rescale values. The effects of later ops remain."""
    for op in reversed(augment):
        if isinstance(op, NormalizeImage) and op.target_minval != op.target_maxval:
            share = (image - op.target_minval) / (op.target_maxval - op.target_minval)
            image = op.original_minval + share * (op.original_maxval - op.original_minval)
        elif isinstance(op, SubtractChannelMean):
            image = image + np.asarray(per_channel(op.means, image.shape[-1], colours))
    return image
