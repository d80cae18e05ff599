"""Draws one image with its annotations."""

import colorsys
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from jaxdet_input._src.core.arguments import checked
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.limits import MAX_TILE_SIDE
from jaxdet_input._src.io.maps import resized_map

Colour = tuple[int, ...]

SIDE = 320
_SMALLEST, _SHEET_WIDTH = 16, 1920
_FONT_SIZE, _LINE, _GAP, _LONGEST_NAME = 12, 15, 8, 40
_MASK_OPACITY, _POINT_RADIUS = 0.5, 2.5
_THIN_BELOW = 32  # Pixels. A thick outline would hide a smaller rotated box.
_NAMED_SHARE = 0.02
# The sides differ, so that a flip which fails to swap them shows.
_POINT_COLOURS = {"left": (255, 70, 70), "right": (60, 160, 255)}


class Look(NamedTuple):
    """The longer side of each image on a sheet, and whether its boxes have their names."""

    side: int = SIDE
    show_labels: bool = True


USUAL_LOOK = Look()


def checked_look(size: Any, show_labels: Any) -> Look:
    """Checks these arguments of `preview` and `draw`."""
    if not _SMALLEST <= (side := checked("size", size, int)) <= MAX_TILE_SIDE:
        raise ConfigError(f"size must be {_SMALLEST} to {MAX_TILE_SIDE:,} pixels, but is {side:,}.")
    return Look(side, checked("show_labels", show_labels, bool))


