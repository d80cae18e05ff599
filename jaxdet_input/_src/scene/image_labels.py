"""Combines the classes of whole images, when an op joins images or renames objects."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.raw_batch import Objects, RawBatch

# By field name, whether it holds for each class. It is empty unless the pipeline asks for them.
ImageLabels = dict[str, Array]

CHECKED, ABSENT = "image_classes", "verified_neg_classes"
INCOMPLETE, PRESENT = "not_exhaustive_classes", "present_classes"


def labels_of(row: RawBatch) -> ImageLabels:
    """Returns a row's labels. A blank row shows no class, so joining it changes nothing."""
    if CHECKED not in row.per_image:
        return {}
    labels = {
        name: row.per_image[name].astype(bool) for name in (CHECKED, ABSENT, INCOMPLETE, PRESENT)
    }
    return labels | {ABSENT: labels[ABSENT] | ~row.example_mask}


def delivered(labels: ImageLabels, example_mask: Array) -> dict[str, Array]:
    """Returns the labels as the fields of a `Batch`."""
    return {name: floats(each & example_mask) for name, each in labels.items() if name != PRESENT}


def joined_labels(parts: Sequence[tuple[ImageLabels, Objects]], when: ArrayLike) -> ImageLabels:
    """Returns what is known of one picture that shows all the parts, or else of the first.

    A class is absent if it is absent from all. It was checked for if each part tells whether it is
    there, or one shows that it is. Then it may lack boxes in a part that does not tell.
    """
    if not (first := parts[0][0]):
        return first
    stacked = {name: jnp.stack([labels[name] for labels, _ in parts]) for name in first}
    boxed = [
        _classes_among(each["labels"], each["valid"], len(first[CHECKED])) for _, each in parts
    ]
    checked, present = stacked[CHECKED], stacked[PRESENT] | jnp.stack(boxed)
    all_tell = (checked | present | stacked[ABSENT]).all(0)
    joined = {
        CHECKED: (checked & present).any(0) | (checked.any(0) & all_tell),
        ABSENT: (stacked[ABSENT] & ~present).all(0),
        INCOMPLETE: stacked[INCOMPLETE].any(0) | (present.any(0) & ~all_tell),
        PRESENT: present.any(0),
    }
    return {name: jnp.where(when, joined[name], first[name]) for name in first}


def of_objects_alone(labels: ImageLabels) -> ImageLabels:
    """Returns the labels of objects that were cut out of an image, without the rest of it."""
    return labels and labels | dict.fromkeys([PRESENT, INCOMPLETE], jnp.zeros_like(labels[PRESENT]))


def after_renaming(labels: ImageLabels, objects: Objects, new: Array) -> ImageLabels:
    """Stops calling a class absent once an object has been given it."""
    if not labels:
        return labels
    given = _classes_among(new, objects["valid"] & (new != objects["labels"]), len(labels[ABSENT]))
    return labels | {ABSENT: labels[ABSENT] & ~given}


def _classes_among(labels: Array, counts: Array, num_classes: int) -> Bool[Array, " classes"]:
    return ((labels[:, None] == jnp.arange(num_classes)[None]) & counts[:, None]).any(0)
