"""Tar shards."""

import io
import os
import tarfile

import numpy as np
import pytest
import webdataset
from annotated import JPEG, MASK, YOLO_ROW, assert_is_the_dog, names_of, write
from containers import row, write_samples, write_tar
from helpers import assert_same, flip_byte, main, small_pipeline, take

import jaxdet_input as jdi

both_kinds = pytest.mark.parametrize("ending", ["tar", "tar.gz"])
BOXES = b'[{"bbox": [8, 10, 32, 20], "label": "dog"}]'


def packed(path, members, format=tarfile.GNU_FORMAT):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w", format=format) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type = tarfile.LNKTYPE if content in members else tarfile.SYMTYPE
                info.linkname = content
            else:
                info.size = len(content)
            archive.addfile(info, None if isinstance(content, str) else io.BytesIO(content))
    return path


@both_kinds
def test_parse_gets_the_samples_that_webdataset_gives(ending, tmp_path):
    samples = [
        {"__key__": "a.b/é " + "x" * 120, "jpg": JPEG, "left.depth.npy": np.ones(3), "cls": 3},
        {"png": b"", "JSON": b"{}"},
    ]
    path, seen = write_samples(tmp_path / f"a.{ending}", samples), []
    source = jdi.open_source(path, parse=lambda row: seen.append(row) or jdi.Example(JPEG))
    seen.clear()
    assert len([*source]) == 2
    theirs = webdataset.WebDataset(str(path), shardshuffle=False)
    assert seen == [{k: v for k, v in each.items() if k != "__local_path__"} for each in theirs]
    assert [*tmp_path.iterdir()] == [path]


def test_an_archive_as_tar_makes_it(tmp_path):
    members = {
        "./pets/b.json": BOXES,
        "./pets/._a.JPG": b"junk",
        "./pets/a.JPG": JPEG,
        "./pets/classes.txt": b"dog",
        "./pets/README": bytes(50_000),
        "./pets/b.jpg": JPEG,
        "./pets/a.json": BOXES,
        "./pets/c.jpg": JPEG,
        "__MACOSX/pets/a.jpg": b"junk",
    }
    source = jdi.open_source(packed(tmp_path / "a.tar", members))
    assert source.source_ids(range(3)) == ["pets/b", "pets/a", "pets/c"]
    assert names_of(source) == [["dog"], ["dog"], []]
    with pytest.raises(jdi.DataError, match=r"do not follow one another.*--sort=name"):
        jdi.open_source(packed(tmp_path / "b.tgz.gz", members), format="webdataset")


def test_yolo_rows_take_their_names_from_a_list_beside_the_shards(tmp_path):
    polygon = "1 0.1 0.25 0.5 0.25 0.5 0.75 0.1 0.75"
    samples = [{"jpg": JPEG, "txt": text} for text in (YOLO_ROW, "", polygon)]
    path = write_samples(tmp_path / "a.tar", samples)
    assert names_of(jdi.open_source(path)) == [["1"], [], ["1"]]
    assert names_of(jdi.open_source(path, label_map=["a", "b"])) == [["b"], [], ["b"]]
    source = jdi.open_source(write(tmp_path, {"classes.txt": "cat\ndog\n"}))
    assert_is_the_dog(source)
    np.testing.assert_array_equal(assert_is_the_dog(source, 2).masks[0], MASK)


def test_a_caption_beside_the_boxes_is_passed_over_and_alone_it_is_an_error(tmp_path):
    sample = {"jpg": JPEG, "txt": "3 dogs", "json": BOXES}
    write(tmp_path, {"a.parquet": b"PAR1"})  # As img2dataset writes beside each shard.
    assert_is_the_dog(jdi.open_source(write_samples(tmp_path / "a.tar", [sample]).parent))
    with pytest.raises(jdi.DataError, match=r"b\.tar, 000000\.json: .*no column.*caption.*parse="):
        jdi.open_source(write_samples(tmp_path / "b.tar", [sample | {"json": {"caption": "a"}}]))


def test_a_packed_dataset_is_no_shard(tmp_path):
    with pytest.raises(jdi.DataError, match=r"its members are \.jpg, \.xml.*unpack it"):
        jdi.open_source(packed(tmp_path / "a.tar", {"img/a.jpg": JPEG, "xml/a.xml": b"<a/>"}))
    members = {"images/a.jpg": JPEG, "labels/a.txt": YOLO_ROW.encode()}
    with pytest.raises(jdi.DataError, match=r"no sampled row has both.*unpack it"):
        jdi.open_source(packed(tmp_path / "b.tar", members))


def test_a_range_in_braces_needs_all_its_shards(tmp_path):
    for number in (8, 9, 10, 12):
        write_tar(tmp_path / f"a-{number:02d}.tar", [row(number)])
    assert jdi.open_source(tmp_path / "a-{09..10}.tar").source_ids([0, 1]) == ["9", "10"]
    with pytest.raises(jdi.DataError, match=r"a-11\.tar is missing"):
        jdi.open_source(tmp_path / "a-{08..999999999}.tar")


def test_an_empty_shard_is_a_warning(tmp_path):
    write(write_tar(tmp_path / "a.tar", [row()]).parent, {"b.tar": b""})
    packed(tmp_path / "c.tar", {})
    with pytest.warns(UserWarning, match=r"Empty shards: .*b\.tar, .*c\.tar"):
        assert len(jdi.open_source(tmp_path)) == 1


