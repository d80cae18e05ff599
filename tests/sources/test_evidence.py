"""Where files allow two readings, the whole dataset decides, or the user is asked to."""

import numpy as np
import pytest
from annotated import (
    BOX,
    CSV,
    JPEG,
    PIXELS,
    POLYGON,
    YOLO_ROW,
    annotation,
    assert_is_the_dog,
    coco,
    image,
    voc,
    write,
)
from helpers import encode

import jaxdet_input as jdi

ROW = YOLO_ROW.strip()
SIZE = np.array([80, 40])
OTHER = encode(255 - PIXELS, "JPEG")


def yolo(root, rows, **arguments):
    files = {"classes.txt": "cat\ndog", "images/a.jpg": JPEG, "labels/a.txt": "\n".join(rows)}
    return jdi.open_source(write(root, files), **arguments)


def spelled(*values):
    return " ".join(f"{value:.6g}" for value in np.concatenate([np.ravel(v) for v in values]))


def random_corners(count, seed=0, largest=0.5):
    """Boxes `(xmin, ymin, xmax, ymax)` inside the image, as fractions."""
    random = np.random.default_rng(seed)
    sizes = random.uniform(0.05, largest, (count, 2))
    starts = random.uniform(0, 1 - sizes)
    return np.hstack([starts, starts + sizes])


def in_format(corners, format):
    starts, ends = corners[:, :2], corners[:, 2:]
    first = (starts + ends) / 2 if format == "cxcywh" else starts
    return np.hstack([first, ends if format == "xyxy" else ends - starts])


def dataset(kind, corners, format):
    """Files of one image whose boxes are in `format`, whatever their kind of file says."""
    if kind == "yolo":
        rows = "\n".join(spelled(1, box) for box in in_format(corners, format))
        return {"a.jpg": JPEG, "a.txt": rows}
    boxes = in_format(corners * np.tile(SIZE, 2), format).round(2).tolist()
    if kind == "coco":
        return {"a.jpg": JPEG, "a.json": coco([annotation(bbox=box) for box in boxes])}
    if kind == "csv":
        rows = "".join(f"a.jpg,80,40,dog,{','.join(map(str, box))}\n" for box in boxes)
        return {"a.jpg": JPEG, "a.csv": CSV.splitlines(True)[0] + rows}
    tags = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    each = (f"<object><name>dog</name><bndbox>{tags.format(*b)}</bndbox></object>" for b in boxes)
    return {"a.jpg": JPEG, "a.xml": f"{voc().partition('<object>')[0]}{''.join(each)}</annotation>"}


OWN = {"coco": "xywh", "csv": "xyxy", "voc": "xyxy", "yolo": "cxcywh"}


@pytest.mark.parametrize("format", ["xywh", "xyxy", "cxcywh"])
@pytest.mark.parametrize("kind", OWN)
def test_boxes_in_another_format_are_found_out_and_the_argument_reads_them(kind, format, tmp_path):
    corners = random_corners(300)
    write(tmp_path, dataset(kind, corners, format))
    if format != OWN[kind]:
        with pytest.raises(jdi.DataError, match=f"of 300 sampled boxes.*box_format=.*'{format}'"):
            jdi.open_source(tmp_path)
    source = jdi.open_source(tmp_path, box_format=None if format == OWN[kind] else format)
    np.testing.assert_allclose(source[0].boxes, corners[:, [1, 0, 3, 2]], atol=1e-3)


@pytest.mark.parametrize("kind", OWN)
def test_valid_boxes_are_never_refused(kind, tmp_path):
    for seed in range(40):
        corners = random_corners([1, 3, 8, 200][seed % 4], seed, [0.1, 0.5, 0.99][seed % 3])
        corners += np.random.default_rng(seed).uniform(-0.02, 0.02, corners.shape)
        source = jdi.open_source(write(tmp_path, dataset(kind, corners, OWN[kind])))
        assert len(source[0].boxes) == len(corners)


def test_whole_bodies_that_reach_outside_the_image_are_not_taken_for_another_format(tmp_path):
    corners = random_corners(300) * 1.4 - 0.2
    assert len(jdi.open_source(write(tmp_path, dataset("coco", corners, "xywh")))) == 1


