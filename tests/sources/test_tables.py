"""The tables of every record's image size and number of objects."""

import json
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, encode, flip_byte, main, painted, record, write_tfrecord
from mixing import Named, example
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input._src.io import images, table_file
from jaxdet_input._src.sources import image_files
from jaxdet_input._src.sources.derived import table_scan, tables
from jaxdet_input._src.sources.protocol import SourceAdapter

SIZES = [list(painted(index).image.shape[:2]) for index in range(12)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(table_scan, "_CHECKED_RECORDS", 2)
    monkeypatch.setattr(table_scan, "_PIECE_RECORDS", 5)
    return tmp_path / "cache"


@pytest.fixture
def reads(monkeypatch):
    """The records whose size was read."""
    found, read = [], SourceAdapter.image_size
    monkeypatch.setattr(SourceAdapter, "image_size", lambda s, i: found.append(i) or read(s, i))
    return found


def sizes_of(source):
    return tables.image_sizes(SourceAdapter(source)).tolist()


def write_coco(folder, declared):
    entries = []
    for index, (height, width) in enumerate(declared):
        (folder / f"{index}.png").write_bytes(encode(painted(index).image))
        entries.append({"id": index, "file_name": f"{index}.png", "height": height, "width": width})
    content = {"images": entries, "annotations": [], "categories": [{"id": 1, "name": "a"}]}
    (folder / "a.json").write_text(json.dumps(content))
    return jdi.open_source(folder / "a.json")


def test_records_are_read_once_without_decoding(tmp_path, cache, reads, monkeypatch):
    monkeypatch.delattr(images, "_decode_as_stored")
    path = write_tfrecord(tmp_path / "a.record", map(record, range(12)))
    assert (sizes_of(jdi.open_source(path)), len(reads)) == (SIZES, 12)
    assert (sizes_of(jdi.open_source(path)), len(reads)) == (SIZES, 12 + 2)
    (file,) = cache.glob("*.sizes")
    assert file.stat().st_size == 12 * 8 + 28
    flip_byte(file, 30)
    assert sizes_of(jdi.open_source(path)) == SIZES
    write_tfrecord(path, map(record, range(11, -1, -1)))
    assert sizes_of(jdi.open_source(path)) == SIZES[::-1]


def test_the_stored_version_1_opens():
    table = table_file.read_table(FIXTURES / "v1/data.sizes", (3, 2))
    assert table.tolist() == [[480, 640], [-1, -1], [70000, 1]]
    assert table_file.encode_table(table) == (FIXTURES / "v1/data.sizes").read_bytes()


def test_declared_sizes_are_used_and_only_missing_ones_read(tmp_path, reads):
    assert sizes_of(write_coco(tmp_path, [*SIZES[:3], (0, 0), *SIZES[4:]])) == SIZES
    assert reads[2:] == [3]


def test_declared_sizes_of_resized_images_are_not_used(tmp_path, caplog):
    assert sizes_of(write_coco(tmp_path, (2 * np.array(SIZES)).tolist())) == SIZES
    assert "does not have its stated size" in caplog.text


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF"])
def test_an_image_file_gives_its_size_by_its_start_where_it_can(format, tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    name = f"a.{format.lower()}"
    (tmp_path / name).write_bytes(encode(noise, format))
    (tmp_path / "a.csv").write_text(f"filename,class,xmin,ymin,xmax,ymax\n{name},cat,2,3,9,8\n")
    limits, read = [], image_files.read_stamped
    monkeypatch.setattr(image_files, "read_stamped", lambda *a: limits.append(a[2]) or read(*a))
    assert sizes_of(jdi.open_source(tmp_path)) == [[300, 400]]
    assert format == "WEBP" or None not in limits


def test_the_size_is_that_after_an_exif_rotation(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6
    (tmp_path / "a.jpg").write_bytes(encode(np.zeros((20, 30, 3), np.uint8), "JPEG", exif=tags))
    (tmp_path / "a.csv").write_text("filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,2,3,9,8\n")
    assert sizes_of(jdi.open_source(tmp_path, exif="apply")) == [[30, 20]]
    assert sizes_of(jdi.open_source(tmp_path, exif="ignore")) == [[20, 30]]


def test_a_cached_table_heals_when_images_change_or_come_back(tmp_path):
    write_coco(tmp_path, [(0, 0)] * 12)
    shutil.move(tmp_path / "5.png", tmp_path / "away")
    source = jdi.open_source(tmp_path)
    assert sizes_of(source)[5] == [-1, -1]
    shutil.move(tmp_path / "away", tmp_path / "5.png")
    assert sizes_of(source) == SIZES
    for path in tmp_path.glob("*.png"):
        path.write_bytes(encode(np.zeros((5, 7), np.uint8)))
    assert sizes_of(source) == [[5, 7]] * 12


@pytest.mark.filterwarnings("ignore:label_map.pbtxt has only")
def test_convert_stores_the_sizes_that_it_wrote(tmp_path, reads):
    path = write_tfrecord(tmp_path / "a.record", map(record, range(12)))
    out = tmp_path / "out"
    assert main(["convert", str(path), str(out), "--max-size", "50", "--shards", "2"]) == 0
    expected = [list(images.fitted_size(size, (50, 50))) for size in SIZES]
    assert (sizes_of(jdi.open_source(out)), len(reads)) == (expected, 2)
    swapped = sorted(out.glob("data.*"), reverse=True)
    assert sizes_of(jdi.open_source(swapped)) == expected[6:] + expected[:6]
    (out / "jaxdet_input.sizes").unlink()
    assert sizes_of(jdi.open_source(out)) == expected


def test_a_users_source_may_state_its_sizes(reads):
    source = Named(map(painted, range(12)))
    source.image_sizes = SIZES
    assert (sizes_of(source), len(reads)) == (SIZES, 2)
    source.image_sizes = SIZES[1:]
    with pytest.raises(jdi.DataError, match=r"image_sizes must have shape \[12, 2\]"):
        sizes_of(source)


def test_a_derived_source_has_the_rows_of_its_parts():
    some = jdi.select(
        list(map(painted, range(12))), lambda e: e.source_id in ("image-2", "image-7")
    )
    source = jdi.mix([some, [example([0] * 5), example([])]])
    assert sizes_of(source) == [SIZES[2], SIZES[7], [4, 4], [4, 4]]
    assert tables.object_counts(SourceAdapter(source)).tolist() == [3, 3, 5, 0]
