"""An ArrayRecord in a bucket reads as a local one does, for little more than its records' bytes."""

import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from gcs_emulator import Emulator
from helpers import flip_byte, record

import jaxdet_input as jdi
from jaxdet_input._src.io.files import as_file, stamped
from jaxdet_input._src.sources.formats.records import array_record

BLOCK = 2**16


@pytest.fixture
def gcs(tmp_path, monkeypatch):
    (tmp_path / "bucket").mkdir()
    with Emulator(tmp_path).running() as emulator:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        yield emulator


def write(gcs, records, options="group_size:1,uncompressed", name="data"):
    writer = ArrayRecordWriter(str(gcs.root / "bucket" / name), options)
    for each in records:
        writer.write(each)
    writer.close()
    return gcs.root / "bucket" / name


def opened(path="gs://bucket/data"):
    return array_record.open_array_records([stamped(as_file(path))])[0]


def noise(*sizes):
    return [np.random.default_rng(size).bytes(size) for size in sizes]


@pytest.mark.parametrize(
    "options",
    ["", "uncompressed", "zstd:9", "brotli:1", "snappy", "transpose", "pad_to_block_boundary"],
)
def test_every_way_to_write_one(options, gcs):
    records = [*noise(0, 1, 300, BLOCK, 3 * BLOCK + 5), record(), bytes(BLOCK), *noise(*range(99))]
    write(gcs, records, f"group_size:1,{options}")
    shard = pickle.loads(pickle.dumps(opened()))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shard.read, range(len(shard)))) == records


def test_a_chunk_or_the_footer_may_start_anywhere_around_a_blocks_edge(gcs):
    for size in range(BLOCK - 330, BLOCK - 90, 7):
        write(gcs, records := noise(size, 9))
        assert list(map(opened().read, range(2))) == records


def test_a_footer_may_span_blocks_or_list_nothing(gcs):
    write(gcs, (b"%d" % index for index in range(20_000)))
    assert list(map(opened().read, [0, 12_345, 19_999])) == [b"0", b"12345", b"19999"]
    write(gcs, [])
    assert len(opened()) == 0


def test_groups_are_read_with_a_warning(gcs):
    write(gcs, records := noise(*range(10)), "group_size:4")
    with pytest.warns(UserWarning, match="gs://bucket/data stores its records in groups of 4"):
        assert list(map(opened().read, range(10))) == records


def test_an_epoch_fetches_each_record_once_though_shards_are_closed_on_the_way(gcs, monkeypatch):
    monkeypatch.setattr(array_record, "MAX_OPEN_READERS", 1)
    records = [record(index, note=noise(20_000 + index)) for index in range(40)]
    for shard in range(8):
        write(gcs, records[5 * shard :][:5], "group_size:1", f"data-{shard:05d}-of-00008")
    source = jdi.open_source("gs://bucket/data@8")
    opening, connections = len(gcs.reads), len(gcs.connections)
    for index in np.random.default_rng(0).permutation(40):
        assert source[index].source_id == f"image-{index}"
    assert (len(gcs.reads) - opening, len(gcs.connections)) == (40, connections)
    assert sum(size for _, size in gcs.reads) < 1.1 * sum(map(len, records))


def outcome(path):
    try:
        return list(map(opened(path).read, range(3)))
    except jdi.DataError as error:
        return type(error), "corrupt" in str(error), "/dev/fd" in str(error)


def test_damage_anywhere_has_the_result_that_it_has_locally(gcs):
    whole = write(gcs, noise(30, BLOCK, 30)).read_bytes()
    used = np.flatnonzero(np.frombuffer(whole, np.uint8))
    file, kinds = gcs.root / "bucket/data", set()
    for offset in [*used[:150:10], BLOCK + 9, *used[-330::5]]:
        file.write_bytes(whole)
        flip_byte(file, offset)
        found = outcome("gs://bucket/data")
        assert found == outcome(file), offset
        kinds.add(found[0] if isinstance(found, tuple) else None)
    assert len(kinds) == 3  # A record, the file, or nothing is spoiled.
    for size in (0, 100, BLOCK, 2 * BLOCK, len(whole) - 1):
        file.write_bytes(whole[:size])
        assert outcome("gs://bucket/data") == outcome(file), size


def test_it_leaves_no_file_open(gcs):
    def scratch_files():
        gc.collect()
        return sum(str(path.resolve()).endswith("(deleted)") for path in Path("/dev/fd").iterdir())

    write(gcs, [b"one"])
    before, shard = scratch_files(), opened()
    assert scratch_files() > before or sys.platform != "linux"
    del shard
    assert scratch_files() == before


def test_a_compressed_one_names_the_extra(gcs, monkeypatch):
    monkeypatch.setitem(sys.modules, "cramjam", None)
    write(gcs, [b"one"], "group_size:1,zstd")
    with pytest.raises(jdi.ConfigError, match=r"cramjam.*\[gcs\]"):
        opened()
