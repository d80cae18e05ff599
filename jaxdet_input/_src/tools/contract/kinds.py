"""Gives the painted examples every further kind of annotation, and checks batches of them."""

import atexit
import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet_input._src.core.boxes import CORNERS
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import DensePose, Points
from jaxdet_input._src.core.rotated import corners_of
from jaxdet_input._src.io.images import stored_size
from jaxdet_input._src.tools.contract.paint import EXTRAS, eroded, require, slacks

_FIRST_CLASS = 300  # Beyond the objects' labels, and in need of two bytes.
_PLACE = np.array([[0.4, 0.55]])  # Of each image's own point.
_LEFT_HAND, _V, _U = 3, 0.25, 0.25  # The table mirrors that place to the right hand's 1 - _U.


def arguments() -> dict[str, Any]:
    """Returns the arguments of a pipeline that asks for all of them."""
    flags = dict.fromkeys(("rotated_boxes", "segmentation", "track_ids", "keypoint_depths"), True)
    return flags | {
        "dense_pose": DensePose(3, Path(_symmetry_folder().name, "symmetry.mat")),
        "context_features": (2, 1),
        "extras": EXTRAS | {"marks": Points(3), "place": Points(1)},
    }


def with_all_kinds(example: Example) -> Example:
    """Puts points on the keypoints, a rotated box on each box, and a class on each colour."""
    count = len(example.boxes)
    points = (
        np.full((count, 3, 2), 0.5) if example.keypoints is None else np.array(example.keypoints)
    )
    on_body = np.broadcast_to([_V, _U, _LEFT_HAND], (count, 3, 3))
    painted = (np.asarray(example.image) > 127) @ (1 << np.arange(3))
    return dataclasses.replace(
        example,
        rotated_boxes=example.boxes[:, CORNERS],
        segmentation=_FIRST_CLASS + painted,
        track_ids=example.object_extras["channel"],
        keypoint_depths=None if example.keypoints is None else np.tile(range(3), (count, 1)),
        dense_pose=np.concatenate([points, on_body], -1),
        context_features=[[stored_size(example.image)[0]]],
        object_extras={**example.object_extras, "marks": points},
        image_extras={"place": _PLACE},
    )


def assert_kinds_follow(batch: Any, *, mixed: bool) -> None:
    """Checks them against the paint, and against the masks and keypoints that lie on it."""
    live, extras = batch.valid, batch.extras
    require((batch.track_ids == extras["channel"])[live].all(), "an object has another's track")
    heights = batch.context_features[:, 0, 0]
    require((heights == batch.original_shape[:, 0]).all(), "an image has another's context")
    order = batch.keypoint_depths.astype(int)  # Where each keypoint stood before any flip.
    for points, visible in (
        (extras["marks"], extras["marks_visibility"]),
        (batch.dense_pose_points, batch.dense_pose_visibility),
    ):
        moved = np.take_along_axis(points, order[..., None], 2)
        require(
            np.allclose(moved[live], batch.keypoints[live], atol=0.01), "a point is out of place"
        )
        shown = np.take_along_axis(visible, order, 2)
        require((shown == batch.keypoint_visibility)[live].all(), "a point is wrongly visible")
    is_mirrored = batch.dense_pose_parts != _LEFT_HAND
    expected = np.where(is_mirrored, 1 - _U, _U)
    require(
        np.allclose(batch.dense_pose_vu[..., 1][live], expected[live]), "a part was half flipped"
    )
    places = np.asarray(batch.keypoints_to_original(extras["place"][:, None], format="yx"))[:, 0]
    is_back = np.abs(places - _PLACE * batch.original_shape[:, None]).max(-1) < 0.01
    require(is_back[extras["place_visibility"]].all(), "an image's own point is out of place")
    _check_rotated_boxes(batch)
    _check_map(batch, mixed)


def _check_rotated_boxes(batch: Any) -> None:
    *_, width, height, angle = np.moveaxis(batch.rotated_boxes, -1, 0)
    require(((width >= height) & (np.abs(angle) <= np.pi / 2)).all(), "a rotated box is misspelled")
    corners, slack = np.asarray(corners_of(batch.rotated_boxes)), slacks(batch)
    for row, slot in np.argwhere(batch.valid):
        pixels = np.argwhere(batch.masks[row, slot]) + 0.5 - corners[row, slot].mean(0)
        cos, sin = np.cos(angle[row, slot]), np.sin(angle[row, slot])
        reach = np.abs(pixels @ np.array([[sin, cos], [cos, -sin]]))
        # After an uneven resize, the nearest rectangle misses two corners.
        sides = np.array([width[row, slot], height[row, slot]])
        is_inside = (reach <= sides / 2 + slack[row]).all(1)
        require(is_inside.sum() >= 0.9 * len(pixels), "a rotated box is off its object")


def _check_map(batch: Any, mixed: bool) -> None:
    classes, slack = batch.segmentation - _FIRST_CLASS, slacks(batch)
    is_ignored = batch.segmentation == -1
    require((is_ignored | np.isin(classes, range(8))).all(), "a map has a blend of classes")
    require(is_ignored[~np.asarray(batch.pixel_mask)].all(), "the padding has a class")
    for row, channel in np.ndindex(len(classes), 3):
        paint = batch.image[row, ..., channel] > (80 if mixed else 127)
        has_it = ~is_ignored[row] & (classes[row] >> channel & 1 > 0)
        require(not (eroded(has_it, slack[row]) & ~paint).any(), "a map is off its picture")
        lacks_it = eroded(~is_ignored[row] & ~has_it, slack[row])
        require(mixed or not (lacks_it & paint).any(), "a map is off its picture")
    for row, slot in np.argwhere(batch.valid & (not mixed)):
        is_lost = eroded(batch.masks[row, slot], slack[row]) & is_ignored[row]
        require(not is_lost.any(), "a map misses a part of its picture")


@functools.cache
def _symmetry_folder() -> tempfile.TemporaryDirectory[str]:
    from scipy.io import savemat

    folder, tables = tempfile.TemporaryDirectory(), {}
    for axis, value in {"V": _V, "U": 1 - _U}.items():
        tables[f"{axis}_transforms"] = cells = np.empty((1, 24), object)
        cells.fill(np.full((256, 256), value, np.float32))
    savemat(Path(folder.name, "symmetry.mat"), tables, do_compression=True)
    atexit.register(folder.cleanup)
    return folder
