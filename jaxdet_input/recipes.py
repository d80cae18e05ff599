"""The standard recipes of common detectors, each as a dict of `Pipeline` arguments.

A recipe has a detector's augmentation, resizer, normalisation and box format, for `"train"` or for
`"eval"`. You add the source and the batch size, and can override any argument with `|`:

>>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
>>> train = jdi.Pipeline(source, batch_size=64, **jdi.recipes.ssd())
>>> evaluate = jdi.Pipeline(source, batch_size=64, **jdi.recipes.ssd("eval"))
>>> crowded = jdi.Pipeline(source, batch_size=64, **jdi.recipes.ssd() | {"max_boxes": 300})

Any recipe also works with `masks=True` or `keypoints=True`. Each is a YAML file in the repository's
`configs/` folder too, to copy and change. A recipe raises a `ConfigError` for a bad argument.

### Training and evaluation

Training leaves out crowd boxes. Evaluation keeps them, except that of `recipes.detr`, and is one
epoch without a shuffle or augmentation. For inference, call `Pipeline.apply` on the evaluation
pipeline, since some recipes for training leave the scaling to their ops.

Give `recipes.retinanet`, `recipes.detr` and the evaluation of `recipes.yolo11` buckets, as in
`Pipeline(..., buckets=8)`. Without them, much of their output is padding. Buckets regroup the
images, so match them to records by `Batch.record_index`.

### Recipes with a schedule

A recipe that has `num_epochs` ends after that many epochs, and its schedule counts in them. So pass
that argument to the recipe, and not to the pipeline. For a short run, lower `final_epochs` too.
Such a recipe needs a source with random access, and so does `recipes.copy_paste`.

A run resumes across each switch of a schedule with the same batches. Each part of a schedule and
each size of `multi_scale` is a program of its own, which compiles when it is first needed, or ahead
of time with `Pipeline.compile`.

### Differences from the references

Implementations disagree, so each recipe names the one that it follows, and lists what differs.
Where a recipe has `match_reference`, its default is a little cheaper than the reference, and True
removes that gap. Images are always RGB.
"""

from collections.abc import Sequence
from typing import Any

from jaxdet_input import ops
from jaxdet_input._src.config.base import Split
from jaxdet_input._src.core.arguments import Count, Natural, checked
from jaxdet_input._src.core.forms import Masks

__all__ = [
    "copy_paste",
    "deim",
    "detr",
    "efficientdet",
    "large_scale_jitter",
    "retinanet",
    "rt_detr",
    "ssd",
    "yolo11",
    "yolox",
]

_MEAN = (123.675, 116.28, 103.53)
_STD = (58.395, 57.12, 57.375)
_IMAGENET: dict[str, Any] = {"normalize": ops.Normalize(_MEAN, _STD), "pad_after_normalize": True}
_FLIP, _DROP_SMALL = ops.RandomHorizontalFlip(), ops.DropSmallBoxes()
_GREY = (114, 114, 114)
_UNIT_RANGE: dict[str, Any] = {
    "normalize": ops.Normalize(std=255),
    "box_format": "cxcywh",
    "accurate_jpeg": True,
}


def ssd(
    split: Split = "train", *, size: int = 300, match_reference: bool = False
) -> dict[str, Any]:
    """Distorts colours, zooms out, IoU-crops and flips (Liu et al., 2016), as torchvision's preset.

    Images are stretched to a square. Pixels are from 0 to 255, minus the mean `(123, 117, 104)`.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels.
        match_reference: Whether to decode JPEGs as Pillow does.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        The IoU crop gives up after 50 picks. torchvision leaves out images without objects. To do
        so too, pass the source through `drop_empty`.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> jdi.Pipeline(source, batch_size=32, **jdi.recipes.ssd(size=512)).shapes
        ((512, 512),)
    """
    augment = [ops.RandomPhotometricDistort(), ops.RandomZoomOut(), ops.RandomIoUCrop(), _FLIP]
    resize = ops.FixedShapeResizer(size, size)
    normalize = ops.Normalize(mean=(123, 117, 104))
    return _recipe(split, augment, resize=resize, normalize=normalize) | _decoding(match_reference)


