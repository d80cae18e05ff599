"""The host half of one pipeline, which all its iterators share."""

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.fields import OPTIONAL_FIELDS
from jaxdet_input._src.core.forms import Keypoints, mirror_permutation
from jaxdet_input._src.core.messages import LOG, warn
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.buckets import BucketPlanner, with_largest
from jaxdet_input._src.host.cache import RowCache
from jaxdet_input._src.host.dense_pose import read_symmetry
from jaxdet_input._src.host.host_ops import HostOps
from jaxdet_input._src.host.loader import Loader
from jaxdet_input._src.host.options import ALWAYS_KEPT_SIDE, LoadOptions, RowOptions, ShapeOptions
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.repairs import KINDS, RepairCounts, RepairReporter
from jaxdet_input._src.host.rooms import choose_rooms
from jaxdet_input._src.host.rows import RowFormat, row_shapes
from jaxdet_input._src.host.sample import DataSample
from jaxdet_input._src.host.skip_limit import SkipLimit, SkipMonitor, StreamSkipMonitor
from jaxdet_input._src.host.steps import Steps
from jaxdet_input._src.host.windows import choose_windows
from jaxdet_input._src.io.images import Size, stored_size
from jaxdet_input._src.ops.augmentation import Augmentation
from jaxdet_input._src.ops.base import cuts_pixels
from jaxdet_input._src.ops.sizes import OutputSizes
from jaxdet_input._src.ops.windows import CropWindows
from jaxdet_input._src.sampling.buckets import by_area
from jaxdet_input._src.sources.protocol import SourceAdapter


