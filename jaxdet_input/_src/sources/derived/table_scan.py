"""Fills a table that has a few numbers for each record of a source.

That may mean reading every record, so the hosts of a pod share the work, and keep the result
beside the TFRecord indexes.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdet_input._src.io.cache import cache_folder, warn_not_cached
from jaxdet_input._src.io.files import write_atomically
from jaxdet_input._src.io.progress import progress_bar
from jaxdet_input._src.io.shared_scan import SharedScan
from jaxdet_input._src.io.table_file import UNKNOWN, decode_table, encode_table, read_table
from jaxdet_input._src.sampling.hashing import spread
from jaxdet_input._src.sources.derived.scan import read_each, read_with_progress
from jaxdet_input._src.sources.protocol import SourceAdapter

_CHECKED_RECORDS = 64
_PIECE_RECORDS = 2048  # What one host scans at a time.


def counts_of(source: SourceAdapter, kind: str, count: Callable[[int], Any]) -> np.ndarray:
    """Returns what a function counts in each record, or -1 for a bad one."""
    return TableScan(source, kind, count, columns=1).complete(None)[:, 0]


class TableScan:
    """Fills one table of one source. A source without a fingerprint is scanned on every run."""

    def __init__(
        self, source: SourceAdapter, kind: str, read: Callable[[int], Any], columns: int
    ) -> None:
        self._source, self._kind, self._read = source, kind, read
        self.shape = len(source), columns

    def first_contradiction(self, table: np.ndarray) -> int | None:
        """Compares a table with a sample of the records, and returns the first that differs."""
        indices = [i for i in spread(len(table), _CHECKED_RECORDS) if table[i, 0] != UNKNOWN]
        found = read_each(self._read, indices, self._source.default_readers)
        pairs = zip(indices, list(found), strict=True)
        return next((i for i, own in pairs if own is not None and (table[i] != own).any()), None)

    def complete(self, known: np.ndarray | None) -> np.ndarray:
        """Returns the table with what is not `known` taken from the cache, or else read."""
        if known is not None and UNKNOWN not in known:
            return known
        table = np.full(self.shape, UNKNOWN, np.int32) if known is None else known
        source = self._source
        if source.fingerprint is None:
            return self._fill(table, range(len(table)), read_with_progress)
        name = ascii([self._kind, type(source.source).__qualname__, source.fingerprint, len(table)])
        key = hashlib.sha256((name + ascii(source.cache_key())).encode()).hexdigest()[:32]
        file = cache_folder() / f"{key}.{self._kind}"
        cached = read_table(file, self.shape)
        if is_warm := cached is not None and self.first_contradiction(cached) is None:
            table = np.where(table == UNKNOWN, cached, table)
        self._share(table, name, is_warm)
        if cached is None or (table != cached).any():
            try:
                write_atomically(file, encode_table(table))
            except OSError as error:
                warn_not_cached(f"the records' {self._kind}", error)
        return table

    def _share(self, table: np.ndarray, name: str, is_warm: bool) -> None:
        """Fills this host's pieces and publishes them, and then takes the other hosts'."""
        rows = range(len(table))
        pieces = [rows[start : start + _PIECE_RECORDS] for start in rows[::_PIECE_RECORDS]]
        pod = SharedScan(name, dict.fromkeys(pieces, ()))
        with progress_bar(f"Reading {self._kind}", len(table), "records", delay=2) as progress:
            try:
                for piece in pod.own:
                    own = self._fill(table, piece)
                    pod.publish(piece, functools.partial(encode_table, own))
                    progress.update(len(piece))
            finally:
                pod.cancel_pending()
            for piece in sorted(set(pieces) - set(pod.own), key=lambda piece: piece.start):
                part = table[piece.start : piece.stop]
                sent = None if is_warm else decode_table(pod.receive(piece), part.shape)
                if sent is not None:
                    part[:] = sent
                self._fill(table, piece)
                progress.update(len(piece))

    def _fill(self, table: np.ndarray, rows: range, read_all: Any = read_each) -> np.ndarray:
        """Reads those of these rows that are unknown, bad ones included, and returns the rows."""
        part = table[rows.start : rows.stop]
        unread = (rows.start + np.flatnonzero(part[:, 0] == UNKNOWN)).tolist()
        found = read_all(self._read, unread, self._source.default_readers)
        for index, values in zip(unread, found, strict=True):
            if values is not None:
                table[index] = values
        return part
