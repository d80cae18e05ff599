"""An exact, resumable, on-device input pipeline for object detection in JAX.

The public interface is what this module, `ops` and `checkpoint` export. `_src` is private.
"""

from jaxdet_input import checkpoint, ops
from jaxdet_input._src.batch import Batch
from jaxdet_input._src.errors import ConfigError, DataError, StateError
from jaxdet_input._src.example import Example
from jaxdet_input._src.iterator import BatchIterator
from jaxdet_input._src.label_map import LabelMap
from jaxdet_input._src.pipeline import Pipeline
from jaxdet_input._src.raw_batch import RawBatch
from jaxdet_input._src.sampling.sampler import EpochSampler
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.targets import Keypoints, Masks

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "BatchIterator",
    "ConfigError",
    "DataError",
    "EpochSampler",
    "Example",
    "Keypoints",
    "LabelMap",
    "Masks",
    "Pipeline",
    "RawBatch",
    "StateError",
    "checkpoint",
    "open_source",
    "ops",
]
