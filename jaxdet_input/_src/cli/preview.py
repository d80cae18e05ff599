"""Draws stored images beside their augmentations, with class names, masks and keypoints.

A config brings its own ops. Data alone is flipped and cropped.
"""

import argparse
from pathlib import Path

from jaxdet_input._src.cli import options
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.tools.preview.run import preview

_OPTIONS = ("step", "indices", "ids", "classes", "rows", "draws", "stored", "size", "show_labels")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_target_arguments(parser)
    options.add_stream_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="%(default)s")
    records = parser.add_argument_group("the records", "By default those of the first batch.")
    records.add_argument("--step", type=int, help="which batch")
    records.add_argument("--indices", type=int, nargs="+", metavar="N", help="these records")
    records.add_argument("--ids", nargs="+", metavar="ID", help="the images with these ids")
    records.add_argument("--classes", nargs="+", metavar="NAME", help="images with these classes")
    records.add_argument("--rows", type=options.count, help="the most images (default: 16)")
    look = parser.add_argument_group("the picture")
    look.add_argument("--draws", type=int, help="augmentations of each image (default: 2)")
    look.add_argument("--size", type=int, metavar="PIXELS", help="of each image (default: 320)")
    look.add_argument("--no-stored", dest="stored", action="store_false", help="only augmentations")
    look.add_argument("--no-labels", dest="show_labels", action="store_false", help="only boxes")


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ConfigError(f"The picture must be a .png or .jpg file, but is {args.out}.")
    picture = preview(
        args.paths, **options.given(args, *_OPTIONS), **options.target_arguments(args)
    )
    args.out.parent.mkdir(parents=True, exist_ok=True)
    picture.save(args.out)
    step = "" if args.indices or args.ids or args.classes else f" of step {args.step or 0}"
    print(printable(f"Drew {len(picture.info['records'])} images{step} in {args.out}"))
