"""The same images and objects give the same batches, whatever they are stored in."""

import dataclasses
import json

import datasets
import numpy as np
import pytest
from containers import as_dataset, write_image_folder, write_parquet, write_samples, write_tar
from helpers import AUGMENT, SHARED, assert_same, encode, needs_shared, painted, take

import jaxdet_input as jdi
from jaxdet_input import ops

pytestmark = pytest.mark.xdist_group("same batches")


def generated(root):
    images, annotations = [], []
    for index in range(12):
        example = painted(index)
        height, width = example.image.shape[:2]
        (root / f"{index}.jpg").write_bytes(encode(example.image, "JPEG"))
        images.append({"id": index, "file_name": f"{index}.jpg", "height": height, "width": width})
        corners = (example.boxes * [height, width, height, width]).round().tolist()
        for (y, x, bottom, right), id_ in zip(corners[: index % 3 + 1], (1, 2, 4), strict=False):
            annotations.append({
                "image_id": index, "category_id": id_, "iscrowd": int(id_ == 4), "area": 9.5,
                "bbox": [x, y, right - x, bottom - y],
                "segmentation": [[x, y, right, y, right, bottom]],
            })  # fmt: skip
    categories = [{"id": id_, "name": name} for id_, name in {1: "b", 2: "c", 4: "a"}.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "instances.json").write_text(json.dumps(content))
    return root / "instances.json", root


@dataclasses.dataclass
class Coco:
    source: object
    rows: list
    names: dict

    def batches(self, source, **options):
        pipeline = jdi.Pipeline(
            source, batch_size=8, resize=ops.FixedShapeResizer(32, 32), augment=AUGMENT,
            max_boxes=64, num_epochs=1, seed=3, **options,
        )  # fmt: skip
        with pipeline.iterate() as batches:
            found = take(batches, 99)
        return found, [source.source_ids(batch.record_index) for batch in found]


@pytest.fixture(scope="module", params=["generated", pytest.param("real", marks=needs_shared)])
def coco(request, tmp_path_factory):
    real = SHARED / "data/coco/annotations/instances_train2017.json", SHARED / "data/coco/train2017"
    file, images = real if request.param == "real" else generated(tmp_path_factory.mktemp("coco"))
    content, rows = json.loads(file.read_text()), []
    for image in content["images"]:
        own = [each for each in content["annotations"] if each["image_id"] == image["id"]]
        objects = [
            {key: each[key] for key in ("bbox", "category_id", "area", "iscrowd")}
            # One column cannot hold both polygons and RLE.
            | {"segmentation": json.dumps(each["segmentation"])}
            for each in own
        ]
        sizes = {key: image[key] for key in ("height", "width")}
        pixels = (images / image["file_name"]).read_bytes()
        rows.append({"image": pixels, "image_id": image["id"], "objects": objects} | sizes)
    names = {each["id"]: each["name"] for each in content["categories"]}
    found = Coco(jdi.open_source(file), rows, names)
    found.with_masks, found.plain = (found.batches(found.source, masks=on) for on in (True, False))
    return found


def as_on_the_hub(coco):
    """A struct of lists, with a `ClassLabel` that numbers the classes in a row."""
    ids, rows = [*coco.names], []
    for row in coco.rows:
        keys = ("bbox", "area", "iscrowd", "segmentation")
        objects = {key: [each[key] for each in row["objects"]] for key in keys}
        objects["category"] = [ids.index(each["category_id"]) for each in row["objects"]]
        rows.append(row | {"objects": objects})
    return rows, [*coco.names.values()]


def parquet(coco, root):
    rows, names = as_on_the_hub(coco)
    write_parquet(root / "data/train-00000-of-00002.parquet", rows[:7], names=names)
    write_parquet(root / "data/train-00001-of-00002.parquet", rows[7:], names=names)
    return root


def image_folder(coco, root):
    return write_image_folder(root / "train", coco.rows).parent


def loaded_image_folder(coco, root):
    folder = str(image_folder(coco, root / "data"))
    return datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=str(root / "cache"))


def tar(coco, root):
    write_tar(root / "shard-000000.tar", coco.rows[:5])
    write_tar(root / "shard-000001.tar", coco.rows[5:])
    return f"{root}/shard-{{000000..000001}}.tar"


WRITERS = {
    "parquet": parquet,
    "parquet with a list of structs": lambda coco, root: write_parquet(
        root / "a.parquet", coco.rows
    ),
    "dataset": lambda coco, _: as_dataset(*as_on_the_hub(coco)),
    "imagefolder": image_folder,
    "imagefolder as datasets loads it": loaded_image_folder,
    "tar": tar,
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_container_gives_the_batches_of_coco_json(form, coco, tmp_path):
    source = jdi.open_source(WRITERS[form](coco, tmp_path), label_map=coco.source.label_map)
    assert_same(coco.batches(source, masks=True), coco.with_masks)


def test_so_does_a_compressed_shard_once_it_is_converted(coco, tmp_path):
    shard, names = write_tar(tmp_path / "a.tar.gz", coco.rows), coco.source.label_map
    source = jdi.convert(shard, tmp_path / "out", label_map=names)
    assert_same(coco.batches(source, masks=True), coco.with_masks)


def fractions(row):
    """Each object's class id, and its box as `xyxy` fractions."""
    for each in row["objects"]:
        x, y, width, height = each["bbox"]
        size = [row["width"], row["height"]] * 2
        yield each, np.divide([x, y, x + width, y + height], size).tolist()


def assert_same_but(found, expected, **replaced):
    """Compares all but the fields that a format has no room for."""
    blank = dict.fromkeys(replaced)
    assert found[1] == expected[1]
    assert_same(*([batch.replace(**blank) for batch in each[0]] for each in (found, expected)))


def test_yolo_rows_in_a_shard_lack_only_areas_and_crowds(coco, tmp_path):
    def text(row):
        return "".join(
            f"{each['category_id'] - 1} {(x + right) / 2} {(y + low) / 2} {right - x} {low - y}\n"
            for each, (x, y, right, low) in fractions(row)
        )

    samples = (
        {"__key__": str(r["image_id"]), "jpg": r["image"], "txt": text(r)} for r in coco.rows
    )
    shard = write_samples(tmp_path / "a.tar", samples)
    source = jdi.open_source(shard, label_map=coco.source.label_map)
    assert_same_but(coco.batches(source), coco.plain, area=None, is_crowd=None)


def test_open_images_lacks_only_areas_and_has_crowds_as_groups(coco, tmp_path):
    lines = ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"]
    labels = ["ImageID,Source,LabelName,Confidence"]
    for row in coco.rows:
        (tmp_path / f"{row['image_id']}.jpg").write_bytes(row["image"])
        labels.append(f"{row['image_id']},verification,/m/1,0")
        lines += (
            f"{row['image_id']},xclick,/m/{o['category_id']},1,{x},{right},{y},{low},{o['iscrowd']}"
            for o, (x, y, right, low) in fractions(row)
        )
    (tmp_path / "annotations-bbox.csv").write_text("\n".join(lines))
    (tmp_path / "annotations-human-imagelabels.csv").write_text("\n".join(labels))
    described = "".join(f"/m/{id_},{name}\n" for id_, name in coco.names.items())
    (tmp_path / "class-descriptions.csv").write_text(described)
    found = coco.batches(jdi.open_source(tmp_path, label_map=coco.source.label_map))
    assert_same_but(found, coco.plain, area=None, is_crowd=None, group_of=None)
    assert_same(
        *(
            [getattr(b, name) for b in each[0]]
            for name, each in (("group_of", found), ("is_crowd", coco.plain))
        )
    )
