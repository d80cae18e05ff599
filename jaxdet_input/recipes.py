"""The standard recipes of common detectors, each as a dict of `Pipeline` arguments.

    Pipeline(source, batch_size=64, **recipes.retinanet())
    Pipeline(source, batch_size=64, **recipes.retinanet("eval"))
    Pipeline(source, batch_size=64, **recipes.retinanet() | {"max_boxes": 300})

Each takes `split`, `"train"` or `"eval"`, and most take `size`, the side of the square output.
A wrong argument raises a `ConfigError`. Eval is one epoch in the stored order, without
augmentation, and its pipeline is the one whose `apply` suits inference. Implementations disagree,
so each recipe names the one that it follows.
"""

from collections.abc import Sequence
from typing import Any

from jaxdet_input import ops
from jaxdet_input._src.config.base import Split
from jaxdet_input._src.core.arguments import Count, Natural, checked
from jaxdet_input._src.core.forms import Masks

__all__ = ["copy_paste", "detr", "efficientdet", "large_scale_jitter", "retinanet", "ssd", "yolox"]

_MEAN = (123.675, 116.28, 103.53)
_STD = (58.395, 57.12, 57.375)
_IMAGENET: dict[str, Any] = {"normalize": ops.Normalize(_MEAN, _STD), "pad_after_normalize": True}
_FLIP = ops.RandomHorizontalFlip()


def ssd(split: Split = "train", *, size: int = 300) -> dict[str, Any]:
    """Distorts colours, zooms out, IoU-crops and flips (Liu et al., 2016), as torchvision's preset.

    >>> ssd(size=512)["resize"].output_shape
    (512, 512)
    """
    augment = [ops.RandomPhotometricDistort(), ops.RandomZoomOut(), ops.RandomIoUCrop(), _FLIP]
    resize = ops.FixedShapeResizer(size, size)
    return _recipe(split, augment, resize=resize, normalize=ops.Normalize(mean=(123, 117, 104)))


def retinanet(split: Split = "train") -> dict[str, Any]:
    """Picks a short side from 640 to 800 and flips (Lin et al., 2017), as Detectron2's default.

    It serves Faster R-CNN and Mask R-CNN too. Pixels are RGB, normalised as for ImageNet.

    >>> retinanet()["resize"].output_shape
    (1344, 1344)
    """
    augment = [ops.RandomShortestSize(tuple(range(640, 801, 32)), 1333), _FLIP]
    eval_resize = ops.KeepAspectRatioResizer(800, 1333, multiple=32)
    resize = ops.PadToMultipleResizer(32, max_size=1333)
    return _recipe(split, augment, eval_resize, resize=resize, **_IMAGENET)


def efficientdet(split: Split = "train", *, size: int = 512) -> dict[str, Any]:
    """Flips and scales by 0.1 to 2 (Tan et al., 2020), as TFOD's EfficientDet configs do.

    Pixels are sampled with half-pixel centres. `size` is 512 for D0, and 1536 for D7.

    >>> efficientdet(size=640)["augment"][1].output_size
    640
    """
    augment = [_FLIP, ops.RandomScaleCropAndPadToSquare(size)]
    return _recipe(split, augment, resize=ops.KeepAspectRatioResizer(size, size), **_IMAGENET)


def detr(split: Split = "train") -> dict[str, Any]:
    """Flips, crops and rescales at random (Carion et al., 2020), as in facebookresearch/detr.

    Boxes are `cxcywh` fractions of the unpadded image, which `Batch.pixel_mask` marks. Crowds
    are left out of eval too.

    >>> detr()["box_format"], detr()["box_units"]
    ('cxcywh', 'true')
    """
    crop = ops.RandomShortestSize((400, 500, 600), None), ops.RandomSizeCrop(384, 600)
    augment = [_FLIP, ops.Maybe(crop), ops.RandomShortestSize(tuple(range(480, 801, 32)), 1333)]
    eval_resize, resize = ops.KeepAspectRatioResizer(800, 1333), ops.IdentityResizer(max_size=1333)
    targets: dict[str, Any] = {"box_format": "cxcywh", "box_units": "true", "drop_crowd": True}
    return _recipe(split, augment, eval_resize, resize=resize, **_IMAGENET, **targets)


