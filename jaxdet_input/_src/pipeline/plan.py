"""What follows from a pipeline's arguments and its data. Each part is worked out on first use."""

import collections
import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.core.example import Example
from jaxdet_input._src.core.forms import Keypoints, Masks, mirror_permutation
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.device.program import Program
from jaxdet_input._src.device.targets import Targets
from jaxdet_input._src.host.agreement import check_agreement, computation_of
from jaxdet_input._src.host.annotations import ObjectChecker
from jaxdet_input._src.host.cache import RowCache
from jaxdet_input._src.host.loader import Loader
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.placement import Placement
from jaxdet_input._src.host.prefetch import Prefetcher
from jaxdet_input._src.host.repairs import RepairReporter
from jaxdet_input._src.host.rows import RowFormat
from jaxdet_input._src.host.sample import DataSample
from jaxdet_input._src.host.skip_limit import SkipLimit, SkipWatch
from jaxdet_input._src.host.tasks import Prefetching
from jaxdet_input._src.io.images import stored_size
from jaxdet_input._src.io.threads import usable_cores
from jaxdet_input._src.ops.base import Op, absent_after, zoom_of
from jaxdet_input._src.ops.color import RGBtoGray
from jaxdet_input._src.ops.resize import OpenResizer
from jaxdet_input._src.ops.run import host_inputs_of
from jaxdet_input._src.pipeline.iterator import BatchIterator
from jaxdet_input._src.pipeline.state import StreamIdentity, changed_fields, recipe_fingerprint
from jaxdet_input._src.sampling.order import Span
from jaxdet_input._src.sources.derived.stream import order_of, sample_of
from jaxdet_input._src.sources.protocol import SourceAdapter

if TYPE_CHECKING:
    from jaxdet_input._src.pipeline.pipeline import Pipeline

# The default canvas grows with the data up to this side, even where the recipe could do with less,
# so that ordinary images keep TFOD's pixels.
_ALWAYS_KEPT_SIDE = 1024
# For a resizer that takes its size from the data.
_MOST_OPEN_SIDE = 2048
# The settings that a resume may change without a warning, or that the state holds by themselves.
_NOT_RECIPE = {
    *("source", "batch_size", "seed", "shuffle", "num_epochs", "sampler", "remainder"),
    *("sample_1_of_n_examples", "on_error", "num_threads", "num_readers", "prefetch"),
    *("image_labels", "no_image_labels_means_all", "retain_original_image", "max_skipped_share"),
    *("num_workers", "cache_mb"),
}


