"""What a pipeline refuses, and what it warns of, if its source can only be read in sequence."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxdet_input._src.describe.description import ENDLESS, Description, Stage, batched_size
from jaxdet_input._src.describe.summary import summarize
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.host_inputs import Partner
from jaxdet_input._src.ops.multiscale import MultiScale
from jaxdet_input._src.sampling.order import OrderOptions
from jaxdet_input._src.sampling.stream_order import StreamOrder
from jaxdet_input._src.sources.protocol import needs_random_access


def check_sequential(given: Mapping[str, Any]) -> None:
    """Raises a `ConfigError` for an argument of `Pipeline` that needs random access."""
    for name in ("sampler", "buckets", "cache_mb"):
        if given[name] not in (None, 0):
            raise needs_random_access(name)
    for op in given["augmentation"].every_op:
        for each in op._host_inputs:
            if isinstance(each, Partner):
                raise needs_random_access(f"{_joining_op(op)}, which draws other records,")
            if each.in_epochs and (each.start or each.stop is not None):
                instead = "Give it start_position and stop_position instead."
                raise needs_random_access("A Schedule by epochs", instead)
    if isinstance(resize := given["resize"], MultiScale) and resize.stop_epoch is not None:
        raise needs_random_access("MultiScale's stop_epoch")


def describe_stream(stages: list[Stage], order: StreamOrder, options: OrderOptions) -> Description:
    """Describes a source's stages, and those that the pipeline adds before it decodes."""
    own, size = list(stages), stages[-1].size
    if order.buffer_size:
        arguments = {"buffer_size": order.buffer_size, "seed": order.seed}
        arguments["reshuffle_each_iteration"] = True
        stages = [*stages, Stage("shuffle_buffer", arguments, size=size)]
    if order.stride > 1:
        size = batched_size(size, order.stride, drop_remainder=False)
        stages = [*stages, Stage("sample_1_of_n_examples", {"n": order.stride}, size=size)]
    repeats = order.num_epochs != 1 and size != ENDLESS
    if repeats:
        size = size and min(size * order.num_epochs, ENDLESS) if order.num_epochs else ENDLESS
        stages = [*stages, Stage("repeat", {"num_epochs": order.num_epochs}, size=size)]
    found = summarize(stages)
    warnings = [*found.warnings, *stream_mistakes(own, order, options)]
    if any(stage.name in ("shuffle_buffer", "window_shuffle") for stage in _all(stages)):
        warnings.insert(
            0,
            "The source is read in sequence, so the shuffle is not exact: no record comes more "
            "than a buffer early.",
        )
    return dataclasses.replace(found, warnings=tuple(warnings), facts={"random_access": False})


def stream_mistakes(
    stages: list[Stage], order: StreamOrder, options: OrderOptions
) -> Iterator[str]:
    """Says where a source's stages do less than the pipeline's arguments suggest."""
    names = [stage.name for stage in _all(stages)]
    repeats = order.num_epochs != 1 and stages[-1].size != ENDLESS
    if options.shuffle and not order.buffer_size:
        if summarize(stages).shuffled is not True:
            yield (
                "shuffle=True does not shuffle an IterDataset. Set shuffle_buffer_size, or "
                "shuffle=False if the order is as it should be."
            )
        elif repeats and ("shuffle_buffer" not in names or "mp_prefetch" in names):
            yield "Each epoch has the same order. Set shuffle_buffer_size, or repeat in the stream."
    if repeats and "random_map" in names:
        yield (
            "The stream's random_map draws the same in every epoch. Move it to host_ops, or repeat "
            "before it."
        )


def _all(stages: Iterable[Stage]) -> Iterator[Stage]:
    for stage in stages:
        for each in stage.inputs:
            yield from _all(each)
        yield stage


def _joining_op(op: Op) -> str:
    """Names the op that has a partner, which may lie within others."""
    nested = (each for each in vars(op).values() if isinstance(each, tuple))
    for inner in (each for values in nested for each in values if isinstance(each, Op)):
        if any(isinstance(each, Partner) for each in inner._host_inputs):
            return _joining_op(inner)
    return type(op).__name__
