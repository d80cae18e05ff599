import pickle

import numpy as np
import pytest
from annotated import CSV, DATASETS, JPEG, PIXELS, assert_is_the_dog, turned, write
from helpers import encode, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.io import images as decode

UPRIGHT, STORED = (40, 80), (80, 40)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright(orientation, format):
    image = pickle.loads(pickle.dumps(decode.oriented(turned(orientation, format), "apply")))
    assert decode.stored_size(image) == UPRIGHT
    for step in (1, 2):
        canvas = np.ones((80, 80 // step, 3), np.uint8)
        height, width = decode.decode_into(canvas, image, UPRIGHT)
        assert np.abs(canvas[:height, :width] - PIXELS[:, ::step].astype(int)).mean() < 6
    assert np.abs(decode.decode_channel(image) - PIXELS[..., 0].astype(int)).mean() < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_absent_or_damaged_tag_means_upright():
    assert [decode.exif_orientation(data) for data in (JPEG, b"", b"\xff\xd8\xff\xe1")] == [1] * 3
    data = turned(6)
    start = data.index(b"Exif")
    found = set()
    for place in range(start - 4, start + 32):
        found.add(decode.exif_orientation(data[:place] + b"\xfe" + data[place + 1 :]))
        found.add(decode.exif_orientation(data[:place]))
    assert found == {1, 6}


@pytest.mark.parametrize(
    ("declared", "exif", "expected"),
    [
        (None, "auto", STORED),
        (STORED, "auto", STORED),
        (UPRIGHT, "auto", UPRIGHT),
        ((400, 800), "auto", UPRIGHT),
        ((50, 50), "auto", STORED),
        (UPRIGHT, "ignore", STORED),
        (STORED, "apply", UPRIGHT),
    ],
)
def test_in_records_the_declared_size_or_the_option_decides(declared, exif, expected, tmp_path):
    size = {"height": [declared[0]], "width": [declared[1]]} if declared else {}
    path = write_tfrecord(tmp_path / "data", [record(encoded=[turned()], **size)])
    image = jdi.open_source(path, exif=exif)[0].image
    assert (decode.stored_size(image), bytes(image)) == (expected, turned())


@pytest.mark.parametrize("format", DATASETS)
def test_a_photo_that_was_annotated_upright_reaches_the_batch_upright(format, tmp_path):
    write(tmp_path, {k: turned() if v == JPEG else v for k, v in DATASETS[format].items()})
    source = jdi.open_source(tmp_path)
    assert_is_the_dog(source)
    raw = next(small_pipeline(source).host_batches())
    assert raw.original_shape[0].tolist() == [*UPRIGHT]
    assert np.abs(raw.image[0, :40, :80] - PIXELS.astype(int)).mean() < 3
    assert decode.stored_size(jdi.open_source(tmp_path, exif="ignore")[0].image) == STORED


@pytest.mark.parametrize(("orientation", "text"), [(3, CSV), (6, CSV.replace("80,40", ","))])
def test_where_the_size_cannot_decide_only_yolo_turns(orientation, text, tmp_path):
    write(tmp_path, DATASETS["yolo"] | {"images/a.jpg": turned(orientation), "labels.csv": text})
    assert jdi.open_source(tmp_path / "data.yaml")[0].image.orientation == orientation
    assert type(jdi.open_source(tmp_path / "labels.csv")[0].image) is bytes


def test_a_wrong_option_is_refused():
    with pytest.raises(jdi.ConfigError, match="'auto' or 'apply' or 'ignore'"):
        jdi.open_source("data", exif=True)


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    data = bytearray(encode(PIXELS, "JPEG"))
    start = data.index(b"\xff\xc0") + 5
    data[start : start + 4] = (20_000).to_bytes(2) * 2
    source = jdi.open_source(write(tmp_path, DATASETS["csv"] | {"images/a.jpg": bytes(data)}))
    with pytest.raises(jdi.DataError, match=r"a\.jpg.*20000 x 20000 pixels, over the limit"):
        source[0]