def draw(
    image: ArrayLike,
    boxes: ArrayLike = (),
    labels: ArrayLike | None = (),
    *,
    names: Sequence[str] = (),
    masks: Iterable[np.ndarray | None] | None = None,
    keypoints: ArrayLike | None = None,
    keypoint_names: Sequence[str] = (),
    corners: ArrayLike | None = None,
    segmentation: np.ndarray | None = None,
    map_names: Sequence[str] = (),
    points: ArrayLike = (),
    side: int = SIDE,
    colours: Sequence[Colour] | None = None,
    scores: Sequence[float] | None = None,
    show_labels: bool = True,
) -> Image.Image:
    """Returns the annotated image as an RGB picture whose longer side is `side`.

    >>> draw(np.zeros((30, 60)), [[0.2, 0.2, 0.8, 0.6]], [0], names=["cat"]).size
    (320, 160)

    Args:
        image: As for `displayable`.
        boxes: `[n, 4]`, `(ymin, xmin, ymax, xmax)` as fractions of the image.
        labels: `[n]`, zero-based, or None for boxes without classes.
        names: The name of each label.
        masks: One for each box, over the whole image, in any resolution.
        keypoints: `[n, K, 2]`, `(y, x)` as fractions of the image; NaN where not visible.
        corners: `[n, 4, 2]`, those of rotated boxes, which are drawn in place of the upright ones.
        segmentation: Each pixel's class or -1, in any resolution. `map_names` names the classes.
        points: `[m, 2]`, further points, such as DensePose's.
        colours: One for each box, in place of its label's.
        scores: One for each box, to follow its name.
    """
    picture = Image.fromarray(displayable(image))
    scale = side / max(picture.size)
    picture = picture.resize([max(round(length * scale), 1) for length in picture.size])
    classes = np.asarray(np.zeros(np.size(boxes) // 4) if labels is None else labels, int).tolist()
    colours = colours or [colour_of(label) for label in classes]
    places = {} if segmentation is None else _tint_classes(picture, segmentation)
    for mask, colour in zip(() if masks is None else masks, colours, strict=False):
        if mask is not None:
            _tint(picture, mask, colour)

    pen = ImageDraw.Draw(picture)
    upright = _in_pixels(np.reshape(boxes, (-1, 2, 2)), picture)
    shown = [k for k, box in enumerate(upright) if not np.isnan(box).any()]
    for k in shown:
        start, stop = upright[k].min(0), upright[k].max(0)
        if corners is None:
            pen.rectangle([*start, *np.maximum(stop - 1, start)], outline=colours[k], width=2)
        else:
            outline = np.asarray(corners)[k, [0, 1, 2, 3, 0], ::-1].clip(-9, 9) * picture.size - 0.5
            pen.line(outline.ravel().tolist(), colours[k], 1 + (max(stop - start) > _THIN_BELOW))
    for label, place in places.items() if show_labels else ():
        if not map_names or label not in classes:  # Its objects have the name already.
            _draw_label(picture, _class_text(label, map_names), place, colour_of(label))
    for k in shown if show_labels else ():
        name = "" if labels is None else _class_text(classes[k], names)
        if text := (f"{name} {scores[k]:.2f}" if scores else name).strip():
            _draw_label(picture, text, upright[k].min(0), colours[k])
    for point in _in_pixels(np.reshape(points, (-1, 2)), picture).tolist():
        pen.circle(point, _POINT_RADIUS - 0.5, fill="yellow", outline="black")
    for own in () if keypoints is None else _in_pixels(keypoints, picture):
        for k in np.flatnonzero(~np.isnan(own).any(1)).tolist():
            name = keypoint_names[k].lower() if k < len(keypoint_names) else ""
            colour = next((c for word, c in _POINT_COLOURS.items() if word in name), (255,) * 3)
            pen.circle(own[k].tolist(), _POINT_RADIUS, fill=colour, outline="black")
    return picture


def displayable(image: ArrayLike) -> np.ndarray:
    """Converts `[height, width]` or `[height, width, channels]` values of 0 to 255 to uint8 RGB.

    With one or two channels the first is grey. Further channels are left out.
    """
    pixels = np.atleast_3d(np.asarray(image))
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, 2)
    if pixels.dtype == np.uint8:
        return pixels
    return np.nan_to_num(pixels.astype(np.float32)).round().clip(0, 255).astype(np.uint8)


def captioned(picture: Image.Image, text: str, width: int = 0) -> Image.Image:
    """Returns the picture above a line of text, on white that is at least `width` wide."""
    tile = Image.new("RGB", (max(picture.width, width), picture.height + _LINE + 3), "white")
    tile.paste(picture)
    ImageDraw.Draw(tile).text((0, picture.height + 2), _one_line(text, 200), "black", _font())
    return tile


def sheet(tiles: Sequence[Image.Image], columns: int) -> Image.Image:
    """Arranges tiles in a grid, whose rows and columns each fit their largest tile."""
    rows = range(math.ceil(len(tiles) / columns))
    widths = [max(t.width for t in tiles[c::columns]) for c in range(min(columns, len(tiles)))]
    heights = [max(t.height for t in tiles[r * columns :][:columns]) for r in rows]
    lefts, tops = (np.cumsum([_GAP, *np.add(sides, _GAP)]).tolist() for sides in (widths, heights))
    result = Image.new("RGB", (lefts[-1], tops[-1]), "white")
    for index, tile in enumerate(tiles):
        result.paste(tile, (lefts[index % columns], tops[index // columns]))
    return result


def columns_for(look: Look) -> int:
    """Returns how many tiles fit side by side on a screen."""
    return max(_SHEET_WIDTH // look.side, 1)


def colour_of(label: int) -> Colour:
    """Returns a light colour, on which black text can be read."""
    hue = (0.15 + label * 0.618) % 1  # Steps of the golden ratio keep neighbours apart.
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.65, 1))


def _in_pixels(points: ArrayLike, picture: Image.Image) -> np.ndarray:
    """Converts `(y, x)` fractions to `(x, y)` pixels, clipped to the picture."""
    return np.asarray(points, float)[..., ::-1].clip(0, 1) * picture.size


def _class_text(label: int, names: Sequence[str]) -> str:
    name = _one_line(names[label], _LONGEST_NAME) if 0 <= label < len(names) else ""
    if name and name.isascii():
        return name
    return f"label {label} {name}".strip()  # Pillow's own font has few other letters.


def _tint(picture: Image.Image, mask: np.ndarray, colour: Colour) -> None:
    """Tints a mask, with a dark outline that shows on a background of the same colour."""
    area = Image.fromarray((np.asarray(mask) > 0) * np.uint8(255))
    area = area.resize(picture.size, Image.Resampling.BILINEAR).point(lambda v: 255 * (v > 127))
    picture.paste(colour, mask=area.point(lambda v: round(v * _MASK_OPACITY)))
    picture.paste(tuple(v // 3 for v in colour), mask=area.filter(ImageFilter.FIND_EDGES))


def _tint_classes(picture: Image.Image, segmentation: np.ndarray) -> dict[int, np.ndarray]:
    """Tints a map, and returns a place for the name of each class that covers enough of it."""
    classes = resized_map(segmentation.astype(np.int32), segmentation.shape, picture.size[::-1])
    places = {}
    for label in np.unique(classes[classes >= 0]).tolist():
        _tint(picture, region := classes == label, colour_of(label))
        if region.mean() >= _NAMED_SHARE:
            pixels = np.argwhere(region)[:, ::-1]
            places[label] = pixels[np.abs(pixels - np.median(pixels, 0)).sum(1).argmin()]
    return places


def _draw_label(picture: Image.Image, text: str, corner: np.ndarray, colour: Colour) -> None:
    pen = ImageDraw.Draw(picture)
    width = pen.textlength(text, _font()) + 4
    left, top = max(min(corner[0], picture.width - width), 0), max(corner[1] - _LINE, 0)
    pen.rectangle((left, top, left + width, top + _LINE - 1), fill=colour)
    pen.text((left + 2, top), text, "black", _font())


def _one_line(text: str, longest: int) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:longest])


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(_FONT_SIZE)
