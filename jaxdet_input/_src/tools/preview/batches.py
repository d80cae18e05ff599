"""Draws a batch as a contact sheet: each stored image, beside what the pipeline makes of it."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import Masks
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.boxes import ScaleBoxesToPixelCoordinates
from jaxdet_input._src.pipeline.pipeline import Pipeline, first_rows, host_of
from jaxdet_input._src.sources.tiles.source import undecoded
from jaxdet_input._src.tools.preview.drawing import (
    USUAL_LOOK,
    Look,
    captioned,
    columns_for,
    draw,
    sheet,
)
from jaxdet_input._src.tools.preview.examples import (
    DRAWN_FIELDS,
    draw_stored,
    stored_example,
    stored_names,
)
from jaxdet_input._src.tools.preview.rows import (
    in_grey_levels,
    is_out_of_range,
    objects_of,
    stretched,
)
from jaxdet_input._src.tools.preview.targets import drawable, target_tiles

_MASK_SHARE = 0.6  # Of a tile's side.


@dataclasses.dataclass(frozen=True)
class Sheet:
    """What to draw: the first `rows` images of a step, with `draws` augmentations of each.

    Attributes:
        stored: Whether each stored image comes before its augmentations.
        records: If the pipeline's source was reordered, what its first records are called.
    """

    step: int
    rows: int
    draws: int = 1
    stored: bool = True
    look: Look = USUAL_LOOK
    records: Sequence[int] = ()


def draw_sheet(pipeline: Pipeline, plan: Sheet) -> Image.Image:
    """Draws rows before normalisation. The first augmentation of each is the step's own.

    The picture's `info["records"]` lists the records that it shows.
    """
    step = plan.step
    host = host_of(pipeline)
    is_whole = (step + 1) * pipeline.batch_size <= host.partners.order.length
    is_whole &= not host.source.is_sequential
    visible = dataclasses.replace(
        pipeline,
        augment=_without_box_scale(pipeline.augment),
        views={name: _without_box_scale(ops) for name, ops in pipeline.views.items()},
        remainder=pipeline.remainder if is_whole else "pad",
        num_workers=0,
        normalize=None,
        masks=Masks(size=round(_MASK_SHARE * plan.look.side)) if pipeline.masks else False,
        retain_original_image=False,
        context_features=None,
        dtype=jnp.float32,
        box_format="yxyx",
        box_units="padded",
        targets=drawable(pipeline.targets),
    )
    rows = min(plan.rows, pipeline.batch_size)
    draws = plan.draws if visible.augment or visible.views else 1
    batches = list(_batches(visible, step, rows, draws))
    indices = [index for index in batches[0].record_index.tolist() if index >= 0]
    records = [*plan.records] or indices
    source = undecoded(host_of(visible).source)
    label_map = source.label_map or stored_names(source, indices)
    names = label_map.names if label_map else ()
    groups: list[list[Image.Image]] = [[] for _ in indices]
    visits = host_of(visible).loader.visits(step * pipeline.batch_size + np.arange(rows))
    for row, group in enumerate(groups):
        if plan.stored:
            example = None
            if batches[0].example_mask[row]:
                example = stored_example(source, indices[row], visits[row])
            group.append(_stored_tile(visible, label_map, example, records[row], plan.look))
        first = "augmented" if plan.records else f"step {step}, row {row}"
        first += "" if plan.stored else f": record {records[row]}"
        for number, batch in enumerate(batches[: plan.draws]):
            own = _tiles(visible, names, batch, row, "another draw" if number else first, plan.look)
            group.extend([next(own)] if number else own)  # The rest is shown for one draw.
            for view in batch.views:
                title = f"its view {view}"
                group.append(next(_tiles(visible, names, batch, row, title, plan.look, view)))
    per_group = len(groups[0])
    tiles = [tile for group in groups for tile in group]
    picture = sheet(tiles, per_group * max(columns_for(plan.look) // per_group, 1))
    picture.info["records"] = records
    return picture


def _without_box_scale(ops: Sequence[Op]) -> list[Op]:
    return [op for op in ops if not isinstance(op, ScaleBoxesToPixelCoordinates)]


def _batches(pipeline: Pipeline, step: int, rows: int, draws: int) -> Iterator[Batch]:
    """Yields the step's first rows, and then the same rows with other random keys."""
    if step > (last := (host_of(pipeline).partners.order.length - 1) // pipeline.batch_size):
        raise ConfigError(f"There is no step {step}: the stream ends with step {last}.")
    raw = first_rows(pipeline, step, rows)
    yield jax.device_get(pipeline.transform(raw))
    # The bucket was picked for the step's own draws.
    variant = raw.variant and dataclasses.replace(raw.variant, shape=None)
    for number in range(1, draws):
        if raw.window is None:
            keyed = dataclasses.replace(raw, key=raw.key ^ np.uint32(number))
        else:  # Other draws need other windows.
            keyed = first_rows(pipeline, step, rows, number)
        yield jax.device_get(pipeline.transform(dataclasses.replace(keyed, variant=variant)))


def _stored_tile(
    pipeline: Pipeline, label_map: LabelMap | None, example: Example | None, record: int, look: Look
) -> Image.Image:
    if example is None:
        return captioned(draw(np.zeros((1, 1)), side=look.side), f"record {record}   (skipped)")
    fields = [field for field in DRAWN_FIELDS if getattr(pipeline, field)]
    picture = draw_stored(
        example,
        label_map,
        fields,
        extras=pipeline.extras,
        look=look,
        pixel_range=host_of(pipeline).options.pixel_range,
    )
    name = f", id {example.source_id}" if example.source_id else ""
    return captioned(picture, f"stored: #{record}{name}", look.side)


def _tiles(
    pipeline: Pipeline,
    names: Sequence[str],
    batch: Batch,
    row: int,
    title: str,
    look: Look,
    view: str = "",
) -> Iterator[Image.Image]:
    """Draws a row's colour image, its targets, and then each of its additional channels."""
    batch, ops = batch.views.get(view, batch), [*pipeline.augment, *pipeline.views.get(view, ())]
    values = np.asarray(batch.image[row])
    colours = values.shape[-1] - pipeline.num_additional_channels
    image = in_grey_levels(values, colours, ops)
    if is_out_of_range(image):
        image = stretched(image)
        title += f"   (values {values.min():.3g} to {values.max():.3g})"
    if cut := batch.num_truncated[row]:
        title += f"   ({cut} objects cut)"
    objects = objects_of(batch, row)
    objects.update(
        look._asdict(), names=names, map_names=names if host_of(pipeline).maps_have_labels else ()
    )
    points = host_of(pipeline).keypoint_names()
    yield captioned(draw(image[..., :colours], keypoint_names=points, **objects), title)
    yield from target_tiles(pipeline.targets, batch, row, image[..., :colours], look.side)
    objects.update(masks=None, keypoints=None, segmentation=None, points=())
    for channel in range(pipeline.num_additional_channels):
        picture = draw(image[..., colours + channel], **objects)
        yield captioned(picture, f"its additional channel {channel}")
