"""gs:// paths, against an emulator on loopback."""

import gzip
import itertools
import pickle
import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import fsspec
import gcs_emulator
import pytest
from annotated import DATASETS, JPEG, assert_is_the_dog, write
from containers import row, stored
from gcs_emulator import CUT_SHORT, HANG_UP, Emulator
from google.auth.credentials import Credentials
from helpers import (
    assert_same,
    flip_byte,
    main,
    record,
    slow,
    small_pipeline,
    take,
    write_array_record,
    write_tfrecord,
)
from tfod import cases

import jaxdet_input as jdi
from jaxdet_input._src.core import limits
from jaxdet_input._src.io import files
from jaxdet_input._src.io.connections import Connections
from jaxdet_input._src.io.gcs_client import client

both_formats = pytest.mark.parametrize("name", ["train", "array"])


@pytest.fixture
def gcs(tmp_path, monkeypatch):
    (data := tmp_path / "bucket/data").mkdir(parents=True)
    (other := tmp_path / "bucket/other").mkdir()
    for shard in range(2):
        records = [record(20 * shard + index) for index in range(20)]
        write_tfrecord(data / f"train-{shard:05d}-of-00002", records)
        write_array_record(other / f"array-{shard:05d}-of-00002", records)
    with Emulator(tmp_path).running() as emulator:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        monkeypatch.setenv("JAXDET_INPUT_CACHE", str(tmp_path / "cache"))
        yield emulator


@pytest.fixture
def impatient(gcs, monkeypatch):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.2)
    over = threading.Event()
    gcs.stall = lambda: over.wait() and HANG_UP
    yield gcs
    over.set()


@pytest.fixture
def no_backoff(monkeypatch):
    import asyncio

    monkeypatch.setattr("gcsfs.retry.asyncio.sleep", lambda _, sleep=asyncio.sleep: sleep(0))


@both_formats
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=slow)])
def test_remote_data_gives_the_batches_and_the_state_of_a_local_copy(name, workers, gcs):
    local = small_pipeline(jdi.open_source(gcs.root / f"bucket/*/{name}-*")).host_batches()
    source = pickle.loads(pickle.dumps(jdi.open_source(f"gs://bucket/*/{name}-*")))
    with local, small_pipeline(source, num_workers=workers).host_batches() as remote:
        assert_same(take(remote, 6), take(local, 6))
        assert remote.get_state() == local.get_state()
    assert not [thread for thread in threading.enumerate() if "jaxdet" in thread.name]


@pytest.mark.parametrize(
    "path",
    [
        "gs://bucket/data",
        "gs://bucket/data/",
        "gs://bucket/data/train@2",
        Path("gs://bucket/data/train-?????-of-00002"),
        [f"gs://bucket/other/array-0000{shard}-of-00002" for shard in range(2)],
    ],
    ids=str,
)
def test_every_spelling(path, gcs):
    assert jdi.open_source(path).source_ids([0, 39]) == ["image-0", "image-39"]


def test_a_record_is_one_ranged_read(gcs):
    source = jdi.open_source("gs://bucket/data")
    gcs.reads.clear()
    source[23]
    assert gcs.reads == [("data/train-00001-of-00002", len(record(23)) + 16)]


@pytest.mark.parametrize("block", [40, 999, 2**20])
def test_indexing_reads_in_blocks_and_only_once(block, gcs, monkeypatch):
    monkeypatch.setattr(files, "_REMOTE_BLOCK", block)
    expected = jdi.open_source(gcs.root / "bucket/data")
    assert repr(jdi.open_source("gs://bucket/data")) == repr(expected)
    assert block < 2**20 or len(gcs.reads) == 4  # The format, and one block, for each shard.
    gcs.reads.clear()
    jdi.open_source("gs://bucket/data")
    assert [size for _, size in gcs.reads] == [16, 16]
    write_tfrecord(gcs.root / "bucket/data/train-00001-of-00002", [record(99)])
    assert len(jdi.open_source("gs://bucket/data")) == 21


def test_the_cache_may_be_in_the_bucket(gcs, monkeypatch, capsys):
    monkeypatch.setenv("JAXDET_INPUT_CACHE", "gs://bucket/indexes")
    for expected in ("2 indexed now", "2 up to date"):
        assert main(["index", "gs://bucket/data"]) == 0
        assert expected in capsys.readouterr().out
    assert len(list((gcs.root / "bucket/indexes").iterdir())) == 2


