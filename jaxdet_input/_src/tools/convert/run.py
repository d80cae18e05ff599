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
    """Writes a dataset as sharded ArrayRecords, or as TFRecords that TFOD reads, with a label map.

    Use it to turn many small files into a few large ones, to give compressed files random access,
    to shrink or tile large images once, or to hand a dataset to TFOD. The records are `tf.Example`s
    with TFOD's keys, in the source's order. Each is written once, so the weights of a `mix` and the
    repeats of `repeat_rare` are not kept.

    **The result is always a folder,** even if it is named `out.tfrecord`. `open_source` opens it
    with no further arguments.

    | File | Content |
    |---|---|
    | `data.array_record-00000-of-00004`, or `data.tfrecord-...` | The shards |
    | `label_map.pbtxt` | The class names, the keypoint names and the hierarchy, for TFOD too |
    | `jaxdet_input.manifest` | The shards' sizes, the original class ids and YOLO's `flip_idx` |
    | `jaxdet_input.sizes` | Each image's height and width, for `Buckets` |
    | `skipped.txt` | The records that were left out, if there are any |

    The manifest also has the format's version, and `open_source` checks the shards against it.

    **Classes.** TFOD's ids count from 1, so records hold the label plus one. `LabelMap.to_ids` of
    the new source's label map still gives the original dataset's ids. Without `label_map`,
    TFRecords that store both class text and ids get a label map of only the classes that occur in
    them, so pass one to give every split the same. An object whose class text the label map lacks
    is kept, with a warning, but it is an error if no object matches.

    **Bad records.** A record that a pipeline would refuse stops the conversion, with its file, its
    place and the cause. Every image is decoded to find out. Boxes that a pipeline would only clip
    or drop are copied as they are. With `on_error="skip"`, bad records are left out instead. Of a
    TFRecord file or a tar shard that is cut short or has a corrupt length, the records before the
    damage are then kept, and the rest counts as one bad record. A damaged Parquet file counts as
    one too. The conversion still fails on a file that cannot be opened, and if more than half of
    the records are bad, which is judged from the hundredth record on and at the end.

    **The folder appears in one step,** when all of it is on disk. Until then the work lies beside
    it, in `.NAME.jaxdet-partial`, where `NAME` is the folder's. An error, a full disk or Ctrl-C
    removes that. After a kill, the next conversion to the same folder does.

    **Images** keep their bytes and their file's name, except in the following cases. `convert`
    counts and reports the images that it encodes again, and whatever else it cannot keep exactly.

    - An image that is an array becomes a PNG, or a TIFF if PNG cannot hold its type or its bands.
    - An image whose EXIF rotation applies is turned upright, since TFOD ignores EXIF.
    - An image over `max_size` is shrunk, with its masks, segmentation map, additional channels and
      areas. COCO's size ranges then refer to the small image. Other keys in pixels are not scaled.
    - A JPEG that is turned, shrunk or tiled is encoded at quality 95. Other formats become PNG.
    - With `to="tfrecord"`, anything but JPEG, PNG and plain 24-bit BMP becomes PNG, since TFOD
      cannot decode it, and a JPEG that lacks its end marker gets one.
    - An image of over 8 bits, or a TIFF with further bands, keeps its depth and its bands when it
      is turned, shrunk or tiled. With `to="tfrecord"`, only what fits a 16-bit PNG can be kept:
      other grey values become 8 bits, and other bands are an error.
    - Such an image becomes 8-bit RGB, with a warning, if it is turned, shrunk or encoded for TFOD,
      and either states a range such as 12 bits or needs the `codecs` extra, which is not installed.

    **Annotations.** Every field of `Example` is kept, and so is every key of a `tf.Example`, known
    or not.

    - Polygons and run-length masks become PNG masks, for which TFOD needs `mask_type: PNG_MASKS`.
      Masks that were stored as numbers stay numbers. An object without a mask gets an empty one of
      weight 0 for TFOD, which is marked so that it reads back here as no mask.
    - A segmentation map becomes a PNG. If it holds labels, their names are stored beside it, in
      `image/panoptic/category/label` and `image/panoptic/category/text`.
    - Extras are stored flat, as int64, float32 or UTF-8. `image/text_lists` names those of an image
      that are a list of one string, so that they read back as lists.
    - A wrong `image/height` or `image/width` is corrected, and so are numbers of a type that TFOD
      refuses.
    - A segmentation map, rotated boxes, keypoint depths, DensePose, track ids or context features
      that cannot be used are left out, with a warning. `image/faults` has the cause, which stays an
      error in a pipeline that asks for the field.
    - A `tf.SequenceExample` is kept whole. With `frames="all"`, each frame becomes a record. From a
      mix or a Grain dataset, one frame of each sequence is written, with a warning.

    Args:
        source: Anything that `open_source` takes, or a source that is open already, such as a mix,
            your own source, a Grain dataset or a stream that ends. It cannot be a config.
        folder: A local folder that is new or empty. It cannot be the working directory or a mount
            point. A name that promises something else, such as `out.json`, `out.tfrecord.gz` or
            `out@10`, is refused.
        to: `"array_record"` or `"tfrecord"`. The default is `"array_record"`, unless the folder's
            name ends in `.tfrecord`, `.tfrecords` or `.record`.
        shards: The number of files to write. The default is one for each 256 MiB. With a number, a
            compressed source is read twice, to count its records.
        max_size: The longest side that an image may keep, in pixels. Larger images are shrunk.
        tile: The side, or the `(height, width)`, of tiles to cut the images into. Each image is
            decoded only once. For another overlap and the other settings, convert the result of
            the function `tile` instead. Compressed records must be converted before they are tiled.
        on_error: `"raise"` to stop at a bad record, or `"skip"` to leave it out and list it in
            `skipped.txt`.
        overwrite: Whether to replace a folder that holds nothing but an earlier conversion, and no
            input of this one. The disk needs room for both.
        threads: The number of threads, which does not change the result. The default is one per
            core, up to 8.
        **options: Arguments of `open_source`, for data that is not open yet.

    Returns:
        The source of the new files, as `open_source` returns it.

    Raises:
        ConfigError: If an argument is wrong, the folder holds files that may not be replaced, or
            another conversion is writing it.
        DataError: If the data is missing or empty, a record is bad, or the folder cannot be
            written.

    Examples:
        >>> source = jdi.convert("demo/shapes.tfrecord-*", "train", label_map="demo/shapes.pbtxt")
        >>> len(source), jdi.open_source("train").label_map.names
        (100, ('circle', 'square', 'triangle'))

        A source that is open can be converted too, here a subset of the records for TFOD.

        >>> import os
        >>> crowded = jdi.select(source, lambda example: len(example.boxes) > 1)
        >>> len(jdi.convert(crowded, "crowded", to="tfrecord", shards=2)) == len(crowded)
        True
        >>> sorted(os.listdir("crowded"))[:2]
        ['data.tfrecord-00000-of-00002', 'data.tfrecord-00001-of-00002']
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
