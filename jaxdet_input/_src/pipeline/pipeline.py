"""`Pipeline`: the description of an input stream, and the ways to run it."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import grain
import jax
import jax.numpy as jnp
from jax.sharding import Sharding

from jaxdet_input._src.config.base import Split
from jaxdet_input._src.config.data import ignored_in, open_data
from jaxdet_input._src.config.read import eval_readers, read_config
from jaxdet_input._src.core.arguments import Count, Natural, Share, check_fields, checked
from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.boxes import BoxFormat, BoxUnits
from jaxdet_input._src.core.buckets import Buckets, as_buckets
from jaxdet_input._src.core.errors import ConfigError, located, unknown
from jaxdet_input._src.core.forms import DensePose, Keypoints, Masks, Points
from jaxdet_input._src.core.internals import is_called_by_grain
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.describe.description import Description
from jaxdet_input._src.device.program import Program
from jaxdet_input._src.host.half import HostHalf
from jaxdet_input._src.host.partners import Partners
from jaxdet_input._src.host.placement import Layout, place
from jaxdet_input._src.ops.augmentation import checked_views
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.resize import Resizer
from jaxdet_input._src.pipeline import options
from jaxdet_input._src.pipeline.dataset import BatchDataset
from jaxdet_input._src.pipeline.fingerprints import changed_fields
from jaxdet_input._src.pipeline.inference import Inference
from jaxdet_input._src.pipeline.iterator import BatchIterator
from jaxdet_input._src.pipeline.no_data import NoData, for_serving
from jaxdet_input._src.pipeline.runner import Runner, Until
from jaxdet_input._src.pipeline.stages import describe_pipeline
from jaxdet_input._src.sampling.stream_order import AnyOrder
from jaxdet_input._src.sources.accept import as_source
from jaxdet_input._src.sources.derived.order import order_of
from jaxdet_input._src.sources.paths import PathLike, Paths
from jaxdet_input._src.sources.protocol import SourceAdapter, is_sequential, needs_random_access


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """Describes a stream of detection batches: the data, its augmentation and the output.

    Loop over a pipeline, or call `Pipeline.iterate`, to get a `Batch` for each step. Threads on the
    host read and decode the images, and one compiled program on the devices augments and resizes
    them. Only `source`, `batch_size` and `resize` are required, and all arguments but `source` are
    keyword-only. `Pipeline.from_config` takes them from a file.

    A pipeline is immutable, and `dataclasses.replace` makes a variant. Building one starts no
    thread and compiles nothing. It reads records only if the source is a Grain dataset with a
    `filter` or a `map`. Defaults that depend on the data are chosen on first use, from a fixed
    sample of 64 records.

    **Guarantees.** The epochs form one stream, and an example's *position* is the number of
    examples before it. Each example is a pure function of the seed and its position. With a batch
    size of `B`, step `s` holds the positions `s * B` to `s * B + B - 1`, in that order, so a batch
    may span two epochs. Only `buckets` regroups them.

    - Each epoch visits each record exactly once, in a fresh, uniformly random order. There is no
      shuffle buffer, unless the source can only be read in sequence.
    - The same seed gives the same batches on any number of threads, workers and devices. They agree
      bit for bit with the same backend and the same number of images per device, and otherwise up
      to floating-point rounding, by which an op that takes the nearest pixel may pick its
      neighbour.
    - A run resumes exactly, since the saved state counts the batches that you received and never
      those that were prefetched.
    - No record or object vanishes unreported, unless an op removes it by design.
      `BatchIterator.counts` lists what is reported.

    Args: Essentials
        source: The data: a result of `open_source` or `mix`, a Grain `MapDataset` or `IterDataset`
            of `Example`s, or any object with `__len__` and a thread-safe `__getitem__` that returns
            them. For a Grain dataset, `pipeline.source` is a wrapper that keeps its label map and
            closes the gaps that filters leave. With None, the pipeline can only `apply`.
        batch_size: The global batch size, over all devices of all hosts.
        resize: A resizer, such as `ops.FixedShapeResizer`, which fixes the size of the output.
        augment: The ops to apply, in order, before `resize`. They run on the devices.
        max_boxes: The number of slots for objects in each image of a batch. Further objects are
            cut, after augmentation, and counted in `Batch.num_truncated`.

    Args: Order and length
        seed: Determines the order of the records and every random draw.
        shuffle: Whether to shuffle each epoch. If false, records come in their stored order.
        num_epochs: How many epochs to stream. With None, the stream never ends.
        remainder: What a finite stream does with its last, partial batch. `"pad"` fills it with
            rows whose `Batch.example_mask` is false, and `"drop"` leaves it out.
        sample_1_of_n_examples: Uses only every n-th record, of each source of a mix.
        sampler: An unsharded Grain sampler, which takes the place of `shuffle` and `num_epochs`. It
            is then up to the sampler to visit each record once in an epoch.
        shuffle_buffer_size: How many records the shuffle buffer holds, for a source that can only
            be read in sequence. The default is 2048 for compressed files, and no buffer for your
            own `IterDataset`. It has no effect on other sources, or without `shuffle`.

    Args: Output images and boxes
        normalize: An `ops.Normalize`, or any JAX function of one float32 image `[H, W, C]` with
            values from 0 to 255. Without it, the pixels stay in that range.
        pad_after_normalize: Whether the resizer's pad value is a normalised value and not a colour.
            It has no effect on `ops.LetterboxResizer`.
        dtype: The type of `Batch.image`: float32, or bfloat16 or float16, which halve its bytes.
        box_format: The format of `Batch.boxes`: `"yxyx"` for `(ymin, xmin, ymax, xmax)`, `"xyxy"`,
            `"xywh"` or `"cxcywh"`.
        box_units: The units of `Batch.boxes`: `"padded"` for fractions of the whole output image,
            `"true"` for fractions of `Batch.true_shape`, or `"pixels"`.
        buckets: Lets batches come in a few shapes, so that they hold less padding. Give the number
            of shapes, a list of `(height, width)`, or a `Buckets`, which explains the rules.
        max_size: The output's height and width, or one number for both, for a resizer that takes a
            `max_size`, such as the `ops.IdentityResizer` of a TFOD config. Other resizers ignore
            it.
        retain_original_image: Whether to deliver `Batch.original_image`, the image without
            augmentation or normalisation, for pictures of evaluation results.

    Args: Classes
        num_classes: The number of classes, by default the label map's highest id. `one_hot`,
            `use_multiclass_scores`, `merge_multiple_boxes` and `image_labels` need it.
        drop_crowd: Whether to leave out the objects that are marked as crowds, before `augment`.
        one_hot: Whether to deliver the labels one-hot too, as `Batch.classes`.
        use_multiclass_scores: Whether `Batch.classes` holds the objects' stored scores. A record
            without scores gets its one-hot labels.
        merge_multiple_boxes: Whether boxes that are equal to 1/9999 of the image become one object.
            It has k-hot `Batch.classes`, and the other fields of the first.
        expand_labels_hierarchy: Whether to repeat each object for each of the `ancestor_ids` that
            the label map gives its class. A class of the whole image brings its ancestors too, or
            its `descendant_ids` if its confidence is 0.
        image_labels: Whether to deliver the classes of the whole image, as `Batch.image_classes`,
            `Batch.verified_neg_classes` and `Batch.not_exhaustive_classes`.
        no_image_labels_means_all: Whether an image without such labels counts as checked for all
            classes, as in TFOD.

    Args: Further annotations
        masks: True for instance masks at the output's size, or a `Masks` for smaller ones.
        keypoints: True for the keypoints as they are stored, or a `Keypoints` to choose them.
        keypoint_depths: Whether to deliver `Batch.keypoint_depths` and their weights. It needs
            `keypoints`.
        rotated_boxes: Whether to deliver `Batch.rotated_boxes` beside the upright boxes.
        segmentation: Whether to deliver `Batch.segmentation`, each pixel's class. For panoptic
            training, set `masks` too.
        track_ids: Whether to deliver `Batch.track_ids`.
        dense_pose: True for DensePose points, or a `DensePose`, which a flip needs.
        context_features: `(count, length)`: the most context features of an image and the length of
            one, to deliver Context R-CNN's `Batch.context_features`. The padding is sent to the
            devices too, which is 16 MB an image at the published 2,000 x 2,057 in float32, so set
            `count` no higher than your data needs.
        num_additional_channels: How many channels follow red, green and blue in `Batch.image`. They
            move with the picture, and the reference of ops says which ops change their values.
        extras: Your own fields of `Example` to deliver in `Batch.extras`, by name. Declare each as
            a `jax.ShapeDtypeStruct` of one object's or one image's value, or as `Points` that move
            with the picture. Text cannot go to the devices, so turn it into numbers in `host_ops`.

    Args: Targets, views and your own steps
        targets: A JAX function of a `Batch`, such as `targets.MatchAnchors`, whose result becomes
            `Batch.targets`. It runs on the devices, on a batch of one image at a time and for each
            view. Every array that it returns must start with that batch axis.
        views: Lists of ops by name, each of which gives a further version of the same images in
            `Batch.views`, such as the strong view of semi-supervised training. See the note on
            views.
        host_ops: Your own steps from `Example` to `Example`, such as an Albumentations transform, a
            tokeniser or a lookup of pseudo-labels. They run on the host, before the image is
            decoded. See the note on host ops.

    Args: Bad data
        on_error: With `"raise"`, a bad record raises a `DataError`. With `"skip"`, it becomes a row
            whose `Batch.example_mask` is false. `DataError` explains what is bad, and what is never
            skipped.
        max_skipped_share: The share of bad records above which skipping ends in an error. One bad
            record is always allowed, and 1 turns the limit off.
        unknown_classes: What to do with an object whose class text the label map lacks. `"error"`
            makes its record a bad one, and `"drop"` leaves out the object and counts it.

    Args: Decoding
        canvas: The height and width of the fixed array that the host decodes each image into, and
            so the bytes sent for each image. A larger image is shrunk, never cut. The default
            follows from the data and from the detail that the ops can use, as `RawBatch` explains.
        accurate_jpeg: Whether to decode JPEGs as Pillow and OpenCV do, which suits weights trained
            with PyTorch. By default they are decoded as TensorFlow does, which is a little faster
            and differs by a few grey levels.
        pixel_range: `(low, high)`: the stored values that become 0 and 255, for images of more than
            8 bits. The levels between them are kept. See the note on such images.
        max_input_boxes: The number of slots for objects before augmentation, at least `max_boxes`.
            The default is the largest of 256, twice `max_boxes`, and twice the most objects in a
            sampled record. With masks or DensePose, where each slot costs much, it is the larger of
            `max_boxes` and twice that most, rounded up to a multiple of 8.
        mask_buffer_kb: The KiB in which an image's masks are sent to the devices. Masks that need
            more are sent at a lower resolution. `Masks` explains the default.

    Args: Speed, with no effect on the batches or the state
        num_threads: The total number of threads that read and decode on this host. By default there
            is one for each core, up to 32 in each process.
        num_workers: How many processes share those threads, on Linux. With 0, the threads run in
            this process. Try one worker for every 8 cores. See the note on workers.
        num_readers: How many reads are kept in flight, on threads of their own, for data behind a
            network. The default is 64 for `gs://` data and otherwise 0. Set it for a mounted
            bucket.
        prefetch: How many batches are prepared in advance. Each holds a canvas for each of its
            images. With many threads, `prefetch` times this host's part of the batch size should be
            8 to 32 times `num_threads`, so that more images share Python's overhead.
        cache_mb: The MiB of decoded records that each host keeps for later epochs. See the note on
            the cache.

    Note: Views
        A view is `augment` with the same draws, then the view's own ops, then `resize`. For two
        independent views, leave `augment` empty and name both. `Batch.from_view` moves boxes
        between them. Each image is still read, decoded and sent once, but each view is resampled by
        itself, which adds to the devices' work.

        - A view's draws follow from its name, so adding a view changes no other draw. It changes
          the batch only if its crops need a larger default `canvas`, or its sizes need other
          buckets.
        - All views have the batch's sharding and layout. With `buckets` or `ops.MultiScale` they
          have one shape, which holds each of them.
        - Schedules and ops that join images work within a view. The further images that such an op
          reads are decoded for that view.

    Note: Host ops
        A host op is a `grain.transforms.Map` or `RandomMap`, or a function of `(example)` or
        `(example, rng)`. The ops run before `augment`, on the pipeline's threads or workers. They
        see this host's examples, the further images that ops such as `ops.Mosaic` read, and the
        sample that sets the defaults. The image arrives as the source has it, usually encoded, and
        `decode_image` gives its pixels.

        - `rng` is a NumPy generator that follows from the seed, the position and the op's place
          among the random ops. A run resumes exactly if the op draws from nothing else. An
          Albumentations `Compose` holds a generator of its own, so build it in each call, with
          `seed=int(rng.integers(2**31))`.
        - An op is called from several threads at once. It gets a copy of the example's arrays, and
          may write into them.
        - An op that drops objects must drop their entries in the other fields too, such as
          `is_crowd` and `area`. The corners in `rotated_boxes` overrule `boxes`, so an op that
          moves boxes must move them too.
        - If an op changes the image's size, `Batch.to_original` leads back to the new size. With
          `buckets`, which are planned from the stored sizes, such a change is an error.
        - Raise a `DataError` to mark a bad record, which can be skipped. Any other exception
          becomes a `RuntimeError` that names the op and the record.

    Note: Images of more than 8 bits
        With `pixel_range`, the pipeline reads arrays, PNG, JPEG 2000 and PPM of up to 16 bits, and
        TIFFs of any integers or floats, whose bands may be samples, planes or pages. AVIF is always
        read in 8 bits. The package's `codecs` extra is needed for colour PNGs of 16 bits, for deep
        JPEG 2000, and for TIFFs that pack 12 bits or are compressed with anything but Deflate, LZMA
        or PackBits.

        - One range holds for all bands, channels and images, even those of 8 bits. To scale each
          band, use `normalize`.
        - Values outside the range are clipped, and NaN counts as the low value. A deep TIFF in
          which 0 stands for white is not inverted.
        - Of one or two bands, the first is grey. Further bands, alpha included, become the first
          additional channels, before those of the `Example`. Bands that `num_additional_channels`
          has no room for are left out.
        - Pixels are sent in 16 bits, at twice the bytes. Whole values are exact if the range spans
          at most 65,535, and floats keep at least 32,768 steps. A TPU resamples with about 16 bits.
        - `ops.AutoAugmentImage`, `ops.RandomJpegQuality`, `Batch.original_image` and a `dtype` of
          bfloat16 round to 8 bits.

    Note: Workers
        Workers help where Python code, such as a host op, keeps the GIL. They start with an
        iterator's first batch, which takes a few seconds and about 200 MB each. They need no
        `__main__` guard, but cloudpickle must be able to copy the source, the sampler and the host
        ops.

        Workers ignore SIGTERM, so that a preempted trainer can finish its steps, and the kernel
        kills them when the trainer ends in any way. If one dies, `next` raises a `RuntimeError`
        that says how, and the next call starts new workers for the same batch.

    Note: The cache
        The cache belongs to the pipeline, and all its iterators and workers share it. It fills
        during the first epoch and evicts nothing, so a cache that is smaller than the data still
        saves its share of the work. A COCO image takes about 0.8 MiB, and the training set about
        100 GB. Every host of a pod meets all records in time, so each needs the whole size, and
        takes several epochs to fill it.

        A cached record is not read again, so your own source must always give the same example. The
        cache holds the result of `host_ops`, which then run once for each record. Random host ops
        are therefore refused, and so is a source that draws.

    Raises:
        ConfigError: If an argument is invalid, or the arguments do not go together.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> pipeline = jdi.Pipeline(
        ...     source,
        ...     batch_size=8,
        ...     augment=[ops.RandomHorizontalFlip()],
        ...     resize=ops.FixedShapeResizer(64, 64),
        ...     num_epochs=1,
        ... )
        >>> batches = list(pipeline)
        >>> len(batches), batches[0].image.shape, batches[0].boxes.shape
        (13, (8, 64, 64, 3), (8, 100, 4))
        >>> int(batches[-1].example_mask.sum())  # Of 100 records, four are left for the last batch.
        4

        A variant with a random host op, and a host op that computes an extra:

        >>> import dataclasses
        >>> def cutout(example, rng):
        ...     image = jdi.decode_image(example.image)
        ...     top, left = rng.integers(image.shape[:2])
        ...     image[top : top + 32, left : left + 32] = 0
        ...     return dataclasses.replace(example, image=image)
        >>> def count_objects(example):
        ...     return dataclasses.replace(example, image_extras={"count": len(example.boxes)})
        >>> variant = dataclasses.replace(
        ...     pipeline,
        ...     host_ops=[cutout, count_objects],
        ...     extras={"count": jax.ShapeDtypeStruct((), np.int32)},
        ... )
        >>> batch = variant.batch_at(0)
        >>> batch.extras["count"].tolist() == batch.valid.sum(1).tolist()
        True
    """

    source: Any
    _: dataclasses.KW_ONLY
    batch_size: Count
    resize: Resizer
    augment: Sequence[Op] = ()
    views: Mapping[str, Sequence[Op]] = dataclasses.field(default_factory=dict)
    host_ops: Sequence[Any] = ()
    buckets: Buckets | int | Sequence[tuple[int, int]] | None = None
    normalize: Callable[[jax.Array], jax.Array] | None = None
    pad_after_normalize: bool = False
    seed: int = 0
    shuffle: bool = True
    shuffle_buffer_size: Count | None = None
    num_epochs: Count | None = None
    sampler: grain.samplers.Sampler | None = None
    sample_1_of_n_examples: Count = 1
    remainder: Literal["pad", "drop"] = "pad"
    max_boxes: Count = 100
    max_input_boxes: Count | None = None
    mask_buffer_kb: Count | None = None
    num_classes: Count | None = None
    drop_crowd: bool = False
    one_hot: bool = False
    use_multiclass_scores: bool = False
    merge_multiple_boxes: bool = False
    expand_labels_hierarchy: bool = False
    image_labels: bool = False
    no_image_labels_means_all: bool = True
    masks: bool | Masks = False
    keypoints: bool | Keypoints = False
    rotated_boxes: bool = False
    segmentation: bool = False
    track_ids: bool = False
    keypoint_depths: bool = False
    dense_pose: bool | DensePose = False
    context_features: tuple[Count, Count] | None = None
    num_additional_channels: Natural = 0
    retain_original_image: bool = False
    max_size: tuple[Count, ...] | Count | None = None
    extras: Mapping[str, jax.ShapeDtypeStruct | Points] = dataclasses.field(default_factory=dict)
    dtype: Any = jnp.float32
    box_format: BoxFormat = "yxyx"
    box_units: BoxUnits = "padded"
    targets: Callable[[Batch], Any] | None = None
    on_error: Literal["raise", "skip"] = "raise"
    max_skipped_share: Share = 0.25
    unknown_classes: Literal["error", "drop"] = "error"
    canvas: tuple[Count, Count] | None = None
    accurate_jpeg: bool = False
    pixel_range: tuple[float, float] | None = None
    num_threads: Count | None = None
    num_readers: Natural | None = None
    prefetch: Count = 2
    num_workers: Natural = 0
    cache_mb: Natural = 0

    def __post_init__(self) -> None:
        check_fields(self)
        if self.source is not None:
            object.__setattr__(self, "source", as_source(self.source))
        object.__setattr__(self, "host_ops", checked("host_ops", self.host_ops, tuple[Any, ...]))
        object.__setattr__(self, "augment", checked("augment", self.augment, tuple[Op, ...]))
        object.__setattr__(self, "views", checked_views(self.views))
        object.__setattr__(self, "buckets", as_buckets(self.buckets))
        object.__setattr__(self, "dtype", options.float_type(self.dtype))
        object.__setattr__(self, "extras", options.checked_extras(self.extras))
        host_of(self)  # Checks the arguments together, and the sampler.

    @classmethod
    def from_config(
        cls,
        path: PathLike,
        split: Split = "train",
        *,
        input: Paths | None = None,
        label_map: PathLike | LabelMap | Sequence[str] | None = None,
        reader: str | int | None = None,
        **overrides: Any,
    ) -> "Pipeline":
        """Builds the pipeline that a YAML file or a TFOD `pipeline.config` describes.

        A file that ends in `.yaml` or `.yml` is read as YAML, and any other as a TFOD config. The
        reference of configs describes both. On a pod, call `jax.distributed.initialize()` first.

        Args:
            path: The config file.
            split: `"train"` or `"eval"`. By default the eval split is one padded epoch without
                augmentation. Its batch size is rounded up to a multiple of `jax.device_count()`.
            input: The path or paths of the data, in place of the config's.
            label_map: A label map's path, a `LabelMap` or a list of names, in place of the
                config's.
            reader: Which of several eval readers to use, by name or by number from 0. The default
                is the first, and `Pipeline.eval_readers` lists them.
            **overrides: Any arguments of `Pipeline`. The file's own value is then not read, so it
                may be unsupported or wrong. `targets=True` builds the targets that a TFOD config's
                model is trained with. `source=None` opens no data, for `Pipeline.apply` alone, and
                so does a config that names no data.

        Returns:
            The pipeline.

        Raises:
            ConfigError: If the config, the label map or an argument is wrong.
            DataError: If a data file is missing or damaged.

        Examples:
            >>> train = jdi.Pipeline.from_config("demo/shapes.yaml", batch_size=32)
            >>> train.batch_size, train.shuffle, train.num_epochs, len(train.augment)
            (32, True, None, 2)
            >>> evaluation = jdi.Pipeline.from_config("demo/shapes.yaml", "eval")
            >>> evaluation.shuffle, evaluation.num_epochs, len(evaluation.augment)
            (False, 1, 0)
        """
        for name in overrides.keys() - ARGUMENTS.keys():
            raise unknown("Pipeline argument", name, ARGUMENTS)
        config = read_config(path, split, ARGUMENTS, reader)
        lacks_data = "source" not in overrides and input is None and not config.names_data()
        arguments = config.arguments({"source": None} | overrides if lacks_data else overrides)
        if "source" not in arguments:
            arguments["source"] = open_data(config, input, label_map)
        with located(str(path)):
            if split == "eval":
                size = checked("batch_size", arguments["batch_size"], Count)
                arguments["batch_size"] = size + -size % jax.device_count()
            pipeline = cls(**arguments)
        given = {"input": input, "label_map": label_map}
        ignored = config.ignored if "source" in overrides else ignored_in(config, input)
        if overrides.get("targets") is True and config.targets:
            targets = config.targets(pipeline._keypoint_names)
            with located(str(path)):
                pipeline = dataclasses.replace(pipeline, targets=targets)
            ignored = [name for name in ignored if name not in config.target_fields]
        if is_sequential(pipeline.source) and pipeline.shuffle:
            ignored = [name for name in ignored if not name.endswith(".shuffle_buffer_size")]
        if lacks_data:
            vars(pipeline)["_lack"] = config.lack_of_data()
        vars(pipeline)["_origin"] = {
            "config": str(path),
            "split": split,
            "overrides": [*(name for name in given if given[name] is not None), *overrides],
            "ignored_fields": ignored,
        }
        return pipeline

    @staticmethod
    def eval_readers(path: PathLike) -> list[str | int]:
        """Lists the eval readers of a config, which `Pipeline.from_config` takes as `reader`.

        Args:
            path: The config file.

        Returns:
            The name of each `eval_input_reader`, or its number if it has no name. A YAML config has
            one reader, 0.

        Raises:
            ConfigError: If a TFOD config cannot be read.
        """
        return eval_readers(path)

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches that `Pipeline.epoch` yields.

        Raises:
            ConfigError: If the source can only be read in sequence.
        """
        self._need_random_access("steps_per_epoch")
        return self._runner.span(0, self._order.epoch_length).steps

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Each `(height, width)` that `Batch.image` can have, smallest first.

        There are several only with `buckets` or `ops.MultiScale`.

        Raises:
            ConfigError: If the ops do not allow buckets, or the listed shapes are too small.
        """
        listed = self._host.listed_shapes if self.source is None else None
        return tuple(listed or self._host.shapes)

    def specs(
        self,
        sharding: Sharding | None = None,
        *,
        layout: Layout = "global",
        microbatches: int | None = None,
        transform: bool = True,
    ) -> tuple[Any, ...]:
        """Returns the shapes, types and shardings of the batches, to compile your step ahead.

        `jax.jit` compiles a step again for each shape that it meets. Lower it with these specs to
        do all of that before the first step.

        Args:
            sharding: How to shard the batch axis, as in `Pipeline.iterate`.
            layout: `"global"` or `"pmap"`, as in `Pipeline.iterate`.
            microbatches: The number of microbatches, as in `Pipeline.iterate`.
            transform: If false, the specs describe the `RawBatch`es.

        Returns:
            A `Batch` of `jax.ShapeDtypeStruct`s for each of `Pipeline.shapes`. With
            `transform=False`, such a `RawBatch` for each structure that one can have, except for
            the batches within which an `ops.Schedule` switches.

        Raises:
            ConfigError: If an argument is wrong, or the batch does not divide over the devices.

        Examples:
            >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
            >>> step = jax.jit(lambda batch: batch.valid.any())
            >>> steps = {spec.image.shape: step.lower(spec).compile() for spec in pipeline.specs()}
            >>> list(steps)
            [(16, 192, 192, 3)]
            >>> batch = pipeline.batch_at(0)
            >>> bool(steps[batch.image.shape](batch))
            True
        """
        return self._runner.specs(self._runner.placement(sharding, layout, microbatches), transform)

    def compile(
        self,
        sharding: Sharding | None = None,
        *,
        layout: Layout = "global",
        microbatches: int | None = None,
    ) -> None:
        """Compiles the pipeline's program for every shape, before a batch needs it.

        Without this call, the program compiles on first use, once for each pipeline, sharding and
        shape. JAX's persistent compilation cache applies either way. After it, only a batch within
        which an `ops.Schedule` switches still compiles.

        Args:
            sharding: The sharding that you will pass to `Pipeline.iterate`.
            layout: The layout that you will pass to `Pipeline.iterate`.
            microbatches: The number of microbatches that you will pass to `Pipeline.iterate`.

        Raises:
            ConfigError: If an argument is wrong, or the batch does not divide over the devices.
        """
        for raw in self.specs(sharding, layout=layout, microbatches=microbatches, transform=False):
            with jax.set_mesh(raw.key.sharding.mesh):
                self._program.trace(raw).lower().compile()

    def describe(self) -> Description:
        """Lists each stage in order, with its arguments, where it runs and its shapes.

        The result prints as text, in which `?` is a size that differs between examples. No image is
        decoded, and the program for the devices is not compiled. 64 records of each source are
        read, unless `canvas`, `max_input_boxes` and the resizer fix every size and there are no
        masks, extras or keypoints. With `Buckets`, their table of image sizes is built too.

        **Facts.** The result's `facts` has these keys, where they apply:

        - `records`, `classes`, `examples_per_epoch`, `steps_per_epoch`: the size of the data.
        - `canvas`: the height and width that images are decoded into.
        - `bytes_sent_per_step`: what all hosts together send to the devices. It is the mean of the
          first 64 steps, with each schedule as it starts. A model axis gets a copy for each of its
          devices, which is not counted.
        - `picture_share`: the share of the output's pixels that is not the resizer's padding, at
          the start of the stream. It is estimated from the sample, or with buckets counted in the
          first steps, and is None if a size depends on the pixels. Below 0.6, a warning suggests
          buckets.
        - `shapes`: the output's heights and widths, if there are several.
        - `shares`, `passes_per_epoch`: for each source of a `mix`, its share of the examples, and
          how often an epoch goes through it.
        - `decodes_per_image`: with `tile`, how often an epoch may decode an image.
        - `random_access`: false for a source that can only be read in sequence, whose epoch has no
          known size. It is absent for other sources.
        - `config`, `split`, `overrides`: the arguments of `Pipeline.from_config`.
        - `ignored_fields`: the config's fields that have no effect on that split. In a TFOD config,
          those of its reader, of its `train_config` or `eval_config`, and of the model are listed.

        Returns:
            A `Description`, with the stages, the facts and any warnings.

        Raises:
            ConfigError: If the ops cannot be used on this data.
            DataError: If the sample of the data cannot be used.

        Examples:
            >>> description = jdi.Pipeline.from_config("demo/shapes.yaml").describe()
            >>> [stage.name for stage in description.stages if stage.runs_on == "host"]
            ['source', 'shuffle', 'repeat', 'decode', 'batch', 'transfer']
            >>> description.facts["steps_per_epoch"], description.facts["picture_share"]
            (7, 1.0)
        """
        origin = vars(self).get("_origin", {})
        return describe_pipeline(
            self._options.order, self._host, self._program, self._runner.stream(), origin
        )

    def __iter__(self) -> BatchIterator[Batch]:
        if is_called_by_grain():  # It would take the batches for a list of datasets, and never end.
            raise ConfigError("A Pipeline is no Grain dataset. Pass pipeline.to_iter_dataset().")
        return self.iterate()

    def iterate(
        self,
        sharding: Sharding | None = None,
        *,
        layout: Layout = "global",
        microbatches: int | None = None,
        transform: bool = True,
    ) -> BatchIterator[Any]:
        """Returns an iterator of sharded batches, which runs on from one epoch into the next.

        `for batch in pipeline` calls this with the defaults.

        **On several hosts,** each host loads only the images that its devices hold. Before the
        first batch, and after each `BatchIterator.set_state`, the hosts compare their data, seed,
        order, ops and other settings, batch size, buckets, layout and position. If any differ, all
        raise the same error, with each host's value. The comparison is a collective, so with a
        sharding over several hosts, call `next`, `set_state` and `Pipeline.batch_at` on all of
        them, from the thread that runs your step.

        Args:
            sharding: A `NamedSharding` that names the mesh axes which split the batch, such as
                `NamedSharding(mesh, P("data"))`. It applies to every field. By default the batch is
                split over the mesh of `jax.set_mesh`, or else over all devices.
            layout: With `"global"`, each field is one global array `[B, ...]`. With `"pmap"`, it
                holds this host's images as `[local_devices, per_device, ...]`.
            microbatches: A number `A` of microbatches, for gradient accumulation. The fields are
                then `[A, B / A, ...]`, sharded on the second axis, or in the pmap layout
                `[local_devices, A, per_device / A, ...]`.
            transform: If false, the iterator yields sharded `RawBatch`es, for you to pass to
                `Pipeline.transform` inside your own step.

        Returns:
            A `BatchIterator` at the start of the stream.

        Raises:
            ConfigError: If an argument is wrong, or the batch does not divide over the devices.
            DataError: If the sample of the data cannot be used.

        Examples:
            >>> from jax.sharding import NamedSharding, PartitionSpec
            >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
            >>> mesh = jax.make_mesh((jax.device_count(),), ("data",))
            >>> sharding = NamedSharding(mesh, PartitionSpec("data"))
            >>> with pipeline.iterate(sharding, microbatches=2) as batches:
            ...     next(batches).image.shape
            (2, 8, 192, 192, 3)
        """
        placement = self._runner.placement(sharding, layout, microbatches)
        return self._runner.iterator(
            self._runner.stream(), placement, "program" if transform else "transfer"
        )

    def to_iter_dataset(
        self,
        sharding: Sharding | None = None,
        *,
        layout: Layout = "global",
        microbatches: int | None = None,
        transform: bool = True,
    ) -> grain.IterDataset[Any]:
        """Returns the batches as a Grain dataset, for Grain's further stages and checkpoints.

        Grain's transformations, `get_element_spec` and `describe` work on it as on any other
        dataset. Later stages do not pass on `BatchIterator.counts` or
        `BatchIterator.seconds_waited`.

        **Prefetching.** A pipeline prefetches by itself, so Grain's thread prefetch is needed only
        for your own later stages. `mp_prefetch` and `ElasticIterator` are refused, since the
        batches are on this process's devices. Use `num_workers` instead.

        **Checkpoints.** Grain's `CheckpointSave`, and Orbax's v1 interface after a Grain stage,
        write a file for each process, and restore only on the same number of processes.
        `checkpoint.IteratorSave` takes Grain's iterators too, and restores on any number.

        **On several hosts,** call `iter` and `set_state` on every host, from the thread that made
        the dataset. The hosts compare their settings in those calls, and never in `next`. They must
        also launch programs in the same order, so if you add a thread prefetch, pass
        `transform=False` and call `Pipeline.transform` after it. Otherwise a warning is logged.

        Args:
            sharding: How to shard the batch axis, as in `Pipeline.iterate`.
            layout: `"global"` or `"pmap"`, as in `Pipeline.iterate`.
            microbatches: The number of microbatches, as in `Pipeline.iterate`.
            transform: If false, the dataset holds `RawBatch`es.

        Returns:
            A `grain.IterDataset` of what `Pipeline.iterate` yields. Each of its iterators starts at
            the start of the stream.

        Raises:
            ConfigError: If an argument is wrong, or the batch does not divide over the devices.

        Examples:
            >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
            >>> dataset = pipeline.to_iter_dataset().map(lambda batch: (batch.image, batch.boxes))
            >>> batches = iter(dataset)
            >>> image, boxes = next(batches)
            >>> boxes.shape, batches.get_state()["position"]
            ((16, 8, 4), 16)
            >>> batches.close()
        """
        runner, thread = self._runner, threading.get_ident()
        placement = runner.placement(sharding, layout, microbatches)
        until: Until = "program" if transform else "transfer"
        return BatchDataset(
            lambda: runner.iterator(runner.stream(), placement, until, own_thread=thread),
            lambda: runner.specs(placement, transform),
            self.describe,
        )

    def epoch(self, n: int, sharding: Sharding | None = None) -> BatchIterator[Batch]:
        """Returns an iterator over one epoch alone, with that epoch's order and random draws.

        Its last batch is padded or dropped, as `remainder` says.

        Args:
            n: The epoch, counted from 0.
            sharding: How to shard the batch axis, as in `Pipeline.iterate`.

        Returns:
            A `BatchIterator` of `Pipeline.steps_per_epoch` batches.

        Raises:
            ConfigError: If the stream has no such epoch, or the source can only be read in
                sequence.

        Examples:
            >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
            >>> [int(batch.example_mask.sum()) for batch in pipeline.epoch(3)]
            [16, 16, 16, 16, 16, 16, 4]
        """
        self._need_random_access("epoch(n)", "For one pass, iterate with num_epochs=1.")
        runner, order = self._runner, self._order
        start = checked("The epoch", n, Natural) * order.epoch_length
        if start >= order.length:
            last = (order.length - 1) // order.epoch_length
            raise ConfigError(f"There is no epoch {n}: the pipeline ends with epoch {last}.")
        span = runner.span(start, order.epoch_length)
        span = self._host.steps.with_windows(span, start, span.stop)
        return runner.iterator(span, place(sharding, self.batch_size), is_one_epoch=True)

    def batch_at(
        self,
        step: int | None = None,
        sharding: Sharding | None = None,
        *,
        position: int | None = None,
    ) -> Batch:
        """Rebuilds any one batch of the stream, such as the one that gave a NaN.

        The batches before it are not loaded.

        Args:
            step: The batch's number, counted from 0.
            sharding: How to shard the batch axis, as in `Pipeline.iterate`. To look at a batch on
                one host of a pod, pass a sharding of that host's devices.
            position: The number of examples before the batch, in place of `step`. Use it if the
                batch size changed during the run. With `Buckets`, a position that is no multiple of
                the batch size starts a new window.

        Returns:
            The `Batch` that `Pipeline.iterate` yields there.

        Raises:
            ConfigError: If both or neither of `step` and `position` are given, or no batch starts
                there. A source that can only be read in sequence gives only its first batch.
            DataError: If a record of the batch is bad, and is not skipped.

        Examples:
            >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
            >>> batch = pipeline.batch_at(1_000_000)
            >>> np.array_equal(batch.image, pipeline.batch_at(position=16_000_000).image)
            True
        """
        if (step is None) == (position is None):
            raise ConfigError("batch_at takes either a step or a position.")
        if position is None:
            position = checked("step", step, Natural) * self.batch_size
        start = checked("position", position, Natural)
        if start:
            self._need_random_access("batch_at, after the first batch,")
        span = self._runner.stream(start, self.batch_size)
        if not span.steps:
            raise ConfigError(
                f"No batch starts at position {start}: the stream has {self._order.length} "
                f"positions, in {self._runner.span().steps} steps."
            )
        with self._runner.iterator(span, place(sharding, self.batch_size)) as batches:
            if (batch := next(batches, None)) is None:
                raise ConfigError("The stream does not fill a batch, and remainder is 'drop'.")
            return batch

    def host_batches(self, sharding: Sharding | None = None) -> BatchIterator[RawBatch]:
        """Returns an iterator of this host's decoded images, without sending them to the devices.

        The iterator has the usual state. On a pod, the hosts do not compare their settings for it.

        Args:
            sharding: As in `Pipeline.iterate`. It only decides which images belong to this host.

        Returns:
            A `BatchIterator` of `RawBatch`es, whose NumPy arrays you may keep.

        Raises:
            ConfigError: If the sharding is wrong, or the batch does not divide over the devices.
            DataError: If the sample of the data cannot be used.
        """
        placement = place(sharding, self.batch_size)
        return self._runner.iterator(self._runner.stream(), placement, "host")

    def transform(self, raw: RawBatch) -> Batch:
        """Augments, resizes and normalises a raw batch, as the iterator otherwise does.

        It is a pure function, so you can compile it into your own step with `jax.jit` or
        `jax.pmap`. That step then compiles once for each of `Pipeline.shapes`, for each side of an
        `ops.Schedule`, and for batches with crowded records, which `RawBatch` explains.

        Args:
            raw: A batch from `iterate(transform=False)` or `Pipeline.host_batches`.

        Returns:
            The `Batch`, with the leading axes of `raw`.

        Raises:
            ConfigError: If `raw` is not a `RawBatch`.

        Examples:
            >>> pipeline = jdi.Pipeline.from_config("demo/shapes.yaml")
            >>> @jax.jit
            ... def step(raw):
            ...     return pipeline.transform(raw).valid.any()
            >>> with pipeline.iterate(transform=False) as batches:
            ...     bool(step(next(batches)))
            True
        """
        if not isinstance(raw, RawBatch):
            raise ConfigError(
                "transform takes what host_batches() or iterate(transform=False) yields, not a "
                f"{type(raw).__name__}. For plain images, use apply()."
            )
        return self._program(raw)

    def apply(self, images: Any, *, additional_channels: Sequence[Any] | None = None) -> Batch:
        """Resizes and normalises new images for inference.

        It runs no `host_ops`, `augment`, `views` or `targets`. `Batch.to_original` maps predictions
        back to the given images. With `Buckets`, the batch has the smallest shape that holds all
        the images.

        **Serving without the data.** A pipeline whose source is None can only `apply`, and its
        other methods say what is missing. It leaves out buckets that are given as a number, since
        their shapes are chosen from the data. To keep them, pass the training pipeline's `shapes`
        as `buckets`.

        Args:
            images: One image, as encoded bytes or an array, as `Example.image` takes it; a list of
                such images, of any sizes; or one array `[B, height, width, 3]`.
            additional_channels: Each image's additional channels, as in `Example`, if the pipeline
                has any.

        Returns:
            A `Batch` without objects, with a row for each image. A single image gives a batch of
            one.

        Raises:
            DataError: If there is no image, if one cannot be decoded or fits no bucket, or if the
                additional channels do not match.

        Examples:
            >>> server = jdi.Pipeline.from_config("demo/shapes.yaml", "eval", source=None)
            >>> batch = server.apply(np.zeros((480, 640, 3), np.uint8))
            >>> batch.image.shape
            (1, 192, 192, 3)
            >>> predicted = [[[0.25, 0.25, 0.5, 0.5]]]
            >>> batch.to_original(predicted, format="xyxy").round().tolist()
            [[[160.0, 120.0, 320.0, 240.0]]]
        """
        return self._inference(images, additional_channels)

    def __getstate__(self) -> dict[str, Any]:
        cached = [k for k, v in vars(Pipeline).items() if isinstance(v, functools.cached_property)]
        return {name: value for name, value in vars(self).items() if name not in cached}

    @property
    def _data(self) -> Any:
        lack = vars(self).get("_lack", "The pipeline's source is None: pass one to get batches.")
        return NoData(lack) if self.source is None else self.source

    @functools.cached_property
    def _options(self) -> options.Options:
        arguments = for_serving(vars(self)) if self.source is None else vars(self)
        return options.group_arguments(arguments, SourceAdapter(self._data))

    @functools.cached_property
    def _order(self) -> AnyOrder:
        return order_of(self._data, self._options.order)

    @functools.cached_property
    def _host(self) -> HostHalf:
        _, rows, shapes, loading, _ = self._options
        partners = Partners(shapes.augmentation.host_inputs, self._order, self.seed)
        return HostHalf(SourceAdapter(self._data), partners, rows, shapes, loading)

    @functools.cached_property
    def _runner(self) -> Runner:
        if self.source is None:
            self._data.refuse()
        return Runner(self._options, self._host, changed_fields(self, options.NOT_RECIPE))

    @property
    def _program(self) -> Program:
        return self._runner.program

    @functools.cached_property
    def _inference(self) -> Inference:
        return Inference(self._host, self._options.output)

    def _keypoint_names(self) -> tuple[str, ...] | None:
        return self._host.keypoint_names() if self.keypoints and self.source is not None else None

    def _need_random_access(self, what: str, otherwise: str = "") -> None:
        if is_sequential(self.source):
            raise needs_random_access(what, otherwise)


ARGUMENTS = {field.name: field.type for field in dataclasses.fields(Pipeline)}


def host_of(pipeline: Pipeline) -> HostHalf:
    """Returns a pipeline's host half, for the tools that check, draw or time it."""
    return pipeline._host


def program_of(pipeline: Pipeline) -> Program:
    """Returns a pipeline's device half, for the tools that run or compile it apart."""
    return pipeline._program


def first_rows(pipeline: Pipeline, step: int, count: int, other_draw: int = 0) -> RawBatch:
    """Loads a step's first rows alone, with all their partners, for the tools that draw them."""
    return pipeline._runner.first_rows(step, count, other_draw)
