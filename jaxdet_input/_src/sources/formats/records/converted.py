"""The manifest of a folder that `jaxdet-input convert` wrote.

Version 1 is JSON: `version`, `num_records`, `shards` (the size in bytes by file name),
`other_files`, `num_classes`, `class_ids` (the original dataset's id of each label, if that is not
the label plus one), and `crc32`, of all those as `json.dumps` writes them with sorted keys.
Version 2 adds `keypoint_flips`, and is written only for a dataset that has them.
Among the other files may be the images' sizes, in the format of `io/table_file.py`.
"""

import dataclasses
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing, reading
from jaxdet_input._src.core.label_map import ClassId, LabelMap, Relabeling
from jaxdet_input._src.io.files import File, stamp_of
from jaxdet_input._src.io.label_map_file import read_label_map
from jaxdet_input._src.io.table_file import read_table

MANIFEST, LABEL_MAP, SKIPPED = "jaxdet_input.manifest", "label_map.pbtxt", "skipped.txt"
SIZES = "jaxdet_input.sizes"
_VERSION = 2
_SHARD_NAMES = ("data.tfrecord-", "data.array_record-")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The files, the size and the classes of a converted dataset."""

    num_records: int
    shards: dict[str, int]
    other_files: list[str]
    num_classes: int
    class_ids: list[ClassId]
    keypoint_flips: dict[str, str] = dataclasses.field(default_factory=dict)

    def text(self) -> str:
        fields = {"version": _VERSION, **dataclasses.asdict(self)}
        if not self.keypoint_flips:
            del fields["keypoint_flips"]
            fields["version"] = 1
        return json.dumps(fields | {"crc32": _checksum(fields)}, indent=1) + "\n"


def read_manifest(folder: File) -> Manifest | None:
    """Reads a folder's manifest, or returns None if it has none."""
    path = folder / MANIFEST
    with reading(path):
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["version"]) in (1, _VERSION):
                if fields.pop("crc32") != _checksum(fields):
                    raise ValueError
                del fields["version"]
                return Manifest(**fields)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError, RecursionError):
            raise DataError(f"{path} is damaged or was edited. Copy it again.") from None
    raise DataError(
        f"{path}: this release reads versions 1 and {_VERSION}, not {version!r}. Upgrade "
        "jaxdet_input."
    )


def own_files(folder: Path) -> set[str]:
    """Returns the names of the files in a folder that a conversion wrote."""
    manifest = read_manifest(folder)
    return {MANIFEST, *manifest.shards, *manifest.other_files} if manifest else set()


def converted_label_map(files: Sequence[File], given: LabelMap | None) -> LabelMap | None:
    """Returns the label map to read `files` with, and checks those that a manifest lists."""
    found: dict[File, LabelMap | None] = {}
    ours = [file for file in files if file.name.startswith(_SHARD_NAMES)]
    for folder in dict.fromkeys(file.parent for file in ours):
        if manifest := read_manifest(folder):
            _check_sizes([file for file in ours if file.parent == folder], manifest)
            found[folder] = _label_map(folder, manifest, given)
    first = next(iter(found.values()), given)
    if all(label_map == first for label_map in found.values()):
        return first
    if given is None:
        raise DataError(
            f"The datasets {listing(found, 4)} have different label maps. Pass one that names the "
            "classes of all."
        )
    return given


def label_map_beside(files: Sequence[File]) -> File | None:
    """Returns the label map file that a conversion wrote with the first of `files`, if any."""
    manifest = read_manifest(files[0].parent) if files else None
    return files[0].parent / LABEL_MAP if manifest and LABEL_MAP in manifest.other_files else None


def sizes_beside(files: Sequence[File], num_records: int) -> np.ndarray | None:
    """Returns the image sizes that a conversion wrote, if `files` are all its shards in order."""
    folder = files[0].parent
    manifest = read_manifest(folder) if files[0].name.startswith(_SHARD_NAMES) else None
    if not manifest or list(map(str, files)) != [str(folder / name) for name in manifest.shards]:
        return None
    return read_table(folder / SIZES, (num_records, 2))


def _label_map(folder: File, manifest: Manifest, given: LabelMap | None) -> LabelMap | None:
    if LABEL_MAP not in manifest.other_files or (given and not manifest.class_ids):
        return given
    own = read_label_map(folder / LABEL_MAP)
    # The text format has no way to end on a gap.
    names = own.names + ("",) * (manifest.num_classes - own.num_classes)
    whole = dataclasses.replace(
        own, names=names, ids=tuple(manifest.class_ids), keypoint_flips=manifest.keypoint_flips
    )
    return whole if given in (None, own) else Relabeling.of(whole, given).label_map


def _check_sizes(files: Sequence[File], manifest: Manifest) -> None:
    """Checks the files' sizes, since nothing else shows a TFRecord file cut between records."""
    for file in files:
        if (size := stamp_of(file)[0]) != manifest.shards.get(file.name, size):
            raise DataError(
                f"{file} has {size:,} bytes, but was written with {manifest.shards[file.name]:,}. "
                "It is truncated or was changed. Copy it again."
            )


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())
