"""Makes rows without pixels of the sampled records, for the ops' arithmetic to run on."""

import collections
import dataclasses
from typing import Any

import jax
import numpy as np

from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.rows import RowFormat
from jaxdet_input._src.host.sample import DataSample


def sampled_rows(
    sample: DataSample, rows: RowFormat, picks: np.ndarray, with_objects: bool
) -> RawBatch:
    """Returns the stored sizes of these sampled records, and the annotations if they are asked for.

    The sample is read again for those. A bad record has no objects. Other fields have one row.
    """
    blank = rows.blank(1)

    def annotations(raw: RawBatch) -> dict[str, Any]:
        small = {k: values for k, values in raw.per_image.items() if k != "context_features"}
        return {"objects": raw.objects, "per_image": small}

    def read(example: Example) -> dict[str, Any]:
        rows.write_objects(example, raw := rows.blank(1), 0, collections.Counter())
        return annotations(raw)

    fields: dict[str, Any] = {"original_shape": np.array(sample.sizes, np.int32)[picks]}
    if with_objects:
        each = [found or annotations(blank) for found in sample.map(read, sample.num_readers)]
        fields |= jax.tree.map(lambda *values: np.concatenate(values)[picks], *each)
        fields["per_image"] = blank.per_image | fields["per_image"]
    return dataclasses.replace(blank, **fields)