@pytest.mark.parametrize(
    ("bbox", "fields", "evidence"),
    [
        ([8, 10, 40, 30], {"area": 640}, "xmax.*3 of 3 sampled boxes have their stated area"),
        ([8, 10, 40, 30], {"area": 33 * 21}, "xmax.*stated area"),
        ([8, 10, 40, 30], {"segmentation": [POLYGON]}, "xmax.*fit their polygons"),
        ([24, 20, 32, 20], {"segmentation": [POLYGON], "area": 640}, "centre x.*polygons"),
    ],
)
def test_areas_and_polygons_tell_where_the_bounds_do_not(bbox, fields, evidence, tmp_path):
    write(tmp_path, {"a.jpg": JPEG, "a.json": coco([annotation(bbox=bbox, **fields)] * 3)})
    with pytest.raises(jdi.DataError, match=f"a.json: .*look like.*{evidence}.*box_format"):
        jdi.open_source(tmp_path)
    assert len(jdi.open_source(tmp_path, box_format="xywh")[0].boxes) == 3


def test_a_polygon_outweighs_an_area_that_fits_by_chance(tmp_path):
    triangle = annotation(bbox=[10, 10, 40, 30], area=600, segmentation=[[10, 10, 50, 10, 50, 40]])
    assert len(jdi.open_source(write(tmp_path, {"a.json": coco([triangle] * 3)}))) == 1


def test_the_arguments_are_refused_where_they_mean_nothing(tmp_path):
    with pytest.raises(jdi.DataError, match="No file matches"):
        jdi.open_source(tmp_path / "mistyped", box_format="xyxy")
    with pytest.raises(jdi.ConfigError, match="leave out `box_format`"):
        jdi.open_source(write(tmp_path, {"a.record": b""}), box_format="xyxy")
    (tmp_path / "a.record").unlink()
    with pytest.raises(jdi.ConfigError, match="parse is for Parquet"):
        jdi.open_source(write(tmp_path, {"a.csv": CSV}), parse=print)
    with pytest.raises(jdi.ConfigError, match="yolo_rows is for YOLO"):
        jdi.open_source(write(tmp_path, {"a.csv": CSV}), yolo_rows="boxes")


def test_a_config_passes_the_arguments_on(tmp_path):
    config = "source: {path: set, box_format: xyxy, yolo_rows: boxes}\nbatch_size: 1\n"
    files = {"set/a.jpg": JPEG, "set/a.txt": "1 0.1 0.25 0.5 0.75 9", "set/obj.names": "cat\ndog"}
    write(tmp_path, files | {"c.yaml": config + "resize: identity_resizer"})
    assert_is_the_dog(jdi.Pipeline.from_config(tmp_path / "c.yaml").source)


def test_a_trackers_rows_are_boxes(tmp_path):
    source = yolo(tmp_path, [f"{ROW} 0.9 1", f"{ROW} 0.8 12", f"{ROW} 0.7"])
    np.testing.assert_allclose(source[0].boxes, [BOX] * 3, atol=1e-6)
    assert "whole number up to 12" in source.decisions[0]


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("0.9 1", "triangle, or a box with a confidence and a track id"),
        ("0.2 0.45 0.4 0.55", r"kpt_shape: \[2, 2\]"),
        ("0.2 0.45 0.93 0.4 0.55 0.11", r"kpt_shape: \[2, 3\]"),
    ],
)
def test_rows_that_may_be_two_things_need_the_argument(tail, message, tmp_path):
    rows = [f"1 0.3 0.5 0.4 0.2 {tail}"]
    with pytest.raises(jdi.DataError, match=f"{message}.*yolo_rows='boxes'"):
        yolo(tmp_path, rows)
    boxes = yolo(tmp_path, rows, yolo_rows="boxes")[0]
    np.testing.assert_allclose(boxes.boxes, [[0.4, 0.1, 0.6, 0.5]], atol=1e-6)
    assert boxes.masks is None
    assert yolo(tmp_path, rows, yolo_rows="polygons")[0].masks is not None


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (lambda x0, y0, x1, y1: [x0, y0, x1, y0, x1, y1], "the box around the other points"),
        (lambda *_: [7, 0.9], "values far beyond 1"),
        (lambda *_: [0.95, 0.99], "begins with a box that fits the image"),
    ],
    ids=["polygon", "id and confidence", "two scores"],
)
def test_boxes_with_something_more_are_no_polygons(tail, cause, tmp_path):
    corners = random_corners(30, largest=0.3)
    rows = [spelled(1, in_format(box[None], "cxcywh"), tail(*box)) for box in corners]
    with pytest.raises(jdi.DataError, match=f"({cause}|kpt_shape).*yolo_rows='boxes'"):
        yolo(tmp_path, rows)


