"""Splits the loading of a span's batches into numbered tasks of a few rows.

The tasks write into shared batches, so all threads work on the next `prefetch` batches. A task's
own Python costs as much as a row's, so what can wait is done once for each batch.
"""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxdet_input._src.core.raw_batch import MaskTiles, RawBatch
from jaxdet_input._src.host.cache import RowCache
from jaxdet_input._src.host.draws import Draws
from jaxdet_input._src.host.loader import Job, Loader, Reads
from jaxdet_input._src.host.memory import CanvasPool, retain_freed_memory
from jaxdet_input._src.host.packing import blank_tiles, fit_row, write_tiles
from jaxdet_input._src.host.read_ahead import ReadAhead
from jaxdet_input._src.host.repairs import RepairCounts
from jaxdet_input._src.host.row_arrays import RowArrays
from jaxdet_input._src.host.steps import Step, Steps
from jaxdet_input._src.host.stream_reader import Progress, StreamReader
from jaxdet_input._src.host.workers import Workers
from jaxdet_input._src.sampling.order import Span
from jaxdet_input._src.sampling.stream_order import StreamOrder

# More rows in a task save Python time; fewer spread a batch over more threads.
_MAX_ROWS_PER_TASK = 16

Send = Callable[[RawBatch], RawBatch]


@dataclasses.dataclass
class _OpenBatch:
    step: Step
    rows: RowArrays
    tiles: MaskTiles | None
    jobs: list[Job]
    reads: Reads
    tasks_left: int
    progress: Progress | None


class Loaded(NamedTuple):
    """A batch that is on its way to the devices."""

    raw: RawBatch
    repairs: RepairCounts
    progress: Progress | None  # Of a sequential source.


class Tasks:
    """Runs numbered tasks in any order, each filling its own rows of a shared batch."""

    def __init__(
        self,
        source: Any,
        loader: Loader,
        cache: RowCache | None,
        steps: Steps,
        rows: np.ndarray,
        send: Send,
        span: Span,
    ) -> None:
        retain_freed_memory()
        loader.source.watch(True)
        self._loader, self._send, self._cache = loader, send, cache
        self._steps, self._rows = steps, rows
        count, options = len(rows) * len(loader.partners.blocks), loader.options
        workers = options.num_workers if span.steps > 1 else 0  # They take seconds to start.
        # Workers cannot read ahead, so more tasks are under way while they wait for a network.
        self.concurrency = max(options.num_threads, workers, options.num_readers if workers else 0)
        # Two tasks for each thread, so that none waits for a slow one before it.
        size = min(
            math.ceil(count * options.prefetch / (2 * self.concurrency)), count, _MAX_ROWS_PER_TASK
        )
        self.per_batch = math.ceil(count / size)
        self.total, self.ahead = span.steps * self.per_batch, options.prefetch * self.per_batch
        self.cancelled = threading.Event()
        self._pool = CanvasPool((count, *loader.row_format.canvas, 3), 2, loader.row_format.dtype)
        self._lock = threading.Lock()
        self.draws = Draws(steps, span, rows)
        self._open: dict[int, _OpenBatch] = {}
        self.read_ahead = self.workers = self.stream = None
        if workers:
            self.workers = Workers(loader, workers, self.concurrency, size)
        if isinstance(order := loader.partners.order, StreamOrder):
            self.stream = StreamReader(source, order, span, rows)
        elif options.num_readers and not workers:
            jobs_at = functools.partial(_jobs_at, loader, self.draws, rows)
            self.read_ahead = ReadAhead(loader, jobs_at, count, self._cache or ())

    def run(self, task: int) -> list[Loaded]:
        """Returns `[batch]` if this task completes it, or else `[]`. Grain would skip a None."""
        step, part = divmod(int(task), self.per_batch)
        if self.stream and not self.stream.wait_for(step):
            return []
        with self._lock:
            if step not in self._open:
                self._open[step] = self._start_batch(step)
            batch = self._open[step]
        start, stop = (each * len(batch.jobs) // self.per_batch for each in (part, part + 1))
        self._load(batch, batch.jobs[start:stop])
        with self._lock:
            batch.tasks_left -= 1
            if batch.tasks_left or self.cancelled.is_set():
                return []
            del self._open[step]
        positions = batch.step.positions[self._rows]
        raw = self._steps.packed(batch.rows.raw, batch.tiles, positions, batch.step.form)
        repairs = self._loader.repairs(batch.rows.raw, batch.jobs)
        return [Loaded(self._send(raw), repairs, batch.progress)]

    def _load(self, batch: _OpenBatch, jobs: list[Job]) -> None:
        rows = batch.rows
        missing = self._cache.restore(rows, jobs) if self._cache else jobs
        if self.workers:
            self.workers.fill(rows, missing)
        else:
            self._loader.fill(rows.raw, missing, batch.reads, self.cancelled)
        if self._cache:
            self._cache.store(rows, missing)
        self._loader.resolve_errors(rows.raw, jobs)
        if batch.tiles or self._steps.planner or self._steps.rooms.counts is not None:
            for job in jobs:
                if rows.raw.example_mask[job.row]:
                    # The cache shares the counts, but these may differ from one epoch to the next.
                    job.counts = job.counts | self._pack(batch, job)

    def _pack(self, batch: _OpenBatch, job: Job) -> dict[str, int]:
        """Readies a loaded row to be sent in its batch's form, and counts the repairs."""
        raw, row, (_, form, sizes), counts = batch.rows.raw, job.row, batch.step, {}
        fit_row(raw, row, form.variant.canvas if job.partner else form.canvas, form.room.slots)
        if (planner := self._steps.planner) and sizes is not None and not job.partner:
            counts["wrong_sizes"] = int(
                (raw.original_shape[row] != planner.stored[job.index]).any()
            )
            counts["shrunk_to_bucket"] = int((sizes[self._rows[row]] > form.variant.shape).any())
        if batch.tiles:
            # By the record's own room, so that its masks do not depend on its neighbours.
            room = self._steps.rooms.of_objects(int(raw.objects["valid"][row].sum()))
            counts["coarsened_masks"] = int(write_tiles(raw, batch.tiles, row, room.tiles))
        return counts

    def _start_batch(self, number: int) -> _OpenBatch:
        canvases, row_format = self._pool.take(), self._loader.row_format
        raw = row_format.blank(len(canvases), canvases)
        step, raw.record_index[:], raw.key[:] = self.draws.at(number)
        tiles = blank_tiles(len(canvases), step.form.room, row_format.canvas)
        is_sent = self._loader.partners.sent_blocks(step.form.sides)
        jobs = self._loader.jobs(raw.record_index, step.positions[self._rows])
        jobs = [job for job in jobs if is_sent[job.row // len(self._rows)]]
        self._loader.add_draws(jobs, raw.key, step.positions[self._rows])
        reads = self.read_ahead.take(number) if self.read_ahead else {}
        progress = None
        if self.stream:
            records, progress = self.stream.take(number)
            for job, record in zip(jobs, records, strict=True):
                job.index, job.record = record or (-1, None)
                raw.record_index[job.row] = job.index
        return _OpenBatch(step, RowArrays(raw), tiles, jobs, reads, self.per_batch, progress)


def _jobs_at(loader: Loader, draws: Draws, rows: np.ndarray, number: int) -> list[Job]:
    step, records, _ = draws.at(number)
    return loader.jobs(records, step.positions[rows])