def test_configs_and_label_maps(gcs):
    bucket = gcs.root / "bucket"
    for name in ("labels.pbtxt", "pictures.tfrecord"):
        shutil.copy(cases.HERE / name, bucket)
    (bucket / "a.config").write_text(cases.config().replace(cases.HERE.as_posix(), "gs://bucket"))
    (bucket / "data/a.yaml").write_text(
        "source: {path: ../pictures.*, label_map: ../labels.pbtxt}\n"
        "batch_size: 8\nresize: fixed_shape_resizer"
    )
    for config in ("gs://bucket/a.config", "gs://bucket/data/a.yaml"):
        source = jdi.Pipeline.from_config(config).source
        assert (len(source), source.label_map.names) == (4, ("cat", "dog", "bird"))
    with pytest.raises(jdi.ConfigError, match=r"gs://bucket/b.config: No such object"):
        jdi.Pipeline.from_config("gs://bucket/b.config")


def test_many_reads_are_in_flight_even_with_one_thread_and_a_small_batch(gcs):
    batches = small_pipeline(jdi.open_source("gs://bucket/data"), num_threads=1).host_batches()
    arrived, enough = itertools.count(1), threading.Event()

    def hold(name):
        if next(arrived) == 64:
            enough.set()
        return None if enough.wait(60) else 403

    gcs.before_read = hold
    with batches:
        assert next(batches).example_mask.all()


@both_formats
@pytest.mark.parametrize("first", [503, 500, 429, 408, 401, HANG_UP, CUT_SHORT])
def test_passing_failures_are_retried(name, first, gcs, no_backoff):
    source, failures = jdi.open_source(f"gs://bucket/*/{name}-*"), iter([first, first, 502])
    gcs.before_read = lambda name: next(failures, None)
    assert source[5].source_id == "image-5"
    assert next(failures, None) is None


@both_formats
@pytest.mark.parametrize(
    ("status", "tries", "cause"),
    [
        (503, 7, "Try again later, 503"),
        (403, 1, r"permission denied \(403\): Caller does not have storage.objects.get"),
        (401, 7, "application-default login"),
        (404, 1, "No such object"),
    ],
)
def test_a_lasting_failure_is_named(name, status, tries, cause, gcs, no_backoff):
    source, requests = jdi.open_source(f"gs://bucket/*/{name}-*"), []
    gcs.before_read = lambda name: requests.append(name) or status
    with pytest.raises(jdi.DataError, match=f"Cannot read gs://bucket/.*/{name}-00000.*{cause}"):
        source[0]
    assert len(requests) == tries


@pytest.mark.parametrize("path", ["other", "other/array-*", "other/array-00000-of-00002", "data"])
@pytest.mark.parametrize("allowed", [0, 2, 4])
def test_a_refusal_while_opening_is_neither_damage_nor_absence(path, allowed, gcs):
    requests = itertools.count()
    gcs.before_request = lambda method, name: 403 * (next(requests) >= allowed)
    with pytest.raises(jdi.DataError, match=r"Cannot (read|list) gs://bucket.*permission denied"):
        jdi.open_source(f"gs://bucket/{path}")


@both_formats
def test_a_request_without_an_answer_is_made_again_and_then_given_up(name, impatient, no_backoff):
    source, requests = jdi.open_source(f"gs://bucket/*/{name}-*"), itertools.count()
    impatient.before_read = lambda name: next(requests) < 2 and impatient.stall()
    assert source[5].source_id == "image-5"
    impatient.before_read = lambda name: impatient.stall()
    with pytest.raises(jdi.DataError, match=rf"{name}-00000-of-00002: no answer for 0\.2 s"):
        source[5]


def test_a_listing_without_an_answer_is_given_up(impatient, no_backoff):
    impatient.before_request = lambda method, name: impatient.stall()
    with pytest.raises(jdi.DataError, match=r"gs://bucket/data.*no answer"):
        jdi.open_source("gs://bucket/data")


@both_formats
def test_connections_are_kept_and_replaced_when_the_service_closes_them(name, gcs):
    source = jdi.open_source(f"gs://bucket/*/{name}-*")
    before = len(gcs.connections)
    assert len(list(source)) == 40 and len(gcs.connections) == before
    gcs.close_connections()
    assert source.source_ids([3, 30]) == ["image-3", "image-30"]


def test_requests_bear_the_token_and_it_is_renewed(gcs):
    class Expiring(Credentials):
        def refresh(self, request):
            self.token = gcs.token

    source, requests = jdi.open_source("gs://bucket/data"), []
    with client() as own:
        credentials = own.fs.credentials.credentials = Expiring()
        own.fs.call = requests.append
    for gcs.token in ("first", "second"):
        credentials.token = None
        assert source[5].source_id == "image-5" and not requests


def test_what_fsspec_is_configured_with_reaches_each_request(gcs, monkeypatch):
    headers = {"Authorization": "Bearer mine"}
    monkeypatch.setitem(fsspec.config.conf, "gs", {"session_kwargs": {"headers": headers}})
    gcs.token = "mine"
    assert jdi.open_source("gs://bucket/other")[5].source_id == "image-5"


