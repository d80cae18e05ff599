"""Rotated rectangles and a map of classes are painted, and must still match after each op."""

import numpy as np
import pytest
from every_op import OPS
from helpers import over, take
from kinds import DARK, SIZE, corners_of, depth_in, rectangles, turned

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.contract.paint import eroded, slacks

# AutoAugment changes the colours too, and has its own tests.
GEOMETRIC = {
    name: [op]
    for name, op in OPS.items()
    if isinstance(op, ops.GeometricOp | ops.Resizer) and name != "autoaugment_image"
}
BLACK = {"pad_color": 0}
CHAINS = {
    "three_turns": [ops.RandomRotation(), ops.RandomRotation90(), ops.RandomRotation(expand=True)],
    "shear": [ops.RandomAffine(180, 0.8, 1.2, 8, 8, 0.2), ops.RandomVerticalFlip()],
    "mosaic_and_turn": [ops.Mosaic(64, **BLACK), ops.RandomRotation(method="NEAREST_NEIGHBOR")],
}


def batch_after(steps, source=None, **options):
    *augment, resize = (
        steps
        if isinstance(steps[-1], ops.Resizer)
        else [*steps, ops.LetterboxResizer(96, 96, **BLACK)]
    )
    options = {"rotated_boxes": True, "segmentation": True, "max_boxes": 16} | options
    pipeline = jdi.Pipeline(
        source or [*map(turned, range(16))],
        batch_size=16,
        augment=augment,
        resize=resize,
        shuffle=False,
        box_units="pixels",
        num_classes=4,
        max_input_boxes=16,
        **options,
    )
    return take(pipeline.iterate(over(1)), 1)[0]


def disagreements(batch, name=""):
    """Counts the pixels that are wrong for the rotated boxes, and for the map."""
    shape, slack, wrong = batch.image.shape[1:3], slacks(batch, 1.3), np.zeros(2, int)
    for row, channel in np.ndindex(len(batch.image), 3):
        paint = batch.image[row, ..., channel] > (80 if name == "mix_up" else 127)
        slots = np.flatnonzero(batch.labels[row] == channel)
        depths = [depth_in(batch.rotated_boxes[row, slot], shape) for slot in slots]
        depth, classes = np.max([np.full(shape, -np.inf), *depths], 0), batch.segmentation[row]
        if name != "copy_paste":  # A rotated box stays where its object is covered.
            # Where a crop's padding is, the map tells, since the rotated box stays whole.
            dark = batch.image[row, ..., channel] < 50
            wrong[0] += (dark & (depth > slack[row] + 1) & eroded(classes >= 0, slack[row])).sum()
        if "crop" not in name and name != "copy_paste":  # These drop objects that still show.
            wrong[0] += (paint & (depth < -slack[row] - 1)).sum()
        wrong[1] += (eroded(classes == channel, slack[row]) & ~paint).sum()
        wrong[1] += (name != "mix_up") * (eroded(paint, slack[row]) & (classes != channel)).sum()
    return wrong.tolist()


@pytest.mark.parametrize("name", GEOMETRIC | CHAINS)
def test_annotations_and_pixels_agree(name):
    batch = batch_after((GEOMETRIC | CHAINS)[name], masks=name == "copy_paste")
    assert batch.valid.sum() >= 16
    assert {*np.unique(batch.segmentation)} - {-1} == {0, 1, 2, DARK}
    assert (batch.segmentation[~np.asarray(batch.pixel_mask)] == -1).all()
    assert disagreements(batch, name) == [0, 0]
    *_, width, height, angle = batch.rotated_boxes[batch.valid].astype(float).T
    assert ((width >= height) & (-np.pi / 2 <= angle) & (angle < np.pi / 2)).all()
    assert not batch.rotated_boxes[~batch.valid].any()


def test_the_comparison_fails_on_a_wrong_angle_and_a_shifted_map():
    batch = batch_after(GEOMETRIC["random_rotation"])
    mirrored = batch.rotated_boxes * np.float32([1, 1, 1, 1, -1])
    wrong = batch.replace(rotated_boxes=mirrored, segmentation=np.roll(batch.segmentation, 5, 2))
    assert min(disagreements(wrong)) > 100


