"""Identifies what becomes of the records, so that a resume can say what has changed.

Its text is a hash of the settings, and then words like `canvas=640x480`. A word that either side
lacks is not compared, so an older state, which may have only the hash, restores in silence.
"""

import functools
import types
from typing import Any

from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.ops.color import RGBtoGray
from jaxdet_input._src.ops.normalize import Normalize
from jaxdet_input._src.pipeline.fingerprints import (
    hash_computation,
    hash_settings,
    hash_values,
    numbers_in,
)
from jaxdet_input._src.pipeline.options import Options
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.source import parts_of

_CHANGES = {
    "recipe": "the ops, the class names or other settings differ",
    "normalize": "normalize computes something else",
    "ops": "the numbers in your own ops differ",
    "views": "the views or their ops differ",
    "targets": "the numbers that targets uses differ",
    "host_ops": "the numbers that host_ops were made with differ",
    "classes": "the label map gives other labels to the data's classes",
    "content": "the images, their annotations or the exif option differ",
    "canvas": "the canvas was {} and is now {} (canvas= sets it)",
    "slots": "max_input_boxes was {} and is now {}",
    "keypoints": "the keypoints' number, names or order differ",
    "flips": "the keypoints' mirror images differ",
}


class Recipe:
    """The settings of one pipeline, with the defaults that it took from the data.

    Args:
        settings: The arguments of `Pipeline` that differ from their defaults, less `NOT_RECIPE`.
    """

    def __init__(self, settings: dict[str, Any], options: Options, host: HostHalf) -> None:
        self._output, self._host = options.output, host
        rows, label_map = host.row_format, host.source.label_map
        if host_ops := options.rows.host_ops:
            settings = settings | {"host_ops": [op.name for op in host_ops]}
        parts, tree = parts_of(host.loader.source), options.rows.hierarchy
        relatives = tree and [sorted(each.items()) for each in (tree.ancestors, tree.descendants)]
        # These are found now, since a state must be at hand when the data no longer is.
        self._known = {
            "recipe": hash_settings(settings | {"classes": label_map.names if label_map else ()}),
            "classes": hash_values(*map(_classes_of, parts), relatives),
            "content": hash_values(*(part.source.content_key() for part in parts)),
            "canvas": "{}x{}".format(*rows.canvas),
            "slots": str(rows.slots),
        }
        # The whole text of a state from before Grain datasets kept their sources' class names.
        inherits = any(part.source.has_inherited_names() for part in parts)
        self._without_names = hash_settings(settings | {"classes": ()}) if inherits else None
        augmentation = options.output.augmentation
        if numbers := list(numbers_in([*augmentation.ops, options.output.resize])):
            self._known["ops"] = hash_values(*numbers)
        if views := augmentation.views:
            self._known["views"] = hash_values(hash_settings(views), *numbers_in([*views.values()]))
        if isinstance(targets := options.output.targets, types.FunctionType | functools.partial):
            self._known["targets"] = hash_values(*numbers_in(targets))
        if host_ops:
            self._known["host_ops"] = hash_values(*(op.numbers for op in host_ops))
        if rows.keypoints:
            self._known["keypoints"] = hash_values(rows.keypoints.count, host.keypoint_names())
            if label_map and label_map.keypoint_flips:
                self._known["flips"] = hash_values(host.mirrored_keypoints())

    @functools.cached_property
    def parts(self) -> dict[str, str]:
        """Returns the words by name. A user's `normalize` is traced for it."""
        output = self._output
        if output.normalize is None or type(output.normalize) is Normalize:
            return self._known
        is_gray = any(isinstance(op, RGBtoGray) for op in output.augmentation.ops)
        is_gray |= output.resize._is_gray and not output.pad_after_normalize
        channels = (1 if is_gray else 3) + self._host.options.num_additional_channels
        shape = (*self._host.shapes[-1], channels)
        return self._known | {"normalize": hash_computation(output.normalize, shape)}

    @property
    def text(self) -> str:
        words = " ".join(f"{name}={value}" for name, value in self.parts.items())
        return words.removeprefix("recipe=")

    def changes_since(self, saved: str) -> list[str]:
        """Says what differs from the recipe of which `saved` is the text."""
        if saved == self._without_names:
            return []
        before = dict(word.partition("=")[::2] for word in f"recipe={saved}".split())
        return [
            _CHANGES[name].format(before[name], now)
            for name, now in self.parts.items()
            if before.get(name, now) != now
        ]


def _classes_of(part: Part) -> Any:
    """Returns each step from the classes that a source stores to the pipeline's labels."""
    label_map = part.source.label_map
    by_text = (
        sorted((text, int(label)) for text, label in label_map._labels.items()) if label_map else ()
    )
    return by_text, part.source.class_table(), [each.table.tolist() for each in part.renumberings]
