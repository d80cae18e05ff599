"""Previews a pipeline or a config, or data alone with all that it holds."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from jaxdet_input._src.core.arguments import Count, Natural, checked
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.forms import mirror_permutation
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.ops.flip import RandomHorizontalFlip
from jaxdet_input._src.ops.resize import KeepAspectRatioResizer
from jaxdet_input._src.pipeline.pipeline import Pipeline, first_rows, host_of
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.tools.preview.batches import Sheet, draw_sheet
from jaxdet_input._src.tools.preview.choice import chosen_records, reordered
from jaxdet_input._src.tools.preview.drawing import SIDE, checked_look
from jaxdet_input._src.tools.preview.examples import DRAWN_FIELDS, stored_example
from jaxdet_input._src.tools.target import target_of

_LAST_STEP = 10**12  # Positions have 64 bits.
_IN_ORDER = {"shuffle": False, "sampler": None, "sample_1_of_n_examples": 1, "buckets": None}


def preview(
    subject: Any,
    *,
    step: int = 0,
    indices: Any = None,
    ids: Any = None,
    classes: Any = None,
    rows: int = 16,
    draws: int = 2,
    stored: bool = True,
    size: int = SIDE,
    show_labels: bool = True,
    **options: Any,
) -> Image.Image:
    """Draws stored images beside their augmentations, with all their annotations.

    A pipeline or a config brings its own ops and views. Data alone is flipped and cropped.

    Args:
        subject: A source, a `Pipeline`, a config's path, or what `open_source` takes.
        step: The batch to show. The first augmentation of each image is that step's own.
        indices: The records to show in place of a step's, as one index or several.
        ids: Likewise, by `source_id`.
        classes: Likewise, the first `rows` records with an object of one of these names or labels.
        rows: The most images of a step, or of `classes`.
        draws: How many augmentations of each image to show. With 0, there is only the stored one.
        stored: Whether to show the stored image before them.
        size: The longer side of each image, in pixels.
        show_labels: Whether boxes have their class names.
        **options: As for `check`.

    Returns:
        A picture, which a notebook shows. Its `info["records"]` lists the records' indices.

    Raises:
        ConfigError: If an argument or the config is wrong.
        DataError: If a record cannot be read, or none has the id or the class.
    """
    step, rows = checked("step", step, Natural), checked("rows", rows, Count)
    draws, stored = checked("draws", draws, Natural), checked("stored", stored, bool)
    plan = Sheet(step, rows, draws, stored, checked_look(size, show_labels))
    is_chosen = any(each is not None for each in (indices, ids, classes))
    if step > _LAST_STEP:
        raise ConfigError(f"step must be at most {_LAST_STEP:,}, but is {step:,}.")
    if step and is_chosen:
        raise ConfigError("A step has its own records: leave out indices, ids and classes.")
    if not draws and not stored:
        raise ConfigError("With no draws and no stored image, there is nothing to show.")
    target = target_of(subject, options)
    source, overrides = target.open(), dict[str, Any](normalize=None)
    if is_chosen:
        records = chosen_records(adapter := SourceAdapter(source), indices, ids, classes, rows)
        plan = dataclasses.replace(plan, rows=len(records), records=records)
        source = reordered(adapter, records)
        overrides |= _IN_ORDER | {"batch_size": len(records), "num_epochs": None}
    if not target.has_recipe and "resize" not in options:
        overrides["resize"] = KeepAspectRatioResizer(size, size, antialias=True)
    pipeline = target.pipeline(source, plan.rows, **overrides)
    if not target.has_recipe:
        pipeline = _with_all_fields(pipeline, step, plan.rows)
    try:
        return draw_sheet(pipeline, plan)
    except (ConfigError, DataError) as error:
        if not (fields := [field for field in DRAWN_FIELDS if getattr(pipeline, field)]):
            raise
        off: dict[str, Any] = dict.fromkeys([*fields, "keypoint_depths"], False)
        picture = draw_sheet(dataclasses.replace(pipeline, **off), plan)
        lost = "Masks and keypoints" if {*fields} <= {"masks", "keypoints"} else "All but the boxes"
        warn(f"{lost} are left out: {error}", stacklevel=2)
        return picture


def _with_all_fields(pipeline: Pipeline, step: int, rows: int) -> Pipeline:
    """Adds the annotations that the step's records have, and room for their objects."""
    positions = step * pipeline.batch_size + np.arange(min(rows, pipeline.batch_size))
    host = host_of(pipeline)
    if host.source.is_sequential:
        indices = np.asarray(first_rows(pipeline, step, len(positions)).record_index)
    else:
        indices = host.partners.order.records(positions)
    examples = [stored_example(host.source, index) for index in indices.tolist()]
    fields: dict[str, Any] = {
        name: any(getattr(each, name) is not None or name in each.faults for each in examples)
        for name in DRAWN_FIELDS
    }
    most = max(1, *(len(example.boxes) for example in examples))
    augment = pipeline.augment
    label_map = host.source.label_map
    flips = label_map.keypoint_flips if label_map else None
    has_pairs = any(mirror_permutation(each.keypoint_names, flips) for each in examples)
    if fields["dense_pose"] or (fields["keypoints"] and not has_pairs):
        augment = [op for op in augment if not isinstance(op, RandomHorizontalFlip)]
    return dataclasses.replace(pipeline, augment=augment, max_boxes=most, **fields)
