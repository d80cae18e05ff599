"""The public function that converts a dataset."""

import os
from typing import Any, Literal

from jaxdet_input._src.core.arguments import Count, checked
from jaxdet_input._src.core.errors import ConfigError, unknown
from jaxdet_input._src.core.messages import LOG, warn
from jaxdet_input._src.sources.base import FileSource
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.paths import PathLike
from jaxdet_input._src.sources.tiles.grid import Tiling
from jaxdet_input._src.tools.convert.conversion import Conversion, ConvertOptions
from jaxdet_input._src.tools.target import SOURCE_ARGUMENTS


def convert(
    source: Any,
    folder: PathLike,
    *,
    to: Literal["array_record", "tfrecord"] | None = None,
    shards: int | None = None,
    max_size: int | None = None,
    tile: int | tuple[int, int] | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    overwrite: bool = False,
    threads: int | None = None,
    **options: Any,
) -> FileSource:
    """Writes a dataset as ArrayRecords, or as TFRecords that TFOD reads, with its label map.

    The folder appears whole or not at all. Each record is written once, so the weights of a mix
    and repeat factors are not kept.

    Args:
        source: Any source that has an end, or what `open_source` takes.
        folder: A new or empty local folder.
        to: By default `"array_record"`, unless the folder is named like `*.tfrecord`.
        shards: How many files to write. By default one for each 256 MiB.
        max_size: Images with a longer side are shrunk to it.
        tile: Cuts the images into tiles of this size. For more, convert the result of `tile`.
        on_error: With `"skip"`, bad records are left out, and listed in `skipped.txt`.
        overwrite: Whether to replace an earlier conversion.
        threads: By default one per core, up to 8.
        **options: Arguments of `open_source`, for data that is not open yet.

    Returns:
        The source of the new files.

    Raises:
        ConfigError: If an argument is wrong, or the folder holds other files.
        DataError: If a record is bad, or the folder cannot be written.
    """
    for name in options.keys() - {*SOURCE_ARGUMENTS}:
        raise unknown("argument", name, SOURCE_ARGUMENTS)
    if not isinstance(folder, str | os.PathLike):
        raise ConfigError(f"folder must be a path, but is {folder!r:.200}.")
    chosen = ConvertOptions(
        checked("to", to, Literal["array_record", "tfrecord"] | None),
        checked("shards", shards, Count | None),
        checked("max_size", max_size, Count | None),
        checked("on_error", on_error, Literal["raise", "skip"]) == "skip",
        checked("overwrite", overwrite, bool),
        checked("threads", threads, Count | None),
        None if tile is None else Tiling(tile),
    )
    conversion = Conversion(source, options, os.fspath(folder), chosen)
    manifest = conversion.run()
    for note, times in conversion.notes.items():
        LOG.warning("%s %s.", f"{times:,}", note)
    for message in conversion.warnings(manifest):
        warn(message, stacklevel=2)
    return open_source(conversion.destination.path)