def retinanet(split: Split = "train", *, match_reference: bool = False) -> dict[str, Any]:
    """Picks a short side from 640 to 800 and flips (Lin et al., 2017), as Detectron2's default.

    It serves Faster R-CNN and Mask R-CNN too. Evaluation has a short side of 800. The long side
    stays within 1333, and without buckets every image is padded to 1344 x 1344. Pixels are
    normalised with ImageNet's statistics, and the padding is 0 after that.

    Args:
        split: `"train"` or `"eval"`.
        match_reference: Whether to antialias, and to decode JPEGs as Pillow does.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        Detectron2 trains only on images with an object that is no crowd. To do so too, pass the
        source through `drop_empty(source, ignore_crowds=True)`. Its configs for Caffe's weights
        have BGR.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> train = jdi.Pipeline(source, batch_size=16, buckets=8, **jdi.recipes.retinanet())

        For Mask R-CNN, add the masks:

        >>> arguments = jdi.recipes.retinanet() | {"masks": jdi.Masks(size=28, relative_to="box")}
    """
    decoding, sizes = _decoding(match_reference), tuple(range(640, 801, 32))
    augment = [ops.RandomShortestSize(sizes, 1333, antialias=match_reference), _FLIP]
    eval_resize = ops.KeepAspectRatioResizer(800, 1333, multiple=32, antialias=match_reference)
    resize = ops.PadToMultipleResizer(32, max_size=1333)
    return _recipe(split, augment, eval_resize, resize=resize, **_IMAGENET, **decoding)


def efficientdet(split: Split = "train", *, size: int = 512) -> dict[str, Any]:
    """Flips and scales by 0.1 to 2 (Tan et al., 2020), as TFOD's EfficientDet configs do.

    The scaled image is cropped or padded to a square. Evaluation fits the whole image into that
    square. Pixels are normalised with ImageNet's statistics.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels. It is 512 for D0, and 1536 for D7.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        Pixels are sampled with half-pixel centres. A TFOD config gives TFOD's own sampling.

    Examples:
        EfficientDet-D1:

        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> jdi.Pipeline(source, batch_size=128, **jdi.recipes.efficientdet(size=640)).shapes
        ((640, 640),)
    """
    augment = [_FLIP, ops.RandomScaleCropAndPadToSquare(size)]
    return _recipe(split, augment, resize=ops.KeepAspectRatioResizer(size, size), **_IMAGENET)


def detr(split: Split = "train", *, match_reference: bool = False) -> dict[str, Any]:
    """Flips, crops and rescales at random (Carion et al., 2020), as in facebookresearch/detr.

    The short side is from 480 to 800, and 800 in evaluation. Without buckets, every image is padded
    to 1333 x 1333. Pixels are normalised with ImageNet's statistics. Boxes are `cxcywh` fractions
    of the unpadded image, which `Batch.pixel_mask` marks. Crowds are left out of evaluation too.

    Args:
        split: `"train"` or `"eval"`.
        match_reference: Whether to antialias, to round sizes as DETR does, and to decode JPEGs as
            Pillow does.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        The longer side stays within 1333, which DETR's may pass by rounding. The image between the
        two resizes is not rounded to bytes.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> train = jdi.Pipeline(source, batch_size=16, buckets=8, **jdi.recipes.detr())
        >>> train.box_format, train.box_units
        ('cxcywh', 'true')
    """
    decoding = _decoding(match_reference)
    options: dict[str, Any] = {"antialias": True, "rounding": "DETR"} if match_reference else {}
    crop = ops.RandomShortestSize((400, 500, 600), None, **options), ops.RandomSizeCrop(384, 600)
    scale = ops.RandomShortestSize(tuple(range(480, 801, 32)), 1333, **options)
    augment, resize = [_FLIP, ops.Maybe(crop), scale], ops.IdentityResizer(max_size=1333)
    eval_resize = ops.KeepAspectRatioResizer(800, 1333, **options)
    targets: dict[str, Any] = {"box_format": "cxcywh", "box_units": "true", "drop_crowd": True}
    return _recipe(split, augment, eval_resize, resize=resize, **_IMAGENET, **targets, **decoding)


