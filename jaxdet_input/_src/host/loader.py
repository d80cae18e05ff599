"""Turns record indices into raw rows."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError, FileAccessError, ImageError, listing
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.extras import names_of_points
from jaxdet_input._src.host.host_ops import HostOps
from jaxdet_input._src.host.options import LoadOptions
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.repairs import RepairCounts, shrinking
from jaxdet_input._src.host.rows import RowFormat, mask_row
from jaxdet_input._src.host.sample import has_known_class
from jaxdet_input._src.host.windows import Draw, window_of
from jaxdet_input._src.ops.host_inputs import Partner
from jaxdet_input._src.ops.windows import CropWindows
from jaxdet_input._src.sources.protocol import FIRST_VISIT, SourceAdapter, Visit
from jaxdet_input._src.sources.tiles.cutting import with_points_in_tile

Reads = dict[int, Future[Example]]  # The reads in flight, by row.


@dataclasses.dataclass(slots=True)
class Job:
    """A row to load and its record's index, -1 for padding. The other fields hold the outcome."""

    row: int
    index: int
    partner: Partner | None = None
    visit: Visit = FIRST_VISIT
    record: Any = None  # What a stream gave for it.
    draw: Draw | None = None  # If rows have windows. Without it, the whole image is loaded.
    source_id: str = ""
    has_objects: bool = False  # Of a known class.
    # The number of repairs of each of the `repairs.KINDS`.
    counts: dict[str, int] = dataclasses.field(default_factory=lambda: collections.defaultdict(int))
    causes: dict[str, str] = dataclasses.field(default_factory=dict)  # For some of those kinds.
    error: DataError | None = None

    @property
    def requires_objects(self) -> bool:
        """Tells whether a record without objects must be drawn again."""
        return self.partner is not None and self.partner.with_objects


