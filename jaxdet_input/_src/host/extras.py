"""Checks the user's own fields against what a pipeline declares of them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, listing
from jaxdet_input._src.core.fields import EXTRA, Field, points_field
from jaxdet_input._src.core.forms import Points
from jaxdet_input._src.host.options import Extras


def names_of_points(declared: Extras) -> list[str]:
    return [name for name, spec in declared.items() if isinstance(spec, Points)]


def extra_fields(declared: Extras, per: Any) -> Iterator[Field]:
    """Yields the fields that hold these extras, for each `"object"` or each `"image"`."""
    for name, spec in declared.items():
        if isinstance(spec, Points):
            yield (field := points_field(name)._replace(shape=(spec.count, 2), per=per))
            yield Field(field.visibility, np.bool_, (spec.count,), per)
        else:
            yield Field(EXTRA + name, spec.dtype, spec.shape, per)


def extra_values(
    declared: Extras, stored: Mapping[str, Any], *rows: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name and the values of each of those fields. `rows` counts the objects, if any."""
    for name, spec in declared.items():
        own = (spec.count, 2) if isinstance(spec, Points) else spec.shape
        if not math.prod(shape := (*rows, *own)):
            continue
        if not isinstance(spec, Points):
            yield EXTRA + name, _declared(name, stored, shape, spec.dtype)
            continue
        points = _declared(name, stored, shape, np.dtype(np.float32))
        visible = ~np.isnan(points).any(-1)
        if (np.abs(points[visible]) > 2).any():
            raise DataError(
                f"the points {name!r} reach {np.abs(points[visible]).max():g}, which looks like "
                "pixels. Divide by the image's height and width to get fractions."
            )
        yield points_field(name).name, np.where(visible[..., None], points, 0)
        yield points_field(name).visibility, visible


def _declared(
    name: str, stored: Mapping[str, Any], shape: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    """Returns an extra in its declared shape. It may be stored flat, as in records."""
    if name not in stored:
        raise DataError(f"the extra {name!r} is missing. Found: {listing(stored) or 'none'}.")
    try:
        values = np.asarray(stored[name])
    except ValueError:
        raise DataError(f"the rows of the extra {name!r} differ in length. Pad them.") from None
    if values.size and isinstance(values.flat[0], str | bytes):
        try:
            values = values.astype(np.float64)  # As a CSV file's columns are.
        except (TypeError, ValueError):
            raise DataError(
                f"the extra {name!r} holds text, which {dtype} cannot. Turn it into numbers with "
                "host_ops."
            ) from None
    if values.shape not in (shape, (math.prod(shape),)):
        raise DataError(
            f"the extra {name!r} has shape {list(values.shape)}, but {list(shape)} is expected."
        )
    if not _fits(values, dtype):
        raise DataError(f"the extra {name!r} holds {values}, which {dtype} cannot.")
    return values.reshape(shape)


def _fits(values: np.ndarray, dtype: np.dtype) -> bool:
    if values.dtype.kind == "O":
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind not in "biu" or np.array_equal(values.astype(dtype), values)
