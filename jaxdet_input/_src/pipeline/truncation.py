"""Reports the objects that `max_boxes` cuts after ops have joined images."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.messages import LOG

_SEE = "`batch.num_truncated` counts those that are cut."


class TruncationReporter:
    """Logs the first row that lost objects, without making a step wait for the devices.

    Only the devices know what a mosaic kept. So it holds the counts of the batches in which the
    host sees enough objects for an overflow, and reads them once they are ready.
    """

    def __init__(self, max_boxes: int, locate: Callable[[int], str]) -> None:
        self._max_boxes, self._locate = max_boxes, locate
        self._pending: collections.deque[tuple[Any, Any, tuple[int, str]]] = collections.deque()
        self._is_done = False

    def add(self, batch: Any, most_joined: tuple[int, str]) -> None:
        """Takes a delivered batch, with the most objects that a row of it could have, and where."""
        self.check()
        if self._is_done or most_joined[0] <= self._max_boxes:
            return
        if isinstance(batch, Batch):
            for each in (batch, *batch.views.values()):
                each.num_truncated.copy_to_host_async()
                self._pending.append((each.num_truncated, each.record_index, most_joined))
        else:  # The trainer runs the ops itself.
            self._log_risk(*most_joined)

    def check(self, *, wait: bool = False) -> None:
        """Reads the counts that are ready, or with `wait` all of them."""
        while self._pending and not self._is_done:
            counts, records, most_joined = self._pending[0]
            if counts.is_deleted() or records.is_deleted():  # The trainer donated them.
                self._log_risk(*most_joined)
            elif not wait and not counts.is_ready():
                return
            elif (cut := _local_rows(counts)).any():
                self._log_loss(int(cut.max()), int(_local_rows(records)[cut.argmax()]))
            self._pending.popleft()

    def _log_loss(self, count: int, record: int) -> None:
        self._is_done = True
        LOG.warning(
            "Cut %d objects from a row that ops joined of several images, since max_boxes is %d. "
            "That row needs max_boxes=%d. %s It began as %s",
            *(count, self._max_boxes, self._max_boxes + count, _SEE, self._locate(record)),
        )

    def _log_risk(self, count: int, where: str) -> None:
        self._is_done = True
        LOG.warning(
            "Ops may join up to %d objects in a row, but max_boxes is %d. %s The row begins as %s",
            *(count, self._max_boxes, _SEE, where),
        )


def _local_rows(array: Any) -> np.ndarray:
    return np.concatenate([np.asarray(shard.data).ravel() for shard in array.addressable_shards])
