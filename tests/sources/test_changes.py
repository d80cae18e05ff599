"""Data that changes or vanishes under a run is an error, even when bad records are skipped."""

import contextlib
import gc
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from annotated import annotation, coco, image, voc, write
from converting import convert
from gcs_emulator import Emulator
from helpers import encode, over, record, small_pipeline, write_array_record, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.sources import image_files
from jaxdet_input._src.sources.formats.records import array_record

COUNT = 12
RECORDS = {"tfrecord": write_tfrecord, "array_record": write_array_record}
NAMES = [f"{index:02}" for index in range(COUNT)]
ANNOTATIONS = {
    "coco": {
        "a.json": coco(
            [annotation(image_id=1)],
            [image(id=int(name), file_name=f"{name}.bmp") for name in NAMES],
        )
    },
    "voc": {f"Annotations/{name}.xml": voc(f"{name}.bmp") for name in NAMES},
    "csv": {
        "a.csv": "filename,class,xmin,ymin,xmax,ymax\n"
        + "".join(f"{name}.bmp,dog,8,10,40,30\n" for name in NAMES)
    },
    "yolo": {f"labels/{name}.txt": "0 .5 .5 .2 .2" for name in NAMES},
}
every_format = pytest.mark.parametrize("format", [*RECORDS, *ANNOTATIONS])
each_kind = pytest.mark.parametrize("format", [*RECORDS, "coco"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def grey(level):
    """All levels give files of one length."""
    return encode(np.full((40, 80, 3), level, np.uint8), "BMP")


def dataset(root, format, level):
    """Writes a dataset from long ago, and returns the file that holds its last image."""
    (root := Path(root)).mkdir(parents=True, exist_ok=True)
    if format in RECORDS:
        last = RECORDS[format](root / f"a.{format}", [record(encoded=[grey(level)])] * COUNT)
    else:
        write(root, ANNOTATIONS[format] | {f"images/{name}.bmp": grey(level) for name in NAMES})
        last = root / f"images/{NAMES[-1]}.bmp"
    for file in root.rglob("*"):
        os.utime(file, (level, level))
    return last


def run(source="data", **options):
    source = jdi.open_source(source) if isinstance(source, str) else source
    settings = {"batch_size": 2, "prefetch": 1, "shuffle": False, "on_error": "skip"}
    pipeline = small_pipeline(source, **settings | options, max_skipped_share=1)
    return pipeline.host_batches(over(1))


def gives_an_epoch_of(level, batches):
    for _ in range(COUNT // 2):
        raw = next(batches)
        assert raw.example_mask.all()
        assert (raw.image[:, 0, 0] == level).all()


def overwrite(file, new):
    file.write_bytes(new.read_bytes())


def swap_the_folder(file, new):
    Path("data").rename("old")
    Path("new").rename("data")


DAMAGE = {
    "overwritten": overwrite,
    "replaced": lambda file, new: new.replace(file),
    "swapped": swap_the_folder,
    "cut short": lambda file, new: os.truncate(file, file.stat().st_size // 3),
    "zeroed": lambda file, new: file.write_bytes(bytes(file.stat().st_size)),
    "deleted": lambda file, new: file.unlink(),
    "unmounted": lambda file, new: shutil.rmtree("data"),
}


@every_format
@pytest.mark.parametrize("damage", DAMAGE)
def test_no_row_is_new_or_skipped(format, damage):
    file, new = dataset("data", format, 200), dataset("new", format, 100)
    with run() as batches:
        next(batches)
        DAMAGE[damage](file, new)
        for _ in range(2):  # A second try does not get past it.
            with pytest.raises(jdi.DataError, match=r"data/.*(changed|vanished|No such file)"):
                gives_an_epoch_of(200, batches)


@each_kind
def test_a_rewrite_that_keeps_the_size_and_the_time_is_noticed(format):
    file, new = dataset("data", format, 200), dataset("new", format, 100)
    with run() as batches:
        gives_an_epoch_of(200, batches)
        overwrite(file, new)
        os.utime(file, (200, 200))
        with pytest.raises(jdi.DataError, match="changed or replaced"):
            gives_an_epoch_of(200, batches)


@each_kind
def test_new_modes_links_and_copies_of_the_same_content_are_no_change(format):
    file = dataset("data", format, 200)
    with run() as batches:
        next(batches)
        file.chmod(0o400)
        os.link(file, "link")
        Path(shutil.copy2(file, "copy")).replace(file)
        gives_an_epoch_of(200, batches)
        if format != "array_record":  # Nothing short of reading it all could tell.
            file.touch()
            gives_an_epoch_of(200, batches)


@each_kind
def test_a_run_goes_on_once_the_data_is_back(format):
    dataset("data", format, 200)
    with run() as batches:
        next(batches)
        Path("data").rename("away")
        with pytest.raises(jdi.DataError):
            gives_an_epoch_of(200, batches)
        Path("away").rename("data")
        gives_an_epoch_of(200, batches)


def test_an_image_that_was_never_there_is_skipped_until_it_appears():
    file = dataset("data", "coco", 200)
    file.unlink()
    Path("data/images/10.bmp").unlink()
    Path("data/images/10.bmp").symlink_to("nowhere")
    with run() as batches:
        masks = np.concatenate([next(batches).example_mask for _ in range(6)])
        assert masks.tolist() == [True] * 10 + [False] * 2
        file.write_bytes(grey(200))
        with pytest.raises(jdi.DataError, match=r"11\.bmp appeared"):
            [next(batches) for _ in range(6)]


def test_images_may_be_repaired_after_they_stopped_a_run():
    dataset("data", "coco", 200).unlink()
    Path("data/images/07.bmp").write_bytes(grey(200)[:999])
    with run(on_error="raise") as batches:
        with pytest.raises(jdi.DataError, match="cannot be decoded"):
            gives_an_epoch_of(200, batches)
        dataset("data", "coco", 200)
        gives_an_epoch_of(200, batches)


def test_each_pipeline_watches_from_its_own_start():
    dataset("data", "coco", 200)
    source = jdi.mix([jdi.open_source("data")])
    with run(source) as first:
        next(first)
        dataset("data", "coco", 100)
        with run(source) as second:
            gives_an_epoch_of(100, second)
        with pytest.raises(jdi.DataError, match="changed or replaced"):
            gives_an_epoch_of(200, first)


def test_without_time_for_stamps_images_are_still_known_once_read(monkeypatch):
    monkeypatch.setattr(image_files, "STAMPING_SECONDS", 0)
    file = dataset("data", "coco", 200)
    with run() as batches:
        gives_an_epoch_of(200, batches)
        file.write_bytes(grey(100))
        with pytest.raises(jdi.DataError, match="changed or replaced"):
            gives_an_epoch_of(200, batches)


@pytest.mark.filterwarnings("ignore:label_map.pbtxt has only")
@pytest.mark.parametrize("format", RECORDS)
def test_workers_that_start_after_a_new_conversion(format):
    dataset("first", "tfrecord", 200), dataset("second", "tfrecord", 100)
    assert convert(f"first data --to {format}") == 0
    with run(num_workers=1) as batches:
        assert convert(f"second data --to {format} --overwrite") == 0
        with pytest.raises(jdi.DataError, match="changed or replaced"):
            next(batches)


@each_kind
@pytest.mark.parametrize("damage", ["replaced", "deleted"])
def test_in_cloud_storage(format, damage, tmp_path, monkeypatch):
    file, new = dataset("bucket/data", format, 200), dataset("new", format, 100)
    with Emulator(tmp_path).running() as emulator:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        with run("gs://bucket/data", num_readers=0) as batches:
            next(batches)
            DAMAGE[damage](file, new)
            with pytest.raises(jdi.DataError, match=r"gs://.*(changed|vanished|No such object)"):
                gives_an_epoch_of(200, batches)


def test_a_disk_that_fails_is_no_corrupt_record():
    class Failing:
        def read(self, indices):
            raise RuntimeError("pread() failed: Input/output error; reading a.array_record")

    source = jdi.open_source(dataset("data", "array_record", 200))
    with run(source) as batches:
        array_record._READERS.put(source._shards[0], Failing())
        with pytest.raises(jdi.DataError, match=r"Cannot read .*Input/output error"):
            next(batches)
        gives_an_epoch_of(200, batches)


def open_files():
    gc.collect()
    return len(list(Path("/dev/fd").iterdir()))


def test_all_sources_share_one_bound_on_open_files_and_close_theirs_when_dropped():
    first, limits = dataset("data", "array_record", 200), resource.getrlimit(resource.RLIMIT_NOFILE)
    for shard in range(19):
        os.link(first, f"data/{shard}.array_record")
    before = open_files()
    with contextlib.ExitStack() as restore:
        restore.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * before + 100, limits[1]))
        source = jdi.mix([jdi.open_source("data") for _ in range(before + 10)])
        assert len(source.source_ids(range(0, len(source), COUNT))) == 20 * (before + 10)
    del source
    assert open_files() <= before
