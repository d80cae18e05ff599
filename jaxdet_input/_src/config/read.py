"""Picks the reader for a config."""

import os
from pathlib import Path
from typing import Any

from jaxdet_input._src.arguments import checked
from jaxdet_input._src.config.base import Config, Split
from jaxdet_input._src.config.tfod import read_tfod
from jaxdet_input._src.config.yaml import read_yaml

YAML_SUFFIXES = (".yaml", ".yml")


def read_config(path: str | os.PathLike[str], split: Split, annotations: dict[str, Any]) -> Config:
    """Reads YAML by its suffix, and anything else as a TFOD pipeline config.

    Args:
        annotations: The type of each of `Pipeline`'s arguments, which are the YAML's keys.
    """
    checked("split", split, Split)
    path = Path(path).expanduser()
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_yaml(path, split, annotations)
    return read_tfod(path, split)
