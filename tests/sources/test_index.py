import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import FIXTURES, python, record, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input._src.io.cache import cache_folder
from jaxdet_input._src.sources.formats.records import tfrecord, tfrecord_index


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    return write_tfrecord(tmp_path / "data/train.record", map(record, range(3)))


@pytest.fixture
def scans(monkeypatch):
    found = []

    def scan(path, advance):
        found.append(path)
        return tfrecord.scan(path, advance)

    monkeypatch.setattr(tfrecord_index, "scan", scan)
    return found


def ids(path):
    source = jdi.open_source(path)
    return [name[-1] for name in source.source_ids(range(len(source)))]


def test_it_is_built_once_with_a_progress_bar_and_never_beside_the_data(data, scans, capsys):
    data.parent.chmod(0o555)
    sys.stderr.isatty = lambda: True
    assert ids(data) == ids(data) == ["0", "1", "2"]
    assert scans == [data]
    assert "Indexing TFRecords: 100%" in capsys.readouterr().err
    assert list(data.parent.iterdir()) == [data]


def test_a_stale_index_is_noticed_even_at_the_same_size_and_mtime(data):
    before, opened = data.stat(), jdi.open_source(data)
    while data.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock is coarse.
        write_tfrecord(data, map(record, (2, 0, 1)))
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert data.stat().st_size == before.st_size
    assert ids(data) == ["2", "0", "1"]
    with pytest.raises(jdi.DataError, match="changed or replaced after"):
        opened[1]


def test_a_damaged_index_is_built_again(data, scans):
    ids(data)
    index = tfrecord_index.INDEXER.path_of(data)
    good = index.read_bytes()
    damaged = [good[:end] for end in range(0, len(good), 7)]
    damaged += [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(len(good))]
    for content in damaged:
        index.write_bytes(content)
        assert ids(data) == ["0", "1", "2"]
    assert len(scans) == 1 + len(damaged)


def test_without_a_cache_it_warns_and_works(data, monkeypatch):
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(data / "below-a-file"))
    with pytest.warns(UserWarning, match="JAXDET_INPUT_CACHE"):
        assert ids(data) == ["0", "1", "2"]


_BUILDER = """
import pathlib, sys, time
import jaxdet_input as jdi
folder = pathlib.Path(sys.argv[1])
(folder / f"ready{sys.argv[2]}").touch()
while len(list(folder.glob("ready*"))) < 2:
    time.sleep(0.001)
print(len(jdi.open_source(folder)))
"""


def test_two_processes_may_build_it_at_once(data, scans):
    for shard in range(300):
        (data.parent / f"{shard}.record").write_bytes(data.read_bytes())
    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(lambda n: python("-c", _BUILDER, data.parent, n), range(2)))
    assert [each.stdout for each in done] == ["903\n"] * 2
    assert {path.suffix for path in cache_folder().iterdir()} == {".index"}
    assert len(jdi.open_source(data.parent)) == 903
    assert not scans


def test_the_version_1_fixture_opens():
    path, index = FIXTURES / "v1/data.tfrecord", (FIXTURES / "v1/data.index").read_bytes()
    decoded = tfrecord_index.INDEXER.decode(index, (path.stat().st_size, 1, 2))
    shard = tfrecord_index.shard_of(path, decoded)
    scanned = tfrecord.scan(path, lambda size: None)
    assert (shard.offsets.tolist(), shard.digest) == (scanned.offsets.tolist(), scanned.digest)
