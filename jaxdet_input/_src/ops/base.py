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
    """The base class of all ops, each of which is one step of augmentation for one example.

    To write an op, declare its arguments as annotated fields and define `apply`. The pipeline
    compiles that method and maps it over the batch. Derive from `GeometricOp` if the op moves the
    image, from `ColorOp` if it changes only the pixels' values, and from `Op` itself if it changes
    only the objects. `testing.check_op` tests the result.

    A subclass is a frozen dataclass, and needs no decorator. Its arguments are checked against
    annotations such as `int`, `float`, `bool`, `Literal` and `tuple`, and `Op.validate` can add
    further checks.

    **In configs.** Once the class is defined, configs know it by its name in snake_case. On the
    command line, `jaxdet-input --ops FILE.py COMMAND` first runs the file that defines it.

    If two modules define ops of one name, a config gets the one that was defined last, with a
    warning that says which. So your op keeps its name even if a later release has an op of that
    name. The exceptions are the names of TFOD's most common ops, such as `random_horizontal_flip`,
    which always mean the library's. Defining an op again in the same module, as in a notebook,
    replaces it silently.

    Examples:
        An op that drops the objects which cover most of the image:

        >>> class DropHugeBoxes(ops.Op):
        ...     max_area: float = 0.9
        ...
        ...     def apply(self, key, scene):
        ...         ymin, xmin, ymax, xmax = scene.boxes.T
        ...         return scene.keep((ymax - ymin) * (xmax - xmin) <= self.max_area)
        >>> DropHugeBoxes(max_area=0.5)
        DropHugeBoxes(max_area=0.5)

        In a config, that is `drop_huge_boxes: {max_area: 0.5}`.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        by_module = _REGISTRY.setdefault(name_of(cls), {})
        by_module.pop(cls.__module__, None)
        by_module[cls.__module__] = cls

    @abc.abstractmethod
    def apply(self, key: PRNGKeyArray, scene: Scene) -> Scene:
        """Applies the op to one example.

        The pipeline traces this method with JAX. Python's `if` can therefore test the op's
        arguments, but not a draw or the example's content. For those, use `jnp.where` or the `when`
        argument of the scene's methods.

        Args:
            key: The op's random key for this example, and the only source of randomness that it may
                use.
            scene: The example's image and objects, as the ops before this one have left them.

        Returns:
            The changed `Scene`.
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
    """The base class of the ops that move the image.

    Such an op calls `Scene.flip`, `Scene.crop`, `Scene.warp` and the like. These move every
    annotation with the pixels, so the op needs to know nothing of masks or keypoints. If it
    enlarges a part of the image, override `zoom` too.

    Examples:
        An op that keeps only the top half of some images:

        >>> class RandomUpperHalf(ops.GeometricOp):
        ...     probability: float = 0.5
        ...
        ...     @property
        ...     def zoom(self):
        ...         return 2.0
        ...
        ...     def apply(self, key, scene):
        ...         height, width = scene.size
        ...         chosen = jax.random.bernoulli(key, self.probability)
        ...         return scene.crop((0, 0), (height // 2, width), when=chosen)
        >>> augment = [RandomUpperHalf(probability=0.3)]
    """

    @property
    def zoom(self) -> float:
        """The largest factor by which the op enlarges a detail relative to the whole image.

        It is 1 by default, and 2 for a crop to half of a side. It tells the pipeline how much of a
        large photo's resolution is worth decoding.
        """
        return 1.0


class ColorOp(Op):
    """The base class of the ops that change the pixels' values, and move nothing.

    Such an op calls `Scene.recolor`, or `Scene.repaint` if a pixel's new value depends on its place
    or its neighbours. Pixels are float32 from 0 to 255. The library's colour ops clip their results
    to that range, except `NormalizeImage` and `SubtractChannelMean`.

    Examples:
        An op that inverts the bright values:

        >>> import jax.numpy as jnp
        >>> class InvertHighlights(ops.ColorOp):
        ...     threshold: float = 128.0
        ...
        ...     def apply(self, key, scene):
        ...         return scene.recolor(lambda x: jnp.where(x < self.threshold, x, 255 - x))
        >>> augment = [InvertHighlights(threshold=200)]
    """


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