def test_an_object_that_is_stored_gzipped_reads_like_a_plain_one(gcs):
    (gcs.root / "bucket/a b%.txt").write_bytes(gzip.compress(b"0123456789"))
    gcs.gzipped, path = ["a b%.txt"], files.as_file("gs://bucket/a b%.txt")
    assert (path.read_bytes(), path.read_bytes(2, 5)) == (b"0123456789", b"234")


@pytest.mark.parametrize("name", ["data/train-00000-of-00002", "other/array-00000-of-00002"])
def test_records_that_are_stored_gzipped_are_not_called_truncated(name, gcs):
    path, gcs.gzipped = gcs.root / "bucket" / name, [name]
    path.write_bytes(gzip.compress(path.read_bytes()))
    for url in (name.partition("/")[0], name[:-14] + "*"):
        with pytest.raises(jdi.DataError, match="Content-Encoding: gzip"):
            jdi.open_source(f"gs://bucket/{url}")


def test_a_listing_has_all_its_pages(gcs, monkeypatch):
    monkeypatch.setattr(gcs_emulator, "PAGE", 1)
    assert len(jdi.open_source("gs://bucket/*/train-*")) == 40


@both_formats
def test_an_outage_is_never_skipped_but_a_corrupt_record_is(name, gcs):
    (path,) = (gcs.root / "bucket").glob(f"*/{name}-00000-*")
    flip_byte(path, path.read_bytes().index(b"image-1"))
    source = jdi.open_source(f"gs://bucket/*/{name}-*")
    with small_pipeline(source, on_error="skip", shuffle=False).host_batches() as batches:
        gcs.before_read = lambda name: 403
        with pytest.raises(jdi.DataError, match="Cannot read gs://"):
            next(batches)
        gcs.before_read = None
        assert next(batches).example_mask.tolist() == [row != 1 for row in range(8)]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gs://bucket/data/val-*", "No file matches .*holds: train-00000"),
        ("gs://bucket/data/train@3", "No file matches"),
        ("gs://absent/train", "No file matches gs://absent/train"),
        ("s3://bucket/data", "neither a local path nor a gs://"),
    ],
)
def test_what_is_not_there_is_named(path, message, gcs):
    with pytest.raises(ValueError, match=message):
        jdi.open_source(path)


def test_without_the_extra_it_says_what_to_install(gcs, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs.core", None)
    with pytest.raises(jdi.ConfigError, match=r"\[gcs\]"):
        jdi.open_source("gs://bucket/data")


@pytest.mark.parametrize("form", ["parquet", "imagefolder", "tar", "open_images"])
def test_a_container_is_read_from_a_bucket_with_one_request_for_a_record_at_most(form, gcs):
    folder = gcs.root / "bucket/rows"
    if form == "open_images":
        boxes = "ImageID,LabelName,XMin,XMax,YMin,YMax\n1,dog,0.1,0.5,0.25,0.75\n"
        write(folder, {"annotations/train-bbox.csv": boxes, "train/1.jpg": JPEG})
    else:
        stored(form, folder, train=[row(1)], test=[row(2)])
    local, source = (jdi.open_source(path, split="train") for path in (folder, "gs://bucket/rows"))
    assert source.fingerprint == local.fingerprint
    assert source.is_remote == (form != "parquet")  # Whose copy is local.
    before = len(gcs.reads)
    assert assert_is_the_dog(source).source_id == "1"
    assert len(gcs.reads) - before == source.is_remote


@pytest.mark.parametrize("form", ["coco", "voc", "yolo", "imagefolder", "tar"])
@pytest.mark.parametrize("status", [403, 503])
def test_no_format_skips_what_it_could_not_read(form, status, gcs, no_backoff):
    folder = gcs.root / "bucket/rows"
    write(folder, DATASETS[form]) if form in DATASETS else stored(form, folder, train=[row(1)])
    pipeline = small_pipeline(jdi.open_source("gs://bucket/rows"), on_error="skip")
    with pipeline.host_batches() as batches:
        gcs.before_request = lambda method, name: status
        with pytest.raises(jdi.DataError, match=f"Cannot read gs://bucket/rows.*{status}"):
            next(batches)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_connection_checks_the_certificate(tmp_path, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=emulator -keyout pem -out pem"
    openssl = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(openssl, cwd=tmp_path, check=True, capture_output=True)
    write(tmp_path, {"bucket/a": "content"})
    with Emulator(tmp_path, pem=tmp_path / "pem").running() as emulator:
        url = f"{emulator.url}/storage/v1/b/bucket/o/a?alt=media"
        with pytest.raises(ssl.SSLCertVerificationError):
            Connections(url, 10).get(url, {})
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
        assert Connections(url, 10).get(url, {"Range": "bytes=1-3"}).content == b"ont"
        with pytest.raises(ValueError, match="quoting"):
            Connections(url, 10).get(url + " HTTP/1.1\r\nRange: bytes=0-0", {})
