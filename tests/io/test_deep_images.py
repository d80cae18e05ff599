"""`pixel_range` keeps the levels of 16-bit and float images, and their further bands."""

import dataclasses
import re
import struct
import sys

import imagecodecs
import numpy as np
import pytest
from annotated import DATASETS, write
from helpers import assert_same, encode, main, over, take
from large import Labelled, as_tiff, repairs
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.io import tiff
from jaxdet_input._src.io.bands import decode_bands
from jaxdet_input._src.io.images import Oriented, stored_size

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
BANDS = np.dstack([RAMP, RAMP.T, RAMP[::-1], 4095 - RAMP, RAMP // 2])


def pipeline_of(images, **arguments):
    source = [jdi.Example(each) for each in images] if isinstance(images, list) else images
    usual = {"batch_size": 1, "resize": ops.FixedShapeResizer(64, 64), "pixel_range": (0, 4095)}
    return jdi.Pipeline(source, **usual | arguments)


def loaded(pipeline):
    """The first row's values from 0 to 255, and the counts."""
    with pipeline.host_batches(over(1)) as batches:
        raw = next(batches)
    planes = [raw.image, *raw.planes.values()]
    return np.concatenate(planes, -1)[0] * (255 / raw.white), repairs(batches)


def test_a_twelve_bit_ramp_keeps_its_levels():
    pipeline = pipeline_of([encode(RAMP)])
    for batch in (pipeline.batch_at(0, over(1)), pipeline.apply(encode(RAMP))):
        image = np.asarray(batch.image[0])
        assert len(np.unique(image)) == 4096
        np.testing.assert_allclose(image, np.dstack([RAMP] * 3) * (255 / 4095), atol=1e-4)
    assert "pixel_range=[0.0, 4095.0]" in str(pipeline.describe())


KINDS = {
    "png": lambda values: bytes(imagecodecs.png_encode(values)),
    "array": lambda values: values,
    "tiff": as_tiff,
    "lzw": lambda values: as_tiff(values, compression="lzw", predictor=True),
    "tiled big-endian": lambda values: as_tiff(values, tile=(16, 16), byteorder=">", bigtiff=True),
    "planes": lambda values: as_tiff(np.moveaxis(values, -1, 0), planarconfig="separate"),
    "pages": lambda values: as_tiff(np.moveaxis(values, -1, 0), planarconfig=None),
    "signed": lambda values: as_tiff(values.astype(np.int16)),
    "half": lambda values: as_tiff(values.astype(np.float32), compression="zlib", predictor=True),
    "double": lambda values: as_tiff(values.astype(float)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_further_bands_become_additional_channels(kind):
    values = np.ascontiguousarray(BANDS[..., : 4 if kind == "png" else 5])
    count, image = values.shape[2] - 3, KINDS[kind](values)
    found, counts = loaded(pipeline_of([image], num_additional_channels=count))
    np.testing.assert_allclose(found, values * (255 / 4095), atol=1e-9)
    assert counts == {}
    assert loaded(pipeline_of([image]))[1] == {"unused_bands": count}
    with pytest.raises(jdi.DataError, match=f"{count} further bands, but num_additional_chan.* 3"):
        loaded(pipeline_of([image], num_additional_channels=3))


def test_bands_come_before_the_examples_own_channels_and_move_with_the_image():
    example = jdi.Example(
        as_tiff(BANDS[..., :2]), additional_channels=[encode(BANDS[..., 2].copy())]
    )
    flip = [ops.RandomHorizontalFlip(probability=1.0)]
    pipeline = dataclasses.replace(pipeline_of([b""]), source=[example], augment=flip)
    batch = dataclasses.replace(pipeline, num_additional_channels=2).batch_at(0, over(1))
    expected = BANDS[:, ::-1, [0, 0, 0, 1, 2]] * (255 / 4095)
    np.testing.assert_allclose(batch.image[0], expected, atol=1e-4)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_as_an_ordinary_one_is(orientation):
    values = BANDS[:40, :, :3].copy()
    tags = [(274, "H", 1, orientation, True)]
    ordinary = as_tiff(
        (values >> 4).astype(np.uint8), photometric="rgb", extratags=tags, compression="zlib"
    )
    deep = [as_tiff(values.astype(np.float32), extratags=tags)]
    deep += [Oriented(KINDS["png"](values), orientation)] * (orientation > 1)
    for image in deep:
        assert stored_size(image) == stored_size(ordinary)
        np.testing.assert_array_equal(decode_bands(image) // 16, jdi.decode_image(ordinary))


def test_nan_is_low_and_counted_and_values_outside_are_clipped():
    values = np.tile(np.float32([np.nan, -np.inf, -2000, -1000, 0, 1000, 3000, np.inf]), (64, 8))
    found, counts = loaded(pipeline_of([as_tiff(values)], pixel_range=(-1000, 1000)))
    assert found[0, :8, 0].tolist() == [0, 0, 0, 0, 127.5, 255, 255, 255]
    assert counts == {"nan_pixels": 64 * 8}
    shrunk, _ = loaded(pipeline_of([as_tiff(values)], pixel_range=(-1000, 1000), canvas=(8, 1)))
    np.testing.assert_allclose(shrunk, 111.6, atol=1)


@pytest.mark.parametrize("ends", [(0, 1), (0, 65535), (0, 10**6)])
def test_a_range_that_misses_the_values_is_reported(ends):
    assert loaded(pipeline_of([encode(RAMP)], pixel_range=ends))[1] == {"out_of_range_images": 1}


@pytest.mark.parametrize("ends", [(1, 1), (5, 0), (0,), 4095, (0, float("nan")), ("0", "1")])
def test_a_wrong_range_is_refused(ends):
    with pytest.raises(jdi.ConfigError, match="pixel_range"):
        pipeline_of([encode(RAMP)], pixel_range=ends)


@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
def test_a_tile_of_a_deep_image_has_the_pixels_of_the_whole(photometric):
    tiles = jdi.tile([jdi.Example(as_tiff(RAMP * np.uint16(16), photometric=photometric))], 32)
    with pipeline_of(tiles, pixel_range=None, shuffle=False).host_batches(over(1)) as batches:
        np.testing.assert_allclose(next(batches).image[0, :32, :32, 0], RAMP[:32, :32] / 16, atol=1)


@pytest.mark.parametrize(
    "image",
    [
        as_tiff(BANDS),
        as_tiff(RAMP * np.float32(2)),
        RAMP,
        as_tiff(np.stack([RAMP] * 3), planarconfig="separate", photometric="rgb"),
        KINDS["planes"](BANDS[..., :2]),
        KINDS["planes"](BANDS[..., :4].astype(np.uint8)),
    ],
    ids=["bands", "floats", "array", "colour planes", "two planes", "four planes of bytes"],
)
def test_without_a_range_the_error_asks_for_one(image):
    with pytest.raises(jdi.DataError, match="pixel_range"):
        loaded(pipeline_of([image], pixel_range=None))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (as_tiff(BANDS, planarconfig=None), "stack|shape"),
        (as_tiff(BANDS.T, planarconfig=None, metadata={"axes": "ZYX"}), "stack"),
        (as_tiff(BANDS, compression="zlib")[:-900], "cannot be decoded"),
        (as_tiff(BANDS)[:-900], "cannot be decoded"),
        (KINDS["png"](BANDS[..., :3].copy())[:-40], "cannot be decoded"),
        (np.moveaxis(np.tile(BANDS, (2, 2, 1)), -1, 0), "bands must come last"),
    ],
    ids=lambda _: "",
)
def test_a_file_that_is_no_picture_is_named(image, cause):
    with pytest.raises(jdi.DataError, match=f"record 0.*({cause})"):
        loaded(pipeline_of([image]))


def test_too_many_pixels_or_bytes_are_refused_from_the_header(monkeypatch):
    stored = as_tiff(BANDS)
    for tag in (256, 257):
        stored = stored.replace(*(struct.pack("<HHII", tag, 4, 1, side) for side in (64, 30_000)))
    with pytest.raises(jdi.DataError, match="30000 x 30000 pixels, over the limit"):
        loaded(pipeline_of([stored]))
    monkeypatch.setattr(tiff, "MAX_DECODED_BYTES", 1000)
    with pytest.raises(jdi.DataError, match="5 bands of 64 x 64 pixels take 40,960 bytes"):
        loaded(pipeline_of([as_tiff(BANDS)]))


def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    image = KINDS["png"](BANDS[..., :3].copy())
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(jdi.ConfigError, match=r"\[codecs\]"):
        loaded(pipeline_of([image]))


def test_workers_the_cache_and_crops_keep_the_levels():
    large = np.tile(BANDS, (20, 20, 1))
    crop = {"augment": [ops.RandomSizeCrop(64, 64)], "num_additional_channels": 2}
    pipeline = pipeline_of([as_tiff(large), as_tiff(BANDS)], **crop, batch_size=2)
    expected = take(pipeline.host_batches(over(1)), 2)
    for change in ({"cache_mb": 8}, {"num_workers": 1}):
        with dataclasses.replace(pipeline, **change).host_batches(over(1)) as batches:
            assert_same(take(batches, 2), expected)
    assert expected[0].image.shape[1] == 96
    for image in np.asarray(pipeline.transform(expected[0]).image):
        assert len(np.unique(image[..., 3])) == 4096


@pytest.fixture
def folder(tmp_path):
    files = {k: v for k, v in DATASETS["yolo"].items() if not k.startswith("images")}
    values = np.tile(BANDS, (2, 2, 1)).astype(np.float32)
    values[0, 0] = np.nan
    return write(tmp_path / "set", files | {"images/a.tif": as_tiff(values)})


@pytest.mark.parametrize("options", [{}, {"tile": 64}, {"max_size": 64}])
def test_convert_keeps_depth_and_bands(options, folder, tmp_path):
    converted = jdi.convert(folder, tmp_path / "out", **options)
    values = decode_bands(converted[0].image)
    assert (values.dtype, values.shape[2]) == (np.float32, 5)
    assert len(np.unique(values[..., 0])) > 1000
    if "max_size" not in options:
        np.testing.assert_array_equal(values[1:64, :64], BANDS[1:])
    with pytest.raises(jdi.DataError, match="TFOD cannot decode"):
        jdi.convert(folder, tmp_path / "records", to="tfrecord", **options)


def as_ppm(values, top, is_text=False):
    height, width, bands = values.shape
    header = f"P{2 + (bands == 3) + 3 * (not is_text)} {width} {height} {top}\n".encode()
    body = " ".join(map(str, values.ravel())).encode()
    return header + (body if is_text else values.astype(">u2").tobytes())


def as_jpeg2000(values, **options):
    return bytes(imagecodecs.jpeg2k_encode(values.squeeze(), level=0, **options))


STATED_DEPTHS = {
    "jpeg 2000 of 12 bits": lambda values: as_jpeg2000(values, bitspersample=12),
    "jpeg 2000 of 16 bits": as_jpeg2000,
    "signed codestream": lambda values: as_jpeg2000(values.astype(np.int16), codecformat="j2k"),
    "ppm of 12 bits": lambda values: as_ppm(values, 4095),
    "ppm of 16 bits": lambda values: as_ppm(values, 65535),
    "ppm as text": lambda values: as_ppm(values, 4095, is_text=True),
}


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("kind", STATED_DEPTHS)
def test_the_range_refers_to_the_stored_values_whatever_depth_a_file_states(kind, bands):
    image = STATED_DEPTHS[kind](values := BANDS[..., :bands].copy())
    for source in ([image], jdi.tile([jdi.Example(image)], 64)):
        found, counts = loaded(pipeline_of(source))
        np.testing.assert_allclose(found[..., :bands], values * (255 / 4095), atol=1e-9)
        assert counts == {}
    with pytest.raises(jdi.DataError, match=r"record 0.*cannot be decoded"):
        loaded(pipeline_of([image[: len(image) * 3 // 4]]))


def converted_image(image, folder, **options):
    return jdi.convert(Labelled([jdi.Example(image, [[0, 0, 1, 1]], [0])]), folder, **options)[0]


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_signed_bytes_keep_their_sign(compression, tmp_path):
    values = (RAMP // 16 - 128).astype(np.int8)
    image = as_tiff(values, compression=compression)
    for each in (image, converted_image(image, tmp_path / "out", tile=64).image):
        found, _ = loaded(pipeline_of([each], pixel_range=(-128, 127)))
        np.testing.assert_array_equal(found[..., 0].round(), RAMP // 16)


@pytest.mark.parametrize(
    "image",
    [
        as_tiff(RAMP, bitspersample=12),
        as_jpeg2000(RAMP, bitspersample=12),
        as_ppm(BANDS[..., :1], 4095),
    ],
    ids=["tiff", "jpeg 2000", "pgm"],
)
def test_twelve_stated_bits_do_not_turn_black_when_convert_shrinks_them(image, tmp_path, caplog):
    shrunk = jdi.decode_image(converted_image(image, tmp_path / "out", max_size=32).image)
    assert shrunk.mean() == pytest.approx(127.5, abs=1)
    assert "1 images became 8-bit RGB. A PNG cannot state" in caplog.text


def test_without_the_extra_convert_shrinks_in_eight_bits_and_says_so(tmp_path, monkeypatch, caplog):
    image = KINDS["png"](BANDS[..., :3] * np.uint16(16))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    shrunk = jdi.decode_image(converted_image(image, tmp_path / "out", max_size=32).image)
    assert shrunk.mean() == pytest.approx(127.5, abs=1)
    assert re.search(r"1 images became 8-bit RGB.*\[codecs\]", caplog.text)


def test_sixteen_bits_stay_a_png_for_tfod(tmp_path):
    source = [jdi.Example(as_tiff(BANDS[..., :3], photometric="rgb"), [[0, 0, 1, 1]], [0])]
    with pytest.warns(UserWarning, match="no label map"):
        (image,) = (
            each.image for each in [jdi.convert(source, tmp_path / "out", to="tfrecord")[0]]
        )
    np.testing.assert_array_equal(imagecodecs.png_decode(image), BANDS[..., :3])


def test_yaml_check_and_preview_take_the_range(folder, tmp_path, capsys):
    config = tmp_path / "deep.yaml"
    config.write_text(
        "source: set\nbatch_size: 8\nresize: {fixed_shape_resizer: {height: 64, width: 64}}\n"
        "pixel_range: [0, 4095]\nnum_additional_channels: 1\n"
    )
    assert jdi.Pipeline.from_config(config).pixel_range == (0, 4095)
    assert {each.kind for each in jdi.check(config).findings} >= {"nan_pixels", "unused_bands"}
    assert main(["check", str(folder)]) == 1
    assert "pixel_range" in capsys.readouterr().out
    assert main(["check", str(folder), "--pixel-range", "0", "4095"]) == 0
    picture = jdi.preview(config, rows=1, draws=0)
    assert isinstance(picture, Image.Image)
    assert len(np.unique(picture)) > 200


def test_describe_says_that_a_short_float_rounds_the_levels():
    described = pipeline_of([encode(RAMP)], dtype="bfloat16").describe()
    assert any("bfloat16 rounds" in each for each in described.warnings)
