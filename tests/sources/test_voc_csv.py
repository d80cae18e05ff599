import pytest
from annotated import CSV, JPEG, assert_is_the_dog, coco, voc, write

import jaxdet_input as jdi

PART = (
    "<part><name>head</name><difficult>1</difficult><bndbox><xmin>1</xmin><ymin>1</ymin>"
    "<xmax>2</xmax><ymax>2</ymax></bndbox></part>"
)
HEADER, ROW = CSV.splitlines(keepends=True)


@pytest.mark.parametrize(
    ("xml", "image"),
    [
        (voc(xmin=" 8.0\n"), "a.jpg"),
        (voc(xmin="8,0"), "a.jpg"),
        (voc(size=(0, 0)), "a.jpg"),
        (voc(size=("", "")), "a.jpg"),
        (
            voc(size=(160, 80), xmin=16)
            .replace(">10<", ">20<")
            .replace(">40<", ">80<")
            .replace(">30<", ">60<"),
            "a.jpg",
        ),
        (voc().replace("<xmin>8</xmin>", "").replace("</ymax>", "</ymax><xmin>8</xmin>"), "a.jpg"),
        (voc(inside=PART), "a.jpg"),
        (voc("other.jpg"), "a.png"),
        (voc("Photo.jpg"), "photo.JPG"),
        (voc("photo"), "photo.jpg"),
        (voc(""), "A.jpeg"),
        (
            '\n<?xml version="1.0"?>' + voc().replace("<annotation>", '<annotation xmlns="x">'),
            "a.jpg",
        ),
        (voc().encode("utf-16"), "a.jpg"),
    ],
    ids=lambda _: "",
)
def test_voc_as_tools_write_it(xml, image, tmp_path):
    files = {"Annotations/a.xml": xml, f"JPEGImages/{image}": JPEG, "JPEGImages/other.jpg": "no"}
    example = assert_is_the_dog(jdi.open_source(write(tmp_path, files)))
    assert (example.source_id, example.difficult.tolist()) == ("a", [False])


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (voc()[:-9], "not valid XML.*line 1"),
        ("<annotations/>", "CVAT's own XML"),
        ("<html/>", "begins with <html>"),
        (voc("gone.jpg"), "gone.jpg: there is no such image"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "a.xml">]>' + voc(name="&e;"), "undefined entity"),
    ],
    ids=lambda _: "",
)
def test_a_bad_xml_file_spoils_only_its_record(xml, message, tmp_path):
    source = jdi.open_source(write(tmp_path, {"a.xml": voc(), "a.jpg": JPEG, "b.xml": xml}))
    with pytest.raises(jdi.DataError, match=f"b.xml: .*{message}"):
        source[1]
    assert_is_the_dog(source)


def test_image_sets_choose_the_records_and_share_their_labels(tmp_path):
    files = {f"JPEGImages/{name}.jpg": JPEG for name in "abc"} | {
        "Annotations/a.xml": voc(inside="<difficult>1</difficult>"),
        "Annotations/b.xml": voc(name="cat"),
        "Annotations/c.xml": voc(),
        "ImageSets/Main/train.txt": "c\r\na\r\n",
        "ImageSets/Main/val.txt": "b\ngone\n",
        "ImageSets/Main/train_val.txt": "b -1\n",
    }
    root = write(tmp_path / "VOC2012", files)
    for source in (
        jdi.open_source(tmp_path, split="train"),
        jdi.open_source(root / "ImageSets/Main/train.txt"),
    ):
        assert (source.source_ids([0, 1]), source.label_map.names) == (["c", "a"], ("cat", "dog"))
        assert assert_is_the_dog(source, 1).difficult.tolist() == [True]
    assert jdi.open_source(root, split="train_val").source_ids([0]) == ["b"]
    with pytest.raises(jdi.DataError, match=r"gone.xml: .* missing"):
        jdi.open_source(root, split="val")[1]
    with pytest.warns(UserWarning, match="several splits"):
        assert len(jdi.open_source(root)) == 3
    assert len(jdi.open_source(root / "Annotations/*.xml")) == 3


