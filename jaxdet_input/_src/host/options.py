"""The arguments of `Pipeline` that the host half receives. Most keep their names."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxdet_input._src.core.buckets import Buckets
from jaxdet_input._src.core.forms import DensePose, Keypoints, Points
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.host.host_ops import HostOp
from jaxdet_input._src.io.images import Size
from jaxdet_input._src.io.pixel_range import PixelRange
from jaxdet_input._src.ops.augmentation import Augmentation
from jaxdet_input._src.ops.resize import Resizer

# The default canvas grows with the data up to this side, even where the recipe could do with less,
# so that ordinary images keep TFOD's pixels.
ALWAYS_KEPT_SIDE = 1024

Extras = Mapping[str, jax.ShapeDtypeStruct | Points]


@dataclasses.dataclass(frozen=True)
class RowOptions:
    """The options that decide what a row holds."""

    num_classes: int | None
    max_boxes: int
    max_input_boxes: int | None
    canvas: Size | None
    mask_buffer_kb: int | None
    keypoints: bool | Keypoints
    extras: Extras
    dense_pose: DensePose | None
    context_features: tuple[int, int] | None
    dtype: Any
    num_additional_channels: int
    no_image_labels_means_all: bool
    retain_original_image: bool
    drop_crowd: bool
    accurate_jpeg: bool
    pixel_range: PixelRange | None
    unknown_classes: str
    host_ops: tuple[HostOp, ...]
    optional_fields: tuple[str, ...]  # The `OPTIONAL_FIELDS` that are asked for.
    hierarchy: LabelMap | None  # The label map, if labels are to be expanded by it.
    passing_labels: frozenset[int]  # Labels beyond `num_classes` that an op will remap or drop.
    most_copies: int  # How many objects the ops may make of one.
    useful_side: int  # The longest side of a stored image whose detail can still reach the output.
    largest_shape: Size  # The largest height and width of the output.
    is_stretched: bool  # Whether the resizer gives each axis its full length, whatever the image's.


@dataclasses.dataclass(frozen=True)
class ShapeOptions:
    """The options that decide each batch's shape, which the host works out before it loads one."""

    augmentation: Augmentation
    resize: Resizer
    buckets: Buckets | None
    batch_size: int


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    """The options that decide how rows are loaded. None changes the row of a valid record."""

    on_error: str
    max_skipped_share: float
    num_threads: int
    num_readers: int
    prefetch: int
    num_workers: int
    cache_mb: int
