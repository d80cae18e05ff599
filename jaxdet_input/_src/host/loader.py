"""Turns positions into raw rows."""

import collections
import dataclasses
import threading
from concurrent.futures import Future

import numpy as np

from jaxdet_input._src.errors import DataError, FileAccessError
from jaxdet_input._src.example import Example, Source
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.read_ahead import Reads
from jaxdet_input._src.host.rows import RowFormat, mask_row
from jaxdet_input._src.host.survey import fetch, has_known_class, locate
from jaxdet_input._src.host.tally import Tally
from jaxdet_input._src.needs import Partner
from jaxdet_input._src.raw_batch import RawBatch
from jaxdet_input._src.sampling.mixed_order import MixedOrder
from jaxdet_input._src.sampling.order import Order


@dataclasses.dataclass(frozen=True)
class Loader:
    """Has no state, so any thread may load any rows."""

    source: Source
    order: Order | MixedOrder
    partners: Partners
    row_format: RowFormat
    skip_errors: bool
    num_threads: int
    num_readers: int

    def load_rows(
        self, raw: RawBatch, rows: range, reads: Reads, cancelled: threading.Event
    ) -> Tally:
        """Reads and decodes the records that the rows name, of which `reads` are begun."""
        blocks = self.partners.blocks
        jobs = [
            _Job(
                row,
                int(raw.record_index[row]),
                reads.pop(row, None),
                blocks[row * len(blocks) // len(raw.key)],
            )
            for row in rows
        ]
        # Stage by stage, so that a decode does not flush the CPU's cache between the Python parts.
        for stage in (self._read, self._annotate, self._decode):
            for job in jobs:
                if job.index >= 0 and job.error is None and not cancelled.is_set():
                    try:
                        stage(job, raw)
                    except DataError as error:
                        where = f"{job.where}: " if job.where else ""
                        job.error = type(error)(f"{where}{error}")
        tally = Tally(rows=sum(job.index >= 0 and not job.partner for job in jobs))
        for job in jobs:
            if job.error and (not self.skip_errors or isinstance(job.error, FileAccessError)):
                raise job.error
            if not raw.example_mask[job.row]:
                mask_row(raw, job.row)
            if job.partner:  # A record is reported when its own turn comes.
                continue
            if job.error:
                tally.add("skipped_records", 1, str(job.error))
            if not raw.example_mask[job.row]:
                continue
            for kind, count in job.counts.items():
                tally.add(kind, count, job.where)
            objects = np.count_nonzero(raw.objects.valid[job.row]) + raw.num_truncated[job.row]
            tally.fullest = max(tally.fullest, (int(objects), job.where))
        return tally

    def _read(self, job: "_Job", raw: RawBatch) -> None:
        job.example = job.read.result() if job.read else fetch(self.source, job.index)
        if job.partner and job.partner.with_objects and not has_known_class(job.example):
            for index in self.partners.redraws(raw.key[job.row]):
                raw.record_index[job.row] = job.index = index
                job.example = fetch(self.source, index)
                if has_known_class(job.example):
                    break
        job.where = locate(self.source, job.index, job.example)

    def _annotate(self, job: "_Job", raw: RawBatch) -> None:
        job.kept = self.row_format.write_objects(job.example, raw, job.row, job.counts)

    def _decode(self, job: "_Job", raw: RawBatch) -> None:
        shrunk = self.row_format.write_image(job.example, raw, job.row, job.kept)
        job.counts["shrunk_images"] = shrunk


@dataclasses.dataclass
class _Job:
    row: int
    index: int
    read: Future[Example] | None
    partner: Partner | None
    example: Example = dataclasses.field(init=False)
    kept: np.ndarray = dataclasses.field(init=False)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    where: str = ""
    error: DataError | None = None
