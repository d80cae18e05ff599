"""`Pipeline`: the description of an input stream, and the ways to run it."""

import dataclasses
import functools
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
from jaxdet_input._src.core.errors import ConfigError, DataError, located, unknown
from jaxdet_input._src.core.forms import Keypoints, Masks
from jaxdet_input._src.core.label_map import LabelMap
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.host.placement import Layout, place
from jaxdet_input._src.ops.base import Op
from jaxdet_input._src.ops.resize import Resizer
from jaxdet_input._src.pipeline.checks import check_together, checked_extras, float_type
from jaxdet_input._src.pipeline.description import Description
from jaxdet_input._src.pipeline.iterator import BatchIterator
from jaxdet_input._src.pipeline.plan import Plan
from jaxdet_input._src.pipeline.stages import describe_pipeline
from jaxdet_input._src.sources.paths import PathLike, Paths
from jaxdet_input._src.sources.protocol import Source, check_source


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """An immutable description of a stream of batches.

    Building one reads no record, opens no thread and compiles nothing. `dataclasses.replace`
    makes a variant.

    Attributes:
        source: From `open_source` or `mix`, or any object with `__len__` and a thread-safe
            `__getitem__` that returns `Example`s.
        batch_size: Global: over all devices of all hosts.
        resize: A resizer from `ops`, which fixes the size of the output.
        augment: Ops, applied in order before `resize`.
        normalize: An `ops.Normalize`, or any JAX function of one float32 image `[H, W, C]` from
            0 to 255. Without it, pixels stay in that range.
        pad_after_normalize: Whether the resizer's pad value is a normalised value, not a colour.
        seed: Picks the order and every random draw.
        shuffle: If false, records come in their stored order.
        num_epochs: None never ends.
        sampler: An unsharded Grain sampler, in place of `shuffle` and `num_epochs`.
        sample_1_of_n_examples: Uses only every n-th record, of each source of a mix.
        remainder: What a finite stream does with its last, partial batch.
        max_boxes: The object slots of the output. It cuts last, after augmentation.
        max_input_boxes: The slots before augmentation. By default 256, or twice `max_boxes` or
            twice the most in a sample of the data, whichever is largest. With masks,
            where each slot costs a bit per pixel, only `max_boxes` or twice that most.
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
        no_image_labels_means_all: Whether an image without any counts as checked for all classes.
        masks: True for instance masks at the output's size, or a `Masks`.
        keypoints: True for keypoints as they are stored, or a `Keypoints`.
        num_additional_channels: How many follow red, green and blue in `Batch.image`.
        retain_original_image: Whether to deliver `Batch.original_image`.
        max_size: For a resizer that takes one, such as the `IdentityResizer` of a TFOD config.
        extras: Your own fields of `Example`, each with the shape and type of one object's or one
            image's value.
        dtype: Of `Batch.image`.
        box_format: Of `Batch.boxes`.
        box_units: Fractions of the padded output, fractions of its unpadded part, or pixels.
        on_error: With `"skip"`, a bad record becomes a masked row.
        max_skipped_share: With `"skip"`, a larger share of bad records is still an error. One
            record is always allowed, and 1 turns the limit off. A fixed sample decides, before the
            first batch and again if a run skips more than this.
        unknown_classes: What to do with objects whose class text the label map lacks.
        canvas: The height and width that images are decoded into; larger ones are shrunk. By
            default it follows from a sample of the data and from what the recipe can use.
        num_threads: For reading and decoding, in all. By default one per core, up to 32 in each
            process.
        num_readers: How many reads are kept in flight, on threads of their own. By default 64
            for `gs://` data and otherwise none. Set it for a mounted bucket.
        prefetch: How many batches are prepared in advance.
        num_workers: How many processes share those threads, on Linux. With 0 they run in this one.
        cache_mb: The MiB of decoded records that each host keeps for later epochs. The cache
            belongs to the pipeline, and all its iterators share it.
    """

    source: Source
    _: dataclasses.KW_ONLY
    batch_size: Count
    resize: Resizer
    augment: Sequence[Op] = ()
    normalize: Callable[[jax.Array], jax.Array] | None = None
    pad_after_normalize: bool = False
    seed: int = 0
    shuffle: bool = True
    num_epochs: Count | None = None
    sampler: grain.samplers.Sampler | None = None
    sample_1_of_n_examples: Count = 1
    remainder: Literal["pad", "drop"] = "pad"
    max_boxes: Count = 100
    max_input_boxes: Count | None = None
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
    num_additional_channels: Natural = 0
    retain_original_image: bool = False
    max_size: tuple[Count, ...] | Count | None = None
    extras: Mapping[str, jax.ShapeDtypeStruct] = dataclasses.field(default_factory=dict)
    dtype: Any = jnp.float32
    box_format: BoxFormat = "yxyx"
    box_units: BoxUnits = "padded"
    on_error: Literal["raise", "skip"] = "raise"
    max_skipped_share: Share = 0.25
    unknown_classes: Literal["error", "drop"] = "error"
    canvas: tuple[Count, Count] | None = None
    num_threads: Count | None = None
    num_readers: Natural | None = None
    prefetch: Count = 2
    num_workers: Natural = 0
    cache_mb: Natural = 0

    def __post_init__(self) -> None:
        check_fields(self)
        check_source(self.source)
        object.__setattr__(self, "augment", checked("augment", self.augment, tuple[Op, ...]))
        object.__setattr__(self, "dtype", float_type(self.dtype))
        object.__setattr__(self, "extras", checked_extras(self.extras))
        check_together(self)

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
            path: The config.
            split: Which of its two streams.
            input: The data, in place of the config's.
            label_map: Likewise.
            reader: Which of several eval readers, by name or from 0. By default the first.
            **overrides: `Pipeline` arguments. The config's own value is then not even read.
        """
        for name in overrides.keys() - ARGUMENTS.keys():
            raise unknown("Pipeline argument", name, ARGUMENTS)
        config = read_config(path, split, ARGUMENTS, reader)
        arguments = config.arguments(overrides)
        if "source" not in arguments:
            arguments["source"] = open_data(config, input, label_map)
        with located(str(path)):
            if split == "eval":
                size = checked("batch_size", arguments["batch_size"], Count)
                arguments["batch_size"] = size + -size % jax.device_count()
            pipeline = cls(**arguments)
        given = {"input": input, "label_map": label_map}
        vars(pipeline)["_origin"] = {
            "config": str(path),
            "split": split,
            "overrides": [*(name for name in given if given[name] is not None), *overrides],
            "ignored_fields": config.ignored
            if "source" in overrides
            else ignored_in(config, input),
        }
        return pipeline

    @staticmethod
    def eval_readers(path: PathLike) -> list[str | int]:
        """Each eval reader's name, or else its number, for the `reader` of `from_config`."""
        return eval_readers(path)

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in `epoch(n)`."""
        return self._plan.span(0, self._plan.order.epoch_length).steps

    def describe(self) -> Description:
        """Each stage in order, with its arguments, where it runs and its shapes. Print it.

        Its `facts` hold the sizes, and the fields of a config that were ignored. Nothing is
        compiled or decoded, and a sample of records is read only for shapes that follow from it.
        """
        return describe_pipeline(self, vars(self).get("_origin", {}))

    def __iter__(self) -> BatchIterator[Batch]:
        return self.iterate()

    def iterate(
        self,
        sharding: Sharding | None = None,
        *,
        layout: Layout = "global",
        microbatches: int | None = None,
        transform: bool = True,
    ) -> BatchIterator[Any]:
        """Streams batches, running on from one epoch into the next.

        Args:
            sharding: Of the batch axis. By default it is split over all devices.
            layout: `"pmap"` gives this host's rows as `[local_devices, per_device, ...]`.
            microbatches: `A` gives `[A, B / A, ...]`, sharded on the second axis; with pmap,
                `[local_devices, A, per_device / A, ...]`.
            transform: If false, yields sharded `RawBatch`es, for `self.transform`.
        """
        checked("layout", layout, Layout)
        microbatches = checked("microbatches", microbatches, Count | None)
        placement = place(sharding, self.batch_size, layout, microbatches)
        return self._plan.iterator(self._plan.span(), placement, transform=transform)

    def epoch(self, n: int, sharding: Sharding | None = None) -> BatchIterator[Batch]:
        """Streams epoch `n` alone, counted from 0, with that epoch's order and draws."""
        order = self._plan.order
        start = checked("The epoch", n, Natural) * order.epoch_length
        if start >= order.length:
            last = (order.length - 1) // order.epoch_length
            raise ConfigError(f"There is no epoch {n}: the pipeline ends with epoch {last}.")
        span = self._plan.span(start, order.epoch_length)
        return self._plan.iterator(span, place(sharding, self.batch_size), is_one_epoch=True)

    def batch_at(
        self,
        step: int | None = None,
        sharding: Sharding | None = None,
        *,
        position: int | None = None,
    ) -> Batch:
        """Rebuilds the batch of a step, counted from 0, or the one that starts at a position."""
        if (step is None) == (position is None):
            raise ConfigError("batch_at takes either a step or a position.")
        if position is None:
            position = checked("step", step, Natural) * self.batch_size
        start = checked("position", position, Natural)
        span = self._plan.span(start, self.batch_size)
        if not span.steps:
            raise ConfigError(
                f"No batch starts at position {start}: the stream has {self._plan.order.length} "
                f"positions, in {self._plan.span().steps} steps."
            )
        with self._plan.iterator(span, place(sharding, self.batch_size)) as batches:
            return next(batches)

    def host_batches(self, sharding: Sharding | None = None) -> BatchIterator[RawBatch]:
        """The host half alone: this host's decoded rows, as NumPy arrays that are yours to keep."""
        placement = place(sharding, self.batch_size)
        return self._plan.iterator(self._plan.span(), placement, send=False)

    def transform(self, raw: RawBatch) -> Batch:
        """The device half alone: a pure function, which may be called inside `jit` or `pmap`."""
        if not isinstance(raw, RawBatch):
            raise ConfigError(
                "transform takes what host_batches() or iterate(transform=False) yields, not a "
                f"{type(raw).__name__}. For plain images, use apply()."
            )
        return self._plan.program(raw)

    def apply(self, images: Any, *, additional_channels: Sequence[Any] | None = None) -> Batch:
        """Resizes and normalises images for inference, without augmentation.

        Args:
            images: Encoded bytes or a uint8 array, a list of them in any sizes, or one array
                `[B, height, width, 3]`. A single image gives a batch of one.
            additional_channels: If the pipeline has any, those of each image, as in `Example`.
        """
        is_many = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        images = list(images) if is_many else [images]
        if not images:
            raise DataError("apply needs at least one image.")
        if additional_channels is None:
            additional_channels = [()] * len(images)
        elif not is_many:
            additional_channels = [additional_channels]
        if len(additional_channels) != len(images):
            raise DataError(
                f"There are {len(images)} images, but additional channels for "
                f"{len(additional_channels)}."
            )
        return self._plan.infer(images, additional_channels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_plan"}

    @functools.cached_property
    def _plan(self) -> Plan:
        return Plan(self)


ARGUMENTS = {field.name: field.type for field in dataclasses.fields(Pipeline)}
