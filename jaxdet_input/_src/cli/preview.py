"""Draws stored images beside their augmentations, into a picture file.

A config runs its own ops, so the picture shows what the model will get, with
boxes, class names, masks and keypoints. The first augmentation of each image
is exactly what the chosen step of a run holds, and the others have other
random draws. Data without a config is flipped and cropped. The reference of
the function preview explains the colours and the further pictures.

examples:
  jaxdet-input preview demo/shapes.yaml --step 1000000 --rows 4 --out late.png
  jaxdet-input preview demo/shapes.yaml --classes circle --draws 0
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
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("preview.png"),
        help="the .png or .jpg file to write (default: %(default)s)",
    )
    records = parser.add_argument_group("the records", "By default those of the first batch.")
    records.add_argument("--step", type=int, help="show the batch of this step, from 0")
    records.add_argument(
        "--indices",
        type=int,
        nargs="+",
        metavar="N",
        help="show the records with these indices, from 0",
    )
    records.add_argument(
        "--ids", nargs="+", metavar="ID", help="show the records with these source ids"
    )
    records.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="show the first records with an object of one of these class names or labels",
    )
    records.add_argument(
        "--rows",
        type=options.count,
        help="the most images to show of a step or of --classes (default: 16)",
    )
    look = parser.add_argument_group("the picture")
    look.add_argument(
        "--draws",
        type=int,
        help="the number of augmentations of each image; 0 shows it only as stored (default: 2)",
    )
    look.add_argument(
        "--size", type=int, metavar="PIXELS", help="the longer side of each image (default: 320)"
    )
    look.add_argument(
        "--no-stored",
        dest="stored",
        action="store_false",
        help="leave out the stored images, and show only their augmentations",
    )
    look.add_argument(
        "--no-labels",
        dest="show_labels",
        action="store_false",
        help="draw the boxes without their class names",
    )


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