class HostHalf:
    """Chooses the static shapes on first use, from the options and a sample of the data."""

    def __init__(
        self,
        source: SourceAdapter,
        partners: Partners,
        options: RowOptions,
        shapes: ShapeOptions,
        loading: LoadOptions,
    ) -> None:
        self.shape_options = shapes
        self.source, self.partners, self.options, self.loading = source, partners, options, loading
        drops, passing = options.unknown_classes == "drop", options.passing_labels
        self.checker = ObjectChecker(options.num_classes, source.label_map, drops, passing)
        self.cache = RowCache(loading.cache_mb * 2**20) if loading.cache_mb else None

    @functools.cached_property
    def sample(self) -> DataSample:
        """Reads a fixed sample of the data, the same on every host."""
        host_ops = HostOps(self.options.host_ops)
        return DataSample(self.source, self.checker, host_ops, self.loading.num_readers)

    @functools.cached_property
    def row_format(self) -> RowFormat:
        """Chooses the static shapes. The data is sampled only for those that are left open."""
        return self._rows_and_windows[0]

    @functools.cached_property
    def _rows_and_windows(self) -> tuple[RowFormat, CropWindows | None]:
        rows, options = self._whole_rows, self.shape_options
        is_given = rows.options.canvas and not any(map(cuts_pixels, options.augmentation.chains))
        if is_given and rows.options.max_input_boxes:
            return rows, None
        return choose_windows(rows, options, self.sample, self.partners, self.mirrored_keypoints())

    @functools.cached_property
    def _whole_rows(self) -> RowFormat:
        """Returns the format of rows that hold whole images."""
        options, useful, output = self.options, self.options.useful_side, self.options.largest_shape
        form = Keypoints() if options.keypoints is True else options.keypoints
        # Only the smallest crops can use the last quarter.
        min_side = max(0.75 * useful, ALWAYS_KEPT_SIDE, *output)
        asked, dense_pose = options.optional_fields, options.dense_pose
        if "rotated_boxes" in asked and not self.sample.has_rotated_boxes:
            LOG.warning("No sampled example has rotated boxes, so they start as the upright ones.")
        rows = RowFormat(
            options,
            self.checker,
            options.canvas or self.sample.canvas(useful, output, options.is_stretched),
            options.max_input_boxes or self._default_slots(),
            self.sample.keypoints(form, self.source.label_map) if form else None,
            *(self.sample.split_extras(options.extras) if options.extras else ({}, {})),
            min_side=None if options.canvas else min_side,
            symmetry=read_symmetry(path) if dense_pose and (path := dense_pose.symmetry) else None,
        )
        if "segmentation" not in asked:
            return rows
        dtype = self.sample.map_dtype(self.checker, self.loading.num_readers)
        return dataclasses.replace(rows, map_dtype=dtype)

    @functools.cached_property
    def loader(self) -> Loader:
        ops = self.options.host_ops  # They may use any field.
        source = self.source.with_fields(OPTIONAL_FIELDS if ops else self.options.optional_fields)
        host_ops = HostOps(ops, must_keep_size=bool(ops and self.planner))
        return Loader(
            source,
            self.partners,
            self.row_format,
            self.loading,
            host_ops,
            self._rows_and_windows[1],
        )

    @functools.cached_property
    def steps(self) -> Steps:
        """Decides the steps' forms. Buckets, and data with crowded records, need a table for it."""
        options, rows = self.options, self.row_format
        is_given = options.max_input_boxes and "masks" not in options.optional_fields
        may_add = options.hierarchy or options.host_ops or self.source.is_random()
        can_count = not may_add and not self.source.is_sequential
        rooms = choose_rooms(self.loader.source, rows, None if is_given else self.sample, can_count)
        return Steps(self.shape_options, self.partners, rows, rooms, self.planner)

    @functools.cached_property
    def planner(self) -> BucketPlanner | None:
        """Returns None without buckets, or if they have no padding to save."""
        options = self.shape_options
        if not (buckets := options.buckets) or buckets.shapes == 1:
            return None
        sizes = self.output_sizes
        if isinstance(buckets.shapes, int) and sizes.fixed == sizes.shapes:
            return None
        return BucketPlanner(options, sizes, self.source, self.partners, self.row_format.canvas)

    @functools.cached_property
    def output_sizes(self) -> OutputSizes:
        """Traces the ops' size arithmetic."""
        blank = self.row_format.blank(len(self.partners.blocks))
        row = row_shapes(self.partners.attach_inputs(blank, np.zeros(1, np.int64)))
        options = self.shape_options
        augmentation = options.augmentation  # Only a bucket must hold the views too.
        augmentation = augmentation if options.buckets else Augmentation(augmentation.ops)
        return OutputSizes(augmentation, options.resize, row, self.mirrored_keypoints())

    @property
    def shapes(self) -> list[Size]:
        """Lists the heights and widths of the output, smallest first."""
        resize = self.shape_options.resize
        if self.planner:
            found = self.planner.shapes
        elif resize._is_open:
            found = np.array(self.output_sizes.shapes)
        else:
            found = np.array([each.output_shape for each in resize._choices])
        return list(map(tuple, by_area(found).tolist()))

    @property
    def listed_shapes(self) -> list[Size] | None:
        """Returns `shapes` without reading the data, if the buckets list them."""
        buckets = self.shape_options.buckets
        if not buckets or isinstance(buckets.shapes, int):
            return None
        return list(map(tuple, with_largest(np.array(buckets.shapes)).tolist()))

    @property
    def maps_have_labels(self) -> bool:
        """Tells whether there are segmentation maps whose classes the label map names."""
        is_asked = "segmentation" in self.options.optional_fields
        return is_asked and [*self.sample.map_classes] == [True]

    def keypoint_names(self) -> tuple[str, ...]:
        """Returns a name for each keypoint, from the options, the data or the label map, if any."""
        if not (form := self._whole_rows.keypoints):
            return ()
        listed = self.source.label_map.keypoint_names if self.source.label_map else ()
        known = form.names, self.sample.keypoint_names, listed
        return next((names for names in known if len(names) == form.count), ())

    def mirrored_keypoints(self) -> tuple[int, ...]:
        """Returns the index of each keypoint's mirror image, or `()` if that is not known."""
        label_map = self.source.label_map
        declared = label_map.keypoint_flips if label_map else None
        return mirror_permutation(self.keypoint_names(), declared)

    def reporter(self) -> RepairReporter:
        """Returns a new reporter for an iterator, after checking the share of bad records."""
        monitor: Callable[[RepairCounts], None] | None = None
        if self.loading.on_error == "skip" and (share := self.loading.max_skipped_share) < 1:
            is_stream = self.source.is_sequential
            monitor = StreamSkipMonitor(share) if is_stream else SkipMonitor(self._skip_limit)
        return RepairReporter(self.options.max_boxes, self.sample.most_objects, monitor)

    def decode(self, images: Sequence[Any], channels: Sequence[Any]) -> RawBatch:
        """Makes rows of plain images, without reading the data."""
        side = self.options.useful_side
        with contextlib.suppress(DataError):  # It comes again below, with the image's number.
            longest = max(ALWAYS_KEPT_SIDE, *(max(stored_size(image)) for image in images))
            side = min(side, 2 ** math.ceil(math.log2(longest)))  # Few sizes, few compilations.
        fields = ("additional_channels",) if self.options.num_additional_channels else ()
        options = dataclasses.replace(self.options, optional_fields=fields)
        rows = RowFormat(options, self.checker, options.canvas or (side, side), options.max_boxes)
        raw = rows.blank(len(images))
        raw.record_index[:] = np.arange(len(images))
        for row, image in enumerate(images):
            try:
                example = Example(image, additional_channels=channels[row])
                kept = rows.write_objects(example, raw, row, collections.Counter())
                counts = rows.write_image(example, raw, row, kept)
                for kind in filter(counts.get, ("dark_images", "out_of_range_images")):
                    warn(f"{KINDS[kind]}.", stacklevel=4)
            except DataError as error:
                raise DataError(f"Image {row}: {error}") from None
        return raw

    @functools.cached_property
    def _skip_limit(self) -> SkipLimit:
        limit = SkipLimit(self.loader, self.loading.max_skipped_share)
        limit.check(thoroughly=False)
        return limit

    def _default_slots(self) -> int:
        max_boxes, most = self.options.max_boxes, self.sample.most_objects
        if {"masks", "dense_pose"} & {*self.options.optional_fields}:  # Each slot costs much.
            return 8 * math.ceil(max(max_boxes, 2 * most) / 8)
        return 2 * max(128, max_boxes, most)
