"""The cache's files for containers and Open Images, and the fingerprints that states hold."""

import json
import shutil

import pytest
from annotated import assert_is_the_dog
from helpers import FIXTURES, main

import jaxdet_input as jdi
from jaxdet_input._src.io import indexes
from jaxdet_input._src.io.files import stamp_of
from jaxdet_input._src.sources.formats.open_images import rows
from jaxdet_input._src.sources.formats.rows import image_folder, parquet, parquet_copy, tar_index

FOLDER = FIXTURES / "v1/containers"
INDEXERS = {
    "a.tar": tar_index.INDEXER,
    "a.parquet": parquet._INDEXER,
    "metadata.jsonl": image_folder._INDEXER,
    "boxes.csv": rows.INDEXER,
}


@pytest.mark.parametrize("name", INDEXERS)
def test_version_1_opens_without_a_scan_and_a_scan_finds_the_same(name, tmp_path, monkeypatch):
    path, indexer = FOLDER / name, INDEXERS[name]
    expected = json.loads((FOLDER / "fingerprints.json").read_text())[name]
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(tmp_path / "new"))
    assert jdi.open_source(path).fingerprint == expected

    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(tmp_path))
    index = indexer.decode((FOLDER / f"{name}.{indexer.suffix}").read_bytes(), (0, 1, 2))
    indexer.path_of(path).write_bytes(
        stored := indexer.encode(index._replace(stamp=stamp_of(path)))
    )
    if name == "a.parquet":
        shutil.copy(FOLDER / "a.parquet.rows", parquet_copy.copy_path(path))
    monkeypatch.setattr(parquet_copy, "_copy", None)
    written = []
    monkeypatch.setattr(indexes, "write_atomically", lambda file, _: written.append(file))
    source = jdi.open_source(path)
    assert (assert_is_the_dog(source).source_id, source.fingerprint) == ("0", expected)
    assert indexer.path_of(path) not in written and indexer.path_of(path).read_bytes() == stored


def test_the_index_command_says_where_they_are_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(tmp_path))
    assert main(["index", str(FOLDER / "a.tar")]) == 0
    assert f"kept in {tmp_path}" in capsys.readouterr().out and [*tmp_path.glob("*.members")]
