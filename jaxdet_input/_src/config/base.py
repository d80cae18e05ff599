"""The result of reading a config, whether YAML or TFOD."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal

from jaxdet_input._src.core.arguments import Arguments
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.io.files import File
from jaxdet_input._src.sources.registry import is_records
from jaxdet_input._src.sources.splits import SplitIfAny

Split = Literal["train", "eval"]
Deferred = dict[str, Callable[[], Any]]
# Gives the names of a pipeline's keypoints: none if they have no names, and None without keypoints.
KeypointNames = Callable[[], tuple[str, ...] | None]

# The keys of `Config.source` that are not `open_source`'s. `config/data.py` reads them.
MIXING_KEYS = ("mix", "weight", "weights", "drop_empty", "repeat_rare")

_PLACEHOLDER = "PATH_TO_BE_CONFIGURED"
_FLAGS = {"path": "input=... (--input", "label_map": "label_map=... (--label-map"}


class DropEmpty(Arguments):
    """The arguments that `drop_empty:` may have in place of `true`."""

    ignore_crowds: bool = False


def value_of(values: Deferred, key: str) -> Any:
    """Reads a value, or returns None if there is none."""
    return values[key]() if key in values else None


def inherited_keys(source: Deferred) -> Deferred:
    """Returns what the sources of a mix take from the keys beside it."""
    return {key: read for key, read in source.items() if key not in ("path", *MIXING_KEYS)}


@dataclasses.dataclass(frozen=True)
class Config:
    """The arguments of `Pipeline` and of `open_source`, each as a function that reads it.

    Reading on demand lets an override replace a value that is wrong in the file.
    """

    path: File
    split: Split
    pipeline: Deferred
    source: Deferred
    ignored: tuple[str, ...] = ()  # The file's fields that have no effect on this split.
    targets: Callable[[KeypointNames], Any] | None = None  # Reads those of a TFOD model.
    target_fields: tuple[str, ...] = ()  # Those of `ignored` that `targets` reads.

    def arguments(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the arguments of `Pipeline`, except the source."""
        replaced = set(overrides)
        if overrides.get("sampler") is not None:
            replaced |= {"shuffle", "num_epochs"}
        found = {name: read() for name, read in self.pipeline.items() if name not in replaced}
        found |= overrides
        if overrides.get("targets") is True and not self.targets:
            found["targets"] = value_of(self.pipeline, "targets")
            if found["targets"] is None:
                raise ConfigError(
                    f"{self.path} has no `targets` for the {self.split} split. Add the key, as in "
                    "`targets: center_heatmaps`."
                )
        elif isinstance(found.get("targets"), bool):
            found["targets"] = None  # A TFOD model's come last, since they may need the data.
        if found.get("source", True) is None:  # `apply` takes any number of images.
            found.setdefault("batch_size", 1)
        for name in {"batch_size", "resize"} - found.keys():
            raise ConfigError(f"{self.path} has no {name} for the {self.split} split.")
        return found

    def source_arguments(self, path: Any, label_map: Any) -> dict[str, Any]:
        """Returns the arguments of `open_source`."""
        given = {k: v for k, v in {"path": path, "label_map": label_map}.items() if v is not None}
        replaced = {*given, *MIXING_KEYS, *(("split", "format") if path is not None else ())}
        replaced |= {"shares", "split_seed", "part"}  # `config/shares.py` reads them.
        replaced.add("tile")
        if path is not None and "path" in self.source:
            replaced |= {"images", "box_format", "yolo_rows", "parse"}  # Those of the old data.
        if path is not None and "frames" in self.source and not is_records(path):
            replaced.add("frames")
        found = {name: read() for name, read in self.source.items() if name not in replaced}
        # Both splits must divide the same data, or their parts would overlap.
        default = "train" if "shares" in self.source else self.split
        found["split"] = found.get("split") or SplitIfAny(default)
        if path and _PLACEHOLDER in str(found.get("label_map")) and not is_records(path):
            del found["label_map"]  # Such a dataset names its own classes.
        if left := [name for name in _FLAGS if _PLACEHOLDER in str(found.get(name))]:
            flags = " and ".join(f"{_FLAGS[name]} on the command line)" for name in left)
            raise ConfigError(
                f"{self.path} still says PATH_TO_BE_CONFIGURED for the {self.split} split. "
                f"Edit it, or pass {flags}. To serve without data, pass source=None."
            )
        if not (found | given).get("path"):
            raise ConfigError(self.lack_of_data())
        return found | given

    def names_data(self) -> bool:
        return "mix" in self.source or bool(value_of(self.source, "path"))

    def lack_of_data(self) -> str:
        """Returns the message for a config that names no data."""
        return (
            f"{self.path} names no data for the {self.split} split. "
            f"Pass {_FLAGS['path']} on the command line)."
        )
