"""Repositories of Parquet files, image folders, and the objects of `datasets`."""

import collections
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import datasets
import pyarrow.parquet
import pytest
from annotated import DATASETS, JPEG, assert_is_the_dog, names_of, write
from containers import NAMES, as_dataset, objects, row, stored, write_image_folder, write_parquet
from helpers import flip_byte, small_pipeline

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.rows import parquet_copy

NUMBERED = row(objects=objects(category=1))
CARD = """---
license: mit
dataset_info:
  features:
  - name: image
    dtype: image
  - name: objects
    sequence:
    - name: bbox
      sequence: float32
    - name: category
      dtype:
        class_label:
          names:
            '0': cat
            '1': dog
---
# Pets
"""


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("JAXDET_INPUT_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def ids(path, **options):
    return [example.source_id for example in jdi.open_source(path, **options)]


@pytest.mark.parametrize("as_list", [False, True])
def test_a_class_label_names_the_classes(as_list, tmp_path):
    rows = [row(objects=[{"bbox": [8, 10, 32, 20], "category": 1}]) if as_list else NUMBERED]
    for data in (write_parquet(tmp_path / "a.parquet", rows, names=NAMES), as_dataset(rows, NAMES)):
        assert_is_the_dog(source := jdi.open_source(data))
        assert source.label_map == jdi.LabelMap(("cat", "dog"), ids=(0, 1))
        assert jdi.open_source(data, label_map=["dog"])[0].labels.tolist() == [0]


def test_the_features_of_older_releases_of_datasets(tmp_path):
    label = '{"names": ["cat", "dog"], "_type": "ClassLabel"}'
    table = as_dataset([NUMBERED]).data.table
    for group in ('{"feature": {"category": %s}, "_type": "Sequence"}', '[{"category": %s}]'):
        info = '{"info": {"features": {"objects": %s}}}' % (group % label)
        path = tmp_path / f"{len(group)}.parquet"
        pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": info}), path)
        assert_is_the_dog(jdi.open_source(path))


@pytest.mark.parametrize("form", ["parquet", "imagefolder", "tar"])
@pytest.mark.parametrize("card", [CARD, "\ufeff" + CARD.replace("\n", "\r\n")], ids=["", "Windows"])
def test_so_does_the_card(form, card, tmp_path):
    write(stored(form, tmp_path, train=[NUMBERED]), {"README.md": card})
    assert_is_the_dog(jdi.open_source(tmp_path))


def test_numbers_that_are_off_by_one_from_the_names(tmp_path):
    rows = [row(objects=objects(category=number)) for number in (1, 1, 1, 2)]
    write(write_image_folder(tmp_path, rows), {"README.md": CARD})
    with pytest.raises(jdi.DataError, match=r"line 4: object 0 has the class 2.*off by one"):
        jdi.open_source(tmp_path)[3]


def test_a_broken_card_is_named_with_its_line(tmp_path):
    write(stored("parquet", tmp_path, train=[row()]), {"README.md": "---\nconfigs: [\n\tx\n---\n"})
    with pytest.raises(jdi.DataError, match=r"README\.md, line 3"):
        jdi.open_source(tmp_path)


def config(name, **splits):
    files = "".join(f"  - split: {split}\n    path: {path}\n" for split, path in splits.items())
    return f"- config_name: {name}\n  data_files:\n{files}"


def test_the_cards_splits_and_configs(tmp_path):
    for number, name in enumerate(["full/a-0", "full/b-0", "mini/a-0"]):
        write_parquet(tmp_path / f"{name}.parquet", [row(number)])
    configs = config("full", train="full/a-*", dev="full/b-*") + config("mini", train="mini/a-*")
    write(tmp_path, {"README.md": f"---\nconfigs:\n{configs}---\n"})
    with pytest.raises(jdi.DataError, match=r"several configs: full, mini. Name the folder"):
        ids(tmp_path, split="train")
    assert ids(tmp_path / "mini", split="train") == ["2"]
    assert ids(tmp_path / "full", split="dev") == ["1"]
    write(tmp_path, {"README.md": f"---\nconfigs:\n{configs}  default: true\n---\n"})
    assert ids(tmp_path, split="train") == ["2"]
    with pytest.raises(jdi.DataError, match=r"no split 'test'. Found: train, dev"):
        ids(tmp_path / "full", split="test")


def test_without_a_card_several_splits_or_folders_or_missing_shards_are_warnings(tmp_path):
    stored("parquet", tmp_path, train=[row(0)], test=[row(1)])
    with pytest.warns(UserWarning, match=r"several splits \(test, train\)"):
        assert ids(tmp_path) == ["1", "0"]
    write_parquet(tmp_path / "mini/train-00000-of-00001.parquet", [row(2)])
    with pytest.warns(UserWarning, match="configs or versions"):
        assert ids(tmp_path, split="train") == ["0", "2"]
    write_parquet(tmp_path / "part/train-00000-of-00002.parquet", [row(3)])
    with pytest.warns(UserWarning, match=r"Shards are missing: train-00001-of-00002.parquet"):
        assert ids(tmp_path / "part") == ["3"]


def test_a_config_takes_its_split_from_the_hubs_cache(tmp_path):
    stored("parquet", tmp_path / "repo/snapshots/1a2b", train=[row(0)], validation=[row(1)])
    write(tmp_path, {"a.yaml": "source: repo\nbatch_size: 8\nresize: identity_resizer"})
    for split, id_ in (("train", "0"), ("eval", "1")):
        assert jdi.Pipeline.from_config(tmp_path / "a.yaml", split).source[0].source_id == id_


def test_a_format_that_opened_before_still_wins_over_a_stray_file(tmp_path):
    for name, files in DATASETS.items():
        strays = {"results.parquet": b"PAR1", "download.tar": b"", "metadata.jsonl": "{}"}
        assert_is_the_dog(jdi.open_source(write(tmp_path / name, files | strays)))


def test_a_file_is_copied_once_and_again_when_it_changes(tmp_path, cache, monkeypatch):
    path, copied, copy = write_parquet(tmp_path / "a.parquet", [row(0)]), [], parquet_copy._copy
    monkeypatch.setattr(parquet_copy, "_copy", lambda *each: copied.append(copy(*each)))
    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(ids, [path] * 3)] == [["0"]] * 3
    path.chmod(0o600)
    assert (ids(path), len(copied)) == (["0"], 1)
    assert (ids(write_parquet(path, [row(1), row(2)])), len(copied)) == (["1", "2"], 2)
    assert len([*cache.glob("*.rows")]) == 1


