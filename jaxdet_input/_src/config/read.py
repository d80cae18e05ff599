"""Picks the reader for a config."""

import os
from typing import Any

from jaxdet_input._src.arguments import checked
from jaxdet_input._src.config.base import Config, Split
from jaxdet_input._src.config.tfod import read_tfod
from jaxdet_input._src.config.yaml import read_yaml
from jaxdet_input._src.files import as_file

YAML_SUFFIXES = (".yaml", ".yml")


def read_config(path: str | os.PathLike[str], split: Split, annotations: dict[str, Any]) -> Config:
    """Reads YAML by its suffix, and anything else as a TFOD pipeline config.

    Args:
        annotations: The type of each of `Pipeline`'s arguments, which are the YAML's keys.
    """
    checked("split", split, Split)
    file = as_file(path)
    if file.suffix.lower() in YAML_SUFFIXES:
        return read_yaml(file, split, annotations)
    return read_tfod(file, split)
