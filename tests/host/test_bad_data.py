"""Guarantee 5: nothing vanishes unreported, and bad records are named."""

import dataclasses
import struct

import jax
import numpy as np
import pytest
from helpers import (
    NAMES,
    assert_same,
    encode,
    examples,
    flip_byte,
    painted,
    record,
    small_pipeline,
    take,
    write_tfrecord,
)
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops

GOOD = painted(0)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
JPEG = encode(NOISE, "JPEG")


def with_box(box):
    return jdi.Example(GOOD.image, [[0, 0, 1, 1], box], [0, 1], source_id="odd.jpg")


def with_image(image):
    return dataclasses.replace(GOOD, image=image, source_id="odd.jpg")


def claiming_size(side):
    start = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:start] + struct.pack(">HH", side, side) + JPEG[start + 4 :]


def host_batch(source, **arguments):
    with small_pipeline(source, shuffle=False, **arguments).host_batches() as batches:
        return next(batches), {kind: count for kind, count in batches.counts.items() if count}


BAD = {
    r"box 1, .*\(10, 20, 30, 40\), looks like pixels": with_box([10, 20, 30, 40]),
    "far outside": with_box([0.2, 0.2, 0.6, 1.4]),
    "inf.*far outside": with_box([-np.inf, 0, 1, 1]),
    "corners reversed": with_box([0.6, 0.2, 0.3, 0.4]),
    "class id 4.*ids from 1 to 3": dataclasses.replace(with_box([0, 0, 1, 1]), labels=[0, 3]),
    "label -1": dataclasses.replace(with_box([0, 0, 1, 1]), labels=[0, -1]),
    "not a valid JPEG.*Not found": with_image(b"Not found"),
    "is a web page": with_image(b"<html>Not found</html>"),
    "the image is empty": with_image(b""),
    "truncated": with_image(JPEG[: len(JPEG) // 2]),
    "over the limit": with_image(claiming_size(60_000)),
    "uint8.*float64": with_image(np.zeros((4, 4, 3))),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_example_is_named_or_masked(message):
    source = [*examples(3), BAD[message], *examples(4)]
    with pytest.raises(jdi.DataError, match=f"record 3 .*'odd.jpg'.*{message}"):
        host_batch(source, num_classes=3)
    raw, counts = host_batch(source, num_classes=3, on_error="skip")
    assert counts == {"skipped_records": 1}
    assert raw.example_mask.tolist() == [row != 3 for row in range(8)]
    assert raw.record_index[3] == 3
    assert not raw.objects["valid"][3].any()
    assert not raw.image[3].any()


def test_skipping_leaves_every_other_row_as_it_was(tmp_path, caplog):
    path = write_tfrecord(tmp_path / "data", map(record, range(8)))
    expected = take(small_pipeline(jdi.open_source(path)), 3)
    flip_byte(path, 100)
    with small_pipeline(jdi.open_source(path), on_error="skip").iterate() as batches:
        for batch, clean in zip(take(batches, 3), expected, strict=True):
            others = clean.record_index != 0
            np.testing.assert_array_equal(batch.example_mask, others)
            assert_same(*jax.tree.map(lambda x, others=others: x[others], (batch, clean)))
        assert batches.counts["skipped_records"] == 3
    assert caplog.text.count("Skipped a bad record") == 1
    assert f"{path}, record 0 (byte offset 0)" in caplog.text


def test_a_file_that_went_missing_is_never_skipped(tmp_path):
    path = write_tfrecord(tmp_path / "data", map(record, range(8)))
    batches = small_pipeline(jdi.open_source(path), on_error="skip").iterate()
    path.rename(tmp_path / "away")
    with pytest.raises(jdi.DataError, match=r"data: No such file"):
        next(batches)
    (tmp_path / "away").rename(path)
    assert next(batches).example_mask.all()


def test_wholly_broken_data_fails_even_when_skipping():
    with pytest.raises(jdi.DataError, match="not a valid JPEG"):
        host_batch([with_image(b"junk")] * 8, on_error="skip")
    with pytest.raises(jdi.DataError, match="looks like pixels"):
        host_batch([with_box([10, 20, 30, 40])] * 8, on_error="skip")


def test_data_without_any_object_is_remarked_on(caplog):
    host_batch([jdi.Example(GOOD.image)] * 8)
    assert "None of 8 sampled records has an object" in caplog.text


def test_an_image_that_the_sample_missed_keeps_the_outputs_resolution():
    source = [GOOD, painted(0, (600, 400)), *[GOOD] * 998]
    raw, _ = host_batch(source, resize=jdi.ops.FixedShapeResizer(300, 300))
    assert raw.true_shape[1].tolist() == [320, 320]


def test_small_faults_are_repaired_and_counted():
    boxes = [[-0.003, 0.2, 0.5, 1.014], [0.2, 0.3, 0.2, 0.9], [np.nan] * 4, [0.1, 0.1, 0.2, 0.2]]
    raw, counts = host_batch([jdi.Example(GOOD.image, boxes, range(4)), *examples(7)])
    assert counts == {"clipped_boxes": 1, "degenerate_boxes": 2}
    assert raw.objects["labels"][0][raw.objects["valid"][0]].tolist() == [0, 3]
    np.testing.assert_allclose(raw.objects["boxes"][0, 0], [0, 0.2, 0.5, 1])


def test_unknown_classes_are_an_error_or_dropped_and_counted(tmp_path):
    path = write_tfrecord(tmp_path / "data", map(record, range(8)))
    subset = jdi.open_source(path, label_map=["blue", "red"])
    with pytest.raises(jdi.DataError, match=r"record 0.*no class 'green'. It knows: blue, red"):
        host_batch(subset)
    raw, counts = host_batch(subset, unknown_classes="drop")
    assert counts == {"unknown_class_objects": 8}
    assert raw.objects["labels"][0][raw.objects["valid"][0]].tolist() == [1, 0]
    with pytest.raises(jdi.DataError, match=r"No object .* matches.*'red'.*knows: cat"):
        host_batch(jdi.open_source(path, label_map=["cat"]), unknown_classes="drop")


def test_a_rare_class_is_not_taken_for_a_wrong_label_map(tmp_path):
    records = [record()] * 999 + [record(object__class__text=[b"cat"] * 3)]
    source = jdi.open_source(write_tfrecord(tmp_path / "data", records), label_map=["cat"])
    assert host_batch(source, unknown_classes="drop")[1] == {"unknown_class_objects": 24}


GREY = np.full((24, 32), 120, np.uint8)
COLOUR = Image.new("RGB", (32, 24), (200, 40, 90))
_TABLES = encode(COLOUR, "JPEG").index(b"\xff\xdb")


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        *((encode(COLOUR, kind), (200, 40, 90)) for kind in ("PNG", "BMP", "WEBP", "GIF", "JPEG")),
        (encode(COLOUR, "JPEG", progressive=True), (200, 40, 90)),
        (
            encode(COLOUR, "JPEG")[:_TABLES] + b"\0\0" + encode(COLOUR, "JPEG")[_TABLES:],
            (200, 40, 90),
        ),
        (encode(COLOUR.convert("CMYK"), "JPEG"), (200, 40, 90)),
        (encode(COLOUR.convert("RGBA")), (200, 40, 90)),
        (encode(COLOUR.quantize(), transparency=bytes([128])), (200, 40, 90)),
        (encode(GREY, "JPEG"), 120),
        (encode(GREY.astype(np.uint16) * 257), 120),
        (GREY, 120),
        (np.asarray(COLOUR.convert("RGBA")), (200, 40, 90)),
    ],
    ids=lambda value: "",
)
def test_images_are_decoded_by_content_to_rgb(image, colour):
    raw, _ = host_batch([jdi.Example(image)])
    assert raw.true_shape[0].tolist() == [24, 32]
    np.testing.assert_allclose(raw.image[0, :24, :32], np.full((24, 32, 3), colour), atol=6)


def test_a_large_photo_does_not_blow_up_the_canvas():
    photo = jdi.Example(encode(np.full((4000, 6000), 77, np.uint8), "JPEG"))
    raw, counts = host_batch([photo, *examples(7)])
    assert raw.image.shape[1:3] == (704, 1024)
    assert (raw.original_shape[0].tolist(), raw.true_shape[0].tolist()) == (
        [4000, 6000],
        [704, 1024],
    )
    assert counts == {"shrunk_images": 1}


@pytest.mark.parametrize(
    ("width", "fitted"), [(1000, [200, 250]), (1024, [200, 256]), (900, [208, 256])]
)
def test_a_jpeg_stays_at_a_scale_of_the_decoder_that_nearly_fills_the_canvas(width, fitted):
    pixels = np.zeros((800, width, 3), np.uint8)
    pixels[400:, width // 2 :] = 200
    raw, _ = host_batch([jdi.Example(encode(pixels, "JPEG"))], canvas=(208, 256))
    assert raw.true_shape[0].tolist() == fitted
    bright = np.argwhere(raw.image[0, ..., 0] > 100)
    assert [*bright.min(0), *bright.max(0) + 1] == [*np.divide(fitted, 2), *fitted]


def test_a_phone_photo_needs_no_resize_unless_the_canvas_was_chosen():
    photo = jdi.Example(encode(np.full((3000, 4000), 77, np.uint8), "JPEG"))
    ssd = {"augment": [ops.SSDRandomCrop()], "resize": ops.FixedShapeResizer(300, 300)}
    by_default, _ = host_batch([photo], **ssd)
    chosen, _ = host_batch([photo], canvas=by_default.image.shape[1:3], **ssd)
    assert by_default.true_shape[0].tolist() == [750, 1000]
    assert chosen.true_shape[0].tolist() == [1024, 1344]


@pytest.mark.parametrize("size", [(4000, 6000), (1, 6000), (6000, 1), (1, 1)])
def test_a_huge_or_thin_image_keeps_its_box_in_place(size):
    pixels = np.zeros(size, np.uint8)
    pixels[size[0] // 2 :, size[1] // 2 :] = 255
    box = [0.5, 0.5, 1, 1]
    raw, _ = host_batch(
        [jdi.Example(encode(pixels, "JPEG"), [box], [0]), *examples(7)], canvas=(64, 64)
    )
    height, width = raw.true_shape[0]
    assert raw.objects["boxes"][0, 0].tolist() == box
    inside = raw.image[0, height // 2 : height, width // 2 : width].sum()
    assert inside > 0.9 * raw.image[0].sum() > 0


def test_extras_come_from_record_features_and_are_checked(tmp_path):
    records = [record(i, object__truncated=[0, 1, i], camera=[0.5, 2.0]) for i in range(8)]
    source = jdi.open_source(write_tfrecord(tmp_path / "data", records), label_map=NAMES)

    def load(name, shape, dtype):
        return host_batch(source, extras={name: jax.ShapeDtypeStruct(shape, dtype)})[0]

    assert load("image/camera", (2,), np.float32).per_image["extras.image/camera"][0].tolist() == [
        0.5,
        2,
    ]
    raw = load("image/object/truncated", (), np.int32)
    assert raw.objects["extras.image/object/truncated"][7, :3].tolist() == [0, 1, 7]
    for arguments, message in [
        (("image/lens", (), np.int32), "'image/lens'. Found: image/camera"),
        (("image/camera", (3,), np.float32), r"shape \[2\], but \[3\]"),
        (("image/camera", (2,), np.int32), "int32 cannot"),
    ]:
        with pytest.raises(jdi.DataError, match=message):
            load(*arguments)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"boxes": [0, 0, 1, 1]}, r"\[n, 4\]"),
        ({"labels": [1, 2]}, r"labels has shape \[2\], but boxes has 3"),
        ({"labels": ["a", "b", "c"]}, "integers"),
        ({"labels": [0, 1, 1.5]}, "integers"),
        ({"weights": [1]}, "weights has shape"),
    ],
)
def test_an_example_checks_its_shapes(fields, message):
    with pytest.raises(jdi.DataError, match=message):
        dataclasses.replace(GOOD, **fields)


