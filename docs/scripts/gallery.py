"""Draws what each op does to one generated picture, and writes the page that shows them.

python docs/scripts/gallery.py                  # writes the gallery's page
python docs/scripts/gallery.py --pictures [OP]  # and draws these pictures, or all
"""

import argparse
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageDraw

import jaxdet_input as jdi
from jaxdet_input import ops, recipes
from jaxdet_input._src.ops.base import registered
from jaxdet_input._src.tools.preview.drawing import draw

PAGE = Path(__file__).parents[1] / "reference/gallery.md"
PICTURES = Path(__file__).parents[1] / "images/gallery"
HEIGHT, WIDTH = 180, 240
NAMES = ("kite", "house", "tree")
KEYPOINT_NAMES = ("top", "left", "right")
# Where an op needs arguments, or its defaults would show little.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "chain": {"ops": (ops.RandomRotation90(), ops.RandomAdjustHue(0.3))},
    "maybe": {"ops": ops.RandomVerticalFlip(1)},
    "one_of": {"ops": (ops.RandomVerticalFlip(1), ops.RandomRotation90(1), ops.AdjustGamma(3))},
    "schedule": {"ops": ops.RandomVerticalFlip(1), "stop_position": 3},
    "mosaic": {"size": 160},
    "grid_mosaic": {"size": 120, "partner_ops": ops.RandomRotation90()},
    "letterbox_resizer": {"height": 200, "width": 200},
    "drop_cut_boxes": {"min_visible": 0.6},
    "multi_scale": {"resizers": (ops.FixedShapeResizer(90, 120), ops.FixedShapeResizer(150, 200))},
    "mix_up": {"partner_ops": ops.RandomVerticalFlip(1)},
    "copy_paste": {
        "partner_ops": (ops.RandomHorizontalFlip(1), ops.RandomScaleCrop(240, 0.7, 1.2))
    },
    "pad_to_size": {"height": 240, "width": 300, "pad_color": 114},
    "random_scale_crop": {"output_size": 240},
    "drop_small_boxes": {"min_size": 51},
    "adjust_gamma": {"gamma": 2.2},
    "conditional_shape_resizer": {"size_threshold": 120},
    "drop_label_probabilistically": {"label": 1, "drop_probability": 0.5},
    "fixed_shape_resizer": {"height": 60, "width": 60, "resize_method": "NEAREST_NEIGHBOR"},
    "identity_resizer": {"max_size": 300},
    "keep_aspect_ratio_resizer": {"min_dimension": 200, "max_dimension": 200},
    "normalize_image": {"target_minval": 100, "target_maxval": 200},
    "pad_to_multiple_resizer": {"multiple": 100, "convert_to_grayscale": True},
    "random_absolute_pad_image": {"max_height_padding": 100, "max_width_padding": 100},
    "random_adjust_contrast": {"min_delta": 0.3, "max_delta": 2},
    "random_adjust_hue": {"max_delta": 0.3},
    "random_adjust_saturation": {"min_delta": 0.1, "max_delta": 2},
    "random_affine": {
        "max_rotation": 30,
        "min_scale": 0.6,
        "max_scale": 1.4,
        "max_shear_x": 15,
        "max_translation": 0.1,
    },
    "random_downscale_to_target_pixels": {"min_target_pixels": 1000, "max_target_pixels": 20000},
    "random_hsv_jitter": {"max_hue": 20, "max_saturation": 90, "max_value": 60},
    "random_jitter_boxes": {"ratio": 0.4},
    "random_jpeg_quality": {"max_jpeg_quality": 20},
    "random_patch_gaussian": {"min_patch_size": 50, "max_patch_size": 120},
    "random_pixel_value_scale": {"minval": 0.5, "maxval": 1.5},
    "random_rotation": {"expand": True},
    "random_resize_method": {"target_height": 30, "target_width": 40},
    "random_rgb_to_gray": {"probability": 0.5},
    "random_scale_crop_and_pad_to_square": {"output_size": 240},
    "random_self_concat_image": {
        "concat_vertical_probability": 0.5,
        "concat_horizontal_probability": 0.5,
    },
    "random_shortest_size": {"sizes": (40, 90, 150, 300), "max_size": 320},
    "random_size_crop": {"min_size": 80, "max_size": 200},
    "random_zoom_out": {"probability": 1.0},
    "remap_labels": {"original_labels": (1,), "new_label": 3},
    "resize_image": {"new_height": 100, "new_width": 240},
    "subtract_channel_mean": {"means": (120, 60, 0)},
}
# For an op that shows nothing by itself.
BEFORE = {"drop_cut_boxes": ops.RandomSizeCrop(120, 170)}
_OUTLINES = [
    [(55, 15), (30, 40), (80, 32), (62, 80)],
    [(150, 60), (105, 100), (200, 100), (190, 100), (190, 160), (115, 160), (115, 100)],
    [(45, 95), (20, 150), (72, 150), (50, 150), (50, 170), (41, 170), (41, 150)],
]
_COLOURS = [(235, 70, 60), (240, 200, 120), (20, 95, 45)]
_DRAWS, _SIDE, _GAP = 5, 170, 6
_KINDS: dict[str, Any] = {
    "Geometry": ops.GeometricOp,
    "Colour": ops.ColorOp,
    "Resizers": ops.Resizer,
    "Ops within ops": (ops.Chain, ops.Maybe, ops.OneOf, ops.Schedule),
    "Boxes and classes": ops.Op,
}
_INTRODUCTION = """\
<!-- Written by docs/scripts/gallery.py. -->
# Gallery

Each strip shows random draws of an op on this picture, with the height and width of each result. A
left keypoint is red, and a right one blue. An op's name leads to its arguments.

![A kite, a house and a tree, with boxes, masks and keypoints](../images/gallery/before.jpg)"""