def open_csv(root, text):
    return jdi.open_source(write(root, {"labels.csv": text, "images/a.jpg": JPEG}) / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";"),
        CSV.replace(",", ";").replace(";8;", ";8,0;"),
        CSV.replace(",", ";").replace(";8;", ";8.000;"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        HEADER.upper() + ROW,
        ",Class,X Min,x_max,ymin,ymax,File Name\n0,dog,8,40,10,30,a.jpg",
        f"\n{HEADER},,,,,,,\n\n{ROW}\n{HEADER}",
        f"sep=,\nMy labels; second try,,\n\n{CSV}",
        CSV.replace("a.jpg,80,40", '"images\\a.jpg",0,'),
        CSV + "a.jpg,80,40,,,,,\n",
    ],
    ids=lambda _: "",
)
def test_csv_as_spreadsheets_save_it(text, tmp_path):
    source = open_csv(tmp_path, text)
    assert_is_the_dog(source)
    assert len(source) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROW, "no header with filename"),
        (CSV.replace("xmax", "w"), "no header with xmax"),
        (CSV.replace("dog", "é").encode("cp1252"), "line 2: this is not UTF-8"),
        (HEADER, "no records"),
        (f'"{HEADER.strip()}"\n', "no header .* begins with '\"filename,"),
        (f'{CSV}"{ROW}{ROW}', "line 3: a quote is not closed"),
        (CSV + ROW.replace("80,40", "64,48"), "line 3, a.jpg has 64 x 48 .* two images"),
        (CSV.replace(",8,", ",8,5,"), "line 2.*more values than the header"),
        (CSV.replace("80,40,dog,8", '2000,1000,dog,"1,008"'), "line 2.*thousands or decimals"),
        (
            CSV.replace(",", ";").replace("80;40;dog;8", ";;dog;1.008"),
            "line 2.*thousands or decimals",
        ),
        (HEADER + "a.jpg,80,40,dog,8,10\n", "line 2: xmax is missing"),
        (HEADER + "a.jpg,80,40,,8,10,40,30\n", "line 2: class is missing"),
    ],
    ids=lambda _: "",
)
def test_a_bad_csv_names_the_cause(text, message, tmp_path):
    with pytest.raises(jdi.DataError, match=message):
        open_csv(tmp_path, text)[0]


def test_a_row_without_a_file_name_is_named(tmp_path):
    with pytest.warns(UserWarning, match="without a filename .*: 3"):
        assert len(open_csv(tmp_path, CSV + ROW.replace("a.jpg", "")).faults) == 1


@pytest.mark.parametrize(
    "annotations",
    [
        {"data/train_labels.csv": CSV, "data/test_labels.csv": CSV.replace("dog", "cat")},
        {"images/train/a.xml": voc(), "images/test/a.xml": voc(name="cat")},
    ],
)
def test_the_splits_of_the_tfod_tutorials(annotations, tmp_path):
    write(tmp_path, annotations | {"images/train/a.jpg": JPEG, "images/test/a.jpg": "another"})
    source = jdi.open_source(tmp_path, split="train")
    assert assert_is_the_dog(source).labels.tolist() == [1]
    assert len(source) == 1
    named = tmp_path / next(iter(annotations)).removesuffix("a.xml")
    assert assert_is_the_dog(jdi.open_source(named)).labels.tolist() == [1]
    with pytest.raises(jdi.DataError, match="no split 'val'"):
        jdi.open_source(tmp_path / next(iter(annotations)), split="val")


def test_names_that_look_the_same_are_one_class_and_near_ones_are_named(tmp_path):
    rows = [ROW.replace("dog", name) for name in ("caf\xe9 noir", "cafe\u0301\xa0noir")]
    assert open_csv(tmp_path, HEADER + "".join(rows))[0].labels.tolist() == [0, 0]
    assert not jdi.open_source(tmp_path, label_map=["cafe\u0301 noir"])[0].unknown_names
    with pytest.warns(UserWarning, match="'Dog' and 'dog' are read as two classes"):
        open_csv(tmp_path, CSV + ROW.replace("dog", "Dog"))


def test_image_sets_with_subfolders_as_cvat_writes_them(tmp_path):
    files = {
        "Annotations/day/a.xml": voc("day/a.jpg", "cat"),
        "Annotations/night/a.xml": voc("night/a.jpg"),
        "JPEGImages/day/a.jpg": "another",
        "JPEGImages/night/a.jpg": JPEG,
        "ImageSets/Main/val.txt": "night/a\n",
    }
    write(tmp_path, files)
    for path, split in ((tmp_path, "val"), (tmp_path / "ImageSets/Main/val.txt", None)):
        source = jdi.open_source(path, split=split)
        assert (len(source), assert_is_the_dog(source).labels.tolist()) == (1, [1])
    assert len(jdi.open_source(tmp_path)) == 2


@pytest.mark.parametrize(("suffix", "text"), [("csv", CSV), ("json", coco())])
def test_two_versions_of_the_annotations_in_one_folder_are_named(suffix, text, tmp_path):
    write(tmp_path, {f"boxes.{suffix}": text, f"fixed.{suffix}": text, "Images/a.jpg": JPEG})
    with pytest.warns(UserWarning, match=r"1 records repeat an image .*fixed\..*boxes\."):
        assert_is_the_dog(jdi.open_source(tmp_path))


def test_what_is_no_dataset_says_what_it_is(tmp_path):
    write(tmp_path, {"boxes.xlsx": b"PK\3\4" + bytes(30), "train/a.jpg": JPEG})
    with pytest.raises(jdi.DataError, match=r"It holds: train/, boxes\.xlsx"):
        jdi.open_source(tmp_path)
    with pytest.raises(jdi.DataError, match="save it as CSV"):
        jdi.open_source(tmp_path / "boxes.xlsx")