def test_the_image_decides_its_size_and_a_file_name_serves_as_its_id(tmp_path):
    records = [record(height=[9999], width=[0], source_id=[b"a/b 1.jpg"]), record()]
    source = jdi.open_source(write_tfrecord(tmp_path / "data", records))
    raw, counts = host_batch(source)
    assert raw.original_shape[:2].tolist() == [list(GOOD.image.shape[:2])] * 2
    assert (source.source_ids([0]), counts) == (["a/b 1.jpg"], {})


def test_a_record_without_objects_is_a_valid_row(tmp_path):
    keys = ["class__text", "class__label", *(f"bbox__{a}m{b}" for a in "xy" for b in ("in", "ax"))]
    records = [record(**{f"object__{key}": None for key in keys}), record()]
    raw, counts = host_batch(jdi.open_source(write_tfrecord(tmp_path / "data", records)))
    assert (raw.example_mask[0], raw.objects["valid"][0].any(), counts) == (True, False, {})


def test_class_text_wins_by_name_or_display_name(tmp_path):
    labels = tmp_path / "labels.pbtxt"
    labels.write_text("item: { id: 5, name: '/m/5', display_name: 'é' },\nitem {id:2;name:'b'}")
    data = record(object__class__text=[b"/m/5", "é".encode(), b"b"])
    source = jdi.open_source(write_tfrecord(tmp_path / "data", [data]), label_map=labels)
    assert source[0].labels.tolist() == [4, 4, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item {\n id: 1\n name: “cat”\n}", "line 3, column 8: curly quotes"),
        ("item { id: 1 name: 'a' }\nitem { id: 2 name: 'b'\n", "line 2: the brace .* never closed"),
    ],
)
def test_slips_of_typing_in_a_label_map_are_named(text, message, tmp_path):
    (tmp_path / "labels.pbtxt").write_text(text)
    with pytest.raises(jdi.ConfigError, match=f"labels.pbtxt, {message}"):
        jdi.open_source("absent", label_map=tmp_path / "labels.pbtxt")


def test_repaired_boxes_are_logged_once_and_summed(caplog):
    example = jdi.Example(GOOD.image, [[-0.003, 0, 1, 1.014], [np.nan] * 4], [0, 1])
    with small_pipeline([example] * 16, num_epochs=1).host_batches() as batches:
        assert len(list(batches)) == 2
    assert (batches.counts["clipped_boxes"], batches.counts["degenerate_boxes"]) == (16, 16)
    assert len(caplog.records) == 2
