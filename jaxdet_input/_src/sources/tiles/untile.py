"""`untile`, which makes a batch of tiles map predictions to the whole images."""

import numpy as np

from jaxdet_input._src.core.batch import Batch, in_whole_images
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.source import as_derived
from jaxdet_input._src.sources.protocol import Source, SourceAdapter
from jaxdet_input._src.sources.tiles.source import TiledSource, tiled_parts


def untile(source: Source, batch: Batch) -> Batch:
    """Makes a batch of tiles map predictions to the whole images that the tiles were cut from.

    On a batch of tiles, `Batch.to_original` leads only to the pixels of each tile. On the result of
    this function, it leads to the pixels of the whole image. The function works under `jit`. It
    does not join the detections of overlapping tiles; `evaluation.CocoEvaluator` does that, and
    takes the batch as the pipeline gave it.

    Args:
        source: The source that the batch's pipeline reads: the result of `tile`, or a `mix`,
            `select`, `drop_empty` or `repeat_rare` of it. Pass that very source, since a subset or
            a mix numbers its records anew.
        batch: A batch as the pipeline gave it.

    Returns:
        A `Batch` with the same pixels and objects. Its `original_shape`, `to_original` and
        `from_original`, and the corresponding methods for rotated boxes, keypoints and masks, refer
        to the whole images, in every view too. Images of a mix that are not tiles stay as they are.

    Raises:
        ConfigError: If `batch` is not a `Batch`, or the source has no tiles from `tile`. Converted
            tiles, and tiles within a Grain dataset, do not count as such. Their places are in the
            image extra `tile_window`.

    Examples:
        Four tiles show the object, and each leads back to the same box.

        >>> box = np.array([[30, 50, 40, 60]]) / [80, 160, 80, 160]
        >>> images = [jdi.Example(np.zeros((80, 160, 3), np.uint8), box, [0])]
        >>> tiles = jdi.drop_empty(jdi.tile(images, 64, overlap=0.25))
        >>> pipeline = jdi.Pipeline(tiles, batch_size=8, resize=ops.FixedShapeResizer(64, 64))
        >>> batch = pipeline.batch_at(0)
        >>> boxes = jdi.untile(tiles, batch).to_original(batch.boxes, format="yxyx")
        >>> len(tiles), np.unique(np.round(boxes)[:, 0], axis=0).tolist()
        (4, [[30.0, 50.0, 40.0, 60.0]])
    """
    if not isinstance(batch, Batch):
        raise ConfigError(f"batch must be a Batch, but is a {type(batch).__name__}.")
    derived = as_derived(source, "untile")
    if not tiled_parts(SourceAdapter(derived)):
        raise ConfigError(
            "The source has no tiles from jdi.tile. Converted tiles, and tiles within a Grain "
            "dataset, have their places in the image extra tile_window."
        )
    return in_whole_images(batch, np.concatenate([*map(_places, derived._parts)]))


def _places(part: Part) -> np.ndarray:
    if not isinstance(tiles := part.source.source, TiledSource):
        return np.zeros((len(part), 4), np.int32)
    return tiles._places if part.kept is None else tiles._places[part.kept]
