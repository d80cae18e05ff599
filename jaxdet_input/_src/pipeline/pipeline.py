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
    """An immutable description of a stream of batches.

    Building one opens no thread and compiles nothing. It reads records only if the source is a
    Grain dataset with a `filter` or a `map`. `dataclasses.replace` makes a variant.

    Attributes:
        source: From `open_source` or `mix`, a Grain `MapDataset` or `IterDataset` of `Example`s, or
            any object with `__len__` and a thread-safe `__getitem__` that returns them. A Grain
            dataset is replaced by one that has its sources' label map, and no gaps. With None,
            there is only `apply`.
        batch_size: The global batch size, over all devices of all hosts.
        resize: A resizer from `ops`, which fixes the size of the output.
        augment: Ops, applied in order before `resize`.
        views: Further versions of each row, by name, for `Batch.views`. Each is `augment` with the
            same draws, then its own ops, then `resize`, all from the same decoded image.
        host_ops: Your own steps from `Example` to `Example`, run on the host before decoding:
            `grain.transforms.Map` and `RandomMap` objects, or functions of `(example)` or
            `(example, rng)`. The generator follows from the seed and the position.
        buckets: Lets batches come in a few shapes, each the smallest that holds its rows, so that
            they hold less padding. The number of shapes, a list of them, or a `Buckets`.
        normalize: An `ops.Normalize`, or any JAX function of one float32 image `[H, W, C]` from
            0 to 255. Without it, pixels stay in that range.
        pad_after_normalize: Whether the resizer's pad value is a normalised value, not a colour.
        seed: Picks the order and every random draw.
        shuffle: If false, records come in their stored order.
        shuffle_buffer_size: For a source without random access, how many records a shuffle buffer
            holds. By default 2048 for compressed files, and none for your own `IterDataset`.
            It has no effect on other sources, or without `shuffle`.
        num_epochs: How many epochs to stream. With None, the stream never ends.
        sampler: An unsharded Grain sampler, in place of `shuffle` and `num_epochs`.
        sample_1_of_n_examples: Uses only every n-th record, of each source of a mix.
        remainder: What a finite stream does with its last, partial batch.
        max_boxes: The object slots of the output. It cuts last, after augmentation.
        max_input_boxes: The slots before augmentation. By default 256, or twice `max_boxes` or
            twice the most in a sample of the data, whichever is largest. With masks or
            DensePose, where each slot costs much, only `max_boxes` or twice that most.
        mask_buffer_kb: The KiB in which a row's masks are sent. Masks that need more are sent at a
            lower resolution, and counted. By default twice the most in a sample, or more.
        num_classes: By default the label map's highest id.
        drop_crowd: Whether to leave out the objects that are marked as crowds, before any op.
        one_hot: Whether to deliver `Batch.classes`.
        use_multiclass_scores: Whether `Batch.classes` holds the objects' stored scores.
        merge_multiple_boxes: Whether equal boxes become one object, with k-hot `Batch.classes`
            and the other fields of the first.
        expand_labels_hierarchy: Whether each object is repeated for every ancestor that the label
            map gives its class. The labels of the whole image are expanded too.
        image_labels: Whether to deliver the classes of the whole image, as `Batch.image_classes`,
            `verified_neg_classes` and `not_exhaustive_classes`.
        no_image_labels_means_all: Whether an unlabelled image counts as checked for all classes.
        masks: True for instance masks at the output's size, or a `Masks`.
        keypoints: True for keypoints as they are stored, or a `Keypoints`.
        rotated_boxes: Whether to deliver `Batch.rotated_boxes`. `Batch.boxes` then stay tight
            around them, and crops go by their area.
        segmentation: Whether to deliver `Batch.segmentation`, each pixel's class.
        track_ids: Whether to deliver `Batch.track_ids`.
        keypoint_depths: Whether to deliver the keypoints' depths, with their weights.
        dense_pose: True for DensePose points, or a `DensePose`, which a flip needs.
        context_features: The most context features of an image and the length of one, to deliver
            `Batch.context_features`.
        num_additional_channels: How many channels follow red, green and blue in `Batch.image`.
        retain_original_image: Whether to deliver `Batch.original_image`.
        max_size: For a resizer that takes one, such as the `IdentityResizer` of a TFOD config.
        extras: Your own fields of `Example`, each with the shape and type of one object's or one
            image's value, or as `Points` that move with the picture.
        dtype: The type of `Batch.image`.
        box_format: The format of `Batch.boxes`.
        box_units: Fractions of the padded output, fractions of `Batch.true_shape`, or pixels.
        targets: A JAX function of a `Batch`, such as `targets.MatchAnchors`, whose result becomes
            `Batch.targets`. It runs in the device program, on one row of one view at a time.
        on_error: With `"skip"`, a bad record becomes a masked row. A file that changes or vanishes
            under a run is an error all the same.
        max_skipped_share: With `"skip"`, a larger share of bad records is still an error. One
            record is always allowed, and 1 turns the limit off. A fixed sample decides, before the
            first batch and again if a run skips more than this.
        unknown_classes: What to do with objects whose class text the label map lacks.
        canvas: The height and width that images are decoded into. Of a larger one, a crop gets its
            window, and what still does not fit is shrunk. By default it follows from a sample of
            the data and from what the recipe can use.
        accurate_jpeg: Whether JPEGs are decoded as Pillow and OpenCV do. By default they are
            decoded as TensorFlow does, which is a little faster and a few grey levels off.
        pixel_range: The stored values that become 0 and 255, for images of 16 bits or of floats.
            The levels between are kept, values outside are clipped, and NaN becomes 0. Bands after
            the third can then be additional channels.
        num_threads: The total number of threads that read and decode. By default one per core, up
            to 32 in each process.
        num_readers: How many reads are kept in flight, on threads of their own. By default 64
            for `gs://` data and otherwise none. Set it for a mounted bucket.
        prefetch: How many batches are prepared in advance.
        num_workers: How many processes share those threads, on Linux. With 0 they run in this one.
        cache_mb: The MiB of decoded records that each host keeps for later epochs. The cache
            belongs to the pipeline, and all its iterators share it.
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
        """Builds the pipeline of a TFOD `pipeline.config`, or of a `.yaml` file.

        Eval is one padded epoch, with the batch rounded up to a multiple of `jax.device_count()`.
        On a pod, call `jax.distributed.initialize()` first.

        Args:
            path: The config file.
            split: `"train"` or `"eval"`.
            input: The data, in place of the config's.
            label_map: The label map, in place of the config's.
            reader: Which of several eval readers, by name or from 0. By default the first.
            **overrides: `Pipeline` arguments. The config's own value is then not even read.
                `source=None` opens no data, for `apply` alone. So does a config that names none.
                `targets=True` builds the targets that a TFOD config's model is trained with.

        Raises:
            ConfigError: If the config, the label map or an argument is wrong.
            DataError: If a file is missing or damaged.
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
        """Returns the name, or else the number, of each eval reader of the config at `path`."""
        return eval_readers(path)

    @property
    def steps_per_epoch(self) -> int:
        """Returns the number of batches in `epoch(n)`."""
        self._need_random_access("steps_per_epoch")
        return self._runner.span(0, self._order.epoch_length).steps

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Returns each height and width that `Batch.image` can have, smallest first.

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
        """Returns a `Batch` of `jax.ShapeDtypeStruct`s for each of `shapes`, to compile with.

        The arguments are those of `iterate`. With `transform=False` it returns a `RawBatch` for
        each form that one can have, except those within which a `Schedule` switches.
        """
        return self._runner.specs(self._runner.placement(sharding, layout, microbatches), transform)

    def compile(
        self,
        sharding: Sharding | None = None,
        *,
        layout: Layout = "global",
        microbatches: int | None = None,
    ) -> None:
        """Compiles the device program for every shape now, and not when a batch first needs it.

        The arguments are those of `iterate`. Only a batch within which a `Schedule` switches still
        compiles later.
        """
        for raw in self.specs(sharding, layout=layout, microbatches=microbatches, transform=False):
            with jax.set_mesh(raw.key.sharding.mesh):
                self._program.trace(raw).lower().compile()

    def describe(self) -> Description:
        """Returns each stage in order, with its arguments, where it runs and its shapes.

        The result prints as text. Its `facts` hold the sizes, the share of the output that is
        picture, and a config's ignored fields. No image is decoded, the device program is not
        compiled, and records are read only for shapes that depend on them.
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
        """Returns an iterator of batches, which runs on from one epoch into the next.

        Args:
            sharding: How to shard the batch axis. By default it is split over all devices.
            layout: `"pmap"` gives this host's rows as `[local_devices, per_device, ...]`.
            microbatches: `A` gives `[A, B / A, ...]`, sharded on the second axis; with pmap,
                `[local_devices, A, per_device / A, ...]`.
            transform: If false, yields sharded `RawBatch`es, for `self.transform`.

        Raises:
            ConfigError: If an argument is wrong, or the batch does not divide over the devices.
            DataError: If a sample of the data cannot be used.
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
        """Returns a Grain dataset of what `iterate` yields with these arguments.

        Grain's transformations, thread prefetch and checkpoint handlers work on it. On a pod, call
        `iter` and `set_state` on every host, from this thread, since the hosts then compare their
        settings.

        Raises:
            ConfigError: If an argument is wrong, or the batch does not divide over the devices.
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
        """Returns an iterator over one epoch, with that epoch's order and random draws.

        Args:
            n: The epoch, counted from 0.
            sharding: As in `iterate`.

        Raises:
            ConfigError: If the stream has no such epoch.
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
        """Returns one batch of the stream, without loading those before it.

        Args:
            step: The batch's number, counted from 0.
            sharding: As in `iterate`.
            position: The number of examples before the batch, in place of `step`. With buckets,
                one that is no multiple of the batch size starts a window.

        Raises:
            ConfigError: If both or neither of `step` and `position` are given, or no batch
                starts there.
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
        """Returns an iterator of this host's decoded rows, as NumPy arrays that you may keep.

        Args:
            sharding: As in `iterate`. It only decides which rows belong to this host.
        """
        placement = place(sharding, self.batch_size)
        return self._runner.iterator(self._runner.stream(), placement, "host")

    def transform(self, raw: RawBatch) -> Batch:
        """Returns the augmented, resized batch. It is pure, so it may run inside `jit` or `pmap`.

        Args:
            raw: A batch from `host_batches()` or `iterate(transform=False)`.

        Raises:
            ConfigError: If `raw` is not a `RawBatch`.
        """
        if not isinstance(raw, RawBatch):
            raise ConfigError(
                "transform takes what host_batches() or iterate(transform=False) yields, not a "
                f"{type(raw).__name__}. For plain images, use apply()."
            )
        return self._program(raw)

    def apply(self, images: Any, *, additional_channels: Sequence[Any] | None = None) -> Batch:
        """Returns a batch of resized and normalised images for inference, without ops or targets.

        With buckets, it has the smallest of `shapes` that holds all the images.

        Args:
            images: What `Example.image` takes, a list of such in any sizes, or one array
                `[B, height, width, 3]`. A single image gives a batch of one.
            additional_channels: If the pipeline has any, those of each image, as in `Example`.

        Raises:
            DataError: If there is no image, one cannot be decoded or fits no bucket, or the
                channels do not match.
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
