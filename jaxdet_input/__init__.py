"""An exact, resumable, on-device input pipeline for object detection in JAX.

The public interface is what this module, `ops`, `recipes`, `targets`, `evaluation`, `checkpoint`
and `testing` export. `_src` is private.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from jaxdet_input import ops, recipes, targets
from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.buckets import Buckets
from jaxdet_input._src.core.errors import ConfigError, DataError, StateError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import DensePose, Keypoints, Masks, Points
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.describe.description import Description, Stage
from jaxdet_input._src.io.images import decode_image
from jaxdet_input._src.sampling.sampler import EpochSampler
from jaxdet_input._src.sources.derived.mix import mix
from jaxdet_input._src.sources.derived.rebalance import drop_empty, repeat_rare, select
from jaxdet_input._src.sources.derived.split import split
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.tiles.source import tile
from jaxdet_input._src.sources.tiles.untile import untile

if TYPE_CHECKING:
    from jaxdet_input import checkpoint, evaluation, testing
    from jaxdet_input._src.describe.describe import describe
    from jaxdet_input._src.pipeline.iterator import BatchIterator
    from jaxdet_input._src.pipeline.pipeline import Pipeline
    from jaxdet_input._src.streams.shuffle_batch import shuffle_batch
    from jaxdet_input._src.streams.shuffle_buffer import shuffle_buffer
    from jaxdet_input._src.tools.check.report import CheckReport
    from jaxdet_input._src.tools.check.run import check
    from jaxdet_input._src.tools.convert.run import convert
    from jaxdet_input._src.tools.preview.predictions import draw
    from jaxdet_input._src.tools.preview.run import preview

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "BatchIterator",
    "Buckets",
    "CheckReport",
    "ConfigError",
    "DataError",
    "DensePose",
    "Description",
    "EpochSampler",
    "Example",
    "Keypoints",
    "LabelMap",
    "Masks",
    "Pipeline",
    "Points",
    "RawBatch",
    "Stage",
    "StateError",
    "check",
    "checkpoint",
    "convert",
    "decode_image",
    "describe",
    "draw",
    "drop_empty",
    "evaluation",
    "mix",
    "open_source",
    "ops",
    "preview",
    "recipes",
    "repeat_rare",
    "select",
    "shuffle_batch",
    "shuffle_buffer",
    "split",
    "targets",
    "testing",
    "tile",
    "untile",
]

# These need Grain, which imports Orbax, so they are imported on first use.
_LAZY = {
    "BatchIterator": "._src.pipeline.iterator",
    "Pipeline": "._src.pipeline.pipeline",
    "describe": "._src.describe.describe",
    "shuffle_batch": "._src.streams.shuffle_batch",
    "shuffle_buffer": "._src.streams.shuffle_buffer",
    "CheckReport": "._src.tools.check.report",
    "check": "._src.tools.check.run",
    "convert": "._src.tools.convert.run",
    "draw": "._src.tools.preview.predictions",
    "preview": "._src.tools.preview.run",
    "checkpoint": ".checkpoint",
    "evaluation": ".evaluation",
    "testing": ".testing",
}


def _load(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name], __name__)
    importlib.import_module(".checkpoint", __name__)  # Registers the handler with Orbax.
    return globals().setdefault(name, getattr(module, name, module))


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


if not TYPE_CHECKING:  # A type checker would take any misspelt name for a lazy one.
    __getattr__ = _load
if "orbax.checkpoint" in sys.modules:
    _load("checkpoint")