def large_scale_jitter(split: Split = "train", *, size: int = 1024) -> dict[str, Any]:
    """Flips and scales by 0.1 to 2 (Ghiasi et al., 2021), as in tensorflow/tpu.

    The scaled image is cropped to at most a square, at a place that is drawn for each axis.
    Evaluation fits the whole image into that square. Pixels are normalised with ImageNet's
    statistics, and the padding is 0 after that.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        None is known. Detectron2's version draws one place for both axes, and pads with grey.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> jdi.Pipeline(source, batch_size=64, **jdi.recipes.large_scale_jitter()).shapes
        ((1024, 1024),)
    """
    augment = [_FLIP, ops.RandomScaleCrop(size)]
    eval_resize, resize = ops.KeepAspectRatioResizer(size, size), ops.IdentityResizer(max_size=size)
    return _recipe(split, augment, eval_resize, resize=resize, **_IMAGENET)


def copy_paste(split: Split = "train", *, size: int = 1024) -> dict[str, Any]:
    """Pastes objects between two images (Ghiasi et al., 2021), as in tensorflow/tpu.

    Both images first go through `recipes.large_scale_jitter`, whose evaluation and normalisation
    this recipe shares. The data needs masks, which come as 112 x 112 crops of their boxes.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        The second image is drawn with replacement, and not from a second shuffled stream.

    Examples:
        >>> arguments = jdi.recipes.copy_paste(size=640)
        >>> arguments["masks"].relative_to
        'box'

        For masks over the whole image, override that argument:

        >>> arguments = jdi.recipes.copy_paste(size=640) | {"masks": True}
    """
    arguments = large_scale_jitter(split, size=size)
    arguments["masks"] = Masks(112, "box")
    if split == "train":
        jitter = (*arguments["augment"], ops.PadToSize(size, size, _MEAN))
        arguments["augment"] = (*jitter, ops.CopyPaste(partner_ops=jitter))
    return arguments


def yolox(
    split: Split = "train",
    *,
    size: int = 640,
    num_epochs: int = 300,
    final_epochs: int = 15,
    multi_scale: bool = False,
    match_reference: bool = False,
) -> dict[str, Any]:
    """Applies mosaic, affine, mixup, HSV jitter and flip (Ge et al., 2021), as YOLOX does.

    It follows commit 6ddff48 of YOLOX. Pixels are from 0 to 255, and an image has up to 120 boxes,
    which are `cxcywh` in pixels. Evaluation fits the image into the top left of a grey square.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels.
        num_epochs: How many epochs the training has.
        final_epochs: How many of those, at the end, go without mosaic, affine and mixup.
        multi_scale: Whether training redraws the output's side every ten steps as YOLOX does, from
            160 under `size` to 160 over it in steps of 32. That compiles eleven shapes.
        match_reference: Whether to end the mosaic one epoch earlier, to turn on `multi_scale`, and
            to decode JPEGs as OpenCV does.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        Pixels are RGB. For YOLOX's BGR, add `normalize=ops.Normalize(bgr=True)`. The sides of a
        scaled image are rounded to the nearest pixel, and not down. If all of an image's boxes are
        too small, YOLOX falls back on the image before HSV jitter and flip.

    Examples:
        Train for 100 epochs, of which the last 10 have no mosaic:

        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> recipe = jdi.recipes.yolox(num_epochs=100, final_epochs=10)
        >>> train = jdi.Pipeline(source, batch_size=64, **recipe)
        >>> train.num_epochs, train.augment[0].stop_epoch
        (100, 90.0)
    """
    decoding = _decoding(match_reference)
    stop = _first_final_epoch(num_epochs, final_epochs)
    if match_reference:
        stop = max(stop - 1, 0)
    fit = ops.RandomShortestSize((size,), size)
    partner = fit, ops.PadToSize(size, size, _GREY), ops.RandomImageScale(0.5, 1.5), _FLIP
    affine = ops.RandomAffine(
        max_rotation=10,
        min_scale=0.1,
        max_scale=2,
        max_shear_x=2,
        max_shear_y=2,
        max_translation=0.1,
        output_size=size,
        pad_color=_GREY,
        style="YOLOX",
    )
    mixing = ops.Mosaic(size), affine, ops.MixUp(partner_ops=partner)
    schedule = ops.Schedule(mixing, stop_epoch=stop, otherwise=(fit,))
    offsets = (0, *range(-160, 0, 32), *range(32, 161, 32))
    sides = [size + offset for offset in offsets if not offset or size + offset >= 32]
    fixed, *others = (ops.KeepAspectRatioResizer(n, n, per_channel_pad_value=_GREY) for n in sides)
    is_drawn = checked("multi_scale", multi_scale, bool) or match_reference
    return {"num_epochs": num_epochs} | _recipe(
        split,
        [schedule, ops.RandomHSVJitter(), _FLIP, _DROP_SMALL],
        fixed,
        resize=ops.MultiScale((fixed, *others), every=10) if is_drawn else fixed,
        max_boxes=120,
        box_format="cxcywh",
        box_units="pixels",
        **decoding,
    )


