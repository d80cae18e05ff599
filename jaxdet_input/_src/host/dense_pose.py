"""Checks an example's DensePose points (Güler et al., 2018), and finds their mirror images."""

import io
import os

import numpy as np

from jaxdet_input._src.core.errors import ConfigError, DataError, reading
from jaxdet_input._src.core.example import Example, dense_pose_of
from jaxdet_input._src.io.files import as_file

_PARTS, _CELLS = 24, 256  # The table has so many rows and columns for each part of the body.


def dense_pose_fields(
    example: Example, kept: np.ndarray, room: int, symmetry: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Returns the kept objects' fields, each with room for so many points."""
    stored = dense_pose_of(example)
    rows = np.zeros((len(kept), room, 5), np.float32)
    visible = np.zeros(rows.shape[:2], bool)
    for slot, index in enumerate(kept.tolist() if stored else ()):
        _check(points := stored[index], index, room)
        rows[slot, : len(points)], visible[slot, : len(points)] = points, True
    vu, parts = rows[..., 2:4], rows[..., 4].astype(np.int32)
    fields = {
        "dense_pose_points": rows[..., :2],
        "dense_pose_visibility": visible,
        "dense_pose_parts": parts,
        "dense_pose_vu": vu,
    }
    if symmetry is not None:
        cells = (vu * _CELLS).clip(0, _CELLS - 1).astype(np.int32)
        fields["mirrored_vu"] = symmetry[parts, cells[..., 0], cells[..., 1]] * visible[..., None]
    return fields


def read_symmetry(path: str | os.PathLike[str]) -> np.ndarray:
    """Reads `UV_symmetry_transforms.mat` into the mirrored `(v, u)` by part, `v` and `u`."""
    from scipy.io import loadmat, matlab

    with reading(path):
        content = as_file(path).read_bytes()
    try:
        tables = loadmat(io.BytesIO(content))
        found = np.stack([np.stack([*tables[f"{axis}_transforms"].ravel()]) for axis in "VU"], -1)
        found = found.reshape(_PARTS, _CELLS, _CELLS, 2)
    except (KeyError, IndexError, OSError, TypeError, ValueError, matlab.MatReadError) as error:
        raise ConfigError(
            f"{path} is not DensePose's table, with U_transforms and V_transforms of {_PARTS} "
            f"parts: {error}"
        ) from None
    # TFOD's copy holds bytes, and DensePose's own holds fractions.
    return found.astype(np.float32) / (255 if found.dtype.kind in "iu" else 1)


def _check(points: np.ndarray, index: int, room: int) -> None:
    if len(points) > room:
        raise DataError(
            f"object {index} has {len(points)} DensePose points, but max_points is {room}."
        )
    if not (np.abs(points[:, :4]) <= 2).all():
        raise DataError(
            f"a DensePose point of object {index} is NaN or looks like pixels. Its y, x, v and u "
            "must be fractions."
        )
    if len(wrong := points[~np.isin(points[:, 4], range(_PARTS)), 4]):
        raise DataError(
            f"a DensePose point of object {index} has the part {wrong[0]:g}, but parts run from 0 "
            f"to {_PARTS - 1}."
        )
