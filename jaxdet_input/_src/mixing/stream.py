"""What a pipeline needs to know of any source, derived or not: its order, and its survey."""

import warnings
from typing import TYPE_CHECKING

from jaxdet_input._src.errors import ConfigError, DataError
from jaxdet_input._src.example import Source
from jaxdet_input._src.host.annotations import Screen
from jaxdet_input._src.host.survey import Survey
from jaxdet_input._src.mixing.derived import DerivedSource
from jaxdet_input._src.mixing.part import Part
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.order import Order
from jaxdet_input._src.sampling.sampler import EpochSampler

if TYPE_CHECKING:
    from jaxdet_input._src.pipeline import Pipeline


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


def survey_of(source: Source, screen: Screen, num_readers: int) -> Survey:
    """Each source of a mix is sampled and checked by itself, however small it is."""
    surveys = []
    for part in source._parts if isinstance(source, DerivedSource) else [source]:
        surveys.append(Survey.of(part, screen, num_readers))
        try:
            surveys[-1].check_classes_match(part, screen, num_readers)
        except DataError as error:
            raise type(error)(f"{part.where if isinstance(part, Part) else ''}{error}") from None
    survey = surveys[0]
    if isinstance(source, DerivedSource):
        survey = Survey.joined(surveys, source._identity([each.fingerprint for each in surveys]))
    survey.remark_if_empty()
    return survey
