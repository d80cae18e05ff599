import numpy as np
import pytest
from annotated import BOX, DATASETS, JPEG, MASK, YOLO_ROW, assert_is_the_dog, write

import jaxdet_input as jdi

NAMES = "\nnames: [cat, dog]"
SPLITS = {
    "images/train/a.jpg": JPEG,
    "labels/train/a.txt": YOLO_ROW,
    "images/val/b.jpg": JPEG,
    "labels/val/b.txt": "0 0.5 0.5 0.1 0.1",
}


def opened(root, files, **arguments):
    return jdi.open_source(write(root, DATASETS["yolo"] | files), **arguments)


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": "1.0 0.3 0.5 0.4 0.5"},
        {"labels/a.txt": "\ufeff\r\n 1\t0.3  5e-1 .4 0.5 \r\n\r\n"},
        {"labels/a.txt": "1 0,3 0,5 0,4 0,5"},
        {"labels/a.txt": "1,0.3,0.5,0.4,0.5"},
        {"labels/a.txt": "1, 0.3, 0.5, 0.4, 0.5"},
        {"labels/.DS_Store": "", "images/.DS_Store": "", "images/._a.jpg": "", "images/x.db": ""},
        {"labels/classes.txt": "cat\ndog"},
        {"data.yaml": "train: images\nnames: {1: dog, 0: cat}"},
        {"data.yaml": "path: /another/machine\ntrain: [images]\ntest:\nnames: [no, dog]"},
        {"data.yaml": "train: ../images" + NAMES},
        {"data.yaml": "Train: images" + NAMES},
        {"data.yaml": "train: C:\\data\\pets\\images" + NAMES},
        {"data.yaml": "train: train.txt" + NAMES, "train.txt": "./images/a.jpg\n\n"},
    ],
    ids=lambda _: "",
)
def test_what_people_write_reads_like_the_clean_dataset(files, tmp_path):
    source = opened(tmp_path, files)
    assert_is_the_dog(source)
    assert (len(source), source.label_map.to_ids([1]).tolist()) == (1, [1])


def test_a_repeated_row_is_read_once_and_logged(tmp_path, caplog):
    assert_is_the_dog(opened(tmp_path, {"labels/a.txt": YOLO_ROW * 2}))
    assert "twice" in caplog.text


def test_no_label_file_means_no_objects_and_no_image_is_named(tmp_path):
    files = {"images/b.jpg": JPEG, "images/c.jpg": JPEG, "labels/c.txt": "", "labels/d.txt": ""}
    with pytest.warns(UserWarning, match="no image: .*d.txt"):
        source = opened(tmp_path, files)
    assert [len(example.boxes) for example in source] == [1, 0, 0]
    assert len(source.faults) == 1


def test_polygon_rows_give_a_box_and_a_mask(tmp_path):
    rows = "1 0.1 0.25 0.5 0.25 0.5 0.75 0.1 0.75\n" + YOLO_ROW
    example = opened(tmp_path, {"labels/a.txt": rows})[0]
    np.testing.assert_allclose(example.boxes, [BOX] * 2)
    np.testing.assert_array_equal(example.masks[0], MASK)
    assert example.masks.items[1] is None


@pytest.mark.parametrize(("depth", "points"), [(3, "0.2 0.4 2 0 0 0"), (2, "0.2 0.4 0 0")])
def test_pose_rows_give_keypoints(depth, points, tmp_path):
    files = {
        "data.yaml": f"train: images\nkpt_shape: [2, {depth}]" + NAMES,
        "labels/a.txt": f"{YOLO_ROW.strip()} {points}",
    }
    example = assert_is_the_dog(opened(tmp_path, files))
    np.testing.assert_allclose(example.keypoints, [[[0.4, 0.2], [np.nan] * 2]])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,0,3,0,5,0,4,0,5", "spaces between"),
        ("dog 0.3 0.5 0.4 0.5", "not numbers"),
        ("1 0.3 0.5 0.4 0.5 0.99", "6 values.*confidence.*yolo_rows='boxes'"),
        ("5 0.3 0.5 0.4 0.5", "class 5.*0 to 1"),
        ("0.5 0.3 0.5 0.4 0.5", "class 0.5"),
        ("8 10 40 10 40 30 8 30 dog 0", "DOTA"),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    with pytest.raises(jdi.DataError, match=f"a.txt: line 2.*{message}"):
        opened(tmp_path, {"labels/a.txt": f"\n{row}"})[0]


