"""Prints the stages and the sizes of a config's pipeline.

Each stage is listed in order, with its arguments, its shapes, and whether it
runs on the host or on the devices. A ? is a size that differs between
examples. The output also has the size of the data and of an epoch, and the
fields of the config that have no effect on the split.

No image is decoded, and nothing is compiled for the devices. The command does
fill the cache with what the pipeline needs at its start: indexes, the scans of
drop_empty and repeat_rare, and the image sizes for buckets. The reference of
Pipeline.describe explains each figure.

example:
  jaxdet-input describe demo/shapes.yaml --split eval
"""

import argparse
import json

from jaxdet_input._src.cli.options import add_config_arguments, pipeline_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--json", action="store_true", help="print the description as one JSON object"
    )


def run(args: argparse.Namespace) -> None:
    description = pipeline_of(args).describe()
    print(json.dumps(description.to_dict()) if args.json else description)