def test_boxes_stay_tight_through_several_turns_and_map_back():
    batch = batch_after([ops.RandomRotation(expand=True)] * 2 + [ops.RandomHorizontalFlip()])
    assert batch.valid.sum() == 48
    corners = np.array([[corners_of(*box) for box in row[:3]] for row in batch.rotated_boxes])
    hulls = np.concatenate([corners.min(2), corners.max(2)], -1)
    np.testing.assert_allclose(batch.boxes[:, :3], hulls, atol=0.2)
    stored = np.array([*map(rectangles, range(16))])
    back = batch.rotated_boxes_to_original(batch.rotated_boxes)[:, :3]
    np.testing.assert_allclose(back, stored, atol=0.15)
    points = batch.rotated_boxes_to_original(batch.rotated_boxes, format="corners")[0, 0]
    expected = corners_of(*stored[0, 0])[:, ::-1]
    np.testing.assert_allclose(np.sort(points, 0), np.sort(expected, 0), atol=0.15)


def test_a_positive_angle_turns_clockwise_and_a_quarter_adds_no_pixel():
    steps = [ops.RandomRotation(90, 90, expand=True), ops.IdentityResizer(max_size=80)]
    batch = batch_after(steps)
    assert batch.true_shape.tolist() == [[80, 60]] * 16
    np.testing.assert_allclose(batch.image[0, :, :60], np.rot90(turned(0).image, -1), atol=0.1)
    np.testing.assert_array_equal(
        batch.segmentation[0, :, :60], np.rot90(turned(0).segmentation, -1)
    )


class TopLeft(ops.GeometricOp):
    min_overlap: float = 0.0

    def apply(self, key, scene):
        return scene.crop((0, 0), (50, 50), min_overlap=self.min_overlap)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([TopLeft()], [0, 2]),
        ([TopLeft(0.4)], [0, 2]),
        ([TopLeft(0.6)], [2]),
        ([TopLeft(), TopLeft(), ops.DropCutBoxes(0.49)], [0, 2]),
        ([TopLeft(), ops.DropCutBoxes(0.51)], [2]),
    ],
)
def test_a_cut_box_goes_by_its_own_visible_share(steps, kept):
    """The window has half, none and all of them, though it has a part of each upright box."""
    boxes = [(50, 30, 40, 4, np.pi / 4), (55, 55, 60, 2, -np.pi / 4), (20, 20, 20, 6, 1)]
    corners = [corners_of(*box) / 100 for box in boxes]
    example = jdi.Example(np.zeros((100, 100), np.uint8), labels=[0, 1, 2], rotated_boxes=corners)
    batch = batch_after([*steps, ops.FixedShapeResizer(50, 50)], [example], segmentation=False)
    assert batch.labels[0][batch.valid[0]].tolist() == kept
    if 0 in kept:
        np.testing.assert_allclose(batch.rotated_boxes[0, 0], (50, 30, 40, 4, np.pi / 4), atol=1e-3)
        assert batch.boxes[0, 0, 3] == pytest.approx(50)


def test_jitter_stretches_a_rotated_box_with_its_upright_one():
    batch = batch_after(
        [ops.RandomJitterBoxes(0.3, "SHRINK_SYMMETRIC_XY"), ops.FixedShapeResizer(*SIZE)]
    )
    stored = np.array([*map(rectangles, range(16))])
    shares = (batch.boxes[:, :3, 2] - batch.boxes[:, :3, 0]) / [
        np.ptp(turned(i).rotated_boxes[..., 0], axis=1) * SIZE[0] for i in range(16)
    ]
    assert shares.min() < 0.8
    np.testing.assert_allclose(batch.rotated_boxes[:, :3, 2], stored[..., 2] * shares, atol=1e-3)


@pytest.mark.parametrize(("weight", "own"), [(0.5, True), (0.7, False)])
def test_mix_up_takes_the_classes_of_the_stronger_image(weight, own):
    source = [turned(index, segmentation=np.full(SIZE, index % 4)) for index in range(16)]
    batch = batch_after([ops.MixUp(weight, weight), ops.FixedShapeResizer(*SIZE)], source)
    assert (batch.segmentation == batch.segmentation[:, :1, :1]).all()
    assert (batch.segmentation[:, 0, 0] == np.arange(16) % 4).all() == own
