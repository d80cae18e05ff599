"""Checks the optional fields of a record that the host half writes in one step each."""

import collections
from collections.abc import Callable

import numpy as np

from jaxdet_input._src.core.example import (
    Example,
    context_of,
    dense_pose_of,
    plain_values,
    required_field,
)
from jaxdet_input._src.core.fields import PLAIN_FIELDS, Field
from jaxdet_input._src.host.classes import image_labels_of, scores_of
from jaxdet_input._src.host.dense_pose import dense_pose_fields
from jaxdet_input._src.host.keypoints import depths_of, unchecked_keypoints
from jaxdet_input._src.tools.check.notes import Note
from jaxdet_input._src.tools.check.rules import Rules

# Takes an example and the indices of its kept objects. It raises what a pipeline would.
Check = Callable[[Example, np.ndarray, Rules], list[Note]]


def _scores(example: Example, kept: np.ndarray, rules: Rules) -> list[Note]:
    stored, width = required_field(example, "scores"), rules.checker.num_classes
    if rules.optional_fields is None or width is None:
        width = np.shape(stored)[-1]
    scores_of(example, kept, example.labels[kept], width)
    return []


def _image_labels(example: Example, kept: np.ndarray, rules: Rules) -> list[Note]:
    counts: collections.Counter[str] = collections.Counter()
    if limit := rules.checker.num_classes:
        image_labels_of(example, limit, rules.options.hierarchy, counts)
    count = counts["unknown_image_labels"]
    message = f"{count} of the whole image's classes are not among the {limit}, and are dropped."
    return [("unknown_image_labels", message, [])] if count else []


def _keypoint_depths(example: Example, kept: np.ndarray, rules: Rules) -> list[Note]:
    stored = unchecked_keypoints(example)
    depths_of(example, stored[1].shape[1] if stored else 0, ())
    return []


def _dense_pose(example: Example, kept: np.ndarray, rules: Rules) -> list[Note]:
    most = max((len(points) for points in dense_pose_of(example)), default=0)
    form = rules.options.dense_pose
    dense_pose_fields(example, kept, form.max_points if form else most, None)
    return []


def _context_features(example: Example, kept: np.ndarray, rules: Rules) -> list[Note]:
    room, length = rules.options.context_features or (None, None)
    count = len(context_of(example, length))
    message = f"it has {count} context features, but there is room for {room}."
    return [("truncated_context", message, [])] if room and count > room else []


def _plain(field: Field) -> Check:
    def check(example: Example, kept: np.ndarray, rules: Rules) -> list[Note]:
        plain_values(example, field)
        return []

    return check


CHECKS: dict[str, Check] = {
    "scores": _scores,
    "image_labels": _image_labels,
    "keypoint_depths": _keypoint_depths,
    "dense_pose": _dense_pose,
    "context_features": _context_features,
    **{field.group: _plain(field) for field in PLAIN_FIELDS if field.group},
}
