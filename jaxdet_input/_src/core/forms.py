"""The forms in which a pipeline can deliver masks, keypoints and other points."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from jaxdet_input._src.core.arguments import Arguments, Count, NonNegative
from jaxdet_input._src.core.errors import ConfigError

_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?=[ _.-])|(?<=[ _.-])[lr]$")
_OPPOSITE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Masks(Arguments):
    """Chooses the size of instance masks and what they cover, for `Pipeline(masks=...)`.

    `masks=True` is short for `Masks()`, which gives `Batch.masks` as `[B, M, H, W]` over the padded
    image. That is 105 MB an image for 100 boxes at 1024 x 1024, so prefer a smaller `size`, or
    masks over their boxes, as Mask R-CNN uses them.

    An object without a mask stays, with an empty mask of weight 0, and is counted in
    `missing_masks`. A stored mask may have another resolution than its image, but not other
    proportions.

    **What is sent to the devices.** The host decodes one mask at a time, into one bit a pixel, and
    takes memory only for the objects that are present. It cuts each mask into tiles of 32 x 32
    pixels and sends each distinct tile once, so a mask costs about as much as its outline. The
    devices restore the masks exactly, for all `max_input_boxes` slots.

    **The buffer.** Each image has a buffer for its tiles, which the pipeline's `mask_buffer_kb`
    sets. By default it holds at least twice the most that a sampled record needs, and at least half
    a MiB, unless less would hold any possible masks. Half a MiB holds a hundred discs that are 200
    pixels across. If a record's masks do not fit, their resolution is halved until they do, and
    `coarsened_masks` in `BatchIterator.counts` counts the record. No object or mask vanishes.
    `check` tells what each such record needs.

    Args:
        size: The height and width of each mask, or one number for both. By default it is the size
            of the output image.
        relative_to: With `"image"`, a mask covers the padded image. With `"box"`, it covers its
            object's box, and is sampled from the stored mask.

    Raises:
        ConfigError: If an argument is invalid, or `relative_to="box"` comes without a size.

    Examples:
        >>> mask = np.zeros((48, 64), bool)
        >>> mask[12:36, 16:32] = True
        >>> image = np.zeros((48, 64, 3), np.uint8)
        >>> example = jdi.Example(image, boxes=[[0.25, 0.25, 0.75, 0.5]], labels=[0], masks=[mask])
        >>> batch = jdi.Pipeline(
        ...     [example],
        ...     batch_size=8,
        ...     resize=ops.FixedShapeResizer(96, 128),
        ...     max_boxes=4,
        ...     masks=jdi.Masks(size=28, relative_to="box"),
        ... ).batch_at(0)
        >>> batch.masks.shape
        (8, 4, 28, 28)
        >>> pasted = batch.masks_to_original(batch.masks, batch.boxes)
        >>> np.array_equal(pasted[0][0], mask)
        True
    """

    size: tuple[Count, ...] | Count | None = None
    relative_to: Literal["image", "box"] = "image"

    def validate(self) -> None:
        if self.size is None and self.relative_to == "box":
            raise ConfigError("masks relative to their boxes need a size, such as size=28.")
        object.__setattr__(self, "size", as_shape("size", self.size))


class Keypoints(Arguments):
    """Chooses which keypoints to deliver, for `Pipeline(keypoints=...)`.

    `keypoints=True` is short for `Keypoints()`, which takes their number and their names from a
    sample of the data. They arrive in `Batch.keypoints`, with their visibility and weights.

    **Flips.** A flip must swap left and right. It finds the pairs from names such as `left_eye` or
    `hip_r`, in the data or the label map, unless YOLO's `flip_idx` declares them. Without either,
    give the flip a `keypoint_flip_permutation`.

    Args:
        count: How many keypoints each object has. By default it is the length of `names` or
            `weights`, or else the number in a sample of the data.
        names: Picks and orders the keypoints by name, where the data names them. Those that an
            object lacks are not visible.
        weights: For each keypoint, its value in `Batch.keypoint_weights` when it is visible. By
            default all are 1.
        from_label_map: Whether to take `names` from the label map.

    Raises:
        ConfigError: If an argument is invalid, or `count`, `names` and `weights` disagree.

    Examples:
        >>> example = jdi.Example(
        ...     np.zeros((64, 64, 3), np.uint8),
        ...     boxes=[[0.0, 0.0, 1.0, 1.0]],
        ...     labels=[0],
        ...     keypoints=[[[0.5, 0.5], [0.25, 0.625], [0.25, 0.25]]],
        ...     keypoint_names=["nose", "left_eye", "right_eye"],
        ... )
        >>> batch = jdi.Pipeline(
        ...     [example],
        ...     batch_size=8,
        ...     augment=[ops.RandomHorizontalFlip(probability=1)],
        ...     resize=ops.FixedShapeResizer(64, 64),
        ...     keypoints=jdi.Keypoints(names=["left_eye", "right_eye"]),
        ... ).batch_at(0)
        >>> batch.keypoints[0, 0].tolist()  # The mirrored right eye is the new left eye.
        [[0.25, 0.75], [0.25, 0.375]]
    """

    count: Count | None = None
    names: tuple[str, ...] = ()
    weights: tuple[NonNegative, ...] = ()
    from_label_map: bool = False

    def validate(self) -> None:
        counts = {"count": self.count, "names": len(self.names), "weights": len(self.weights)}
        given = {name: count for name, count in counts.items() if count}
        if len(set(given.values())) > 1:
            raise ConfigError(f"these must agree on the number of keypoints, but say {given}.")
        object.__setattr__(self, "count", max(given.values(), default=None))


class Points(Arguments):
    """Declares one of a pipeline's `extras` as points that move with the picture.

    An `Example` holds the points as `(y, x)` in fractions of the image, with NaN where there is
    none: `[n, count, 2]` in `object_extras`, or `[count, 2]` in `image_extras`.

    `Batch.extras` has them in the order and units of `Batch.keypoints`, and tells under
    `<name>_visibility` which are visible. Unlike keypoints, they keep their order in a flip. After
    a mosaic, an image's points are those of the example's own record.

    Args:
        count: How many points each object has, or each image.

    Raises:
        ConfigError: If `count` is not a positive integer.

    Examples:
        >>> example = jdi.Example(
        ...     np.zeros((64, 64, 3), np.uint8),
        ...     boxes=[[0.0, 0.0, 1.0, 1.0]],
        ...     labels=[0],
        ...     object_extras={"ends": [[[0.25, 0.25], [np.nan, np.nan]]]},
        ... )
        >>> batch = jdi.Pipeline(
        ...     [example],
        ...     batch_size=8,
        ...     augment=[ops.RandomHorizontalFlip(probability=1)],
        ...     resize=ops.FixedShapeResizer(64, 64),
        ...     extras={"ends": jdi.Points(2)},
        ... ).batch_at(0)
        >>> batch.extras["ends"][0, 0].tolist(), batch.extras["ends_visibility"][0, 0].tolist()
        ([[0.25, 0.75], [0.0, 0.0]], [True, False])
    """

    count: Count


class DensePose(Arguments):
    """Sets the room for DensePose points and how to flip them, for `Pipeline(dense_pose=...)`.

    `dense_pose=True` is short for `DensePose()`. The points arrive in `Batch.dense_pose_points`,
    with their parts of the body and their places on those parts.

    A flip turns a left hand into a right one, and moves each point on the body's surface too. Only
    DensePose's own table tells where to, and it does not come with this package. Without
    `symmetry`, a flip is an error.

    Args:
        max_points: The most points that an object may have. A record with more is bad. The default
            holds those of DensePose-COCO.
        symmetry: The path of DensePose's table, `UV_symmetry_transforms.mat`.

    Raises:
        ConfigError: If an argument is invalid.

    Examples:
        >>> points = [[0.25, 0.5, 0.1, 0.9, 3]]  # (y, x, v, u, part)
        >>> image = np.zeros((64, 64, 3), np.uint8)
        >>> example = jdi.Example(image, boxes=[[0, 0, 1, 1]], labels=[0], dense_pose=[points])
        >>> batch = jdi.Pipeline(
        ...     [example],
        ...     batch_size=8,
        ...     resize=ops.FixedShapeResizer(64, 64),
        ...     dense_pose=jdi.DensePose(max_points=2),
        ... ).batch_at(0)
        >>> batch.dense_pose_parts[0, 0].tolist(), batch.dense_pose_visibility[0, 0].tolist()
        ([3, 0], [True, False])
    """

    max_points: Count = 336
    symmetry: Any = None

    def validate(self) -> None:
        if not isinstance(self.symmetry, str | os.PathLike | None):
            raise ConfigError(f"symmetry must be a file's path, but is {self.symmetry!r:.80}.")


def as_shape(name: str, size: object) -> tuple[int, int] | None:
    """Returns `(height, width)` from a checked argument, which may give one number for both."""
    if size is None:
        return None
    if not isinstance(size, tuple) or len(size) not in (1, 2):
        raise ConfigError(f"{name} must be one number, or a height and a width, but is {size}.")
    return size[0], size[-1]


def mirror_permutation(
    names: Sequence[str], declared: Mapping[str, str] | None = None
) -> tuple[int, ...]:
    """Returns the index of each keypoint's mirror image, or `()` if that is not known.

    The pairs that a dataset has `declared` go before left and right in the names.

    >>> mirror_permutation(["nose", "left_eye", "RIGHT_EYE", "r_hip", "l_hip"])
    (0, 2, 1, 4, 3)
    """
    if declared and all(name in declared for name in names):
        opposites = [declared[name] for name in names]
    else:
        names = [name.lower() for name in names]
        opposites = [_SIDE.sub(lambda side: _OPPOSITE[side[0]], name) for name in names]
        if opposites == names:
            return ()
    if len(set(names)) < len(names) or set(opposites) != set(names):
        return ()
    places = {name: place for place, name in enumerate(names)}
    return tuple(places[name] for name in opposites)