def test_tracked_polygons_are_refused(tmp_path):
    rows = [f"1 0.1 0.2 0.5 0.2 0.5 0.7{' 0.3 0.7' * count} 0.9 1" for count in range(3)]
    with pytest.raises(jdi.DataError, match="end in a confidence and a track id"):
        yolo(tmp_path, rows)


@pytest.mark.parametrize("count", [1, 2, 17])
def test_visibility_flags_tell_keypoints(count, tmp_path):
    source = yolo(tmp_path, [ROW + " 0.2 0.4 2" * count])
    np.testing.assert_allclose(assert_is_the_dog(source).keypoints, [[[0.4, 0.2]] * count])
    assert f"kpt_shape: [{count}, 3]" in source.decisions[0]


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.parametrize("count", [2, 4, 12])
def test_random_poses_are_never_polygons(count, depth, tmp_path):
    random = np.random.default_rng(count)
    rows = []
    for corners in random_corners(30, largest=0.7):
        points = random.uniform([*corners[:2], 0], [*corners[2:], 1], (count, 3))[:, :depth]
        rows.append(spelled(1, in_format(corners[None], "cxcywh"), points))
    with pytest.raises(jdi.DataError, match=rf"kpt_shape: \[{count}, {depth}\]"):
        yolo(tmp_path, rows)


@pytest.mark.parametrize("spread", [0.02, 0.3])
@pytest.mark.parametrize("corners", [3, 4, 5, 8, 50, None])
def test_random_polygons_are_never_refused(corners, spread, tmp_path):
    random = np.random.default_rng(0)

    def polygon():
        count = corners or random.integers(3, 30)
        angles = (np.arange(count) + random.uniform(0, 0.8, count)) * 2 * np.pi / count
        radii = random.uniform(0.05, 0.3) * random.uniform(0.6, 1, (count, 1))
        angles += random.uniform(0, 7)
        outline = radii * np.stack([np.cos(angles), np.sin(angles)], 1)
        return spelled(1, (random.uniform(0.5 - spread, 0.5 + spread, 2) + outline).clip(0, 1))

    for _ in range(10):
        source = yolo(tmp_path, [polygon() for _ in range(12)])
        assert all(mask is not None for mask in source[0].masks.items)
        assert "read as polygons" in source.decisions[0]


def test_roads_that_end_on_the_lower_edge_are_polygons(tmp_path):
    rows = [f"1 0.{left} 1 0.5 0.4 0.9 1" for left in range(1, 5)]
    assert yolo(tmp_path, rows)[0].boxes[0].tolist() == pytest.approx([0.4, 0.1, 1, 0.9])


NINE_YOLO = {f"images/{i}.jpg": JPEG for i in range(9)} | {f"labels/{i}.txt": ROW for i in range(9)}
NINE_VOC = {f"images/{i}.jpg": JPEG for i in range(9)} | {f"xml/{i}.xml": voc() for i in range(9)}


@pytest.mark.parametrize(
    ("files", "stray", "format"),
    [
        (NINE_YOLO, {"images/3.xml": voc("3.jpg")}, "yolo"),
        (NINE_YOLO, {"old.json": coco()}, "yolo"),
        (NINE_YOLO, {"old.csv": CSV}, "yolo"),
        (NINE_VOC, {"old.json": coco()}, "voc"),
    ],
)
def test_a_stray_file_does_not_hide_a_dataset(files, stray, format, tmp_path):
    with pytest.raises(jdi.DataError, match=f"1 images .* 9 as {format}. Pass format='{format}'"):
        jdi.open_source(write(tmp_path, files | stray))
    assert len(jdi.open_source(tmp_path, format=format)) == 9


def test_a_dataset_in_two_formats_opens_in_the_first(tmp_path):
    sets = {"ImageSets/Main/train.txt": "0\n1", "ImageSets/Main/val.txt": "2"}
    source = jdi.open_source(write(tmp_path, NINE_YOLO | NINE_VOC | sets), split="train")
    assert (len(source), source.label_map.names) == (2, ("dog",))
    with pytest.warns(UserWarning, match="several splits"):
        assert "9 as yolo. It is read as voc" in jdi.open_source(tmp_path).decisions[0]


