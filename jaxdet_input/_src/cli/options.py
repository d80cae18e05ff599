"""The options that commands share."""

import argparse
import runpy
from typing import Any, get_args

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.io.images import Exif
from jaxdet_input._src.pipeline.pipeline import Pipeline
from jaxdet_input._src.sources.box_formats import BOX_FORMATS
from jaxdet_input._src.sources.registry import FORMAT_NAMES
from jaxdet_input._src.sources.request import YoloRows
from jaxdet_input._src.tools.target import SOURCE_ARGUMENTS


def count(text: str) -> int:
    """Parses a whole number from 1, as an argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, but is {text!r}")
    return int(text)


def _number_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `source_arguments` reads."""
    data = parser.add_argument_group("the data, as in open_source")
    data.add_argument(
        "--format",
        help=f"the dataset's format: {', '.join(FORMAT_NAMES)} (default: told from the files)",
    )
    data.add_argument(
        "--label-map",
        metavar="FILE",
        help="a .pbtxt file that names the classes (default: the dataset's own names)",
    )
    data.add_argument(
        "--images",
        metavar="FOLDER",
        help="the folder of the images, if they are not near their annotations",
    )
    data.add_argument("--split", help="the split to read, such as train or val")
    data.add_argument(
        "--exif",
        choices=get_args(Exif),
        help="whether to apply each image's EXIF rotation; auto goes by the annotated size and "
        "the format (default: auto)",
    )
    data.add_argument(
        "--box-format",
        choices=BOX_FORMATS,
        help="what the four numbers of a stored box are, if the dataset does not say or departs "
        "from its format",
    )
    data.add_argument(
        "--yolo-rows",
        choices=get_args(YoloRows),
        help="how to read YOLO rows of over five numbers (default: told from all the rows)",
    )
    data.add_argument(
        "--frames",
        type=_number_or_name,
        help="the frames to read of each tf.SequenceExample: random, all, or a number from 0",
    )
    data.add_argument(
        "--parse",
        metavar="FILE.py:FUNCTION",
        help="your function that makes an Example of one row of Parquet files, metadata.jsonl or "
        "tar shards; the file is run",
    )


def source_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the keyword arguments of `open_source` that were given."""
    found = given(args, *SOURCE_ARGUMENTS)
    return found | {"parse": _function_in(args.parse)} if "parse" in found else found


def _function_in(text: str) -> Any:
    path, _, name = text.rpartition(":")
    if not path or not callable(function := runpy.run_path(path).get(name)):
        raise ConfigError(f"--parse must be like rows.py:parse_row, but {text} is no function.")
    return function


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Returns those of these options that were given."""
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that choose a config's data."""
    parser.add_argument(
        "--label-map", metavar="FILE", help="a .pbtxt file of classes, in place of the config's"
    )
    parser.add_argument(
        "--split",
        choices=["train", "eval"],
        default="train",
        help="the config's split to use (default: train)",
    )
    _add_input_arguments(parser)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `pipeline_of` reads."""
    parser.add_argument(
        "config",
        help="a YAML config, or a pipeline.config of the TensorFlow Object Detection API (TFOD)",
    )
    add_data_arguments(parser)
    add_stream_arguments(parser)


def _add_input_arguments(parser: argparse._ActionsContainer) -> None:
    paths = "the data, as files, folders or quoted patterns, in place of the config's"
    parser.add_argument("--input", nargs="+", action="extend", metavar="PATH", help=paths)
    parser.add_argument(
        "--reader",
        type=_number_or_name,
        help="which of a TFOD config's eval readers to use with --split eval, by name or by "
        "number from 0 (default: the first)",
    )


def add_stream_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that decide what a step holds."""
    parser.add_argument("--batch-size", type=count, help="the batch size, in place of the config's")
    parser.add_argument(
        "--seed", type=int, help="the seed of the shuffle and the ops, in place of the config's"
    )
    parser.add_argument(
        "--buckets",
        type=count,
        metavar="N",
        help="group images of like size into batches of up to N shapes, for less padding",
    )
    parser.add_argument(
        "--targets",
        action="store_const",
        const=True,
        help="also build the anchor or heatmap targets of a TFOD config's model",
    )


def pipeline_of(args: argparse.Namespace, **overrides: Any) -> Pipeline:
    """Builds the pipeline that the options describe."""
    overrides |= given(args, "batch_size", "seed", "buckets", "targets", "reader")
    return Pipeline.from_config(
        args.config, args.split, input=args.input, label_map=args.label_map, **overrides
    )


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `target_arguments` reads."""
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="SRC",
        help="one YAML config or pipeline.config of the TensorFlow Object Detection API (TFOD); "
        "or the data, as files, folders, quoted patterns or YOLO's data.yaml",
    )
    add_source_arguments(parser)
    parser.add_argument(
        "--unknown-classes",
        choices=["error", "drop"],
        help="whether an object of a class that the label map lacks is an error, or is dropped "
        "(default: error, but drop with a TFOD config)",
    )
    parser.add_argument(
        "--pixel-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the stored values that stand for black and white, in images of over 8 bits",
    )
    config = parser.add_argument_group(
        "a config", "The options above override it. Its --split is train (the default) or eval."
    )
    _add_input_arguments(config)


def target_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the keyword arguments of `check` and `preview` that describe the data or config."""
    names = ("input", "reader", "unknown_classes", "batch_size", "seed", "buckets", "targets")
    return source_arguments(args) | given(args, *names, "pixel_range")
