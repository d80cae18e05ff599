"""Draws stored images beside their augmentations, with class names, masks and keypoints.

A config brings its own ops. Data alone is flipped and cropped.
"""

import argparse
import dataclasses
import warnings
from pathlib import Path

import numpy as np

from jaxdet_input._src.cli.options import add_stream_arguments, count
from jaxdet_input._src.cli.subject import DataOrConfig, add_target_arguments
from jaxdet_input._src.core.arguments import Natural, checked
from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.core.forms import mirror_permutation
from jaxdet_input._src.ops.flip import RandomHorizontalFlip
from jaxdet_input._src.pipeline.pipeline import Pipeline, host_of
from jaxdet_input._src.tools.check.text import printable
from jaxdet_input._src.tools.preview.batches import save_picture

_LAST_STEP = 10**12  # Positions have 64 bits.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    add_stream_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="%(default)s")
    parser.add_argument("--step", type=int, default=0, help="which batch (default: the first)")
    parser.add_argument("--rows", type=count, default=16, help="the most images (default: 16)")
    parser.add_argument(
        "--draws", type=count, default=2, help="augmentations of each image (default: 2)"
    )


def run(args: argparse.Namespace) -> None:
    step, target = checked("--step", args.step, Natural), DataOrConfig(args)
    if step > _LAST_STEP:
        raise ConfigError(f"--step must be at most {_LAST_STEP:,}, but is {step:,}.")
    source = target.open()
    if target.config:
        pipeline = target.pipeline(source, normalize=None)
    else:
        size = args.batch_size or min(args.rows, len(source))
        pipeline = _with_all_there_is(target.pipeline(source, batch_size=size), step, args.rows)
    try:
        drawn = save_picture(pipeline, step, args.out, args.rows, args.draws)
    except (ConfigError, DataError) as error:
        if not pipeline.masks and not pipeline.keypoints:
            raise
        boxes_alone = dataclasses.replace(pipeline, masks=False, keypoints=False)
        drawn = save_picture(boxes_alone, step, args.out, args.rows, args.draws)
        warnings.warn(f"Masks and keypoints are left out: {error}", stacklevel=1)
    print(printable(f"Drew {drawn} images of step {step} in {args.out}"))


def _with_all_there_is(pipeline: Pipeline, step: int, rows: int) -> Pipeline:
    """With the masks and keypoints that the step's records have, and room for their objects."""
    positions = step * pipeline.batch_size + np.arange(min(rows, pipeline.batch_size))
    indices = host_of(pipeline).partners.order.records(positions).tolist()
    examples = [host_of(pipeline).source[index] for index in indices]
    masks, keypoints = (
        any(getattr(example, name) is not None or name in example.faults for example in examples)
        for name in ("masks", "keypoints")
    )
    most = max(1, *(len(example.boxes) for example in examples))
    augment = pipeline.augment
    if keypoints and not any(mirror_permutation(each.keypoint_names) for each in examples):
        augment = [op for op in augment if not isinstance(op, RandomHorizontalFlip)]
    return dataclasses.replace(
        pipeline, augment=augment, masks=masks, keypoints=keypoints, max_boxes=most
    )