def rt_detr(
    split: Split = "train",
    *,
    size: int = 640,
    num_epochs: int = 72,
    final_epochs: int = 1,
    multi_scale: bool = True,
    antialias: bool = True,
) -> dict[str, Any]:
    """Distorts colours, zooms out, IoU-crops and flips (Lv et al., 2024), as RT-DETRv2 does.

    It follows lyuwenyu/RT-DETR at commit 31e55a4. Images are stretched to a square, pixels are from
    0 to 1, and boxes are `cxcywh` fractions.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels.
        num_epochs: How many epochs the training has.
        final_epochs: How many of those, at the end, only flip, and have one size.
        multi_scale: Whether each training batch is resized again by nearest pixels, to 0.75 to 1.25
            times `size` in steps of 32. `size` itself is three times as likely as another.
        antialias: Whether to resize as Pillow does. That is slow on a CPU.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        The IoU crop gives up after 50 picks. All hosts draw the same size, where each of the
        reference's processes draws its own. Pixels are not rounded to bytes between the ops.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> train = jdi.Pipeline(source, batch_size=16, **jdi.recipes.rt_detr())
        >>> [height for height, width in train.shapes]
        [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
    """
    stop = _first_final_epoch(num_epochs, final_epochs)
    plain, strong = _rt_detr_ops(size, antialias)
    augment = [ops.Schedule(strong, stop_epoch=stop, otherwise=plain), _DROP_SMALL]
    resize, eval_resize = _rt_detr_resizers(size, stop, multi_scale, antialias)
    found = _recipe(split, augment, eval_resize, resize=resize, **_UNIT_RANGE)
    return {"num_epochs": num_epochs} | found


