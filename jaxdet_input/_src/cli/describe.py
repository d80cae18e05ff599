"""Prints each stage of a config's pipeline, its sizes, and the fields that were ignored."""

import argparse
import json

from jaxdet_input._src.cli.options import add_config_arguments, pipeline_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    description = pipeline_of(args).describe()
    print(json.dumps(description.to_dict()) if args.json else description)
