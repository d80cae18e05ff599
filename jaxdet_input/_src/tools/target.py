"""Opens what `check` and `preview` work on: a config, data, a source or a pipeline."""

import abc
import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxdet_input._src.config.base import Config
from jaxdet_input._src.config.data import each_source, open_data, tiles_of
from jaxdet_input._src.config.read import read_config
from jaxdet_input._src.core.errors import ConfigError, DataError, listing, located, unknown
from jaxdet_input._src.io.bounded_yaml import YAML_SUFFIXES
from jaxdet_input._src.io.files import as_file, read_range
from jaxdet_input._src.ops.crop import RandomCropImage
from jaxdet_input._src.ops.flip import RandomHorizontalFlip
from jaxdet_input._src.ops.resize import KeepAspectRatioResizer
from jaxdet_input._src.pipeline.pipeline import ARGUMENTS, Pipeline
from jaxdet_input._src.sources.accept import as_source, is_foreign
from jaxdet_input._src.sources.derived.mix import mix
from jaxdet_input._src.sources.folders import absolute
from jaxdet_input._src.sources.formats.yolo.names import is_data_yaml
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.paths import patterns_of
from jaxdet_input._src.sources.protocol import Source, is_sequential

_TFOD_BLOCK = re.compile(rb"(^|\}|\xef\xbb\xbf)[ \t]*model\s*:?\s*[{<]", re.MULTILINE)
SOURCE_ARGUMENTS = [*inspect.signature(open_source).parameters][1:]

OpenOne = Callable[[dict[str, Any]], Source | None]  # Takes the arguments of `open_source`.


class Target(abc.ABC):
    """Opens a source and builds its pipeline.

    Attributes:
        has_recipe: Whether the pipeline is the user's, and not one made up for the data.
    """

    has_recipe = False

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._overrides = dict(overrides)

    @abc.abstractmethod
    def open(self) -> Source:
        """Opens the data as a pipeline would."""

    def open_all(self, open_one: OpenOne) -> Source | None:
        """Opens each source with `open_one`, and joins those that open, with each record once."""
        return self.open()

    def pipeline(self, source: Source, rows: int = 16, **overrides: Any) -> Pipeline:
        """Returns the user's pipeline, or else one that flips and crops up to `rows` images."""
        recipe: dict[str, Any] = {
            "batch_size": rows if is_sequential(source) else min(len(source), rows),
            "augment": [RandomHorizontalFlip(), RandomCropImage(min_area=0.4, overlap_thresh=0.0)],
            "resize": KeepAspectRatioResizer(320, 320, antialias=True),
        }
        return Pipeline(source, **recipe | self._overrides | overrides)


def target_of(subject: Any, options: Mapping[str, Any]) -> Target:
    """Sorts the arguments of `check` or `preview` into those of `open_source` and `Pipeline`."""
    known = [*SOURCE_ARGUMENTS, "input", "reader", *(ARGUMENTS.keys() - {"source"})]
    for name in options.keys() - {*known}:
        raise unknown("argument", name, known)
    own = {name: value for name, value in options.items() if name in SOURCE_ARGUMENTS}
    of_config = {name: options.get(name) for name in ("input", "reader")}
    overrides = {name: options[name] for name in options.keys() - own.keys() - of_config.keys()}
    if are_paths(subject):
        return _DataOrConfig(patterns_of(subject), own, overrides, **of_config)
    if any(value is not None for value in of_config.values()):
        raise ConfigError("input and reader are for the path of a config.")
    if isinstance(subject, Pipeline) and not own:
        return _GivenPipeline(subject, overrides)
    return _GivenSource(source_of(subject, own), overrides)


def source_of(subject: Any, options: Mapping[str, Any]) -> Any:
    """Returns a source, or opens a dataset of another library with these arguments."""
    if isinstance(subject, Pipeline) and not options:
        raise ConfigError("A Pipeline is no source. Pass pipeline.source.")
    if not options:
        return as_source(subject)
    if not is_foreign(subject):
        raise ConfigError(
            f"{listing(options)} would be for open_source, but a {type(subject).__name__} is open "
            "already."
        )
    return open_source(subject, **options)


def are_paths(subject: Any) -> bool:
    each = subject[:1] if isinstance(subject, list | tuple) else [subject]
    return any(isinstance(path, str | os.PathLike) for path in each)


class _GivenSource(Target):
    def __init__(self, source: Source, overrides: Mapping[str, Any]) -> None:
        super().__init__(overrides)
        self._source = source

    def __str__(self) -> str:
        return "the source"

    def open(self) -> Source:
        return self._source


class _GivenPipeline(Target):
    has_recipe = True

    def __init__(self, pipeline: Pipeline, overrides: Mapping[str, Any]) -> None:
        super().__init__(overrides)
        self._pipeline = pipeline

    def __str__(self) -> str:
        return "the pipeline"

    def open(self) -> Source:
        if self._pipeline.source is None:
            raise ConfigError("The pipeline's source is None, so there is no data to look at.")
        return self._pipeline.source

    def pipeline(self, source: Source, rows: int = 16, **overrides: Any) -> Pipeline:
        return dataclasses.replace(self._pipeline, source=source, **self._overrides | overrides)


class _DataOrConfig(Target):
    """Paths of data, or that of a config.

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
        input: Any = None,
        reader: str | int | None = None,
    ) -> None:
        super().__init__(overrides)
        self._paths, self._options = paths, options
        self._input, self._reader, self._label_map = input, reader, options.get("label_map")
        self.config = paths[0] if is_config(paths[0]) else None
        self.has_recipe = bool(self.config)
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
        if self.config:
            return open_data(self._read(), self._input, self._label_map)
        return open_source(self._paths, **self._options)

    def open_all(self, open_one: OpenOne) -> Source | None:
        if not self.config:
            return open_one({"path": self._paths} | self._options)
        config, names = self._read(), self._label_map
        members = list(each_source(config, self._input, names))
        opened = ((open_one(arguments), member) for member, arguments in members)
        sources = [tiles_of(source, member) for source, member in opened if source is not None]
        if len(members) == 1 or not sources:
            return sources[0] if sources else None
        if names is None and "label_map" in config.source:
            names = config.source["label_map"]()
        with located(self.config):
            return mix(sources, label_map=names)

    def pipeline(self, source: Source, rows: int = 16, **overrides: Any) -> Pipeline:
        if not self.config:
            return super().pipeline(source, rows, **overrides)
        overrides = self._overrides | overrides
        return Pipeline.from_config(
            self.config, self._split, reader=self._reader, source=source, **overrides
        )

    def _read(self) -> Config:
        config = read_config(self._paths[0], self._split, ARGUMENTS, self._reader)
        own = {k: v for k, v in self._options.items() if k not in ("label_map", "split")}
        kept = {name: read for name, read in config.source.items() if name not in own}
        return _Overridden(**vars(dataclasses.replace(config, source=kept)), overrides=own)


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
