"""Finds the image size or the number of objects of every record, without decoding an image."""

import functools
from collections.abc import Callable

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.messages import LOG
from jaxdet_input._src.io.table_file import UNKNOWN
from jaxdet_input._src.sources.derived.source import DerivedSource
from jaxdet_input._src.sources.derived.table_scan import TableScan, counts_of
from jaxdet_input._src.sources.protocol import SourceAdapter


def image_sizes(source: SourceAdapter) -> np.ndarray:
    """Returns each record's stored height and width, as int32. Both are -1 for a bad record."""
    if isinstance(source.source, DerivedSource):
        return _joined(image_sizes, source.source)
    scan = TableScan(source, "sizes", source.with_fields(()).image_size, columns=2)
    if (stated := source.stated_sizes()) is not None:
        if stated.shape != scan.shape:
            raise DataError(
                f"image_sizes must have shape {list(scan.shape)}, but has {list(stated.shape)}."
            )
        stated = np.where((stated > 0).all(1, keepdims=True), stated, UNKNOWN).astype(np.int32)
        if (index := scan.first_contradiction(stated)) is not None:
            LOG.warning(
                "%s: the image does not have its stated size, %d x %d. All sizes are read from "
                "the images' headers instead.",
                source.locate(index),
                *stated[index, ::-1],
            )
            stated = None
    return scan.complete(stated)


def object_counts(source: SourceAdapter) -> np.ndarray:
    """Returns each record's number of objects of a known class, or -1 for a bad record."""
    if isinstance(source.source, DerivedSource):
        return _joined(object_counts, source.source)
    labels = source.with_fields(()).labels
    return counts_of(source, "counts", lambda index: np.count_nonzero(labels(index) >= 0))


def _joined(table_of: Callable[[SourceAdapter], np.ndarray], source: DerivedSource) -> np.ndarray:
    parts, table_of = source._parts, functools.cache(table_of)  # Parts may share a source.
    tables = [
        table_of(part.source)[slice(None) if part.kept is None else part.kept] for part in parts
    ]
    return np.concatenate(tables)
