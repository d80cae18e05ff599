"""The classes that ops derive from, and the registry that configs look them up in."""

import abc
import inspect
import math
import re
from collections.abc import Sequence
from typing import Any

from jaxtyping import PRNGKeyArray

from jaxdet_input._src.core.arguments import Arguments
from jaxdet_input._src.core.errors import listing
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.ops.host_inputs import HostInput
from jaxdet_input._src.scene.scene import Scene

__all__ = ["ColorOp", "GeometricOp", "Op"]

# Classes by name, then by module, the latest last. A module that redefines an op replaces its own.
_REGISTRY: dict[str, dict[str, type["Op"]]] = {}
# Never add to these. A user may have taken any other name before the library did, so theirs wins.
_RESERVED = {
    *("fixed_shape_resizer", "keep_aspect_ratio_resizer", "random_absolute_pad_image"),
    *("random_adjust_brightness", "random_adjust_contrast", "random_adjust_hue"),
    *("random_adjust_saturation", "random_crop_image", "random_crop_to_aspect_ratio"),
    *("random_horizontal_flip", "random_scale_crop_and_pad_to_square", "ssd_random_crop"),
    *("random_square_crop_by_scale", "ssd_random_crop_fixed_aspect_ratio"),
}


def name_of(cls: type) -> str:
    """Returns an op's name in configs, which also seeds its draws.

    >>> name_of(type("SSDRandomCrop", (), {}))
    'ssd_random_crop'
    """
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__)
    return vars(cls).get("_name", words.lower())  # For the few that TFOD spells irregularly.


class Op(Arguments, abc.ABC):
    """One step of augmentation, written for one example; the pipeline maps it over the batch.

    A subclass is a frozen dataclass without a decorator, and configs know it by its name in
    snake_case.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        by_module = _REGISTRY.setdefault(name_of(cls), {})
        by_module.pop(cls.__module__, None)
        by_module[cls.__module__] = cls

    @abc.abstractmethod
    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        """Applies the op to one example and returns the changed scene. It must be traceable.

        Args:
            key: The only source of randomness that the op may use.
            scene: The example's picture and objects.
        """

    @property
    def _host_inputs(self) -> tuple[HostInput, ...]:
        """Lists what the host must send besides the example, which arrives as `scene._inputs`."""
        return ()

    def _inputs_used(self, key: PRNGKeyArray) -> list[Any]:
        """Tells for each host input whether `apply` with this key lets it show in the result."""
        return [True] * len(self._host_inputs)

    def _absent_labels(self, before: frozenset[int]) -> frozenset[int]:
        """Returns the labels that no object has afterwards, given those that none had before."""
        return before

    @property
    def _added_labels(self) -> frozenset[int]:
        return frozenset()

    @property
    def _most_copies(self) -> int:
        """Returns how many objects it may make of one, of the example or of a partner."""
        return 1

    @property
    def _cuts_pixels(self) -> bool | None:
        """Returns True if it crops so many pixels, and False if it sets the size, of any image."""
        return None


class GeometricOp(Op):
    """An op that moves the picture through the methods of `Scene`."""

    @property
    def zoom(self) -> float:
        """Returns the largest factor by which the op enlarges a detail relative to the picture.

        It tells the pipeline how much of a large photo's resolution is worth decoding.
        """
        return 1.0


class ColorOp(Op):
    """An op that changes the pixels' values through `Scene.recolor`, and moves nothing."""


def zoom_of(ops: Sequence[Op]) -> float:
    return math.prod(getattr(op, "zoom", 1.0) for op in ops)


def cuts_pixels(ops: Sequence[Op]) -> bool | None:
    """Tells whether a crop of so many pixels comes before any op that sets the picture's size."""
    return next((op._cuts_pixels for op in ops if op._cuts_pixels is not None), None)


def copies_of(ops: Sequence[Op]) -> int:
    return math.prod(op._most_copies for op in ops)


def absent_after(ops: Sequence[Op], absent: frozenset[int] = frozenset()) -> frozenset[int]:
    """Returns the labels that no object has after the ops. These may exceed `num_classes`."""
    for op in ops:
        absent = op._absent_labels(absent)
    return absent


def registered() -> dict[str, Any]:
    """Returns every op class that can be instantiated, by name."""
    return {name: classes[0] for name in _REGISTRY if (classes := _classes_named(name))}


def op_class(name: str) -> Any:
    """Returns the class that a config means, with a warning if another module has one too."""
    chosen, *others = _classes_named(name)
    if others:
        why = "TFOD's name is reserved" if name in _RESERVED else "it was defined last"
        warn(
            f"The op {name!r} is defined in {chosen.__module__} and also in "
            f"{listing(cls.__module__ for cls in others)}. The config gets the first, because "
            f"{why}. Rename one of the classes.",
            stacklevel=2,
        )
    return chosen


def _classes_named(name: str) -> list[type[Op]]:
    """Returns the concrete classes of this name, starting with the one that configs get."""
    concrete = [cls for cls in _REGISTRY[name].values() if not inspect.isabstract(cls)]
    offered = [cls for cls in concrete if not vars(cls).get("_is_base")]
    return offered if name in _RESERVED else offered[::-1]