def ops_by_kind() -> dict[str, dict[str, Any]]:
    """Returns the library's op classes under their headings, by their names in configs."""
    by_kind: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
    for name, cls in sorted(registered().items()):
        if cls.__module__.startswith("jaxdet_input"):
            by_kind[next(k for k, base in _KINDS.items() if issubclass(cls, base))][name] = cls
    return by_kind


def caption(name: str) -> str:
    """Returns a sentence with the arguments that an op's picture was drawn with, if any."""
    if name not in ARGUMENTS:
        return ""
    shown = ", ".join(f"{key}={value!r}" for key, value in ARGUMENTS[name].items())
    return f"Shown with `{shown}`" + (f", after `{BEFORE[name]}`." if name in BEFORE else ".")


def page() -> str:
    """Returns the text of the gallery's page."""
    blocks = [_INTRODUCTION]
    for kind, classes in ops_by_kind().items():
        blocks.append(f"## {kind}")
        for name, cls in classes.items():
            summary = inspect.cleandoc(cls.__doc__).partition("\n")[0]
            blocks.append(f"[`{cls.__name__}`](ops.md#jaxdet_input.ops.{cls.__name__}): {summary}")
            blocks.append(f"![{cls.__name__}](../images/gallery/{name}.jpg)")
    return "\n\n".join(blocks) + "\n"


