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
    """Instance masks at a size of your choice, for `Pipeline(masks=...)`.

    >>> Masks(size=28, relative_to="box")
    Masks(size=(28, 28), relative_to='box')

    Attributes:
        size: The height and width of each mask, or one number for both. By default the image's.
        relative_to: Whether a mask covers the padded image or its object's box.

    Raises:
        ConfigError: If an argument is invalid, or `relative_to="box"` comes without a size.
    """

    size: tuple[Count, ...] | Count | None = None
    relative_to: Literal["image", "box"] = "image"

    def validate(self) -> None:
        if self.size is None and self.relative_to == "box":
            raise ConfigError("masks relative to their boxes need a size, such as size=28.")
        object.__setattr__(self, "size", as_shape("size", self.size))


class Keypoints(Arguments):
    """The choice of keypoints to deliver, for `Pipeline(keypoints=...)`.

    >>> Keypoints(names=["nose", "left_eye", "right_eye"]).count
    3

    Attributes:
        count: How many each object has. By default as many as in a sample of the data.
        names: Picks and orders the keypoints by name, where the data names them. Those that an
            object lacks are invisible.
        weights: For each keypoint, its value in `Batch.keypoint_weights` when visible.
        from_label_map: Takes `names` from the label map.

    Raises:
        ConfigError: If an argument is invalid, or `count`, `names` and `weights` disagree.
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
    """Declares one of `Pipeline.extras` as points that move with the picture.

    `Example` holds them as `(y, x)` in fractions of the image, with NaN where there is none:
    `[n, count, 2]` in `object_extras`, or `[count, 2]` in `image_extras`. `Batch.extras` has them
    in the order and units of keypoints, and which are visible under `<name>_visibility`. A flip
    leaves their order as it is.

    >>> Points(4)
    Points(count=4)

    Attributes:
        count: How many each object has, or each image.
    """

    count: Count


class DensePose(Arguments):
    """The room for DensePose points and the means to flip them, for `Pipeline(dense_pose=...)`.

    >>> DensePose(symmetry="UV_symmetry_transforms.mat").max_points
    336

    Attributes:
        max_points: The most that an object has. The default holds those of DensePose-COCO.
        symmetry: The path of DensePose's `UV_symmetry_transforms.mat`, which tells where each
            place on the body's surface has its mirror image. A flip needs it.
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