class Plan:
    """The working parts of one pipeline, shared by all its iterators."""

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        self._source = SourceAdapter(pipeline.source)
        self.label_map = self._source.label_map
        self.num_classes = pipeline.num_classes
        if self.num_classes is None and self.label_map:
            self.num_classes = self.label_map.num_classes
        passing = absent_after(pipeline.augment)
        self.checker = ObjectChecker(
            self.num_classes, self.label_map, pipeline.unknown_classes == "drop", passing
        )
        self.resize = pipeline.resize
        if isinstance(self.resize, OpenResizer) and pipeline.max_size is not None:
            self.resize = dataclasses.replace(self.resize, max_size=pipeline.max_size)
        readers = pipeline.num_readers
        self._num_readers = self._source.default_readers if readers is None else readers
        self._cache = RowCache(pipeline.cache_mb * 2**20) if pipeline.cache_mb else None
        self.order = order_of(pipeline)
        self.partners = Partners(host_inputs_of(pipeline.augment), self.order, pipeline.seed)

    def span(self, start: int = 0, length: int | None = None) -> Span:
        """Up to `length` positions from `start`; by default the whole stream."""
        stop = self.order.length if length is None else min(start + length, self.order.length)
        return Span(start, stop, self._pipeline.batch_size, self._pipeline.remainder == "drop")

    def iterator(
        self,
        span: Span,
        placement: Placement,
        *,
        send: bool = True,
        transform: bool = True,
        is_one_epoch: bool = False,
    ) -> BatchIterator[Any]:
        """An iterator that stops after decoding, after the transfer, or after the program."""

        if not span.steps and span.start < span.stop:
            warnings.warn(
                f"There is no batch: remainder='drop' leaves out all {span.stop - span.start} "
                f"examples, which do not fill a batch of {span.batch_size}.",
                stacklevel=3,
            )

        def agree(position: int) -> None:
            if placement.mesh.is_multi_process:
                check_agreement(placement.mesh, self._shared_settings(span, placement), position)

        workers = self._pipeline.num_workers if span.steps > 1 else 0  # They take seconds to start.
        prefetch = functools.partial(
            Prefetcher,
            self.loader,
            rows=placement.rows,
            send=placement.send if send else _unchanged,
            options=Prefetching(self._pipeline.prefetch, workers, self._cache),
        )
        watch = SkipWatch(self._skip_limit) if self._skip_limit else None
        return BatchIterator(
            span,
            self.identity,
            prefetch,
            self.program if send and transform else _unchanged,
            RepairReporter(self._pipeline.max_boxes, self._sample.most_objects, watch),
            agree if send else None,
            epoch_length=self.order.epoch_length,
            is_one_epoch=is_one_epoch,
        )

    def infer(self, images: Sequence[Any], channels: Sequence[Any]) -> Batch:
        """Runs images through the recipe without its augmentation, and without reading the data."""
        side = self._useful_side(self._pipeline.augment)
        with contextlib.suppress(DataError):  # It comes again below, with the image's number.
            longest = max(_ALWAYS_KEPT_SIDE, *(max(stored_size(image)) for image in images))
            side = min(side, 2 ** math.ceil(math.log2(longest)))  # Few sizes, few compilations.
        canvas = self._pipeline.canvas or (side, side)
        row_format = RowFormat(
            canvas,
            self._pipeline.max_boxes,
            self.checker,
            num_additional_channels=self._pipeline.num_additional_channels,
        )
        raw = row_format.blank(np.empty((len(images), *canvas, 3), np.uint8))
        raw.record_index[:] = np.arange(len(images))
        for row, image in enumerate(images):
            try:
                example = Example(image, additional_channels=channels[row])
                kept = row_format.write_objects(example, raw, row, collections.Counter())
                row_format.write_image(example, raw, row, kept)
            except DataError as error:
                raise DataError(f"Image {row}: {error}") from None
        return self._inference_program(raw)

    @functools.cached_property
    def row_format(self) -> RowFormat:
        """The static shapes. The data is surveyed only for those that the arguments leave open."""
        pipeline = self._pipeline
        useful = self._useful_side(pipeline.augment)
        # Only the smallest crops can use the last quarter.
        enough = max(0.75 * useful, _ALWAYS_KEPT_SIDE, *self._largest_output)
        return RowFormat(
            pipeline.canvas or self._sample.canvas(useful, self._largest_output),
            pipeline.max_input_boxes or self._default_slots,
            self.checker,
            *(self._sample.split_extras(pipeline.extras) if pipeline.extras else ({}, {})),
            masks=bool(pipeline.masks),
            keypoints=self._keypoints,
            scores=pipeline.use_multiclass_scores,
            num_additional_channels=pipeline.num_additional_channels,
            image_labels=pipeline.image_labels,
            no_image_labels_means_all=pipeline.no_image_labels_means_all,
            drop_crowd=pipeline.drop_crowd,
            hierarchy=self.label_map if pipeline.expand_labels_hierarchy else None,
            enough_side=math.inf if pipeline.canvas else enough,
        )

    @functools.cached_property
    def loader(self) -> Loader:
        """The host half."""
        pipeline, row_format = self._pipeline, self.row_format
        return Loader(
            self._source.with_fields(row_format.optional_fields),
            self.partners,
            row_format,
            skip_errors=pipeline.on_error == "skip",
            num_threads=pipeline.num_threads
            or min(usable_cores(), 32 * (pipeline.num_workers or 1)),
            num_readers=self._num_readers,
        )

    @functools.cached_property
    def program(self) -> Program:
        """The device half."""
        masks = Masks() if self._pipeline.masks is True else self._pipeline.masks or None
        names: Sequence[str] = ()
        if form := self._keypoints:
            listed = self.label_map.keypoint_names if self.label_map else ()
            known = form.names, self._sample.keypoint_names, listed
            names = next((each for each in known if len(each) == form.count), ())
        return self._program(self._pipeline.augment, masks, form, mirror_permutation(names))

    @functools.cached_property
    def identity(self) -> StreamIdentity:
        """What a state must agree with."""
        recipe = {k: v for k, v in changed_fields(self._pipeline).items() if k not in _NOT_RECIPE}
        recipe["classes"] = self.label_map.names if self.label_map else ()
        return StreamIdentity(
            num_records=len(self._pipeline.source),
            data=self._sample.fingerprint,
            seed=self._pipeline.seed,
            order=self.order.fingerprint(),
            recipe=recipe_fingerprint(recipe),
        )

    @functools.cached_property
    def _sample(self) -> DataSample:
        return sample_of(self._pipeline.source, self.checker, self._num_readers)

    @functools.cached_property
    def _skip_limit(self) -> SkipLimit | None:
        if self._pipeline.on_error != "skip" or self._pipeline.max_skipped_share == 1:
            return None
        limit = SkipLimit(self.loader, self._pipeline.max_skipped_share)
        limit.check(thoroughly=False)
        return limit

    @functools.cached_property
    def _keypoints(self) -> Keypoints | None:
        form = self._pipeline.keypoints
        if not form:
            return None
        return self._sample.keypoints(Keypoints() if form is True else form, self.label_map)

    @functools.cached_property
    def _inference_program(self) -> Program:
        return self._program((), None, None, ())

    def _program(
        self,
        augment: Sequence[Op],
        masks: Masks | None,
        keypoints: Keypoints | None,
        mirrored_keypoints: tuple[int, ...],
    ) -> Program:
        pipeline = self._pipeline
        targets = Targets(
            pipeline.max_boxes,
            self.num_classes,
            pipeline.one_hot or pipeline.use_multiclass_scores,
            pipeline.merge_multiple_boxes,
            pipeline.box_format,
            pipeline.box_units,
            masks,
            keypoints,
        )
        return Program(
            tuple(augment),
            self.resize,
            pipeline.normalize,
            pipeline.pad_after_normalize,
            pipeline.dtype,
            pipeline.retain_original_image,
            targets,
            mirrored_keypoints,
        )

    def _shared_settings(self, span: Span, placement: Placement) -> dict[str, Any]:
        """What must be the same on every host."""
        pipeline, row_format = self._pipeline, self.row_format
        is_gray = any(isinstance(op, RGBtoGray) for op in pipeline.augment)
        is_gray |= self.resize._is_gray and not pipeline.pad_after_normalize
        channels = (1 if is_gray else 3) + pipeline.num_additional_channels
        return dataclasses.asdict(self.identity) | {
            "normalize": computation_of(pipeline.normalize, (*self._largest_output, channels)),
            "batch_size": span.batch_size,
            "the layout": placement.summary,
            "the last position": span.stop,
            "remainder": pipeline.remainder,
            "on_error": pipeline.on_error,
            "max_skipped_share": pipeline.max_skipped_share,
            "canvas": row_format.canvas,
            "max_input_boxes": row_format.slots,
            "the optional fields": [*row_format.optional_fields, pipeline.retain_original_image],
        }

    def _useful_side(self, augment: Sequence[Op]) -> int:
        """The longest side of a stored image whose detail can still reach the output."""
        if getattr(self.resize, "_is_open", False):
            return _MOST_OPEN_SIDE
        return max(math.ceil(max(self._largest_output) * zoom_of(augment)), _ALWAYS_KEPT_SIDE)

    @property
    def _default_slots(self) -> int:
        max_boxes, most = self._pipeline.max_boxes, self._sample.most_objects
        if self._pipeline.masks:
            return 8 * math.ceil(max(max_boxes, 2 * most) / 8)
        return 2 * max(128, max_boxes, most)

    @property
    def _largest_output(self) -> tuple[int, int]:
        return self.resize._shape_for((_MOST_OPEN_SIDE, _MOST_OPEN_SIDE))


def _unchanged(raw: RawBatch) -> RawBatch:
    return raw