@pytest.mark.parametrize(
    ("files", "length"),
    [
        (NINE_YOLO | {"out.csv": "image,label,x1,y1,x2,y2\n0.jpg,cat,1,1,5,5"}, 9),
        (NINE_YOLO | {"pets.yaml": "train: images\nnames: [a, b]", "model.yaml": "nc: 2"}, 9),
        (
            {k: v.replace(ROW, "a cat") if "txt" in k else v for k, v in NINE_YOLO.items()}
            | {"0.xml": voc()},
            1,
        ),
        (
            {
                name: f"image,label,x1,y1,x2,y2\n{name},cat,1,1,5,5"
                for name in ("a.csv", "submission.csv")
            },
            1,
        ),
    ],
    ids=["table", "model", "captions", "submission"],
)
def test_other_files_of_a_project_are_no_datasets(files, length, tmp_path):
    assert len(jdi.open_source(write(tmp_path, files))) == length


def test_several_data_yamls_or_lists_of_names_must_agree(tmp_path):
    def yaml(names):
        return f"train: images\nnames: [{names}]"

    write(tmp_path, NINE_YOLO | {"a.yaml": yaml("cat, dog"), "b.yaml": yaml("cat, dog")})
    assert_is_the_dog(jdi.open_source(tmp_path))
    with pytest.raises(jdi.DataError, match=r"several YOLO datasets.*a\.yaml, b\.yaml"):
        jdi.open_source(write(tmp_path, {"b.yaml": yaml("dog, cat")}))
    assert_is_the_dog(jdi.open_source(tmp_path / "a.yaml"))
    write(tmp_path / "other", NINE_YOLO | {"a.names": "cat\ndog", "b.names": "dog\ncat"})
    with pytest.raises(jdi.DataError, match=r"several lists of classes.*a\.names, b\.names"):
        jdi.open_source(tmp_path / "other")


EXPORTS = {
    **{f"{split}/images/old.jpg": JPEG for split in ("train", "valid")},
    **{f"{split}/labels/old.txt": ROW for split in ("train", "valid")},
    "v2/train/images/new.jpg": JPEG,
    "v2/train/labels/new.txt": ROW,
}


def test_an_export_does_not_read_the_older_one_beside_it(tmp_path):
    def opened(text, split="train"):
        write(tmp_path, EXPORTS | {"v2/data.yaml": f"{text}\nnames: [cat, dog]"})
        return jdi.open_source(tmp_path / "v2", split=split)[0].source_id

    above = "train: ../train/images\nval: ../valid/images"
    assert opened(above + "\nroboflow: {version: 2}") == "new"
    with pytest.raises(jdi.DataError, match="two folders, and both exist"):
        opened(above)
    assert opened("path: ..\ntrain: train/images") == "old"
    for text in (above + "\nroboflow: {}", "train: train/images\nval: valid/images"):
        with pytest.raises(jdi.DataError, match="valid/images', which is neither"):
            opened(text, "val")


def test_the_nearer_folder_of_images_wins_though_it_lacks_one(tmp_path):
    entries = [image(id=i, file_name=f"{i}.jpg") for i in range(4)]
    files = {f"images/{i}.jpg": OTHER for i in range(4)} | {"v2/a.json": coco([], entries)}
    source = jdi.open_source(
        write(tmp_path, files | {f"v2/images/{i}.jpg": JPEG for i in range(3)}) / "v2"
    )
    assert source[0].image == JPEG
    with pytest.raises(jdi.DataError, match=r"v2/images/3\.jpg: there is no such"):
        source[3]


def test_two_folders_of_images_with_the_same_names(tmp_path):
    files = {"a.csv": CSV, "images/a.jpg": JPEG, "imgs/a.jpg": JPEG}
    assert "the same in both" in jdi.open_source(write(tmp_path, files)).decisions[0]
    with pytest.warns(UserWarning, match=r"imgs has the same names, and a\.jpg differs.*images="):
        jdi.open_source(write(tmp_path, {"imgs/a.jpg": OTHER}))
    assert jdi.open_source(tmp_path, images=tmp_path / "imgs")[0].image == OTHER


