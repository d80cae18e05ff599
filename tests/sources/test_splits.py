"""A split is never replaced by another without a word."""

import pytest
from annotated import CSV, JPEG, YOLO_ROW, annotation, coco, image, names_of, voc, write
from helpers import record

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records import tfrecord

HEADER, ROW = CSV.splitlines(True)
LABEL_MAP = "".join(
    f"item {{id: {i} name: '{n}'}}" for i, n in enumerate(("red", "green", "blue"), 1)
)


def split_files(kind, split, count):
    """A split of `count` records in a format's usual layout."""
    names = [f"{split}{i}" for i in range(count)]
    images = {f"{split}/{name}.jpg": JPEG for name in names}
    entries = [image(id=i, file_name=f"{name}.jpg") for i, name in enumerate(names)]
    records = b"".join(tfrecord.frame(record(i)) for i in range(count))
    rows = "".join(ROW.replace("a.jpg", f"{name}.jpg") for name in names)
    return {
        "coco": images | {f"{split}/_annotations.json": coco([annotation(image_id=0)], entries)},
        "csv": images | {f"{split}_labels.csv": HEADER + rows},
        "voc": images | {f"{split}/{name}.xml": voc("") for name in names},
        "yolo": images | {f"{split}/{name}.txt": YOLO_ROW for name in names},
        "records": {f"{split}.record": records},
        "record folders": {f"{split}/train-cars.tfrecord": records, f"{split}/a.pbtxt": LABEL_MAP},
        "image sets": {f"Annotations/{name}.xml": voc("") for name in names}
        | {f"ImageSets/Main/{split}.txt": "\n".join(names)},
        "voc lists": {f"Annotations/{name}.xml": voc("") for name in names}
        | {f"{split}.txt": "\n".join(names)},
        "darknet": {f"obj/{name}.jpg": JPEG for name in names}
        | {f"obj/{name}.txt": YOLO_ROW for name in names}
        | {f"{split}.txt": "\n".join(f"data/obj/{name}.jpg" for name in names)},
    }[kind]


KINDS = ["coco", "csv", "voc", "yolo", "records", "record folders"]
KINDS += ["image sets", "voc lists", "darknet"]


@pytest.fixture
def configured(tmp_path):
    def source(files, split):
        config = "source: set\nbatch_size: 1\nresize: identity_resizer"
        write(tmp_path, {f"set/{name}": each for name, each in files.items()} | {"c.yaml": config})
        return jdi.Pipeline.from_config(tmp_path / "c.yaml", split).source

    return source


