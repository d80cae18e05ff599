"""Streams a generated dataset, stops mid-epoch, resumes, and draws a batch.

The images show circles, squares and triangles. The folder also gets 100 held-out images, the
config shapes.yaml and the picture batch.png. The examples of the manual run on these files.
"""

import argparse
import itertools
import json
import shlex
from pathlib import Path

import jax
import numpy as np

from jaxdet_input._src.cli.options import count
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.pipeline.pipeline import Pipeline
from jaxdet_input._src.tools.demo import DEMO_RECORDS, HELD_OUT, write_demo
from jaxdet_input._src.tools.preview.run import preview

_STOP_AFTER, _STEPS = 3, 10
_FORMATS = {"tfrecord": "TFRecords", "yolo": "a YOLO folder"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("demo"), help="a folder (default: demo)")
    parser.add_argument(
        "--records", type=count, default=DEMO_RECORDS, help="training images (default: %(default)s)"
    )
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        default="tfrecord",
        help="how the data is stored; yolo is a folder of images (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    config, picture = write_demo(args.out, args.records, args.format), args.out / "batch.png"
    images = f"{args.records} training and {HELD_OUT} held-out images of shapes"
    _say(f"1. Wrote {images} as {_FORMATS[args.format]}, and their config {config}")

    pipeline = Pipeline.from_config(config)
    with pipeline.iterate() as batches:
        uninterrupted = list(itertools.islice(batches, _STEPS))
    image = uninterrupted[0].image
    devices = f"{jax.device_count()} x {jax.default_backend()}"
    _say(f"2. Streamed {_STEPS} batches of {image.dtype}{list(image.shape)} on {devices}")

    with pipeline.iterate() as batches:
        for _ in range(_STOP_AFTER):
            next(batches)
        saved = json.dumps(batches.get_state())
    _say(f"3. Started again and stopped after {_STOP_AFTER} steps, with the state")
    _say(f"     {saved}")

    onward = ", on into the next epoch" if pipeline.steps_per_epoch < _STEPS else ""
    _say(f"4. Resumed a new pipeline from that state{onward}")
    with Pipeline.from_config(config).iterate() as batches:
        batches.set_state(json.loads(saved))
        for step, batch in zip(range(_STOP_AFTER, _STEPS), batches, strict=False):
            if not jax.tree.all(jax.tree.map(np.array_equal, batch, uninterrupted[step])):
                raise SystemExit(f"error: step {step} differs from the uninterrupted run.")
            records = " ".join(f"{index:2}" for index in batch.record_index.tolist()[:8])
            _say(f"     step {step}: records {records} ...  identical to the uninterrupted run")

    preview(pipeline, step=_STOP_AFTER, draws=1).save(picture)
    _say(f"5. Drew step {_STOP_AFTER} with its boxes: open {picture}")
    _say(f"Next, try: jaxdet-input preview {shlex.quote(str(config))} --step 1000000")


def _say(line: str) -> None:
    print(printable(line))
