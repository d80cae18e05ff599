"""The order in which a pipeline draws from any source, derived or not."""

from typing import Any

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import warn
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.order import Order, OrderOptions
from jaxdet_input._src.sampling.sampler import EpochSampler
from jaxdet_input._src.sampling.stream_order import AnyOrder, StreamOrder
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.protocol import is_sequential


def order_of(source: Any, options: OrderOptions) -> AnyOrder:
    """Returns the order that maps each position to a record of `source`."""
    sampler, stride = options.sampler, options.sample_1_of_n_examples
    seed, shuffle, num_epochs = options.seed, options.shuffle, options.num_epochs
    if is_sequential(source):
        size = options.shuffle_buffer_size or source._default_buffer_size
        return StreamOrder(seed, size if shuffle else None, stride, num_epochs)
    stream = source._stream(stride) if isinstance(source, DerivedSource) else None
    order = stream and MixedOrder(stream, seed, shuffle, num_epochs)
    if order and not order.is_even:
        if sampler is not None:
            raise ConfigError(
                "The source has weights or repeats, which a sampler would overrule. Leave out one "
                "or the other."
            )
        if not shuffle and num_epochs == 1:
            warn(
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