@pytest.mark.parametrize("held_out", ["valid", "test"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_split_gets_its_own_records(kind, held_out, configured, tmp_path):
    files = split_files(kind, "train", 3) | split_files(kind, held_out, 2)
    train, evaluation = configured(files, "train"), configured(files, "eval")
    assert (len(train), len(evaluation)) == (3, 2)
    assert any("stands in" in each for each in evaluation.decisions) == (held_out == "test")
    assert len(jdi.open_source(tmp_path / "set", split=held_out)) == 2


@pytest.mark.parametrize(("has", "split"), [("train", "eval"), ("test", "train"), ("val", "train")])
@pytest.mark.parametrize("kind", KINDS)
def test_another_split_in_its_place_is_a_warning(kind, has, split, configured, tmp_path):
    with pytest.warns(UserWarning, match=f"no split '{split}', so all of it is read.*{has}"):
        assert len(configured(split_files(kind, has, 2), split)) == 2
    with pytest.raises(jdi.DataError, match=f"no split '{split}'"):
        jdi.open_source(tmp_path / "set", split=split)


@pytest.mark.parametrize("kind", KINDS[:5])
def test_data_without_splits_serves_both_in_silence(kind, configured):
    for split in ("train", "eval"):
        assert len(configured(split_files(kind, "valves", 2), split)) == 2


def test_training_on_trainval_beside_val_is_a_warning(configured):
    files = split_files("image sets", "trainval", 2) | split_files("image sets", "val", 1)
    with pytest.warns(UserWarning, match="trainval stands in.*includes the validation data"):
        configured(files, "train")


@pytest.mark.parametrize("inner", ["test_track", "train", "val"])
def test_the_outermost_folder_of_a_split_decides(inner, tmp_path):
    for split, count in (("train", 3), ("test", 2)):
        write(tmp_path / "train_test" / split, split_files("voc", inner, count))
    root = tmp_path / "train_test"
    assert [len(jdi.open_source(root, split=split)) for split in ("train", "test")] == [3, 2]


@pytest.mark.parametrize("line", ["{}.jpg", "{}", "/content/gdrive/img/{}.jpg"])
def test_a_list_may_have_any_path_for_the_images_in_the_folder(line, configured):
    files = {k: v for k, v in split_files("darknet", "a", 3).items() if k != "a.txt"}
    lists = {f"autosplit_{s}.txt": line.format(n) for s, n in (("train", "a0"), ("val", "a2"))}
    example = configured(files | lists, "eval")[0]
    assert (example.source_id, len(example.boxes)) == ("a2", 1)


def test_a_folder_without_image_sets_beside_one_with_them(configured):
    files = {f"VOC2007/{k}": v for k, v in split_files("image sets", "val", 2).items()}
    with pytest.warns(UserWarning, match="extra is left out of the split 'eval'"):
        assert len(configured(files | split_files("voc", "extra", 3), "eval")) == 2


def test_words_in_a_longer_name_count_less(tmp_path):
    write(tmp_path / "train_test", split_files("voc", "train", 3) | split_files("voc", "test", 2))
    assert [len(jdi.open_source(tmp_path, split=split)) for split in ("train", "test")] == [3, 2]


def test_a_missing_folder_is_not_replaced_by_what_ends_like_it(tmp_path):
    text = "train: /elsewhere/images\nval: /elsewhere/val2017/images\nnames: [cat, dog]"
    write(tmp_path, {"data.yaml": text, "images/a.jpg": JPEG, "labels/a.txt": YOLO_ROW})
    assert len(jdi.open_source(tmp_path, split="train")) == 1
    with pytest.raises(jdi.DataError, match="val2017/images', which is neither"):
        jdi.open_source(tmp_path, split="val")


def test_obj_data_names_the_lists_and_the_classes(tmp_path):
    files = split_files("darknet", "monday", 3) | split_files("darknet", "friday", 2)
    data = "classes= 2\ntrain  = data/monday.txt\nvalid = data/friday.txt\nnames = cfg/pets.list"
    write(tmp_path, files | {"obj.data": data, "pets.list": "cat\ndog"})
    for path in (tmp_path, tmp_path / "obj.data"):
        assert names_of(jdi.open_source(path, split="val")) == [["dog"]] * 2


def test_a_year_of_voc_that_lacks_the_split_is_left_out(configured, tmp_path):
    years = {"VOC2007": ("trainval", "test"), "VOC2012": ("trainval",)}
    files = {
        f"{year}/{name}": content
        for year, splits in years.items()
        for split in splits
        for name, content in split_files("image sets", split, 1).items()
    }
    assert [len(configured(files, split)) for split in ("train", "eval")] == [2, 1]
    assert "VOC2012 has no split" in jdi.open_source(tmp_path / "set", split="test").decisions[0]


def test_a_column_of_splits(configured, tmp_path):
    rows = [("a", "dog", "train"), ("b", "dog", "train"), ("c", "cat", "val")]
    lines = "".join(f"{name}.jpg,{class_},8,10,40,30,{split}\n" for name, class_, split in rows)
    files = {"all.csv": "filename,class,xmin,ymin,xmax,ymax,split\n" + lines}
    train, evaluation = configured(files, "train"), configured(files, "eval")
    assert (len(train), evaluation.source_ids([0])) == (2, ["c.jpg"])
    assert train.label_map == evaluation.label_map == jdi.LabelMap(("cat", "dog"))
    assert len(jdi.open_source(tmp_path / "set/all.csv", split="valid")) == 1


def test_folders_of_records_bring_their_label_map(tmp_path):
    write(tmp_path, split_files("record folders", "train", 1))
    write(tmp_path, split_files("record folders", "valid", 1) | {"valid/a.pbtxt": "item {id: 1}"})
    assert jdi.open_source(tmp_path, split="train").label_map.names == ("red", "green", "blue")
    assert jdi.open_source(tmp_path / "train").label_map is None
    with pytest.raises(jdi.DataError, match=r"label maps .* differ"):
        jdi.open_source(tmp_path)


@pytest.mark.parametrize(
    "annotations", [[], [{"id": 1, "image_id": 7, "category_id": 1}]], ids=["info", "tags"]
)
def test_a_file_without_boxes_adds_only_its_new_images(annotations, tmp_path):
    entries = [image(), image(id=8, file_name="b.jpg")][: 1 if annotations else 2]
    files = {
        "instances_default.json": coco(),
        "image_info_default.json": coco(annotations, entries),
    }
    source = jdi.open_source(write(tmp_path, files | {"a.jpg": JPEG, "b.jpg": JPEG}))
    assert sorted(names_of(source)) == [[], ["dog"]][-len(entries) :]
    assert "not read a second time" in source.decisions[0]
