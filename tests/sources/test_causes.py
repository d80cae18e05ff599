"""Messages name the true cause."""

import gzip
import io
import json
import lzma
import tarfile

import pytest
from annotated import CSV, DATASETS, JPEG, YOLO_ROW, coco, image, loaded_counts, write
from helpers import main, record, write_tfrecord

import jaxdet_input as jdi


def tar():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.jpg"))
    return packed.getvalue()


LINES = '{"file_name": "a.jpg", "objects": {}}\n'
UNREAD = [
    ("data/train-00000-of-00001.parquet", "version https://git-lfs", "Git LFS pointer"),
    ("shard-000.tar", "version https://git-lfs", "Git LFS pointer"),
    ("train-00000-of-00001.bin", b"PAR1" + bytes(40), "format='parquet'"),
    ("data-00000-of-00001.arrow", b"ARROW1" + bytes(40), "Arrow"),
    ("shard-000.bin", tar(), "format='webdataset'"),
    ("shard-000.gz", gzip.compress(tar()), "format='webdataset'"),
    ("shard-000.tar.xz", lzma.compress(tar()), "xz"),
    ("metadata.json", LINES * 2, "JSON Lines"),
    ("a.json", json.dumps({"version": "5", "shapes": []}, indent=2), "LabelMe"),
    ("a.json", json.dumps([{"image_id": 7, "score": 0.5}]), "list of detections"),
    ("annotations.xml", "<?xml version='1.0'?>\n<annotations></annotations>", "CVAT"),
    ("a.csv", "image,xmin,ymin,width,height,original_width,label\n", "Label Studio"),
    ("images/b.heic", b"\0\0\0\x18ftypheic", "HEIC"),
    ("labels/a.txt", "Car" + " 1.5" * 14, "KITTI"),
    ("label_2/a.txt", "Car 0.0 0 -1.5 8 10 40 30 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n", "KITTI"),
]


@pytest.mark.parametrize(("name", "content", "format"), UNREAD, ids=range(len(UNREAD)))
def test_a_format_that_is_not_read_is_named(name, content, format, tmp_path):
    write(tmp_path, {name: content, "images/a.jpg": JPEG})
    for path in (tmp_path, tmp_path / name, (tmp_path / name).parent):
        with pytest.raises(jdi.DataError, match=f"is .*{format}"):
            jdi.open_source(path)[0]


def test_dota_behind_a_data_yaml_is_named(tmp_path):
    write(
        tmp_path, {"data.yaml": "train: images\nnc: 1", "images/a.jpg": JPEG, "labelTxt/a.txt": ""}
    )
    with pytest.raises(jdi.DataError, match="labelTxt is DOTA's"):
        jdi.open_source(tmp_path)


def test_a_class_in_a_gap_of_the_names(tmp_path):
    files = DATASETS["yolo"] | {"data.yaml": "train: images\nnames: {0: cat, 2: dog}"}
    with pytest.raises(jdi.DataError, match=r"class 1, which names lacks\. It has 0, 2"):
        jdi.open_source(write(tmp_path, files))[0]


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("a.json", coco().replace('"images"', "“images”"), "line 1, column 2"),
        ("data.yaml", "train: images\nnames: [cat, “dog”]", "line 2, column 14"),
    ],
)
def test_a_curly_quote_has_its_line_and_column(name, text, place, tmp_path):
    with pytest.raises(jdi.DataError, match=f"{name}, {place}: .*curly quotes"):
        jdi.open_source(write(tmp_path, {name: text}) / name)


def test_a_csv_cell_in_curly_quotes_is_named_but_a_name_may_have_one(tmp_path):
    with pytest.raises(jdi.DataError, match=r"line 2: column 4 \(class\) has curly quotes"):
        jdi.open_source(write(tmp_path, {"a.csv": CSV.replace("dog", "“dog”")}))[0]
    name = "\u2018Ōhi\u2018a"
    source = jdi.open_source(write(tmp_path, {"a.csv": CSV.replace("dog", name)}))
    assert source.label_map.names == (name,)
    files = DATASETS["yolo"] | {"data.yaml": f"train: images\nnames: [{name}, '“dog”']"}
    assert jdi.open_source(write(tmp_path, files)).label_map.names == (name, "“dog”")


def test_a_dropped_class_is_named(tmp_path, caplog):
    files = DATASETS["yolo"] | {"labels/a.txt": YOLO_ROW + "0 0.5 0.5 0.1 0.1"}
    source = jdi.open_source(write(tmp_path, files), label_map=["cat", "Dog"])
    assert loaded_counts(source, unknown_classes="drop") == {"unknown_class_objects": 1}
    assert "it has 'dog'" in caplog.text


@pytest.mark.parametrize("name", ["a.json", "a.record"])
def test_an_image_that_cannot_be_decoded_is_named_by_its_file(name, tmp_path, capsys):
    write(tmp_path, {"a.json": coco(None, [image(file_name="cut.jpg")]), "cut.jpg": JPEG[:-40]})
    write_tfrecord(tmp_path / "a.record", [record(encoded=[JPEG[:-40]], filename=[b"cut.jpg"])])
    source, cause = jdi.open_source(tmp_path / name), "cut.jpg: the image cannot be decoded"
    for each in (source, jdi.mix([source, source])):
        with pytest.raises(jdi.DataError, match=cause):
            loaded_counts(each)
    main(["check", str(tmp_path / name)])
    assert cause in capsys.readouterr().out
    assert main(["convert", str(tmp_path / name), str(tmp_path / "out")]) == 1
    assert cause in capsys.readouterr().err
