"""An exact, resumable, on-device input pipeline for object detection in JAX.

The public interface is what this module, `ops`, `recipes`, `checkpoint` and `testing` export.
`_src` is private.
"""

from jaxdet_input import checkpoint, ops, recipes, testing
from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.errors import ConfigError, DataError, StateError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import Keypoints, Masks
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.describe.describe import describe
from jaxdet_input._src.pipeline.description import Description, Stage
from jaxdet_input._src.pipeline.iterator import BatchIterator
from jaxdet_input._src.pipeline.pipeline import Pipeline
from jaxdet_input._src.sampling.sampler import EpochSampler
from jaxdet_input._src.sources.derived.mix import mix
from jaxdet_input._src.sources.derived.rebalance import drop_empty, repeat_rare, select
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.streams.shuffle_batch import shuffle_batch
from jaxdet_input._src.streams.shuffle_buffer import shuffle_buffer

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "BatchIterator",
    "ConfigError",
    "DataError",
    "Description",
    "EpochSampler",
    "Example",
    "Keypoints",
    "LabelMap",
    "Masks",
    "Pipeline",
    "RawBatch",
    "Stage",
    "StateError",
    "checkpoint",
    "describe",
    "drop_empty",
    "mix",
    "open_source",
    "ops",
    "recipes",
    "repeat_rare",
    "select",
    "shuffle_batch",
    "shuffle_buffer",
    "testing",
]
