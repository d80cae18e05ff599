"""Limits the share of bad records that `on_error="skip"` passes over.

The share is measured on a fixed sample, never on the rows that a run happened to meet. So it needs
no place in the state, and every host and every restart reaches the same result.
"""

import collections
import dataclasses
import functools
import math
import re
import threading

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.host.host_ops import fixed_key
from jaxdet_input._src.host.loader import Job, Loader
from jaxdet_input._src.host.repairs import RepairCounts
from jaxdet_input._src.io.threads import map_ahead
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sampling.order import Pool

_FIRST_SAMPLE, _FULL_SAMPLE = 64, 1024
_CAUSES_SHOWN = 3


class _TooManyError(DataError):
    """Keeps its lines, each of which is another error's message and so is plain already."""

    __str__ = ValueError.__str__


@dataclasses.dataclass(frozen=True)
class SkipLimit:
    """Checks the share of bad records in a stream, separately for each source of a mix."""

    loader: Loader
    share: float

    def check(self, *, thoroughly: bool) -> None:
        """Raises a `DataError` if too many are bad. Unless `thoroughly`, a small sample may do."""
        # Large enough to hold a few bad records if the data is at the limit.
        first = math.ceil(min(max(_FIRST_SAMPLE, 4 / self.share), _FULL_SAMPLE))
        for pool in self.loader.partners.order.pools:
            faults_in = functools.cache(functools.partial(self._faults, pool))
            count = min(first, pool.size)
            if not thoroughly and len(faults_in(count)) <= self.share * count / 2:
                continue
            count = min(_FULL_SAMPLE, pool.size)
            if len(faults_in(count)) > _most_bad(self.share, count, is_sample=count < pool.size):
                raise _TooManyError(self._message(faults_in(count), count, pool.size))

    def _faults(self, pool: Pool, count: int) -> list[tuple[int, str]]:
        indices = pool.records(np.fromiter(spread(pool.size, count), np.int64)).tolist()
        threads = max(self.loader.options.num_threads, self.loader.options.num_readers)
        faults = list(map_ahead(self._fault, indices, threads))
        return [(index, fault) for index, fault in zip(indices, faults, strict=True) if fault]

    def _fault(self, index: int) -> str | None:
        raw = self.loader.row_format.blank(1)
        raw.record_index[0], raw.key[0] = index, fixed_key(index)
        (job,) = jobs = [Job(0, index)]
        self.loader.fill(raw, jobs, {}, threading.Event())
        self.loader.resolve_errors(raw, jobs)
        return str(job.error) if job.error else None

    def _message(self, faults: list[tuple[int, str]], count: int, size: int) -> str:
        by_cause = collections.defaultdict(list)
        for index, fault in faults:
            by_cause[
                _cause(fault.removeprefix(printable(self.loader.source.locate(index))))
            ].append(fault)
        causes = sorted(by_cause.values(), key=len, reverse=True)
        lines = [f"  {len(group)} like {group[0]}" for group in causes[:_CAUSES_SHOWN]]
        if others := sum(map(len, causes[_CAUSES_SHOWN:])):
            lines.append(f"  {others} with other causes.")
        listed = "\n".join(lines)
        return (
            f"{len(faults)} of {count} {'sampled ' * (count < size)}records are bad "
            f"({len(faults) / count:.1%}), but max_skipped_share is {self.share:g}:\n{listed}\n"
            "Repair the data, or raise max_skipped_share to go on without these records."
        )


class SkipMonitor:
    """Repeats the check when an iterator skips too much, as when files break mid-run."""

    def __init__(self, limit: SkipLimit) -> None:
        self._limit = limit
        self._window = min(limit.loader.partners.order.epoch_length, _FULL_SAMPLE)
        self._rows = self._skipped = 0

    def __call__(self, repairs: RepairCounts) -> None:
        """Adds the counts of one batch, unless it raises an error."""
        rows, skipped = self._rows + repairs.rows, self._skipped + repairs.counts["skipped_records"]
        if rows >= self._window:
            if skipped > max(self._limit.share * rows, 1):
                self._limit.check(thoroughly=True)
                self._window *= 2  # It was a bad stretch, which must not cost a sample each time.
            rows = skipped = 0
        self._rows, self._skipped = rows, skipped


class StreamSkipMonitor:
    """Limits the share among the rows that an iterator meets, since a stream has no sample."""

    def __init__(self, share: float) -> None:
        self._share, self._rows, self._skipped = share, 0, 0

    def __call__(self, repairs: RepairCounts) -> None:
        """Adds the counts of one batch, unless it raises an error."""
        rows, skipped = self._rows + repairs.rows, self._skipped + repairs.counts["skipped_records"]
        # Bad records may lie together, so it takes a few dozen however few rows there have been.
        if skipped > _most_bad(self._share, max(rows, _FIRST_SAMPLE), is_sample=True):
            raise DataError(
                f"{skipped} of this host's last {rows} records are bad, but max_skipped_share is "
                f"{self._share:g}. One is {repairs.first['skipped_records']} Repair the data, or "
                "raise max_skipped_share to go on without these records."
            )
        self._rows, self._skipped = (rows, skipped) if rows < _FULL_SAMPLE else (0, 0)


def _most_bad(share: float, count: int, *, is_sample: bool) -> float:
    """Returns how many of `count` records may be bad. A sample may be over by chance."""
    margin = 3 * math.sqrt(share * (1 - share) * count) if is_sample else 0
    return max(share * count, 1) + margin


def _cause(fault: str) -> str:
    """Returns a fault's first words without names, paths and numbers, to group faults by."""
    return " ".join(re.sub(r"""'.*?'|".*?"|\S*[\d/]\S*""", "", fault).split()[:8])