def test_a_lack_of_room_is_an_error_before_anything_is_copied(tmp_path, cache, monkeypatch):
    usage = collections.namedtuple("usage", "free")(100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(jdi.DataError, match=r"GB are free.*set JAXDET_INPUT_CACHE"):
        ids(write_parquet(tmp_path / "a.parquet", [row()]))
    assert not [*cache.glob("*.rows"), *cache.glob("*.partial")]


def test_a_missing_column_shows_before_anything_is_copied(tmp_path, cache):
    pyarrow.parquet.write_table(
        as_dataset([row()]).data.table.drop(["image"]), tmp_path / "a.parquet"
    )
    with pytest.raises(jdi.DataError, match=r"a\.parquet, every row: it has no image.*parse="):
        ids(tmp_path)
    assert not [*cache.glob("*.rows")]


def test_a_damaged_copy_is_never_taken_for_a_bad_row(tmp_path, cache):
    source = jdi.open_source(write_parquet(tmp_path / "a.parquet", [row()]))
    (copy,) = cache.glob("*.rows")
    flip_byte(copy, 40)
    with pytest.raises(jdi.DataError, match=r"row 0: its copy .*\.rows is damaged.*Delete"):
        small_pipeline(source, on_error="skip").host_batches()
    os.truncate(copy, 50)
    with pytest.raises(jdi.DataError, match="copy in the cache: delete it"):
        ids(tmp_path)


def test_a_damaged_file_is_named_and_the_tools_go_on(tmp_path, capsys):
    write_parquet(tmp_path / "data/a.parquet", [row(0), row(1), row(2)])
    table, path = as_dataset([row(3), row(4)]).data.table, tmp_path / "data/b.parquet"
    pyarrow.parquet.write_table(table, path, row_group_size=1, write_page_checksum=True)
    flip_byte(path, pyarrow.parquet.read_metadata(path).row_group(1).column(0).data_page_offset - 9)
    with pytest.raises(jdi.DataError, match=r"b\.parquet, row \d: .*corrupt.*Download it again"):
        ids(tmp_path / "data")
    os.truncate(path, 200)
    with pytest.raises(jdi.DataError, match=r"b\.parquet: .*cut short.*Download it again"):
        ids(tmp_path / "data")
    report = jdi.check(tmp_path / "data")
    assert (report.figures["records"], report.counts["unreadable_files"]) == (3, 1)
    with pytest.warns(UserWarning, match="Left out 1 bad records"):
        jdi.convert(tmp_path / "data", tmp_path / "out", on_error="skip")
    assert "b.parquet" in (tmp_path / "out/skipped.txt").read_text()
    assert ids(tmp_path / "out") == ["0", "1", "2"]


def test_a_check_names_a_file_that_lacks_its_columns(tmp_path):
    write_parquet(tmp_path / "a.parquet", [row(objects=...)])
    (finding,) = jdi.check(tmp_path).findings
    assert "no column called bbox" in finding.message


def test_rows_may_name_their_image_files(tmp_path):
    table = pyarrow.Table.from_pylist([row(image=..., file_name="a.jpg", image_id=...)])
    pyarrow.parquet.write_table(table, tmp_path / "metadata.parquet")
    with pytest.raises(jdi.DataError, match=r"row 0: .*a\.jpg: there is no such.*images=FOLDER"):
        jdi.open_source(tmp_path)[0]
    write(tmp_path, {"photos/a.jpg": JPEG})
    assert (
        assert_is_the_dog(jdi.open_source(tmp_path, images=tmp_path / "photos")).source_id
        == "a.jpg"
    )


def test_without_pyarrow_the_extra_is_named(tmp_path, monkeypatch):
    path = write_parquet(tmp_path / "a.parquet", [row()])
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(jdi.ConfigError, match=r"\[arrow\]"):
        ids(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n  "),
        lambda text: text.rstrip().replace('"width"', '"score": NaN, "note": "a\u2028b", "width"'),
    ],
)
def test_metadata_as_people_save_it(change, tmp_path):
    file = write_image_folder(tmp_path, [row(0), row(1)]) / "metadata.jsonl"
    file.write_bytes(change(file.read_text()).encode())
    assert names_of(jdi.open_source(tmp_path)) == [["dog"], ["dog"]]