def deim(
    split: Split = "train",
    *,
    size: int = 640,
    num_epochs: int = 58,
    first_epochs: int = 4,
    mosaic_epochs: int | None = None,
    final_epochs: int = 8,
    multi_scale: bool = True,
    antialias: bool = True,
) -> dict[str, Any]:
    """Adds mosaic and mixup to `rt_detr` for a part of the training (Huang et al., 2025), as DEIM.

    In that part, half of the images become a rotated mosaic in place of the zoom and the crop, and
    half of the results are blended with another. `Batch.weights` holds each object's share of the
    blend. Pixels and boxes are as in `recipes.rt_detr`, and an image has up to 300 boxes.

    By default, the first 4 epochs only flip, the next 25 have mosaic and mixup, the next 21 have
    the augmentation of `recipes.rt_detr`, and the last 8 only flip.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels.
        num_epochs: How many epochs the training has.
        first_epochs: How many of those, at the start, only flip.
        mosaic_epochs: How many epochs after the first ones have mosaic and mixup. None means half
            of all that come before the final ones.
        final_epochs: How many epochs, at the end, only flip, and have one size.
        multi_scale: Whether each training batch is resized again by nearest pixels, to 0.75 to 1.25
            times `size` in steps of 32. `size` itself is three times as likely as another.
        antialias: Whether to resize as Pillow does. That is slow on a CPU.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        Those of `recipes.rt_detr` apply. Mixup is drawn for each image, with a second image of its
        own, where DEIM blends half of the batches with their own next images. So an image does not
        depend on its batch, and costs 3.75 decodes on average. At the default size, each cell of a
        mosaic is rendered at 480 x 480.

    Examples:
        A run of 24 epochs, with mosaic and mixup from epoch 2 until epoch 12:

        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> recipe = jdi.recipes.deim(num_epochs=24, first_epochs=2, final_epochs=4)
        >>> schedule = jdi.Pipeline(source, batch_size=32, **recipe).augment[0]
        >>> schedule.start_epoch, schedule.stop_epoch
        (2.0, 12.0)
    """
    stop = _first_final_epoch(num_epochs, final_epochs)
    start = min(checked("first_epochs", first_epochs, Natural), stop)
    length = checked("mosaic_epochs", mosaic_epochs, Natural | None)
    middle = min(start + (stop // 2 if length is None else length), stop)
    plain, strong = _rt_detr_ops(size, antialias)
    mosaic = (
        ops.GridMosaic(max(size // 2, 1), antialias=antialias),
        ops.RandomAffine(10, 0.5, 1.5, max_translation=0.1, method="NEAREST_NEIGHBOR"),
        ops.RandomPhotometricDistort(),
        *plain,
    )
    either = (ops.Maybe(mosaic, otherwise=strong),)
    mix_up = ops.MixUp(0.45, 0.55, weigh_objects=True, needs_objects=False, partner_ops=either)
    dense = (*either, ops.Maybe((mix_up,)))
    others = ops.Schedule(strong, start_epoch=start, stop_epoch=stop, otherwise=plain)
    schedule = ops.Schedule(dense, start_epoch=start, stop_epoch=middle, otherwise=(others,))
    resize, eval_resize = _rt_detr_resizers(size, stop, multi_scale, antialias)
    shared: dict[str, Any] = {"resize": resize, "max_boxes": 300, **_UNIT_RANGE}
    return {"num_epochs": num_epochs} | _recipe(
        split, [schedule, _DROP_SMALL], eval_resize, **shared
    )


def yolo11(
    split: Split = "train",
    *,
    size: int = 640,
    num_epochs: int = 100,
    final_epochs: int = 10,
    multi_scale: bool = False,
) -> dict[str, Any]:
    """Applies mosaic, scale and shift, HSV gains and flip, with the defaults of Ultralytics 8.4.

    Pixels are from 0 to 1, and an image has up to 300 boxes, which are `cxcywh` fractions.
    Evaluation centres the image in a grey square, which `buckets` trims to a rectangle for each
    batch.

    Args:
        split: `"train"` or `"eval"`.
        size: The side of the square output, in pixels.
        num_epochs: How many epochs the training has.
        final_epochs: How many of those, at the end, go without mosaic.
        multi_scale: Whether each training batch is resized again, to 0.5 to 1.5 times `size` in
            steps of 32. At 640 that compiles 21 shapes.

    Returns:
        Keyword arguments for `Pipeline`.

    Differences:
        A mosaic's other images come from the whole dataset, as with Ultralytics' `cache="ram"`, and
        not from the latest images. A box of which less than a tenth is left is dropped, and here
        the part that the mosaic's own edge cuts off counts as lost too. With masks, Ultralytics
        keeps boxes of which 1% is left. Its validation pads a further 16 pixels on each side. The
        sides of a scaled image are rounded to the nearest pixel, not up or down.

    Examples:
        >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
        >>> recipe = jdi.recipes.yolo11(num_epochs=50, final_epochs=5)
        >>> train = jdi.Pipeline(source, batch_size=64, **recipe)
        >>> evaluate = jdi.Pipeline(source, batch_size=64, buckets=8, **jdi.recipes.yolo11("eval"))
    """
    stop = _first_final_epoch(num_epochs, final_epochs)
    size = checked("size", size, Count)
    affine = ops.RandomAffine(
        max_rotation=0,
        min_scale=0.5,
        max_scale=1.5,
        max_translation=0.1,
        output_size=size,
        pad_color=_GREY,
        style="ULTRALYTICS",
    )
    fit = ops.RandomShortestSize((size,), size)
    augment = [
        ops.Schedule((ops.Mosaic(size), affine), stop_epoch=stop, otherwise=(fit, affine)),
        ops.DropCutBoxes(min_visible=0.1),
        ops.DropSmallBoxes(min_size=2, max_aspect_ratio=100),
        ops.RandomHSVGains(hue_mode="SHIFT"),
        _FLIP,
    ]
    resize: ops.Resizer = ops.FixedShapeResizer(size, size)
    if checked("multi_scale", multi_scale, bool):
        sides = size, *_other_sides(size, 0.5)
        resize = ops.MultiScale(tuple(ops.FixedShapeResizer(side, side) for side in sides))
    shared: dict[str, Any] = {"resize": resize, "max_boxes": 300, **_UNIT_RANGE}
    letterbox = ops.LetterboxResizer(size, size)
    return {"num_epochs": num_epochs} | _recipe(split, augment, letterbox, **shared)


def _rt_detr_ops(size: int, antialias: bool) -> tuple[tuple[ops.Op, ...], tuple[ops.Op, ...]]:
    """Returns the ops without and with strong augmentation. Both end with a square of `size`."""
    size = checked("size", size, Count)
    plain = _DROP_SMALL, _FLIP, ops.ResizeImage(size, size, antialias=antialias)
    zoom_out, crop = ops.RandomZoomOut(pad_color=(0,)), ops.Maybe((ops.RandomIoUCrop(),), 0.8)
    return plain, (ops.RandomPhotometricDistort(), zoom_out, crop, *plain)


def _rt_detr_resizers(
    size: int, stop_epoch: int, multi_scale: bool, antialias: bool
) -> tuple[ops.Resizer, ops.Resizer]:
    """Returns the resizers for training and for eval."""
    fixed = ops.FixedShapeResizer(size, size, antialias=antialias)
    if not checked("multi_scale", multi_scale, bool):
        return fixed, fixed
    # PyTorch's "nearest" takes the pixel at or before each place.
    choices = (
        ops.FixedShapeResizer(
            side, side, half_pixel_centers=False, resize_method="NEAREST_NEIGHBOR"
        )
        for side in _other_sides(size, 0.25)
    )
    return ops.MultiScale((fixed, fixed, fixed, *choices), stop_epoch=stop_epoch), fixed


def _other_sides(size: int, spread: float) -> list[int]:
    """Lists the multiples of 32 within this share of `size`, without `size` itself."""
    low, high = (int(size * factor) // 32 for factor in (1 - spread, 1 + spread))
    return [32 * n for n in range(max(low, 1), high + 1) if 32 * n != size]


def _first_final_epoch(num_epochs: int, final_epochs: int) -> int:
    total = checked("num_epochs", num_epochs, Count)
    return max(total - checked("final_epochs", final_epochs, Natural), 0)


def _decoding(match_reference: bool) -> dict[str, Any]:
    return {"accurate_jpeg": True} if checked("match_reference", match_reference, bool) else {}


def _recipe(
    split: Split, augment: Sequence[ops.Op], eval_resize: ops.Resizer | None = None, **shared: Any
) -> dict[str, Any]:
    if checked("split", split, Split) == "train":
        return {"augment": tuple(augment), "drop_crowd": True, **shared}
    resize = eval_resize or shared["resize"]
    return shared | {"resize": resize, "shuffle": False, "num_epochs": 1}
