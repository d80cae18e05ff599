"""`untile`, which makes a batch of tiles map predictions to the whole images."""

import numpy as np

from jaxdet_input._src.core.batch import Batch, in_whole_images
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.source import as_derived
from jaxdet_input._src.sources.protocol import Source, SourceAdapter
from jaxdet_input._src.sources.tiles.source import TiledSource, tiled_parts


def untile(source: Source, batch: Batch) -> Batch:
    """Returns a batch of tiles as parts of their whole images.

    Its `to_original`, `from_original` and their like for rotated boxes, keypoints and masks refer
    to the whole images, as does `original_shape`. Pixels and objects stay. It works under `jit`.

    Args:
        source: The one that the batch's pipeline reads: tiles, or a `mix`, `select`, `drop_empty`
            or `repeat_rare` of them. Rows that are no tiles stay as they are.
        batch: As the pipeline gave it.

    Raises:
        ConfigError: If the source has no tiles from `tile`.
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