TWINS = {"a.jpg": OTHER, "a.png": encode(PIXELS)}


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": voc("a.png")},
        {"a.xml": voc("C:\\old\\renamed.PNG")},
        {"a.png.xml": voc("")},
        {"a.json": coco(None, [image(file_name="A.PNG")])},
    ],
)
def test_the_extension_decides_between_images_of_one_stem(files, tmp_path):
    assert jdi.open_source(write(tmp_path, TWINS | files))[0].image == TWINS["a.png"]


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": voc("a")},
        {"b.xml": voc("a")},
        {"a.json": coco(None, [image(file_name="a")])},
        {"a.csv": CSV.replace("a.jpg", "a")},
        {"a.txt": ROW},
    ],
)
def test_a_name_that_fits_two_images_is_refused(files, tmp_path):
    with pytest.raises(jdi.DataError, match=r"fits several images.*a\.jpg, a\.png"):
        jdi.open_source(write(tmp_path, TWINS | files) / next(iter(files)))[0]


def test_a_label_file_that_fits_two_images_is_named(tmp_path):
    with pytest.warns(UserWarning, match=r"share their label file.*a\.png and .*a\.jpg"):
        jdi.open_source(write(tmp_path, TWINS | {"a.txt": ROW}))
    source = jdi.open_source(write(tmp_path / "whole", TWINS | {"a.png.txt": ROW}))
    assert [len(example.boxes) for example in source] == [0, 1]


def test_two_names_never_lead_to_one_image(tmp_path):
    entries = [image(id=i, file_name=f"camera{i}/a.jpg") for i in range(2)]
    source = jdi.open_source(write(tmp_path, {"a.json": coco([], entries), "a.jpg": JPEG}))
    for index in range(2):
        with pytest.raises(jdi.DataError, match=r"'camera0/a\.jpg' and 'camera1/a\.jpg' both lead"):
            source[index]


@pytest.mark.parametrize(
    "text",
    [
        "image,x1,y1,x2,y2,cell_type\na.jpg,8,10,40,30,dog",
        "id,File Path,X0,Y0,X1,Y1,animal,confidence\n1,a.jpg,8,10,40,30,dog,1",
        "image_id,left,top,right,bottom,notes,species\na,8,10,40,30,wet,dog",
        "filename,class_id,class_name,x,y,width,height\na.jpg,4,dog,8,10,32,20",
        "filename,width,height,label,bbox_x,bbox_y,bbox_w,bbox_h\na.jpg,160,80,dog,16,20,64,40",
        "img,category,x_center,y_center,w,h\na.jpg,dog,24,20,32,20",
    ],
    ids=lambda _: "",
)
def test_other_usual_names_of_columns(text, tmp_path):
    source = jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.csv": text}) / "a.csv")
    assert_is_the_dog(source)
    assert "by the header" in source.decisions[0]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("image,x1,y1,x2,y2,colour,breed", "no column called class. It may be colour, breed"),
        ("image,x1,y1,x2,y2,fold", "no column called class. It may be fold"),
        ("image,label,cx,cy,w,h,angle", "angle is 6, in an unknown unit"),
        ("image,x1,y1,x2,y2,score", "no column called class.$"),
        ("filename,width,height,class,xmin,ymin,xmax,ymxa", "no header with ymax"),
        ("filename,class,x1,y1,x2,y2,x3,y3,x4,y4", "no header with xmin"),
    ],
)
def test_a_header_that_leaves_doubt_is_refused(header, message, tmp_path):
    with pytest.raises(jdi.DataError, match=message):
        jdi.open_source(write(tmp_path, {"a.csv": f"{header}\na.jpg,1,2,3,4,5,6"}) / "a.csv")[0]
    if "no header" not in message:
        with pytest.raises(jdi.DataError, match=message):
            jdi.open_source(tmp_path)[0]


@pytest.mark.parametrize("xmax", ['"1,080.00"', '"1.080,0"', "1 080", "1'080.0", "1\xa0080"])
def test_thousands_that_leave_no_doubt(xmax, tmp_path):
    text = CSV.replace("80,40,dog,8,10,40,30", f"2160,1080,dog,216,270,{xmax},810")
    assert_is_the_dog(jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.csv": text})))


@pytest.mark.parametrize("line", ["Total,,,,8,10,40,30", "```"])
def test_a_last_line_that_is_no_image_is_no_record(line, tmp_path):
    with pytest.warns(UserWarning, match="left out: 3"):
        assert len(jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.csv": CSV + line}))) == 1
