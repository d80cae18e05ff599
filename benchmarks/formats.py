"""Compares the host half's CPU time on each container with that on TFRecords of the same JPEGs.

The containers also hold COCO's polygons, which the pipeline does not ask for. The TFRecords hold
only boxes. All cases take turns in one run, and each figure is the median of the turns' ratios.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import webdataset
from sources import BATCH_SIZE, loading, report

import jaxdet_input as jdi

RECORDS = 1000


def rows_of(annotations: Path, count: int) -> list[dict[str, Any]]:
    """Repeats the images of a COCO JSON file as rows with a struct of lists, without crowds."""
    content, source = json.loads(annotations.read_text()), jdi.open_source(annotations)
    rows = []
    for index, image in enumerate(content["images"]):
        own = [a for a in content["annotations"] if a["image_id"] == image["id"]]
        keys = ("bbox", "category_id", "area", "iscrowd", "segmentation")
        objects = {key: [each[key] for each in own if not each["iscrowd"]] for key in keys}
        size = {key: image[key] for key in ("height", "width")}
        if own:  # Open Images has no row for any other.
            rows.append({"image": source[index].image, "objects": objects, **size})
    return [row | {"image_id": n} for n, row in zip(range(count), itertools.cycle(rows))]


def write_all(rows: list[dict[str, Any]], root: Path) -> dict[str, Any]:
    """Returns what `open_source` takes for each format."""
    (folder := root / "train").mkdir()
    lines, boxes = [], ["ImageID,LabelName,XMin,XMax,YMin,YMax"]
    with webdataset.TarWriter(str(root / "a.tar")) as tar:
        for number, row in enumerate(rows):
            fields = {key: value for key, value in row.items() if key != "image"}
            tar.write({"__key__": str(number), "jpg": row["image"], "json": fields})
            (folder / f"{number}.jpg").write_bytes(row["image"])
            lines.append(json.dumps({"file_name": f"{number}.jpg", **fields}))
            objects, width, height = row["objects"], row["width"], row["height"]
            for (x, y, w, h), id_ in zip(objects["bbox"], objects["category_id"], strict=True):
                corners = x / width, (x + w) / width, y / height, (y + h) / height
                boxes.append(f"{number},/m/{id_},{','.join(map(str, corners))}")
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    (root / "train.csv").write_text("\n".join(boxes))
    stored = [row | {"image": {"bytes": row["image"], "path": None}} for row in rows]
    dataset = datasets.Dataset.from_list(stored).cast_column("image", datasets.Image())
    dataset.to_parquet(root / "a.parquet")
    dataset.save_to_disk(root / "saved")
    jdi.convert(root / "train.csv", root / "records", to="tfrecord")
    return {
        "TFRecords": root / "records",
        "Parquet": root / "a.parquet",
        "datasets.Dataset": datasets.load_from_disk(root / "saved").shuffle(seed=0),
        "imagefolder": folder,
        "tar shard": root / "a.tar",
        "Open Images": root / "train.csv",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, type=Path, help="COCO JSON of JPEGs")
    parser.add_argument("--records", type=int, default=RECORDS)
    parser.add_argument("--turns", type=int, default=41)
    parser.add_argument("--steps", type=int, default=16, help="in a turn")
    args = parser.parse_args()
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as name:
        os.environ["JAXDET_INPUT_CACHE"] = f"{name}/cache"
        cases = {}
        for format, data in write_all(rows_of(args.input, args.records), Path(name)).items():
            seconds = []
            for _ in range(2):
                start, source = time.perf_counter(), jdi.open_source(data)
                seconds.append(time.perf_counter() - start)
            print(f"{format:28}opens in {seconds[0]:.2f} s, and then in {seconds[1]:.2f} s")
            pipeline = jdi.Pipeline(source, batch_size=BATCH_SIZE, **jdi.recipes.ssd())
            cases[format] = loading(pipeline, args.steps)
        report(cases, args.steps * BATCH_SIZE, args.turns)


if __name__ == "__main__":
    main()
