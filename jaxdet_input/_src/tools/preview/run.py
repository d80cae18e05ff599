"""Previews a config, or data alone with all that it holds."""

import dataclasses
from pathlib import Path

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.forms import mirror_permutation
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.ops.flip import RandomHorizontalFlip
from jaxdet_input._src.pipeline.pipeline import Pipeline, first_rows, host_of
from jaxdet_input._src.tools.preview.batches import save_picture
from jaxdet_input._src.tools.preview.examples import stored_example
from jaxdet_input._src.tools.target import DataOrConfig


def preview(target: DataOrConfig, step: int, path: Path, rows: int, draws: int) -> int:
    """Saves the picture of a step, and returns how many images it shows."""
    source = target.open()
    if target.config:
        pipeline = target.pipeline(source, normalize=None)
    else:
        pipeline = _with_all_fields(target.pipeline(source, rows), step, rows)
    try:
        return save_picture(pipeline, step, path, rows, draws)
    except (ConfigError, DataError) as error:
        if not pipeline.masks and not pipeline.keypoints:
            raise
        boxes_alone = dataclasses.replace(pipeline, masks=False, keypoints=False)
        drawn = save_picture(boxes_alone, step, path, rows, draws)
        warn(f"Masks and keypoints are left out: {error}", stacklevel=1)
        return drawn


def _with_all_fields(pipeline: Pipeline, step: int, rows: int) -> Pipeline:
    """Adds the masks and keypoints that the step's records have, and room for their objects."""
    positions = step * pipeline.batch_size + np.arange(min(rows, pipeline.batch_size))
    host = host_of(pipeline)
    if host.source.is_sequential:
        indices = np.asarray(first_rows(pipeline, step, len(positions)).record_index)
    else:
        indices = host.partners.order.records(positions)
    examples = [stored_example(host.source, index) for index in indices.tolist()]
    masks, keypoints = (
        any(getattr(example, name) is not None or name in example.faults for example in examples)
        for name in ("masks", "keypoints")
    )
    most = max(1, *(len(example.boxes) for example in examples))
    augment = pipeline.augment
    label_map = host.source.label_map
    flips = label_map.keypoint_flips if label_map else None
    if keypoints and not any(mirror_permutation(each.keypoint_names, flips) for each in examples):
        augment = [op for op in augment if not isinstance(op, RandomHorizontalFlip)]
    return dataclasses.replace(
        pipeline, augment=augment, masks=masks, keypoints=keypoints, max_boxes=most
    )
