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
    """Draws images as the dataset stores them beside their augmentations, with all annotations.

    A pipeline or a config runs its own ops and views, so the picture shows what the model will get.
    Data alone is flipped and cropped, with all the annotations that its records have. To draw a
    batch that you already have, or predictions, use `draw`.

    **Which images.** By default they are those of one step. The first augmentation of each is
    exactly what that step of a run holds, and the others have other random draws. Compressed files
    are read up to that step. Alternatively, `indices`, `ids` and `classes` choose records, which
    needs a source with random access. Chosen records are augmented as at the start of a run, but
    with draws that no step has, and without `buckets`. A step's further draws also have the
    resizer's whole size, and not that of the step's bucket.

    **What is drawn.**

    - Colours are those before `normalize`, with `ops.NormalizeImage` and `ops.SubtractChannelMean`
      undone. Values that are still far outside 0 to 255 are stretched, and the caption gives their
      range.
    - Boxes have their class names. Without a label map, they show the class text that their records
      store. The font has only ASCII letters, so any other name is preceded by its label.
    - Masks and segmentation maps are tints, and rotated boxes take the place of the upright ones.
    - Keypoints named left are red and those named right are blue, so that a wrong flip shows. Other
      points are yellow.
    - Each view gets a picture of its own. So does each additional channel, in grey, and so do the
      targets of `targets.MatchAnchors` and `targets.CenterHeatmaps`.

    If masks, keypoints or the like cannot be read, the boxes are drawn alone, with a warning.

    Args:
        subject: A source, a `Pipeline`, the path of a YAML or TFOD config, or anything that
            `open_source` takes.
        step: The number of the batch to show, from 0.
        indices: The index of a record, or several, to show in place of a step's records.
        ids: The `source_id` of a record, or several, to show in place of a step's records.
        classes: A class name or label, or several. The first `rows` records with an object of one
            of them are shown in place of a step's records.
        rows: The largest number of images to show of a step, or of `classes`.
        draws: The number of augmentations of each image. With 0, only the stored image is shown.
        stored: Whether to show the stored image before its augmentations.
        size: The longer side of each image in the picture, from 16 to 4,096 pixels.
        show_labels: Whether to write the class names on the boxes.
        **options: The options of `check`: arguments of `Pipeline` such as `batch_size` and `seed`,
            arguments of `open_source`, and for a config `split`, `input` and `reader`.

    Returns:
        A `PIL.Image.Image`, which a notebook shows. Its `info["records"]` lists the indices of the
        records in it.

    Raises:
        ConfigError: If an argument or the config is wrong, the stream ends before `step`, or `step`
            is given together with `indices`, `ids` or `classes`.
        DataError: If a record cannot be read, or no record has the id or the class.

    Examples:
        >>> picture = jdi.preview("demo/shapes.yaml", step=1000, rows=4, size=200)
        >>> picture.save("step_1000.png")
        >>> jdi.preview("demo/shapes.yaml", indices=[7, 3, 50, 99], size=200).info["records"]
        [7, 3, 50, 99]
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