def test_bad_lines_are_named(tmp_path):
    file = write_image_folder(tmp_path, [row()]) / "metadata.jsonl"
    url = file.read_text().replace("0.jpg", "https://example.invalid/0.jpg")
    file.write_text(file.read_text() + f'\n{{\u201ca\u201d: 1}}\n[1]\n{url}{{"file_na')
    source = jdi.open_source(tmp_path)
    for index, cause in enumerate(["curly", "one JSON object", "Download", "cut short"], 1):
        with pytest.raises(jdi.DataError, match=f"jsonl, line {index + 2}: .*{cause}"):
            source[index]


@pytest.mark.parametrize("change", [os.remove, lambda path: path.write_bytes(JPEG + b"\0")])
def test_an_image_file_that_changes_under_a_run_is_never_skipped(change, tmp_path):
    source = jdi.open_source(write_image_folder(tmp_path, [row(n) for n in range(8)]))
    with small_pipeline(source, on_error="skip").host_batches() as batches:
        next(batches)
        change(tmp_path / "3.jpg")
        with pytest.raises(jdi.DataError, match=r"3\.jpg .* after the source was opened"):
            for _ in range(20):
                next(batches)


def test_a_dataset_keeps_its_selection_and_its_classes():
    dataset = as_dataset([row(0, objects=objects(category="cat")), row(1), row(2)])
    source = small_pipeline(dataset.select([2, 1])).source
    assert source.source_ids([0, 1]) == ["2", "1"]
    assert source.label_map.names == ("cat", "dog")
    assert source.fingerprint != jdi.open_source(dataset.select([1, 2])).fingerprint
    assert_is_the_dog(jdi.mix([dataset.with_format("numpy"), dataset]), 1)


