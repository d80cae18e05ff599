"""Draws stored images beside their augmentations, with class names, masks and keypoints.

A config brings its own ops. Data alone is flipped and cropped.
"""

import argparse
from pathlib import Path

from jaxdet_input._src.cli import options
from jaxdet_input._src.core.arguments import Natural, checked
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.tools.preview.run import preview

_LAST_STEP = 10**12  # Positions have 64 bits.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_target_arguments(parser)
    options.add_stream_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="%(default)s")
    parser.add_argument("--step", type=int, default=0, help="which batch (default: the first)")
    parser.add_argument(
        "--rows", type=options.count, default=16, help="the most images (default: 16)"
    )
    parser.add_argument(
        "--draws", type=options.count, default=2, help="augmentations of each image (default: 2)"
    )


def run(args: argparse.Namespace) -> None:
    step, target = checked("--step", args.step, Natural), options.target_of(args)
    if step > _LAST_STEP:
        raise ConfigError(f"--step must be at most {_LAST_STEP:,}, but is {step:,}.")
    drawn = preview(target, step, args.out, args.rows, args.draws)
    print(printable(f"Drew {drawn} images of step {step} in {args.out}"))