@both_kinds
def test_a_shard_that_is_cut_anywhere_is_an_error(ending, tmp_path):
    path = write_tar(tmp_path / f"a.{ending}", [row(number) for number in range(3)])
    content = path.read_bytes()
    end = len(content) - 1 if ending == "tar.gz" else len(content.rstrip(b"\0"))
    for size in {*range(1, end, 97), *range(512, end, 512)}:
        path.write_bytes(content[:size])
        with pytest.raises(jdi.DataError, match=rf"a\.{ending}, sample \d .*Copy the file again"):
            jdi.open_source(path)


@pytest.mark.parametrize("damage", ["a flipped byte", "a hole", "a huge size"])
def test_a_damaged_header_is_no_end_and_the_tools_keep_what_is_before_it(damage, tmp_path):
    path = write_tar(tmp_path / "a.tar", [row(number) for number in range(4)])
    with tarfile.open(path) as archive:
        member = archive.getmember("000003.json")
    member.size = 2**32
    header = {"a hole": bytes(512), "a huge size": member.tobuf(tarfile.USTAR_FORMAT)}.get(damage)
    if header:
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), header, member.offset)
    else:
        flip_byte(path, member.offset + 3)
    with pytest.raises(jdi.DataError, match=r"a\.tar, sample 3 \(near byte"):
        jdi.open_source(path)
    report = jdi.check(path)
    assert (report.figures["records"], report.counts["unreadable_files"]) == (3, 1)
    with pytest.warns(UserWarning, match=r"Left out 1 bad records.*sample 3"):
        assert len(jdi.convert(path, tmp_path / "out", on_error="skip")) == 3


def test_the_index_is_kept_and_a_changed_shard_is_refused(tmp_path, monkeypatch):
    source = jdi.open_source(path := write_tar(tmp_path / "a.tar", [row(0)]))
    with monkeypatch.context() as patch:
        patch.setattr(tarfile, "TarFile", None)
        assert_is_the_dog(jdi.open_source(path))
    write_tar(path, [row(1)])
    with pytest.raises(jdi.DataError, match="changed or replaced after"):
        source[0]
    assert jdi.open_source(path)[0].source_id == "1"


def test_compressed_shards_are_a_stream_that_resumes(tmp_path, caplog, capsys):
    write_tar(tmp_path / "data/a.tar.gz", [row(number) for number in range(9)])
    write_tar(tmp_path / "data/b.tar", [row(number) for number in range(9, 16)])
    source = jdi.open_source(tmp_path / "data")
    assert "jaxdet-input convert" in caplog.text
    with pytest.raises(jdi.DataError, match="rules out random access"):
        len(source)
    assert [example.source_id for example in source] == [*map(str, range(16))]
    pipeline = small_pipeline(source, shuffle_buffer_size=4)
    with pipeline.host_batches() as batches:
        first, state, second = take(batches, 1), batches.get_state(), take(batches, 1)
    found = source.source_ids([first[0].record_index, second[0].record_index])
    assert sorted(map(int, found)) == [*range(16)] != [*map(int, found)]
    with small_pipeline(source, shuffle_buffer_size=4, num_workers=1).host_batches() as batches:
        batches.set_state(state)
        assert_same(take(batches, 1), second)
    caplog.clear()
    assert main(["check", str(tmp_path / "data")]) == 0
    assert main(["convert", str(tmp_path / "data"), str(tmp_path / "out"), "--shards", "2"]) == 0
    assert capsys.readouterr().out.count("16 records") == 2
    assert "in sequence" not in caplog.text


def test_hard_links_are_read_and_what_is_not_is_a_warning(tmp_path):
    members = {"a.jpg": JPEG, "a.json": BOXES, "b.jpg": JPEG, "b.json": "a.json", "c.jpg": "a.jpg"}
    source = jdi.open_source(packed(tmp_path / "a.tar", members))
    assert (names_of(source), source[2].image) == ([["dog"], ["dog"], []], JPEG)
    for more, message in (
        ({"d.jpg": "/elsewhere"}, "links.*d.jpg"),
        ({"a.flip.jpg": JPEG}, "flip"),
    ):
        with pytest.warns(UserWarning, match=message):
            assert len(jdi.open_source(packed(tmp_path / "b.tar", members | more))) == 3


def test_a_sample_that_is_annotated_in_another_way_is_no_empty_image(tmp_path):
    others = [
        {"json": BOXES},
        {"json": b"{}", "boxes.json": BOXES},
        {"txt": YOLO_ROW},
        {"xml": b"<"},
    ]
    source = jdi.open_source(write_samples(tmp_path / "a.tar", ({"jpg": JPEG} | x for x in others)))
    assert_is_the_dog(source, 1)
    for index in (2, 3):
        with pytest.raises(jdi.DataError, match="not in objects, as those of other rows are"):
            source[index]
    sample = {"jpg": JPEG, "json": {"bbox": [8, 10, 32, 20]}, "cls": 1}
    with pytest.raises(jdi.DataError, match=r"Beside the boxes it has: \.cls"):
        jdi.open_source(write_samples(tmp_path / "b.tar", [sample]))
