"""Groups `Pipeline`'s flat arguments by the part that receives them, and checks them together."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS, VISIBILITY
from jaxdet_input._src.core.forms import DensePose, Points
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.limits import MAX_WINDOW_ROWS
from jaxdet_input._src.device.options import OutputOptions
from jaxdet_input._src.host.options import ALWAYS_KEPT_SIDE, LoadOptions, RowOptions, ShapeOptions
from jaxdet_input._src.io.pixel_range import PixelRange
from jaxdet_input._src.io.threads import usable_cores
from jaxdet_input._src.ops.augmentation import Augmentation, Ops
from jaxdet_input._src.ops.base import absent_after, copies_of, zoom_of
from jaxdet_input._src.ops.multiscale import MultiScale
from jaxdet_input._src.ops.resize import FixedShapeResizer, Resizer
from jaxdet_input._src.pipeline.host_ops import as_host_op
from jaxdet_input._src.pipeline.sequential import check_sequential
from jaxdet_input._src.sampling.order import OrderOptions
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.targets.heatmaps import CenterHeatmaps

_MAX_OPEN_SIDE = 2048  # For a resizer that takes its size from the data.
NEED_CLASSES = ("one_hot", "use_multiclass_scores", "merge_multiple_boxes", "image_labels")
# The arguments that a resume may change without a warning, or that the state holds by themselves.
NOT_RECIPE = {
    *("source", "host_ops", "views"),
    *("image_labels", "no_image_labels_means_all", "retain_original_image"),
    *(field.name for group in (OrderOptions, LoadOptions) for field in dataclasses.fields(group)),
}


class Options(NamedTuple):
    """The arguments in groups, with every default filled in that needs no data to be read."""

    order: OrderOptions
    rows: RowOptions
    shapes: ShapeOptions
    loading: LoadOptions
    output: OutputOptions


def group_arguments(arguments: Mapping[str, Any], source: SourceAdapter) -> Options:
    """Groups the arguments, and raises a `ConfigError` if they do not go together."""
    given, label_map = dict(arguments), source.label_map
    resize, augment, readers = given["resize"], given["augment"], given["num_readers"]
    if given["max_size"] is not None:
        resize = resize._limited(given["max_size"])
    if given["num_classes"] is None and label_map:
        given["num_classes"] = label_map.num_classes
    given["host_ops"] = tuple(map(as_host_op, given["host_ops"]))
    given["augmentation"] = Augmentation(augment, given["views"])
    chains = given["augmentation"].chains
    _check_together(given)
    _check_targets(given)
    if source.is_sequential:
        check_sequential(given)
    _check_cache(given, source)
    for ops in chains:
        _check_classes(given, ops, label_map)
    shapes = [each._shape_for((_MAX_OPEN_SIDE, _MAX_OPEN_SIDE)) for each in resize._choices]
    largest = tuple(map(max, zip(*shapes, strict=True)))
    useful = max(math.ceil(max(largest) * max(map(zoom_of, chains))), ALWAYS_KEPT_SIDE)
    processes = given["num_workers"] or 1
    given |= {
        "resize": resize,
        "optional_fields": tuple(name for name, option in OPTIONAL_FIELDS.items() if given[option]),
        "dense_pose": DensePose() if given["dense_pose"] is True else given["dense_pose"] or None,
        "hierarchy": label_map if given["expand_labels_hierarchy"] else None,
        "passing_labels": absent_after(augment),
        "most_copies": max(map(copies_of, chains)),
        "useful_side": _MAX_OPEN_SIDE if resize._is_open else useful,
        "largest_shape": largest,
        "is_stretched": any(isinstance(each, FixedShapeResizer) for each in resize._choices),
        "pixel_range": given["pixel_range"] and PixelRange(*given["pixel_range"]),
        "num_threads": given["num_threads"] or min(usable_cores(), 32 * processes),
        "num_readers": source.default_readers if readers is None else readers,
    }

    def group(cls: Any) -> Any:
        return cls(**{field.name: given[field.name] for field in dataclasses.fields(cls)})

    return Options(*map(group, Options.__annotations__.values()))


def _check_together(given: Mapping[str, Any]) -> None:
    normalize, slots, max_boxes = given["normalize"], given["max_input_boxes"], given["max_boxes"]
    if any(isinstance(op, Resizer) for op in given["augment"]):
        raise ConfigError("A resizer goes in `resize`, not in `augment`.")
    if normalize is not None and not callable(normalize):
        raise ConfigError(f"normalize must be a function, but is {normalize!r}.")
    if given["sampler"] is not None and (given["num_epochs"] is not None or not given["shuffle"]):
        raise ConfigError("A sampler takes the place of shuffle and num_epochs: set them on it.")
    if (ends := given["pixel_range"]) and not 1e-30 < ends[1] - ends[0] < math.inf:
        raise ConfigError(f"pixel_range must be (low, high), with low below high, but is {ends}.")
    if given["keypoint_depths"] and not given["keypoints"]:
        raise ConfigError("keypoint_depths needs keypoints=True.")
    if given["num_workers"] and sys.platform != "linux":
        raise ConfigError(f"num_workers needs Linux, but this is {sys.platform}. Leave it at 0.")
    if (buckets := given["buckets"]) and isinstance(given["resize"], MultiScale):
        raise ConfigError(
            "buckets cannot go with MultiScale, which sets each batch's shape itself. For a size "
            "per image, use RandomShortestSize with buckets."
        )
    if buckets and buckets.window * given["batch_size"] > MAX_WINDOW_ROWS:
        raise ConfigError(
            f"A window of {buckets.window:,} steps of {given['batch_size']:,} rows is over the "
            f"limit of {MAX_WINDOW_ROWS:,} rows. Give buckets a smaller window."
        )
    if (slots or max_boxes) < max_boxes:
        raise ConfigError(f"max_input_boxes ({slots}) must be at least max_boxes ({max_boxes}).")


def _check_targets(given: Mapping[str, Any]) -> None:
    targets = given["targets"]
    if targets is not None and (not callable(targets) or isinstance(targets, type)):
        raise ConfigError(
            "targets must be a function of a batch, such as MatchAnchors(Anchors()) or "
            f"CenterHeatmaps(), but is {targets!r:.200}. Only from_config takes True."
        )
    if isinstance(targets, CenterHeatmaps):
        if given["num_classes"] is None:
            raise ConfigError("CenterHeatmaps needs num_classes, or a source with a label map.")
        if given["merge_multiple_boxes"]:
            raise ConfigError(
                "CenterHeatmaps draws one class for each object, so merge_multiple_boxes would "
                "lose the others. Turn it off: equal boxes then have a peak in each class."
            )


def _check_cache(given: Mapping[str, Any], source: SourceAdapter) -> None:
    if not given["cache_mb"]:
        return
    random = [f"the host op {op.name}" for op in given["host_ops"] if op.is_random]
    if source.is_random():
        random.append("a drawn frame or the source's random_map")
    if random:
        raise ConfigError(
            f"cache_mb keeps decoded rows, so {random[0]} would draw once for all epochs. Leave "
            "out the cache, or use an op in `augment`, which comes after it. host_ops that draw "
            "nothing can be cached, and so can a source with frames='all'."
        )


def _check_classes(given: Mapping[str, Any], augment: Ops, label_map: LabelMap | None) -> None:
    num_classes = given["num_classes"]
    for name in NEED_CLASSES:
        if given[name] and num_classes is None:
            raise ConfigError(f"{name} needs num_classes, or a source with a label map.")
    added = {label: type(op).__name__ for op in augment for label in op._added_labels}
    if given["expand_labels_hierarchy"]:
        if label_map is None:
            raise ConfigError("expand_labels_hierarchy needs a source with a label map.")
        ancestors = itertools.chain(*label_map.ancestors.values())
        added |= dict.fromkeys(ancestors, "The label map's hierarchy")
    for label in added.keys() - absent_after(augment):
        if not 0 <= label < (num_classes or math.inf):
            raise ConfigError(
                f"{added[label]} gives objects the class id {label + 1}, but num_classes is "
                f"{num_classes}."
            )


def float_type(dtype: Any) -> Any:
    """Returns the JAX type that `dtype` names."""
    for known in (jnp.float32, jnp.bfloat16, jnp.float16):
        if known.dtype == dtype:
            return known
    raise ConfigError(f"dtype must be float32, bfloat16 or float16, but is {dtype!r}.")


def checked_extras(extras: Any) -> dict[str, jax.ShapeDtypeStruct | Points]:
    extras = extras or {}
    specs = extras.values() if isinstance(extras, Mapping) else [None]
    if not all(isinstance(spec, jax.ShapeDtypeStruct | Points) for spec in specs):
        raise ConfigError(
            f"extras must map names to jax.ShapeDtypeStruct or Points, but is {extras!r}."
        )
    for name, spec in extras.items():
        if isinstance(spec, Points):
            if (taken := name + VISIBILITY) in extras:
                raise ConfigError(f"The extra {taken!r} comes with the points {name!r}. Rename it.")
        elif jax.dtypes.canonicalize_dtype(spec.dtype) != spec.dtype:
            raise ConfigError(f"JAX would cut the extra {name!r} from {spec.dtype} to 32 bits.")
    return dict(extras)
