"""Rows of images and objects, written into each container by the library that makes it."""

import json

import datasets
import webdataset
from annotated import HEIGHT, JPEG, WIDTH

NAMES = ["cat", "dog"]
FORMS = ("parquet", "dataset", "imagefolder", "tar")


def row(number=0, **fields):
    """The dog of `annotated.py`, as a row with a struct of lists."""
    found = {
        "image": JPEG,
        "image_id": number,
        "width": WIDTH,
        "height": HEIGHT,
        "objects": {"bbox": [[8.0, 10.0, 32.0, 20.0]], "category": ["dog"]},
    }
    return {name: value for name, value in (found | fields).items() if value is not ...}


def objects(bbox=(8.0, 10.0, 32.0, 20.0), **columns):
    """One object with these columns."""
    return {"bbox": [[*bbox]], **{name: [value] for name, value in columns.items()}}


def as_dataset(rows, names=None, column="category"):
    """With `names`, the objects' column of classes is a `ClassLabel`."""
    rows = [each | {"image": {"bytes": each["image"], "path": None}} for each in rows]
    dataset = datasets.Dataset.from_list(rows)
    features = dataset.features.copy() | {"image": datasets.Image()}
    if names and isinstance(group := features["objects"], dict):
        group[column] = datasets.List(datasets.ClassLabel(names=names))
    elif names:
        group.feature[column] = datasets.ClassLabel(names=names)
    return datasets.Dataset.from_list(rows, features=datasets.Features(features))


def write_parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    as_dataset(rows, **options).to_parquet(path)
    return path


def write_image_folder(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for number, each in enumerate(rows):
        (folder / f"{number}.jpg").write_bytes(each["image"])
        lines.append(json.dumps({"file_name": f"{number}.jpg"} | _annotations(each)) + "\n")
    (folder / "metadata.jsonl").write_text("".join(lines))
    return folder


def write_samples(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(str(path), mtime=0) as writer:
        for number, sample in enumerate(samples):
            writer.write({"__key__": f"{number:06d}"} | sample)
    return path


def write_tar(path, rows):
    return write_samples(
        path, ({"jpg": each["image"], "json": _annotations(each)} for each in rows)
    )


def stored(form, root, **splits):
    """Writes the rows of each split in one of `FORMS`, and returns what `open_source` takes."""
    if form == "dataset":
        return datasets.DatasetDict({name: as_dataset(rows) for name, rows in splits.items()})
    for name, rows in splits.items():
        if form == "parquet":
            write_parquet(root / f"data/{name}-00000-of-00001.parquet", rows)
        elif form == "imagefolder":
            write_image_folder(root / name, rows)
        else:
            write_tar(root / f"{name}-000000.{form}", rows)
    return root


def _annotations(row):
    return {name: value for name, value in row.items() if name != "image"}