@dataclasses.dataclass(frozen=True)
class Loader:
    """Reads and decodes rows. It has no state, so any thread or process may load any rows."""

    source: SourceAdapter
    partners: Partners
    row_format: RowFormat
    options: LoadOptions
    host_ops: HostOps
    windows: CropWindows | None = None

    def jobs(self, records: np.ndarray, positions: np.ndarray) -> list[Job]:
        """Returns a job for each record of the rows at these positions, and of their partners."""
        blocks, rows = self.partners.blocks, len(positions)
        jobs = [Job(row, index, blocks[row // rows]) for row, index in enumerate(records.tolist())]
        if self._has_random_source:
            for job, visit in zip(jobs, self.visits(positions), strict=True):
                job.visit = visit
        return jobs

    def visits(self, positions: np.ndarray) -> list[Visit]:
        """Returns what picks the source's own draws, for those same rows."""
        return [Visit(number, self.partners.seed) for number in self.partners.visits(positions)]

    def add_draws(self, jobs: Sequence[Job], keys: np.ndarray, positions: np.ndarray) -> None:
        """Gives the jobs of the rows at these positions what their windows follow from."""
        for job in jobs if self.windows else ():
            block, row = divmod(job.row, len(positions))
            job.draw = Draw(block, keys[row, None], self.partners.flags(positions[row, None]))

    def read(self, job: Job) -> Example:
        """Returns a job's example as the source has it."""
        if job.record is not None:
            return self.source.source.parse(job.index, job.record)
        return self.source.read(job.index, job.visit)

    def fill(
        self, raw: RawBatch, jobs: Sequence[Job], reads: Reads, cancelled: threading.Event
    ) -> None:
        """Loads rows, using the `reads` in flight. A bad record sets its job's error."""
        rows = self.row_format
        examples: dict[int, Example] = {}
        kept: dict[int, np.ndarray] = {}

        def read(job: Job) -> None:
            examples[job.row] = self._read(job, raw, reads)

        def annotate(job: Job) -> None:
            kept[job.row] = rows.write_objects(examples[job.row], raw, job.row, job.counts)

        def decode(job: Job) -> None:
            self._decode(job, examples[job.row], raw, kept[job.row])

        # Stage by stage, so that a decode does not flush the CPU's cache between the Python parts.
        for stage in (read, annotate, decode):
            for job in jobs:
                if job.index >= 0 and job.error is None and not cancelled.is_set():
                    try:
                        stage(job)
                    except DataError as error:
                        where = f"{self._where(job)}: " if job.row in examples else ""
                        if where and isinstance(error, ImageError):
                            where += self.source.image_prefix(job.index, job.source_id)
                        job.error = type(error)(f"{where}{error}")

    def resolve_errors(self, raw: RawBatch, jobs: Sequence[Job]) -> None:
        """Raises the first error that may not be skipped, and masks the rows without a record."""
        raises = self.options.on_error == "raise"
        for job in jobs:
            if isinstance(job.error, FileAccessError):
                raise job.error
            if job.error and raises:
                self.source.watch(False)  # The user may repair files, and go on.
                raise job.error
            if job.error or job.index < 0:
                mask_row(raw, job.row)

    def repairs(self, raw: RawBatch, jobs: Sequence[Job]) -> RepairCounts:
        """Counts a batch's repairs, except in partners, which count in their own batch."""
        own = [job for job in jobs if job.index >= 0 and not job.partner]
        repairs = RepairCounts(rows=len(own))
        for job in own:
            if job.error:
                repairs.add("skipped_records", 1, str(job.error))
                continue
            for kind, count in job.counts.items():
                if count:
                    repairs.add(kind, count, repairs.first.get(kind) or self._case(job, kind))
        rows = [job.row for job in own]
        objects = raw.objects["valid"].sum(1) + raw.num_truncated
        if objects[rows].any():
            repairs.most_objects = (
                int(objects[rows].max()),
                self._where(own[objects[rows].argmax()]),
            )
        blocks, copies = len(self.partners.blocks), self.row_format.options.most_copies
        if own and blocks * copies > 1:
            joined = copies * objects.reshape(blocks, -1).sum(0)[rows]
            repairs.most_joined = int(joined.max()), self._where(own[joined.argmax()])
        return repairs

    @functools.cached_property
    def _has_random_source(self) -> bool:
        return self.source.is_random()  # It asks every source of a mix.

    @functools.cached_property
    def _points(self) -> list[str]:
        return names_of_points(self.row_format.options.extras)

    def _read(self, job: Job, raw: RawBatch, reads: Reads) -> Example:
        future = reads.pop(job.row, None)
        example = self._after_ops(future.result() if future else self.read(job), job, raw)
        if job.requires_objects and not has_known_class(example):
            for index in self.partners.redraws(raw.key[job.row]):
                raw.record_index[job.row] = job.index = index
                example = self._after_ops(self.read(job), job, raw)
                if has_known_class(example):
                    break
        job.source_id, job.has_objects = example.source_id, has_known_class(example)
        if example.unknown_names:
            names = map(repr, dict.fromkeys(example.unknown_names))
            job.causes["unknown_class_objects"] = f"it has {listing(names, 5)}."
        if example.left_out:
            job.causes["unreadable_objects"] = example.left_out[0]
        return example

    def _decode(self, job: Job, example: Example, raw: RawBatch, kept: np.ndarray) -> None:
        rows, row, needed = self.row_format, job.row, None
        if self.windows and job.draw and (raw.original_shape[row] > rows.canvas).any():
            needed = window_of(self.windows, raw, row, job.draw)
        job.counts.update(rows.write_image(example, raw, row, kept, needed and needed.window))
        if "shrunk_images" in job.counts:
            size = needed.window.size if needed else raw.original_shape[row]
            job.causes["shrunk_images"] = shrinking(size, raw.true_shape[row])
            if needed and (loss := needed.loss(raw.true_shape[row])):
                job.counts["blurred_crops"], job.causes["blurred_crops"] = 1, loss

    def _after_ops(self, example: Example, job: Job, raw: RawBatch) -> Example:
        example = with_points_in_tile(example, self._points)
        if not self.host_ops.ops:
            return example
        return self.host_ops.run(example, raw.key[job.row], self.source, job.index)

    def _case(self, job: Job, kind: str) -> str:
        return self._where(job) + (f": {job.causes[kind]}" if kind in job.causes else "")

    def _where(self, job: Job) -> str:
        return self.source.locate(job.index, job.source_id)
