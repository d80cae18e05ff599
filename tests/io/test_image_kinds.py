"""Images that viewers open are read, and deep ones never turn black in silence."""

import io
import struct

import numpy as np
import pytest
from annotated import DATASETS, JPEG, PIXELS, assert_is_the_dog, loaded_counts, write
from helpers import encode, main, small_pipeline
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.io.images import decode_bytes, decode_resized

RAMP = np.tile(np.arange(256, dtype=np.uint8), (4, 1))


def with_image(root, name, content):
    files = {k: v for k, v in DATASETS["yolo"].items() if not k.startswith("images")}
    return jdi.open_source(write(root, files | {f"images/{name}": content}))


def tiff(values, bands=1, bits=None, kind=1):
    """An uncompressed TIFF of samples that Pillow cannot write."""
    data, (height, width) = values.tobytes(), values.shape[:2]
    width = width * 8 // bits if bits else width
    tags = {256: width, 257: height, 258: bits or 8 * values.itemsize, 259: 1}
    tags |= {262: 1 + (bands > 1), 273: 8, 277: bands, 278: height, 279: len(data), 339: kind}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


@pytest.mark.parametrize(
    ("suffix", "format"), [("avif", "AVIF"), ("jp2", "JPEG2000"), ("ppm", "PPM")]
)
def test_further_formats_are_found_decoded_and_converted(suffix, format, tmp_path):
    source = with_image(tmp_path / "set", f"a.{suffix}", encode(PIXELS, format))
    pixels = decode_bytes(assert_is_the_dog(source).image)
    assert np.abs(pixels - PIXELS.astype(int)).mean() < 2
    main(["convert", str(tmp_path / "set"), str(tmp_path / "out"), "--to", "tfrecord"])
    assert jdi.open_source(tmp_path / "out")[0].image.startswith(b"\x89PNG")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_its_pixels_but_not_its_end_marker(progressive, tmp_path):
    whole = encode(PIXELS, "JPEG", progressive=progressive)
    np.testing.assert_array_equal(decode_bytes(whole[:-2]), decode_bytes(whole))
    with pytest.raises(jdi.DataError, match="truncated"):
        decode_bytes(whole[:-12])
    with_image(tmp_path / "set", "a.jpg", whole[:-2])
    main(["convert", str(tmp_path / "set"), str(tmp_path / "out"), "--to", "tfrecord"])
    assert jdi.open_source(tmp_path / "out")[0].image == whole


@pytest.mark.parametrize(
    "values", [RAMP / np.float32(255), RAMP.astype(np.float32), RAMP.astype(np.int32) * 257]
)
def test_deep_values_in_a_known_range_keep_their_levels(values):
    stored = encode(values, "TIFF")
    np.testing.assert_array_equal(decode_bytes(stored)[..., 0], RAMP)
    resized = decode_resized(stored, (4, 256), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(resized[..., 0], RAMP)


def test_nan_is_black_and_a_tiff_that_declares_twelve_bits_is_scaled():
    floats = encode(np.float32([[np.nan, 0.2, 1]]), "TIFF")
    assert decode_bytes(floats)[0, :, 0].tolist() == [0, 51, 255]
    twelve = tiff(np.uint8([[0xFF, 0xF8, 0x00]]), bits=12)
    assert decode_bytes(twelve)[0, :, 0].tolist() == [255, 128]


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (encode(RAMP * np.float32(16), "TIFF"), "float values from 0 to 4080"),
        (encode(RAMP / np.float32(255) - 0.5, "TIFF"), "float values from -0.5 to 0.5"),
        (encode(RAMP.astype(np.int32) - 1000, "TIFF"), "signed or 32-bit values from -1000"),
        (tiff(np.ones((2, 2, 3), np.float32), 3, kind=3), "3 bands of 32-bit float"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (encode(PIXELS, "AVIF")[:-20], "cannot be decoded|not a valid AVIF"),
        (JPEG[:30], "JPEG|cannot be decoded"),
    ],
    ids=lambda _: "",
)
def test_an_image_that_is_not_read_says_what_it_is(stored, cause):
    with pytest.raises(jdi.DataError, match=cause):
        decode_bytes(stored)


TWELVE_BITS = RAMP.astype(np.uint16) * 16
DARK = [
    encode(TWELVE_BITS),
    tiff(np.dstack([TWELVE_BITS] * 3), 3),
    encode(RAMP / np.float32(32), "TIFF"),
]


@pytest.mark.parametrize("stored", DARK, ids=["grey", "colour", "float"])
def test_a_deep_image_that_comes_out_dark_is_reported(stored, tmp_path, caplog, capsys):
    source = with_image(tmp_path / "set", "a.png", stored)
    assert loaded_counts(source) == {"dark_images": 1}
    assert "12 bits in 16" in caplog.text
    main(["convert", str(tmp_path / "set"), str(tmp_path / "out"), "--max-size", "64"])
    assert "read as black" in capsys.readouterr().out


def test_a_hot_pixel_does_not_hide_a_dark_image():
    values = np.tile(TWELVE_BITS, (50, 1))
    values[0, 0] = 65535
    assert loaded_counts([jdi.Example(encode(values))]) == {"dark_images": 1}


def test_dark_channels_and_dark_images_for_inference_are_reported():
    example = jdi.Example(np.dstack([RAMP] * 3), additional_channels=[DARK[0]])
    assert loaded_counts([example], num_additional_channels=1) == {"dark_images": 1}
    with pytest.warns(UserWarning, match="12 bits in 16"):
        small_pipeline().apply([DARK[0]])


@pytest.mark.parametrize("values", [RAMP // 32, RAMP.astype(np.uint16) * 257])
def test_a_night_scene_and_a_full_range_are_not_reported(values):
    assert loaded_counts([jdi.Example(encode(values))]) == {}


@pytest.mark.parametrize("subsampling", [0, 2])
def test_accurate_jpeg_gives_pillows_pixels(subsampling):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
    data = encode(pixels, "JPEG", quality=90, subsampling=subsampling)
    expected = np.asarray(Image.open(io.BytesIO(data)))
    for accurate in (False, True):
        pipeline = small_pipeline(
            [jdi.Example(data)], resize=ops.FixedShapeResizer(40, 56), accurate_jpeg=accurate
        )
        with pipeline.host_batches() as rows:
            loaded = next(rows).image[0, :40, :56]
        served = pipeline.apply(data).image[0]
        for found in (loaded, served, jdi.decode_image(data, accurate_jpeg=accurate)):
            assert np.array_equal(np.round(found), expected) == accurate
