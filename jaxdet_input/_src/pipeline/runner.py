"""Joins a pipeline's two halves and its states into iterators."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any, Literal

import jax
from jax.sharding import Sharding

from jaxdet_input._src.core.arguments import Count, checked
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.messages import LOG, warn
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.device.program import Program
from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.host.placement import Layout, Placement, place, split_over
from jaxdet_input._src.host.prefetch import Prefetcher
from jaxdet_input._src.host.rows import row_shapes
from jaxdet_input._src.host.steps import Steps
from jaxdet_input._src.host.tasks import Tasks
from jaxdet_input._src.pipeline.agreement import check_hosts, warning_off_thread
from jaxdet_input._src.pipeline.iterator import BatchIterator
from jaxdet_input._src.pipeline.options import Options
from jaxdet_input._src.pipeline.recipe import Recipe
from jaxdet_input._src.pipeline.schedules import schedule_mistakes
from jaxdet_input._src.pipeline.sequential import stream_mistakes
from jaxdet_input._src.pipeline.state import States, StreamIdentity
from jaxdet_input._src.pipeline.truncation import TruncationReporter
from jaxdet_input._src.sampling.order import Span, StreamPoint
from jaxdet_input._src.sampling.stream_order import StreamOrder
from jaxdet_input._src.sources.stages import source_stages

Until = Literal["host", "transfer", "program"]  # The last stage that an iterator runs.


class Runner:
    """Holds what the iterators of one pipeline share, and opens them.

    Args:
        settings: As for `Recipe`.
    """

    def __init__(self, options: Options, host: HostHalf, settings: dict[str, Any]) -> None:
        self._options, self._host, self._settings = options, host, settings
        self._order = host.partners.order

    @functools.cached_property
    def program(self) -> Program:
        mirrored = self._host.mirrored_keypoints() if self._host.options.keypoints else ()
        return Program(self._options.output, mirrored)

    def span(self, start: int = 0, length: int = sys.maxsize) -> Span:
        return self._options.order.span(start, min(start + length, self._order.length))

    def stream(self, start: int = 0, length: int = sys.maxsize) -> Span:
        """Returns a part of the whole stream, with the windows of the whole."""
        span = self.span(start, length)
        if self._host.source.is_sequential:
            return dataclasses.replace(span, point=StreamPoint())
        return self._host.steps.with_windows(span, 0, self._order.length)

    def placement(self, sharding: Sharding | None, layout: Any, microbatches: Any) -> Placement:
        checked("layout", layout, Layout)
        microbatches = checked("microbatches", microbatches, Count | None)
        return place(sharding, self._options.order.batch_size, layout, microbatches)

    def specs(self, placement: Placement, transform: bool) -> tuple[Any, ...]:
        steps = self._host.steps
        rows = (row_shapes(steps.blank(form)) for form in steps.forms())
        raws = tuple(placement.spec_of(row, leading=placement.batch_shape) for row in rows)
        if not transform:
            return raws
        distinct = {raw.variant: raw for raw in raws}.values()
        batches = [placement.spec_of(self.program.trace(raw).out_info) for raw in distinct]
        by_shape = {batch.image.shape[-3:-1]: batch for batch in batches}
        return tuple(by_shape[shape] for shape in self._host.shapes)

    def iterator(
        self,
        span: Span,
        placement: Placement,
        until: Until = "program",
        *,
        is_one_epoch: bool = False,
        steps: Steps | None = None,
        own_thread: int | None = None,
    ) -> BatchIterator[Any]:
        """Opens an iterator.

        Args:
            steps: In place of the host half's.
            own_thread: The trainer's thread, if Grain may call `next` from another.
        """
        self._warn_of_mistakes(span)
        host, send = self._host, _unchanged if until == "host" else placement.send
        must_agree = until != "host" and placement.mesh.is_multi_process
        steps = (steps or host.steps).compiled()
        source, rows = host.source.source, placement.rows
        tasks = functools.partial(Tasks, source, host.loader, host.cache, steps, rows, send)
        states = States(self._identity, self._recipe, steps.rows_of)
        agree = functools.partial(check_hosts, states, self._options, steps, placement)
        finish: Callable[[RawBatch], Any] = self.program if until == "program" else _unchanged
        if must_agree and own_thread and until == "program":
            finish = warning_off_thread(finish, own_thread)
        return BatchIterator(
            span,
            states,
            lambda span: Prefetcher(tasks(span)),
            finish,
            host.reporter(),
            TruncationReporter(host.options.max_boxes, host.source.locate),
            agree if must_agree else None,
            epoch_length=self._order.epoch_length,
            is_one_epoch=is_one_epoch,
            agreeing_thread=own_thread,
        )

    def first_rows(self, step: int, count: int, other_draw: int) -> RawBatch:
        """Loads a step's first rows alone, with all their partners."""
        placement = place(split_over(jax.local_devices()[:1]), count)
        passed = step if self._host.source.is_sequential else 0  # The steps that lead up to it.
        size = self._options.order.batch_size
        span = self.stream((step - passed) * size, (passed + 1) * size)
        steps = dataclasses.replace(self._host.steps, skips_partners=False, other_draw=other_draw)
        with self.iterator(span, placement, "transfer", steps=steps) as batches:
            for raw in itertools.islice(batches, passed, None):
                return raw
        raise ConfigError(f"There is no step {step}: the stream ends before it.")

    @functools.cached_property
    def _identity(self) -> StreamIdentity:
        source, seed = self._host.source, self._options.order.seed
        size = 0 if source.is_sequential else len(source)
        return StreamIdentity(size, self._host.sample.fingerprint, seed, self._order.fingerprint())

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return Recipe(self._settings, self._options, self._host)

    def _warn_of_mistakes(self, span: Span) -> None:
        if not span.steps and span.start < span.stop:
            warn(
                f"There is no batch: remainder='drop' leaves out all {span.stop - span.start} "
                f"examples, which do not fill a batch of {span.batch_size}.",
                stacklevel=4,
            )
        if span.steps > 1:  # `batch_at` would repeat them with every call.
            for mistake in schedule_mistakes(self._host.partners):
                LOG.warning("%s", mistake)
        if isinstance(order := self._order, StreamOrder):
            stages = source_stages(self._host.source.source)
            for mistake in stream_mistakes(stages, order, self._options.order):
                LOG.warning("%s", mistake)


def _unchanged(raw: RawBatch) -> RawBatch:
    return raw