@pytest.mark.parametrize(
    ("path", "split"),
    [
        *(("", "train"), ("images", "train"), ("images/train", None), ("labels/train", None)),
        *(("labels/train/*.txt", None), ("list.txt", None)),
    ],
)
@pytest.mark.parametrize(
    "names",
    [{"classes.txt": "cat\ndog\n"}, {"pets.yml": "train: images/train\nval: images/val" + NAMES}],
)
def test_every_way_to_name_a_split(path, split, names, tmp_path):
    write(tmp_path, SPLITS | names | {"list.txt": "data/pets/images/train/a.jpg"})
    source = jdi.open_source(tmp_path / path, split=split)
    assert assert_is_the_dog(source).source_id == "a"
    assert len(source) == 1


def test_labels_beside_their_images_or_anywhere(tmp_path):
    write(tmp_path, {"flat/a.jpg": JPEG, "flat/a.txt": YOLO_ROW, "flat/obj.names": "cat\ndog"})
    assert_is_the_dog(jdi.open_source(tmp_path / "flat"))
    write(tmp_path, {"photos/a.jpg": JPEG, "boxes/a.txt": YOLO_ROW})
    arguments = {"images": tmp_path / "photos", "label_map": ["cat", "dog"]}
    assert_is_the_dog(jdi.open_source(tmp_path / "boxes", **arguments))


def test_classes_without_names_are_counted_over_all_splits(tmp_path):
    assert jdi.open_source(write(tmp_path, SPLITS), split="val").label_map.names == ("0", "1")
    named = jdi.open_source(tmp_path, split="train", label_map=["cat"])
    assert (named[0].labels.tolist(), named[0].unknown_names) == ([-1], ("1",))


def test_a_split_that_is_listed_but_absent(tmp_path):
    files = {"data.yaml": "train: images\ntest: ../test/pictures" + NAMES}
    with pytest.raises(jdi.DataError, match=r"data\.yaml names '\.\./test/pictures'"):
        opened(tmp_path, files, split="test")
    with pytest.raises(jdi.DataError, match=r"no split 'val'\. Found: train, test"):
        opened(tmp_path, files, split="val")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("names: [a", "line 1: .*flow sequence"),
        ('path: "C:\\Users"' + NAMES, "line 1: .*forward slashes"),
        ("names: cat", "must be a list"),
        ("a: 1", "no YOLO"),
    ],
)
def test_a_bad_data_yaml_is_named(text, message, tmp_path):
    with pytest.raises(jdi.DataError, match=f"data.yaml.*{message}"):
        jdi.open_source(write(tmp_path, {"data.yaml": text}) / "data.yaml")


@pytest.mark.parametrize("entry", ["images/val", "list.txt"])
def test_a_split_whose_labels_are_not_found_is_named(entry, tmp_path):
    files = {"data.yaml": f"val: {entry}" + NAMES, "list.txt": "images/val/b.jpg"}
    write(tmp_path, files | {"images/val/b.jpg": JPEG, "labels/valid/b.txt": YOLO_ROW})
    with pytest.warns(UserWarning, match=r"No image .* would be .*labels/val/b\.txt"):
        jdi.open_source(tmp_path)


def test_a_folder_of_labels_without_images_is_named(tmp_path):
    with pytest.warns(UserWarning, match=r"no image: .*labels/more/b\.txt"):
        opened(tmp_path, {"labels/more/b.txt": YOLO_ROW})


def test_pictures_beside_the_images_folder_are_no_records(tmp_path):
    files = {"classes.txt": "cat\ndog", "Images/a.jpg": JPEG, "Labels/a.txt": YOLO_ROW}
    source = jdi.open_source(write(tmp_path, files | {"preview.png": "", "runs/val/loss.png": ""}))
    assert (len(source), assert_is_the_dog(source).source_id) == (1, "a")


def test_the_folder_above_a_download_keeps_its_names(tmp_path):
    write(tmp_path / "pets-1", DATASETS["yolo"])
    assert_is_the_dog(jdi.open_source(tmp_path))
