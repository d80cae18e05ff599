"""Checks an example's rotated boxes, and gives each object its upright box from them."""

import dataclasses

import numpy as np

from jaxdet_input._src.core.boxes import CORNERS
from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example, checked_field
from jaxdet_input._src.core.rotated import in_order, upright_hulls

_FLAT = 1e-4  # A quadrilateral that fills less of its upright box is a line.


def with_rotated_boxes(example: Example) -> Example:
    """Returns an example in which each object has both kinds of box, and the two agree.

    An object whose quadrilateral is degenerate gets a box of NaN, which the checker drops.
    """
    upright = example.boxes[:, CORNERS]
    corners = checked_field(example, "rotated_boxes", np.float32, (len(upright), 4, 2))
    if corners is None:
        return dataclasses.replace(example, rotated_boxes=upright)
    is_absent = np.isnan(corners).all((1, 2))
    corners = np.where(np.isfinite(corners), corners, np.nan)
    hulls = upright_hulls(corners)
    if (is_far := (hulls > 2).any(1)).any():
        index = is_far.argmax()
        y, x = corners[index].max(0)
        raise DataError(
            f"rotated box {index} reaches (y, x) = ({y:g}, {x:g}), far outside the image. If "
            "those are pixels, divide by the image's height and width to get fractions."
        )
    corners, areas = in_order(corners)
    hulls[~(areas > _FLAT * np.ptp(corners, axis=1).prod(1))] = np.nan
    return dataclasses.replace(
        example,
        boxes=np.where(is_absent[:, None], example.boxes, hulls),
        rotated_boxes=np.where(is_absent[:, None, None], upright, corners),
    )
