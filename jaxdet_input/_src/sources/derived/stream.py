"""What a pipeline needs to know of any source, derived or not: its order, and its survey."""

import warnings
from typing import TYPE_CHECKING

from jaxdet_input._src.core.errors import ConfigError, DataError
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.sample import DataSample
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.order import Order
from jaxdet_input._src.sampling.sampler import EpochSampler
from jaxdet_input._src.sources.derived.part import Part
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.protocol import Source, SourceAdapter

if TYPE_CHECKING:
    from jaxdet_input._src.pipeline.pipeline import Pipeline


def order_of(pipeline: "Pipeline") -> Order | MixedOrder:
    """The record at each position."""
    source, sampler, stride = pipeline.source, pipeline.sampler, pipeline.sample_1_of_n_examples
    seed, shuffle, num_epochs = pipeline.seed, pipeline.shuffle, pipeline.num_epochs
    stream = source._stream(stride) if isinstance(source, DerivedSource) else None
    order = stream and MixedOrder(stream, seed, shuffle, num_epochs)
    if order and not order.is_even:
        if sampler is not None:
            raise ConfigError(
                "The source has weights or repeats, which a sampler would overrule. Leave out one "
                "or the other."
            )
        if not shuffle and num_epochs == 1:
            warnings.warn(
                "The source has weights or repeats, so its one epoch does not hold each record "
                "once. For evaluation, use mix without weights, and no repeat_rare.",
                stacklevel=2,
            )
    if order and sampler is None:
        return order
    size = len(range(0, len(source), stride))
    if sampler is None:
        sampler = EpochSampler(size, seed=seed, shuffle=shuffle, num_epochs=num_epochs)
    return Order(sampler, size, stride)


def sample_of(source: Source, checker: ObjectChecker, num_readers: int) -> DataSample:
    """Each source of a mix is sampled and checked by itself, however small it is."""
    samples = []
    for part in source._parts if isinstance(source, DerivedSource) else [source]:
        samples.append(DataSample.of(SourceAdapter(part), checker, num_readers))
        try:
            samples[-1].check_classes_match(SourceAdapter(part), checker, num_readers)
        except DataError as error:
            raise type(error)(f"{part.where if isinstance(part, Part) else ''}{error}") from None
    sample = samples[0]
    if isinstance(source, DerivedSource):
        sample = DataSample.joined(
            samples, source._identity([each.fingerprint for each in samples])
        )
    sample.remark_if_empty()
    return sample
