"""The resumable iterator of batches that `Pipeline` returns."""

import asyncio
import dataclasses
import json
import os
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import grain
import jax

from jaxdet_input._src.core.errors import StateError
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.prefetch import Prefetcher
from jaxdet_input._src.host.repairs import KINDS, RepairReporter
from jaxdet_input._src.pipeline.state import States
from jaxdet_input._src.pipeline.truncation import TruncationReporter
from jaxdet_input._src.sampling.order import Span

T = TypeVar("T")

STATE_FILE = "metadata"  # As `ocp.args.JsonSave` names it, so that either reads the other's.


class BatchIterator(grain.DatasetIterator[T]):
    """A resumable iterator of batches, which `Pipeline.iterate` returns.

    Use it in a `with` block, and save `BatchIterator.get_state` with your model. It is a
    `grain.DatasetIterator`.

    **Threads.** Its threads and workers start with the first batch. They end when it is closed or
    dropped, at the end of the data, and on any error. A read that hangs is given up on, so one
    Ctrl-C is enough. Several threads may share the iterator, and each batch then goes to one of
    them. In a forked child, `next` raises a `RuntimeError`, since neither the iterator's threads
    nor JAX's survive a fork.

    **Errors.** `next` raises a `DataError` for a bad record. After any error the position is
    unchanged, and `next` tries the same batch again.

    Examples:
        >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
        >>> with pipeline.iterate() as batches:
        ...     for step in range(7):
        ...         batch = next(batches)
        >>> batches.position, batches.epoch, batches.counts["skipped_records"]
        (112, 1, 0)
    """

    def __init__(
        self,
        span: Span,
        states: States,
        prefetch: Callable[[Span], Prefetcher],
        finish: Callable[[RawBatch], T],
        reporter: RepairReporter,
        truncation: TruncationReporter,
        agree: Callable[[Span], None] | None,
        *,
        epoch_length: int,
        is_one_epoch: bool = False,
        agreeing_thread: int | None = None,
    ) -> None:
        super().__init__()
        self._prefetcher: Prefetcher | None = None
        self._span, self._states, self._reporter = span, states, reporter
        self._prefetch, self._finish, self._truncation = prefetch, finish, truncation
        self._agree, self._has_agreed = agree, False
        self._epoch_length, self._is_one_epoch = epoch_length, is_one_epoch
        self._seconds_waited = 0.0
        self._remaining = span  # Replaced whole, so that `get_state` needs no lock.
        self._is_closed = False
        self._process, self._lock = os.getpid(), threading.RLock()
        self._agreeing_thread = agreeing_thread
        self._agree_early()

    def __next__(self) -> T:
        with self._own_lock():
            try:
                return self._next_batch()
            except BaseException as error:
                self._stop()
                if self._is_closed and isinstance(error, Exception):  # Perhaps by another thread.
                    raise ValueError("The iterator is closed.") from None
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object = None, *exception: object) -> None:
        self.close()
        if kind is None and os.getpid() == self._process:
            with self._lock:
                self._truncation.check(wait=True)

    def __repr__(self) -> str:
        return f"BatchIterator(position={self.position}, batch_size={self._span.batch_size})"

    @property
    def position(self) -> int:
        """The number of examples before the next batch, over all hosts."""
        return self._remaining.start

    @property
    def epoch(self) -> int:
        """The number of completed epochs, which is the next batch's epoch, counted from 0.

        A source that is read in sequence shows that an epoch is complete only with the batch after
        it.
        """
        point = self._remaining.point
        return point.epoch if point else self.position // self._epoch_length

    @property
    def seconds_waited(self) -> float:
        """The total time that `next` has waited for this host to read and decode.

        It leaves out compiling, and the work on the devices, which runs on after `next` returns. If
        it grows by a fair part of each step, the input is what limits the training.
        """
        return self._seconds_waited

    @property
    def counts(self) -> dict[str, int]:
        """How often this host has repaired or left out something in this iterator's batches.

        The dict always has all the keys below. The first case of each kind is logged to the
        `jaxdet_input` logger, with its record.

        **Records and objects**

        - `skipped_records`: bad records that `on_error="skip"` turned into masked rows.
        - `unknown_class_objects`: objects that `unknown_classes="drop"` left out.
        - `unreadable_objects`: stray objects, masks, keypoint lists and panoptic segments that
          cannot be read, and objects that fit no tile. They are left out.
        - `degenerate_boxes`: objects that were dropped because their box, upright or rotated, is
          NaN or has no area.
        - `clipped_boxes`: boxes that reach a little outside their image, and were clipped.

        **Further annotations**

        - `missing_masks`: objects without a mask, which got an empty one of weight 0.
        - `coarsened_masks`: images whose masks were sent at a lower resolution, to fit
          `mask_buffer_kb`.
        - `missing_maps`: images without a segmentation map, all of whose pixels are ignored.
        - `resized_maps`: segmentation maps that were resized to their image's size.
        - `unknown_image_labels`: classes of a whole image that are out of range, and were dropped.
        - `truncated_context`: context features for which `context_features` has no room.

        **Images**

        - `shrunk_images`: images that were shrunk because they are larger than the `canvas`.
        - `blurred_crops`: crops that were taken at a lower resolution than the output can show. The
          first gives a warning, with the `canvas` that it needs.
        - `dark_images`: images of more than 8 bits that came out nearly black, as 12 bits stored in
          16 do. Set `pixel_range` for them.
        - `out_of_range_images`: images that `pixel_range` made nearly all black or all white. They
          are kept, but the range is probably wrong.
        - `nan_pixels`: NaN pixels, which got the low value of `pixel_range`.
        - `unused_bands`: bands of an image for which `num_additional_channels` has no room.
        - `wrong_sizes`: with `Buckets`, images that have another size than the dataset states.
        - `shrunk_to_bucket`: images that were shrunk because no shape of `buckets` holds them.

        Objects that exceed `max_boxes` are counted in `Batch.num_truncated` instead. The first
        record with too many gives a warning. If there are too many only once ops have joined
        images, the first such row is logged, a step or two late. If you take raw batches or donate
        your batches, the first row that might be cut is logged.
        """
        return {kind: self._reporter.total.counts[kind] for kind in KINDS}

    def get_state(self) -> dict[str, Any]:
        """Returns the state from which `BatchIterator.set_state` resumes.

        It counts the batches that you have received, and never those that were prefetched. To keep
        it in an Orbax checkpoint, use `checkpoint.IteratorSave`.

        Returns:
            A small dict of JSON values, the same on every host. Its `"position"` is the number of
            examples delivered, and the rest identifies the data and the settings.
        """
        return self._states.write(self._remaining)

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Continues from the batch at which a state was saved.

        If the source has random access, this takes the same time at any position. The pipeline need
        not be exactly the one that saved the state.

        **The run continues with the next record** after a change of the devices, threads, workers,
        cache, batch size or `num_epochs`, or of where the files lie. It also does so after a change
        of `remainder`, `on_error`, `image_labels` or `retain_original_image`.

        **The run continues, with a warning** that says what differs, after a change of:

        - the ops, views, targets, other options of the output, or `accurate_jpeg`;
        - what `normalize` computes, the numbers in your own ops, or the names or numbers of the
          `host_ops`;
        - the class names, the label that a class's text or id leads to, the hierarchy, or the
          keypoints' names or mirror images;
        - the `canvas` or `max_input_boxes`, even if they were chosen from the data;
        - the source's `exif` option or, in a dataset of image files, parts of the images and
          annotations that do not identify the data.

        **The state is refused** after a change of the data, the seed, `shuffle`,
        `sample_1_of_n_examples` or the sampler. The error gives both values. To go on all the same,
        as after repairing a record, restore only the position:
        `batches.set_state({**batches.get_state(), "position": old["position"]})`. That needs random
        access, since a stream would start again at its first record. With `Buckets`, more must stay
        the same inside a window.

        **How changes are recognised.** Data is recognised by the checksums of all TFRecords, by the
        sizes of ArrayRecord files and a sample of 256 of their records, or by a sample of 64
        examples of your own source, unless that has a `fingerprint` attribute.

        A `normalize` function is traced, so its numbers count wherever they come from, and another
        release of JAX may cause a needless warning. Of your own op, the fields count, and so do the
        numbers and arrays that its functions read from closures and globals. Of a host op, the
        numbers that it was made with count, alone or in a tuple or a short list. A state is
        compared only in what it recorded, so one from an older release restores, but may not know
        of the canvas or the label map's texts.

        Args:
            state: A result of `BatchIterator.get_state`, from any host.

        Raises:
            StateError: If the state is malformed, was saved with other data, another seed or
                another order, or lies outside the epoch of an iterator from `Pipeline.epoch`. With
                buckets, also if it was saved inside a window whose batches would differ.

        Examples:
            >>> import json
            >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
            >>> with pipeline.iterate() as batches:
            ...     first = next(batches)
            ...     saved = json.dumps(batches.get_state())
            ...     second = next(batches)
            >>> with pipeline.iterate() as batches:
            ...     batches.set_state(json.loads(saved))
            ...     np.array_equal(next(batches).image, second.image)
            True
        """
        remaining = self._states.read(state, self._span)
        position = remaining.start
        if self._is_one_epoch and not self._span.start <= position <= self._span.stop:
            length = self._span.stop - self._span.start
            raise StateError(
                f"The state is in epoch {position // length} (position {position}), but this "
                f"iterator covers epoch {self._span.start // length} alone."
            )
        with self._own_lock():
            self._stop()
            self._remaining, self._has_agreed = remaining, False
            self._agree_early()

    async def save(self, directory: Any) -> Awaitable[None]:
        """Saves the state for Orbax's v1 interface, which calls this method for you.

        Pass the iterator itself to `ocp.v1.save_checkpointables`. One process writes one file, so
        the state restores on any number of processes.

        Args:
            directory: The folder that Orbax is creating for the item.

        Returns:
            An awaitable that writes the state as it was at the time of the call.
        """
        state = json.dumps(self.get_state())

        async def write() -> None:
            folder = await directory.await_creation()
            if jax.process_index() == 0:
                await asyncio.to_thread((folder / STATE_FILE).write_text, state)

        return write()

    async def load(self, directory: Any) -> Awaitable[None]:
        """Restores the state for Orbax's v1 interface, which calls this method for you.

        Pass the iterator itself to `ocp.v1.load_checkpointables`.

        Args:
            directory: The item's folder in the checkpoint.

        Returns:
            An awaitable that reads the state and passes it to `BatchIterator.set_state`.
        """

        async def read() -> None:
            self.set_state(json.loads(await asyncio.to_thread((directory / STATE_FILE).read_text)))

        return read()

    def start_prefetch(self) -> None:
        """Starts loading before the first `next`, for instance while the model compiles.

        Raises:
            ValueError: If the iterator is closed.
            RuntimeError: If this process was forked from the one that made it.
        """
        with self._own_lock():
            if self._prefetcher is None and self._remaining.steps and not self._is_closed:
                self._prefetcher = self._prefetch(self._remaining)
            if self._is_closed:  # `close` takes no lock, so that it can end a `next` that hangs.
                self._stop()
                raise ValueError("The iterator is closed.")

    def close(self) -> None:
        """Ends the threads and workers, and gives up on any whose read hangs.

        Leaving a `with` block calls this. Afterwards `next` raises a `ValueError`, but
        `BatchIterator.get_state` still works.
        """
        self._is_closed = True
        self._stop()

    def _own_lock(self) -> AbstractContextManager[Any]:
        """Returns the lock, or raises in a forked child, where a lost thread may hold it."""
        if os.getpid() != self._process:
            raise RuntimeError(
                "This iterator was made before a fork, and neither its threads nor JAX's run in a "
                "forked child. Start processes with 'spawn', and make the iterator in each."
            )
        return self._lock

    def _agree_early(self) -> None:
        """Lets the hosts agree now, if Grain may call `next` from a thread of its own.

        A collective on such a thread could meet the trainer's in another order on each host.
        """
        if self._agree and self._agreeing_thread is not None:
            if threading.get_ident() == self._agreeing_thread:
                self._agree(self._remaining)
            self._has_agreed = True

    def _next_batch(self) -> T:
        self.start_prefetch()
        prefetcher = self._prefetcher
        if self._agree and not self._has_agreed:
            self._agree(self._remaining)
            self._has_agreed = True
        span, start = self._remaining, time.perf_counter()
        loaded = prefetcher.take() if prefetcher and span.steps else None
        self._seconds_waited += time.perf_counter() - start
        if loaded is None:
            self._remaining = dataclasses.replace(span, stop=min(span.start, span.stop))
            self._truncation.check(wait=True)
            raise StopIteration
        # On the caller's thread, because all hosts must launch programs in the same order.
        batch = self._finish(loaded.raw)
        self._reporter.report(loaded.repairs)
        self._truncation.add(batch, loaded.repairs.most_joined)
        examples, point = loaded.progress or (span.batch_size, None)
        position = min(span.start + examples, span.stop)
        self._remaining = dataclasses.replace(span, start=position, point=point)
        return batch

    def _stop(self) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher is not None:
            prefetcher.close()
