"""Draws an augmented batch with its boxes."""

import argparse
from pathlib import Path

from jaxdet_input._src.arguments import Natural, checked
from jaxdet_input._src.cli.options import add_config_arguments, count, pipeline_of
from jaxdet_input._src.cli.picture import save_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="%(default)s")
    parser.add_argument("--step", type=int, default=0, help="which batch (default: the first)")
    parser.add_argument("--rows", type=count, default=16, help="the most images (default: 16)")


def run(args: argparse.Namespace) -> None:
    step = checked("--step", args.step, Natural)
    pipeline = pipeline_of(args, normalize=None, masks=False, keypoints=False)
    drawn = save_picture(pipeline, step, args.out, args.rows)
    print(f"Drew {drawn} images of step {step} in {args.out}")
