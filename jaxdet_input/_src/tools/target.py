"""Opens what `check` and `preview` work on: a config, or data alone."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from jaxdet_input._src.config.base import Config
from jaxdet_input._src.config.data import each_source_arguments, open_data
from jaxdet_input._src.config.read import read_config
from jaxdet_input._src.core.errors import ConfigError, DataError, located
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.ops.crop import RandomCropImage
from jaxdet_input._src.ops.flip import RandomHorizontalFlip
from jaxdet_input._src.ops.resize import KeepAspectRatioResizer
from jaxdet_input._src.pipeline.pipeline import ARGUMENTS, Pipeline
from jaxdet_input._src.sources.derived.mix import mix
from jaxdet_input._src.sources.folders import absolute
from jaxdet_input._src.sources.formats.yolo.names import is_data_yaml
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.protocol import Source, is_sequential

_TFOD_BLOCK = re.compile(rb"(^|\}|\xef\xbb\xbf)[ \t]*model\s*:?\s*[{<]", re.MULTILINE)


class DataOrConfig:
    """Opens a source and builds its pipeline. `config` is the config's path, or None without one.

    Args:
        options: Arguments of `open_source`.
        overrides: Arguments of `Pipeline`.
        input: Data in place of a config's.
    """

    def __init__(
        self,
        paths: list[str],
        options: dict[str, Any],
        overrides: dict[str, Any],
        input: list[str] | None = None,
        reader: str | int | None = None,
    ) -> None:
        self._paths, self._options, self._overrides = paths, options, overrides
        self._input, self._reader, self._label_map = input, reader, options.get("label_map")
        self.config = paths[0] if is_config(paths[0]) else None
        self._split: Any = options.get("split") or ("train" if self.config else None)
        if self.config and len(paths) > 1:
            raise ConfigError("Name one config, and put its data after --input.")
        if not self.config and (input or reader is not None):
            raise ConfigError(f"--input and --reader are for a config, but {paths[0]} is none.")

    def __str__(self) -> str:
        first, *others = self._paths
        more = f" and {len(others):,} more" if others else ""
        return first + more + (f", split {self._split}" if self._split else "")

    def open(self) -> Source:
        """Opens the data as a pipeline would."""
        if self.config:
            return open_data(self._read(), self._input, self._label_map)
        return open_source(self._paths, **self._options)

    def open_all(self, open_one: Callable[[dict[str, Any]], Source | None]) -> Source | None:
        """Opens each source with `open_one`, and joins those that open, with each record once."""
        if not self.config:
            return open_one({"path": self._paths} | self._options)
        config, names = self._read(), self._label_map
        members = list(each_source_arguments(config, self._input, names))
        sources = [source for source in map(open_one, members) if source is not None]
        if len(members) == 1 or not sources:
            return sources[0] if sources else None
        if names is None and "label_map" in config.source:
            names = config.source["label_map"]()
        with located(self.config):
            return mix(sources, label_map=names)

    def pipeline(self, source: Source, rows: int = 16, **overrides: Any) -> Pipeline:
        """Returns the config's pipeline, or else one that flips and crops up to `rows` images."""
        overrides = self._overrides | overrides
        if self.config:
            return Pipeline.from_config(
                self.config, self._split, reader=self._reader, source=source, **overrides
            )
        recipe: dict[str, Any] = {
            "batch_size": rows if is_sequential(source) else min(len(source), rows),
            "augment": [RandomHorizontalFlip(), RandomCropImage(min_area=0.4, overlap_thresh=0.0)],
            "resize": KeepAspectRatioResizer(320, 320, antialias=True),
        }
        return Pipeline(source, **recipe | overrides)

    def _read(self) -> Config:
        config = read_config(self._paths[0], self._split, ARGUMENTS, self._reader)
        own = {k: v for k, v in self._options.items() if k not in ("label_map", "split")}
        return _Overridden(**vars(config), overrides=own)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Overridden(Config):
    overrides: dict[str, Any]

    def source_arguments(self, path: Any, label_map: Any) -> dict[str, Any]:
        return super().source_arguments(path, label_map) | self.overrides


def is_config(path: str) -> bool:
    """Tells configs from data. A YAML file may be YOLO's, and a TFOD config may have any name."""
    file = as_file(path)
    is_yaml = file.suffix.lower() in YAML_SUFFIXES
    is_named_so = is_yaml or file.suffix.lower() in (".config", ".pbtxt")
    try:
        start = read_range(file, 0, 2**16)
    except DataError:
        if is_named_so and "*" not in path:
            raise
        return False  # A folder or a pattern.
    if is_yaml:
        return not is_data_yaml(absolute(path))
    return is_named_so or (b"\0" not in start and bool(_TFOD_BLOCK.search(start)))
