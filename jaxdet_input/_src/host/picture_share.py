"""Estimates how much of the output is picture and not the resizer's padding, without decoding."""

import dataclasses

import jax
import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.host.sampled_rows import sampled_rows
from jaxdet_input._src.ops.multiscale import MultiScale
from jaxdet_input._src.ops.sizes import OutputSizes
from jaxdet_input._src.sampling.hashing import example_keys, spread
from jaxdet_input._src.sampling.order import Span

_ROWS, _ROWS_WITH_BUCKETS = 1024, 16384


def picture_share(host: HostHalf, span: Span) -> float | None:
    """Returns the share at the start of the span, or None if a size depends on the pixels."""
    if host.planner and span.steps:
        return _of_buckets(host, span)
    resize, sizes = host.shape_options.resize, host.output_sizes
    if sizes.needs_pixels:
        return None
    found = np.array([sizes.fixed]) if sizes.fixed else _sampled_sizes(host, sizes)
    listed = resize.resizers if isinstance(resize, MultiScale) else [resize]
    weights = np.array([listed.count(each) for each in resize._choices])
    return float(found.prod(2).mean(0) @ weights / (np.prod(sizes.shapes, 1) @ weights))


def _of_buckets(host: HostHalf, span: Span) -> float:
    """Plans the first windows. Rows without a picture do not count."""
    assert span.windows
    per_window = span.windows.steps
    count = per_window * -(-_ROWS_WITH_BUCKETS // (span.batch_size * per_window))
    picture = output = 0
    for number in range(min(count, span.steps, max(per_window, 256))):
        _, form, sizes = host.steps.at(span, number)
        assert sizes is not None and form.variant.shape
        picture += np.minimum(sizes, form.variant.shape).prod(1).sum()
        output += np.prod(form.variant.shape) * sizes.any(1).sum()
    return float(picture / max(output, 1))


def _sampled_sizes(host: HostHalf, sizes: OutputSizes) -> np.ndarray:
    """Runs the size arithmetic on the sample of the data, in the shares that the stream has."""
    partners, sample, order = host.partners, host.sample, host.partners.order
    spaced = np.fromiter(spread(min(order.epoch_length, order.length), _ROWS), np.int64)
    positions = np.resize(spaced, _ROWS)
    nearest = np.searchsorted(sample.indices, order.records(spaced)).clip(max=len(sample.sizes) - 1)
    picks = np.resize(np.arange(len(sample.sizes)) if host.source.is_sequential else nearest, _ROWS)
    keys = example_keys(partners.seed, np.arange(_ROWS))
    stored = np.array(sample.sizes, np.int32)[picks]
    if not sizes.needs_content:
        return sizes.at(keys, stored, partners.flags(positions))
    objects = sampled_rows(sample, host.row_format, picks, with_objects=True).objects
    fields = {"key": keys, "original_shape": stored, "true_shape": stored, "objects": objects}

    def partner(number: int, blank: RawBatch) -> RawBatch:
        others = jax.tree.map(lambda values: np.roll(values, number + 1, 0), fields)
        return dataclasses.replace(blank, **others)

    pairs = enumerate(zip(partners.flags(positions), sizes.row.inputs, strict=True))
    inputs = tuple(partner(i, blank) if flags is None else flags for i, (flags, blank) in pairs)
    return sizes(**fields, inputs=inputs)
