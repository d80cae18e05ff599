"""The arguments of `Pipeline` that the device half receives."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxtyping import Array

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.boxes import BoxFormat, BoxUnits
from jaxdet_input._src.core.forms import Keypoints, Masks
from jaxdet_input._src.ops.augmentation import Augmentation
from jaxdet_input._src.ops.resize import Resizer


@dataclasses.dataclass(frozen=True)
class OutputOptions:
    """What becomes of a row, and in which form it is delivered."""

    augmentation: Augmentation
    resize: Resizer
    normalize: Callable[[Array], Array] | None
    pad_after_normalize: bool
    num_classes: int | None
    max_boxes: int
    one_hot: bool
    use_multiclass_scores: bool
    merge_multiple_boxes: bool
    box_format: BoxFormat
    box_units: BoxUnits
    masks: bool | Masks
    keypoints: bool | Keypoints
    retain_original_image: bool
    dtype: Any
    targets: Callable[[Batch], Any] | None