def test_what_a_dataset_cannot_do_is_said(tmp_path):
    dataset = as_dataset([row()])
    with pytest.raises(jdi.ConfigError, match="without streaming=True"):
        small_pipeline(dataset.to_iterable_dataset())
    with pytest.raises(jdi.ConfigError, match="leave out `split`"):
        ids(dataset, split="train")
    with pytest.raises(jdi.DataError, match=r"no split 'val'. Found: train"):
        ids(datasets.DatasetDict(train=dataset), split="val")
    with pytest.warns(UserWarning, match="transform is not applied"):
        assert ids(dataset.with_transform(print)) == ["0"]
    dataset.save_to_disk(tmp_path)
    with pytest.raises(jdi.DataError, match="load_from_disk"):
        ids(tmp_path)
    assert ids(datasets.load_from_disk(tmp_path)) == ["0"]


def test_a_dataset_that_was_loaded_from_tar_shards(tmp_path):
    folder, cache = str(stored("tar", tmp_path / "data", train=[row()])), str(tmp_path / "cache")
    dataset = datasets.load_dataset("webdataset", data_dir=folder, cache_dir=cache)
    assert_is_the_dog(jdi.open_source(dataset, split="train"))


def test_one_metadata_file_is_divided_by_the_folders_of_its_images(tmp_path):
    names = ["train/a.jpg", "test/b.jpg", "train/c.jpg"]
    lines = [json.dumps(row(n, image=..., file_name=name)) for n, name in enumerate(names)]
    write(tmp_path / "data", {"metadata.jsonl": "\n".join(lines)} | dict.fromkeys(names, JPEG))
    assert ids(tmp_path / "data", split="train") == ["0", "2"]
    write(tmp_path, {"a.yaml": "source: data\nbatch_size: 8\nresize: identity_resizer"})
    source = jdi.Pipeline.from_config(tmp_path / "a.yaml", "eval").source
    assert (len(source), source.locate(0).endswith("line 2")) == (1, True)
    with pytest.warns(UserWarning, match="several splits"):
        assert ids(tmp_path / "data") == ["0", "1", "2"]


def test_one_split_of_a_dict_warns_that_it_cannot_see_the_others_classes(tmp_path):
    folder = str(stored("imagefolder", tmp_path / "data", train=[row()], test=[row()]))
    splits = datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=str(tmp_path / "c"))
    with pytest.warns(UserWarning, match="another split may get other labels"):
        ids(splits["test"])
    assert ids(splits["test"], label_map=NAMES) == ids(splits, split="test") == ["0"]


def test_a_cards_patterns_match_as_in_datasets(tmp_path):
    for number, name in enumerate(["a-00000-of-00002-0a1b2c3d4e5f6a7b", "old/a", "old/deep/a"]):
        write_parquet(tmp_path / f"{name}.parquet", [row(number)])
    card = (
        "---\nconfigs:\n" + config("default", train="nothing/*") + config("b", train="%s") + "---"
    )
    write(tmp_path, {"README.md": card % "'*.parquet'"})
    with pytest.warns(UserWarning, match="Shards are missing: a-00001-of-00002"):
        assert ids(tmp_path) == ["0"]
    write(tmp_path, {"README.md": card % "./old/**/*.parquet"})
    assert ids(tmp_path) == ["1", "2"]
    assert "the config 'b' is read" in jdi.open_source(tmp_path).decisions[0]
