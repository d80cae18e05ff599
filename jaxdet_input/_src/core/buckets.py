"""The argument that lets a pipeline's batches come in several shapes."""

from collections.abc import Mapping, Sequence

from jaxdet_input._src.core.arguments import Arguments, Count, checked, to_python
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.limits import MAX_SHAPES


class Buckets(Arguments):
    """Groups images of like size into batches of a few shapes, so that they hold less padding.

    XLA needs static shapes, so a resizer that keeps the aspect ratio pads every image to one
    square, and a model pays for that padding as for the picture. With `Pipeline(buckets=...)`, each
    batch has the smallest of a few shapes that holds its images. Nothing is ever cropped.
    `buckets=8` is short for `Buckets(8)`, and a list of shapes is short in the same way.

    Your step compiles once for each of `Pipeline.shapes`, and `Pipeline.specs` lets you do that
    ahead of time. Buckets cannot go with `ops.MultiScale`, or with a source that can only be read
    in sequence.

    **Windows.** Examples are regrouped only within a *window* of consecutive steps. Each keeps the
    record, the draws, the pixels and the `key` that it has without buckets, and after each whole
    window the same examples have been delivered. The smallest shape is filled first, with whole
    batches. The examples that are left over move up to larger shapes, and the batches are then
    shuffled. A window should therefore have several times as many steps as there are shapes.

    Args:
        shapes: The largest number of shapes to choose from the data and the ops, of which the
            largest is the resizer's own. Or a list of `(height, width)`. If none of a list holds
            all the others, one that does is added, for the batches that must mix them.
        window: The number of steps among which examples are regrouped.
        multiple: The sides of chosen shapes are multiples of this and of the resizer's own
            `multiple`. No side exceeds the resizer's, so DETR's 1333 stays as it is.

    Note: What buckets change
        - Boxes in `"padded"` units, and masks over the image, refer to the batch's own shape.
        - Evaluation batches are not in the stored order, so go by `Batch.record_index`. Padding
          rows still come last.
        - In `Pipeline.iterate`, a window may span two epochs. `Pipeline.epoch` has windows of its
          own, so that it holds exactly that epoch.
        - A `mix` keeps its shares in each window, and not in each batch.
        - A `normalize` function sees less padding, which matters if it takes statistics of the
          whole image.
        - `ops.LetterboxResizer` centres the picture in the batch's own shape, and so in another
          place than without buckets.
        - `Batch.original_image` has the batch's shape if there is no augmentation, and otherwise
          the resizer's.
        - Where stored sizes and shapes go together, the canvas that is sent to the devices is cut
          to what a shape's images need.

    Note: Resuming
        A run resumes at any step, on any number of hosts. Inside a window, though, the remaining
        batches depend on how the window was grouped. Another batch size, other buckets, ops that
        give other sizes, or a stream that ends elsewhere in that window then cause a `StateError`,
        whose message says how to repeat the window instead.

        Between two windows any of these may change, and buckets may be turned on or off. New
        windows then start at that point, so use `BatchIterator.set_state` and not
        `Pipeline.batch_at` to find a later batch again.

    Note: How sizes are known in advance
        Each host takes every record's stored size from a table, and runs the part of the ops that
        decides the size on its CPU, with each example's own draws. Your own ops therefore need
        nothing more, and all hosts choose the same shapes without talking. Before the first batch,
        the hosts compare their tables and the sizes of 8,192 draws.

        The table has 8 bytes a record, and no image is decoded for it. The sizes come from:

        - the annotations, in COCO, VOC and CSV;
        - the first 16 KiB of each image file, or all of it if the header is longer, in YOLO and for
          any image whose annotations state no size;
        - the file `jaxdet_input.sizes`, in a folder that `convert` wrote;
        - the attribute `image_sizes`, `[n, 2]`, if your own source has one;
        - one pass over the records, for other TFRecords, ArrayRecords, TFDS and your own sources.

        The hosts of a pod share such a pass, and keep its result in the cache folder, beside the
        indexes. `jaxdet-input describe CONFIG` builds the table ahead of time. Your own source is
        read by every host in every run, unless it has a `fingerprint`. A table that was not just
        read is compared with 64 records, and is read from the images if one differs.

    Note: When a size does not fit
        - If the size depends on the boxes, as after `ops.RandomCropImage`, `ops.SSDRandomCrop` or
          `ops.RandomIoUCrop`, a `ConfigError` names the op, unless a later op fixes the size.
        - If no listed shape holds some image, a `ConfigError` names its record at the start. That
          check covers 8,192 draws and the records of extreme size. A rarer draw is shrunk to fit,
          and counted as `shrunk_to_bucket` in `BatchIterator.counts`.
        - An image that has another size than the table says is shrunk to fit if it must be, and
          counted as `wrong_sizes`. `check` lists such images. Correct the annotation, or delete the
          `.sizes` file in the cache folder.
        - If an accelerator rounds a size up where the host did not, the picture is shrunk by that
          pixel.

    Raises:
        ConfigError: If an argument is invalid.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*")
        >>> resize = ops.KeepAspectRatioResizer(min_dimension=64, max_dimension=128)
        >>> plain = jdi.Pipeline(source, batch_size=8, resize=resize)
        >>> plain.shapes, round(plain.describe().facts["picture_share"], 1)
        (((128, 128),), 0.3)
        >>> buckets = jdi.Buckets(4, multiple=8)
        >>> pipeline = jdi.Pipeline(source, batch_size=8, resize=resize, buckets=buckets)
        >>> pipeline.shapes
        ((80, 64), (64, 96), (104, 64), (128, 128))
        >>> round(pipeline.describe().facts["picture_share"], 1)
        0.8
    """

    shapes: int | Sequence[tuple[int, int]] = 8
    window: Count = 64
    multiple: Count = 32

    def validate(self) -> None:
        shapes = to_python(self.shapes)
        if not isinstance(shapes, list | tuple):
            shapes = count = checked("shapes", shapes, Count)
        elif shapes and all(isinstance(to_python(shape), list | tuple) for shape in shapes):
            shapes = checked("each of shapes", shapes, tuple[tuple[Count, Count], ...])
            count = len(shapes)
        else:
            raise ConfigError(
                "shapes must be a count, or a list of pairs such as [[800, 1344], [1344, 800]], "
                f"but is {shapes!r:.200}."
            )
        if count > MAX_SHAPES:
            raise ConfigError(
                f"there are {count} shapes, over the limit of {MAX_SHAPES}. Each is compiled."
            )
        object.__setattr__(self, "shapes", shapes)


def as_buckets(value: object) -> Buckets | None:
    """Converts any value that `Pipeline.buckets` takes: a `Buckets`, its arguments or `shapes`."""
    if value is None or value is False:
        return None
    if value is True:
        return Buckets()
    if isinstance(value, Buckets | Mapping):
        return checked("buckets", value, Buckets)
    return Buckets(value)  # type: ignore[arg-type]