def large_scale_jitter(split: Split = "train", *, size: int = 1024) -> dict[str, Any]:
    """Flips and scales by 0.1 to 2 (Ghiasi et al., 2021), as in tensorflow/tpu.

    The crop's place is drawn for each axis, and the padding is 0 after normalising.

    >>> large_scale_jitter()["resize"].output_shape
    (1024, 1024)
    """
    augment = [_FLIP, ops.RandomScaleCrop(size)]
    eval_resize, resize = ops.KeepAspectRatioResizer(size, size), ops.IdentityResizer(max_size=size)
    return _recipe(split, augment, eval_resize, resize=resize, **_IMAGENET)


def copy_paste(split: Split = "train", *, size: int = 1024) -> dict[str, Any]:
    """Pastes objects between two images (Ghiasi et al., 2021), as in tensorflow/tpu.

    Both get large-scale jitter first. Masks come as 112 x 112 crops of their boxes. For whole
    ones, override `masks=True`.

    >>> copy_paste()["masks"].relative_to
    'box'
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
) -> dict[str, Any]:
    """Applies mosaic, affine, mixup, HSV jitter and flip (Ge et al., 2021), as YOLOX does.

    It follows commit 6ddff48, but keeps one size unless `multi_scale` is set. Boxes are `cxcywh` in
    pixels, and pixels are RGB from 0 to 255.

    >>> yolox(num_epochs=100)["augment"][0].stop_epoch
    85.0

    Args:
        num_epochs: How many epochs the training stream has.
        final_epochs: How many of those, at the end, go without mosaic, affine and mixup.
        multi_scale: Whether training redraws the output's side every ten steps as YOLOX does,
            from 160 under `size` to 160 over it in steps of 32. That compiles eleven shapes.
    """
    stop = checked("num_epochs", num_epochs, Count) - checked("final_epochs", final_epochs, Natural)
    grey, fit = (114, 114, 114), ops.RandomShortestSize((size,), size)
    partner = fit, ops.PadToSize(size, size, grey), ops.RandomImageScale(0.5, 1.5), _FLIP
    affine = ops.RandomAffine(
        max_rotation=10,
        min_scale=0.1,
        max_scale=2,
        max_shear_x=2,
        max_shear_y=2,
        max_translation=0.1,
        output_size=size,
        pad_color=grey,
        style="YOLOX",
    )
    mixing = ops.Mosaic(size), affine, ops.MixUp(partner_ops=partner)
    schedule = ops.Schedule(mixing, stop_epoch=max(stop, 0), otherwise=(fit,))
    offsets = (0, *range(-160, 0, 32), *range(32, 161, 32))
    sides = [size + offset for offset in offsets if not offset or size + offset >= 32]
    fixed, *others = (ops.KeepAspectRatioResizer(n, n, per_channel_pad_value=grey) for n in sides)
    is_drawn = checked("multi_scale", multi_scale, bool)
    return {"num_epochs": num_epochs} | _recipe(
        split,
        [schedule, ops.RandomHSVJitter(), _FLIP, ops.DropSmallBoxes()],
        fixed,
        resize=ops.MultiScale((fixed, *others), every=10) if is_drawn else fixed,
        max_boxes=120,
        box_format="cxcywh",
        box_units="pixels",
    )


def _recipe(
    split: Split, augment: Sequence[ops.Op], eval_resize: ops.Resizer | None = None, **shared: Any
) -> dict[str, Any]:
    if checked("split", split, Split) == "train":
        return {"augment": tuple(augment), "drop_crowd": True, **shared}
    resize = eval_resize or shared["resize"]
    return shared | {"resize": resize, "shuffle": False, "num_epochs": 1}
