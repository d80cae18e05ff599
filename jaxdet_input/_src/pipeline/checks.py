"""What `Pipeline` asks of its arguments beyond their types."""

import itertools
import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.ops.resize import Resizer

if TYPE_CHECKING:
    from jaxdet_input._src.pipeline.pipeline import Pipeline


def check_together(pipeline: "Pipeline") -> None:
    """Raises a `ConfigError` if the arguments do not go together."""
    if any(isinstance(op, Resizer) for op in pipeline.augment):
        raise ConfigError("A resizer goes in `resize`, not in `augment`.")
    if pipeline.normalize is not None and not callable(pipeline.normalize):
        raise ConfigError(f"normalize must be a function, but is {pipeline.normalize!r}.")
    if pipeline.sampler is not None and (pipeline.num_epochs is not None or not pipeline.shuffle):
        raise ConfigError("A sampler takes the place of shuffle and num_epochs: set them on it.")
    if pipeline.num_workers and sys.platform != "linux":
        raise ConfigError(f"num_workers needs Linux, but this is {sys.platform}. Leave it at 0.")
    _check_classes(pipeline)
    if (pipeline.max_input_boxes or pipeline.max_boxes) < pipeline.max_boxes:
        raise ConfigError(
            f"max_input_boxes ({pipeline.max_input_boxes}) must be at least max_boxes "
            f"({pipeline.max_boxes})."
        )


def _check_classes(pipeline: "Pipeline") -> None:
    num_classes, label_map = pipeline._plan.num_classes, pipeline._plan.label_map
    for name in ("one_hot", "use_multiclass_scores", "merge_multiple_boxes", "image_labels"):
        if getattr(pipeline, name) and num_classes is None:
            raise ConfigError(f"{name} needs num_classes, or a source with a label map.")
    added = {label: type(op).__name__ for op in pipeline.augment for label in op._added_labels}
    if pipeline.expand_labels_hierarchy:
        if label_map is None:
            raise ConfigError("expand_labels_hierarchy needs a source with a label map.")
        ancestors = itertools.chain(*label_map.ancestors.values())
        added |= dict.fromkeys(ancestors, "The label map's hierarchy")
    for label in added.keys() - pipeline._plan.checker.passing_labels:
        if not 0 <= label < (num_classes or math.inf):
            raise ConfigError(
                f"{added[label]} gives objects the class id {label + 1}, but num_classes is "
                f"{num_classes}."
            )


def float_type(dtype: Any) -> Any:
    """The JAX type that `dtype` names."""
    for known in (jnp.float32, jnp.bfloat16, jnp.float16):
        if known.dtype == dtype:
            return known
    raise ConfigError(f"dtype must be float32, bfloat16 or float16, but is {dtype!r}.")


def checked_extras(extras: Any) -> dict[str, jax.ShapeDtypeStruct]:
    """As a dict."""
    extras = extras or {}
    specs = extras.values() if isinstance(extras, Mapping) else [extras]
    if not all(isinstance(spec, jax.ShapeDtypeStruct) for spec in specs):
        raise ConfigError(f"extras must map names to jax.ShapeDtypeStruct, but is {extras!r}.")
    for name, spec in extras.items():
        if jax.dtypes.canonicalize_dtype(spec.dtype) != spec.dtype:
            raise ConfigError(f"JAX would cut the extra {name!r} from {spec.dtype} to 32 bits.")
    return dict(extras)
