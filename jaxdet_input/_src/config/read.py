"""Picks the reader for a config."""

import os
from typing import Any

from jaxdet_input._src.config.base import Config, Split
from jaxdet_input._src.config.tfod import read_tfod, reader_names
from jaxdet_input._src.config.yaml import read_yaml
from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.io.files import as_file
from jaxdet_input._src.io.textproto import read_textproto


def read_config(
    path: str | os.PathLike[str],
    split: Split,
    annotations: dict[str, Any],
    reader: str | int | None = None,
) -> Config:
    """Reads a file as YAML if its suffix says so, and otherwise as a TFOD pipeline config.

    `annotations` has the type of each argument of `Pipeline`; `reader` picks an eval reader.
    """
    checked("split", split, Split)
    file = as_file(path)
    if file.suffix.lower() in YAML_SUFFIXES:
        if reader not in (None, 0):
            raise ConfigError(f"{file} has one eval reader, so `reader` cannot be {reader!r}.")
        return read_yaml(file, split, annotations)
    return read_tfod(file, split, reader)


def eval_readers(path: str | os.PathLike[str]) -> list[str | int]:
    """Lists the values that `reader` may have."""
    file = as_file(path)
    return [0] if file.suffix.lower() in YAML_SUFFIXES else reader_names(read_textproto(file))
