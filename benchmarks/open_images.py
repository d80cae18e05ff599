"""Opens generated files of the size of Open Images' train split twice, each in a new process.

Reports the time, and the resident memory of the whole process. Needs Linux, and 4 GB of disk.
"""

import argparse
import io
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from open_coco import mebibytes
from PIL import Image

import jaxdet_input as jdi

CLASSES, LINKS_PER_FILE = 601, 50_000
HEADER = (
    "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf,"
    "IsDepiction,IsInside,XClick1X,XClick2X,XClick3X,XClick4X,XClick1Y,XClick2Y,XClick3Y,XClick4Y"
)


def write_dataset(root: Path, images: int, boxes: int, labels: int) -> None:
    """Writes the columns of version 6, sorted by id, and a link to one JPEG for each image."""
    rng = np.random.default_rng(0)
    ids = [f"{id_:016x}" for id_ in np.sort(rng.integers(2**63, size=images)).tolist()]
    names = [f"/m/{number:06x}" for number in range(CLASSES)]
    (root / "class-descriptions-boxable.csv").write_text("".join(f"{n},{n[3:]}\n" for n in names))
    ends: dict[str, list[str]] = {"bbox": [], "human-imagelabels-boxable": []}
    for name in rng.choice(names, 100_003).tolist():
        sides = ",".join(f"{x:.6f}" for x in np.sort(rng.random((2, 2))).ravel())
        flags = ",".join(map(str, rng.integers(2, size=5)))
        ends["bbox"].append(f",xclick,{name},1,{sides},{flags},{sides},{sides}\n")
        ends["human-imagelabels-boxable"].append(f",verification,{name},{rng.integers(2)}\n")
    headers = HEADER, "ImageID,Source,LabelName,Confidence"
    for (kind, rows), header, count in zip(ends.items(), headers, (boxes, labels), strict=True):
        owners = np.sort(np.r_[:images, rng.integers(images, size=count - images)]).tolist()
        with (root / f"train-annotations-{kind}.csv").open("w") as file:
            file.write(f"{header}\n")
            file.writelines(ids[owner] + rows[k % len(rows)] for k, owner in enumerate(owners))
    (root / "train").mkdir()
    Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    for number, id_ in enumerate(ids):
        if number % LINKS_PER_FILE == 0:
            (first := root / f"train/{id_}.jpg").write_bytes(jpeg.getvalue())
        else:
            os.link(first, f"{root}/train/{id_}.jpg")


def measure(name: str, root: Path) -> str:
    """One row of the table."""
    start, source = time.perf_counter(), jdi.open_source(root, split="train")
    seconds = time.perf_counter() - start
    assert len(source[len(source) - 1].boxes)
    held, peak = mebibytes("VmRSS"), mebibytes("VmHWM")
    return f"{name:<7} {seconds:5.1f} s {held:7,.0f} MiB held {peak:7,.0f} MiB at the peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1_743_042)
    parser.add_argument("--boxes", type=int, default=14_610_229)
    parser.add_argument("--labels", type=int, default=9_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXDET_INPUT_CACHE"] = f"{folder}/cache"
        (root := Path(folder, "data")).mkdir()
        write_dataset(root, args.images, args.boxes, args.labels)
        size = sum(file.stat().st_size for file in root.glob("*.csv")) / 2**20
        print(f"{args.images:,} images, {args.boxes:,} boxes, {size:,.0f} MiB of CSV")
        for name in ("first", "second"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(measure, (name, root)))


if __name__ == "__main__":
    main()