def example() -> jdi.Example:
    """A kite, a house and a tree in a landscape. Each outline starts with its keypoints."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    sky = np.dstack([90 + rows, 150 + rows / 2, 250 - columns / 8])
    field = np.dstack([110 + columns / 3, 190 - (columns + rows) // 8 % 2 * 30, 60 + 0 * rows])
    pixels = np.where((rows < 125 + 10 * np.sin(columns / 40))[..., None], sky, field)
    masks = []
    for (top, left, right, *rest), colour in zip(_OUTLINES, _COLOURS, strict=True):
        mask = Image.new("1", (WIDTH, HEIGHT))
        ImageDraw.Draw(mask).polygon([left, top, right, *rest], fill=1)
        masks.append(np.array(mask))
        pixels[masks[-1]] = colour
    corners = [np.array(outline)[:, ::-1] / (HEIGHT, WIDTH) for outline in _OUTLINES]
    return jdi.Example(
        pixels.clip(0, 255).astype(np.uint8),
        [[*points.min(0), *points.max(0)] for points in corners],
        [0, 1, 2],
        masks=masks,
        keypoints=[points[:3] for points in corners],
        keypoint_names=KEYPOINT_NAMES,
    )


def write_pictures(names: Sequence[str]) -> None:
    """Draws the strips of these ops, and of recipes named like `recipe_ssd`. By default all."""

    def save(name: str, op: ops.Op, before: Sequence[ops.Op] = ()) -> None:
        if not names or name in names:
            _strip(op, before).save(PICTURES / f"{name}.jpg", quality=85)

    if not names or "batch" in names:
        _batch().save(PICTURES.parent / "batch.png")
    save("before", ops.IdentityResizer(max_size=(HEIGHT, WIDTH)))
    for classes in ops_by_kind().values():
        for name, cls in classes.items():
            save(name, cls(**ARGUMENTS.get(name, {})), [BEFORE[name]] if name in BEFORE else [])
    for name in recipes.__all__:
        arguments = getattr(recipes, name)(**{"deim": {"first_epochs": 0}}.get(name, {}))
        save(f"recipe_{name}", arguments["resize"], arguments["augment"])


def _batch() -> Image.Image:
    """Returns the picture at the top of the README."""
    augment = [
        ops.Maybe((ops.Mosaic(size=200),), probability=0.4),
        ops.RandomHorizontalFlip(),
        ops.RandomCropImage(min_area=0.4),
        ops.RandomHSVGains(),
    ]
    resize = ops.FixedShapeResizer(180, 180)
    pipeline = jdi.Pipeline([example()], batch_size=4, augment=augment, resize=resize, masks=True)
    return jdi.draw(pipeline.batch_at(0), label_map=jdi.LabelMap(NAMES), size=200)


def _strip(op: ops.Op, before: Sequence[ops.Op] = ()) -> Image.Image:
    resize = op if isinstance(op, ops.Resizer) else ops.IdentityResizer()
    pipeline = jdi.Pipeline(
        [example()],
        batch_size=_DRAWS,
        augment=before if op is resize else [*before, op],
        resize=resize,
        canvas=(HEIGHT, WIDTH),
        max_boxes=24,
        masks=True,
        keypoints=True,
        seed=3,
    )
    # A draw for the whole batch shows from step to step, and any other from row to row.
    steps, rows = (_DRAWS, 1) if isinstance(op, ops.MultiScale) else (1, _DRAWS)
    batches = [jax.device_get(pipeline.batch_at(step)) for step in range(steps)]
    tiles = [_tile(batch, row, op, whole=op is resize) for batch in batches for row in range(rows)]
    if all(tile == tiles[0] for tile in tiles):
        tiles = tiles[:1]
    strip = Image.new("RGB", (len(tiles) * (_SIDE + _GAP), max(t.height for t in tiles)), "white")
    for index, tile in enumerate(tiles):
        strip.paste(tile, (index * (_SIDE + _GAP), 0))
    return strip


def _tile(batch: Any, row: int, op: ops.Op, *, whole: bool) -> Image.Image:
    """Masks are tinted, except where that would hide a change of colour."""
    height, width = shape = batch.image.shape[1:3] if whole else batch.true_shape[row]
    live, scale = batch.valid[row], np.divide(batch.image.shape[1:3], shape)
    if isinstance(op, ops.ScaleBoxesToPixelCoordinates):
        scale /= shape
    points = np.where(
        batch.keypoint_visibility[row, live, :, None], batch.keypoints[row, live], np.nan
    )
    tile = draw(
        batch.image[row, :height, :width].clip(0, 255),
        batch.boxes[row, live] * np.tile(scale, 2),
        batch.labels[row, live],
        names=NAMES,
        masks=None if isinstance(op, ops.ColorOp) else batch.masks[row, live, :height, :width],
        keypoints=points * scale,
        keypoint_names=KEYPOINT_NAMES,
        side=_SIDE,
    )
    captioned = Image.new("RGB", (_SIDE, tile.height + 14), "white")
    captioned.paste(tile, (0, 14))
    ImageDraw.Draw(captioned).text((0, 1), "{} x {}".format(*batch.true_shape[row]), "black")
    return captioned


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", nargs="*", metavar="OP", help="these pictures, or all")
    PAGE.write_text(page())
    if (wanted := parser.parse_args().pictures) is not None:
        write_pictures(wanted)
