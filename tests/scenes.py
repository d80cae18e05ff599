"""Scenes made straight from arrays, for tests that call ops without a pipeline."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.scene.start import scene_of

SLOTS = 8


def scene_with(pixels, boxes=(), *, canvas=None, stored=None, masks=None, keypoints=None):
    """The rest of the canvas is noise, which nothing may read. With `stored`, it is shrunk."""
    height, width, channels = pixels.shape
    noise = np.random.default_rng(0).integers(0, 256, (*(canvas or (height, width)), channels + 1))
    image, planes = noise[..., 1:].astype(np.uint8), noise[None, ..., 0].astype(np.uint8)
    image[:height, :width] = pixels

    def in_slots(values, dtype=np.float32):
        values = np.asarray(values, dtype)
        return np.pad(values, [(0, SLOTS - len(values))] + [(0, 0)] * (values.ndim - 1))

    valid = np.arange(SLOTS) < len(boxes)
    fields = {"boxes": in_slots(np.reshape(boxes, (-1, 4))), "valid": valid}
    if keypoints is not None:
        fields["keypoints"] = in_slots(keypoints)
        fields["keypoint_visibility"] = in_slots(np.ones(np.shape(keypoints)[:2]), bool)
    layers = {"additional_channels": image[..., 3:]} if channels > 3 else {}
    if masks is not None:
        layers["masks"] = planes
        planes[:, :height, :width] = np.packbits(masks, 0, bitorder="little")
    labels = np.arange(SLOTS, dtype=np.int32)
    row = RawBatch(
        image=image[..., :3],
        true_shape=np.int32([height, width]),
        original_shape=np.int32(stored or (height, width)),
        objects=fields | {"labels": labels},
        per_image={},
        planes=layers,
        **dict.fromkeys(["record_index", "example_mask", "num_truncated", "key"]),
    )
    return scene_of(jax.tree.map(jnp.asarray, row))


def pixels_of(scene):
    height, width = np.asarray(scene._picture.extent, int)
    return np.asarray(scene._picture.canvas, np.float32)[:height, :width]


def masks_of(scene):
    height, width = np.asarray(scene._picture.extent, int)
    planes = np.asarray(scene._picture.masks)[:, :height, :width]
    return np.unpackbits(planes, 0, bitorder="little").astype(bool)


def marked(height, width, boxes, **options):
    """A scene whose pixels tell where they came from.

    Red and green are the stored row and column, blue has bit `k` set on object `k`, and an
    additional channel is 1 more than blue. Each object has keypoints on a grid over its box.
    """
    rows, columns = np.mgrid[:height, :width]
    corners = np.reshape(boxes, (-1, 2, 2)) * [height, width]
    masks = np.array(
        [
            (y0 <= rows) & (rows < y1) & (x0 <= columns) & (columns < x1)
            for (y0, x0), (y1, x1) in corners
        ]
    )
    bits = np.packbits(masks, 0, bitorder="little")[0]
    places = np.mgrid[0.05:0.95:4j, 0.05:0.95:4j].reshape(2, -1).T
    points = np.floor(corners[:, :1] + places * (corners[:, 1:] - corners[:, :1])) + 0.5
    pixels = np.dstack([rows, columns, bits, bits + 1])
    return scene_with(pixels, boxes, masks=masks, keypoints=points / [height, width], **options)


def assert_all_follows_the_pixels(before, after, *, whole):
    """For a `marked` scene that moved by nearest pixels, as a `whole` or in its boxes."""
    before, after = jax.device_get((before, after))
    pixels, valid = pixels_of(after), after.valid
    extent, old_extent = np.array(pixels.shape[:2]), before._picture.extent
    shown = pixels[..., 3] > 0
    bits = np.where(shown, pixels[..., 2], 0).astype(np.uint8)
    np.testing.assert_array_equal(pixels[shown, 3], bits[shown] + 1)
    np.testing.assert_array_equal(masks_of(after), np.unpackbits(bits[None], 0, bitorder="little"))

    # A visible keypoint is within a pixel of the one that it marked; a hidden one's pixel is gone.
    points, visible = after._objects["keypoints"] * extent, after._objects["keypoint_visibility"]
    marks, (rows, columns) = before._objects["keypoints"] * old_extent - 0.5, np.nonzero(shown)
    for slot, k in np.argwhere(before._objects["keypoint_visibility"]):
        apart = np.abs(pixels[shown, :2] - marks[slot, k]).max(1)
        away = np.abs(np.column_stack([rows, columns]) + 0.5 - points[slot, k]).max(1)
        if valid[slot] and visible[slot, k]:
            assert (apart[away < 1.5] < 1.01).any()
        elif (apart < 0.01).any():  # Its centre may have crossed the edge by less than a pixel.
            assert (away[apart < 0.01] < 1.5).all() and (away < 1.5).sum() < 9
    if not whole:
        np.testing.assert_array_equal(after.boxes, before.boxes)
        np.testing.assert_array_equal(after._to_stored, before._to_stored)
        return
    assert ((points >= -1e-3) & (points <= extent + 1e-3))[visible & valid[:, None]].all()
    for mask, box, is_valid in zip(masks_of(after), after.boxes, valid, strict=True):
        assert is_valid or not mask.any()
        centres = np.argwhere(mask) + 0.5
        assert ((centres > box[:2] * extent - 1.5) & (centres < box[2:] * extent + 1.5)).all()
    places = np.column_stack([(rows + 0.5) / extent[0], (columns + 0.5) / extent[1], rows * 0 + 1])
    found = places @ after._to_stored.T * old_extent / before.size
    np.testing.assert_allclose(found, pixels[shown, :2] + 0.5, atol=0.51)
