"""Data of several aspect ratios, and a small pipeline with buckets."""

import dataclasses

import jax
import numpy as np
from helpers import small_pipeline

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.contract.paint import annotated

SIZES = [(32, 64), (64, 32), (30, 45), (60, 40), (28, 60)]
BUCKETS = jdi.Buckets(shapes=4, window=6, multiple=8)
WINDOW_ROWS = 6 * 8


def varied(count=61):
    return [annotated(index, SIZES[index % len(SIZES)]) for index in range(count)]


def bucketed(source=None, **arguments):
    defaults = {
        "augment": [ops.RandomShortestSize((16, 24), 48), ops.RandomHorizontalFlip()],
        "resize": ops.IdentityResizer(max_size=48),
        "box_units": "pixels",
        "buckets": BUCKETS,
    }
    return small_pipeline(varied() if source is None else source, **defaults | arguments)


def plain(pipeline):
    return dataclasses.replace(pipeline, buckets=None)


def rows_by_key(batches):
    """The rows of raw or finished batches, under their keys, which tell the positions."""
    rows = [
        jax.tree.map(lambda leaf, row=row: leaf[row], batch)
        for batch in batches
        for row in np.ndindex(batch.example_mask.shape)
    ]
    found = {tuple(row.key.tolist()): row for row in rows}
    assert len(found) == len(rows)
    return found


def summary(raws):
    """What tells raw batches apart: their shapes, records and keys."""
    return [(raw.variant.shape, raw.record_index.tolist(), raw.key.tolist()) for raw in raws]
