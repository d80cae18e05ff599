"""Opens a generated COCO JSON with open_source and with pycocotools, each in a new process.

Reports CPU time, and the resident memory above that of the imports. Needs Linux.
"""

import argparse
import contextlib
import gc
import io
import json
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO

import jaxdet_input as jdi


def write_dataset(root: Path, images: int, objects: int) -> Path:
    """Like train2017: 54 numbers of polygon per object, 1% crowds, and empty image files."""
    rng = np.random.default_rng(0)
    ids = rng.choice(5 * images, images, replace=False).tolist()
    (root / "train2017").mkdir()
    entries = []
    for id_ in ids:
        name = f"{id_:012d}.jpg"
        (root / "train2017" / name).touch()
        urls = dict.fromkeys(("coco_url", "flickr_url"), f"http://example.org/train2017/{name}")
        size = {"height": 480, "width": 640, "date_captured": "2013-11-14 11:18:45"}
        entries.append({"license": 3, "file_name": name, **urls, **size, "id": id_})
    shapes = [_shape(rng, is_crowd=index % 100 == 0) for index in range(5000)]
    categories = [{"id": id_, "name": f"class {id_}"} for id_ in range(1, 81)]
    path = root / "instances_train2017.json"
    with path.open("w") as file:
        file.write(f'{{"images":{_compact(entries)},"categories":{_compact(categories)},')
        for index, owner in enumerate(rng.choice(ids, objects).tolist()):
            file.write("," if index else '"annotations":[')
            file.write(f'{{{shapes[index % len(shapes)]},"image_id":{owner},"id":{index}}}')
        file.write("]}")
    return path


def _shape(rng: np.random.Generator, is_crowd: bool) -> str:
    angles = np.sort(rng.uniform(0, 2 * np.pi, 3 + rng.geometric(1 / 24)))
    radii = rng.uniform(5, 100) * rng.uniform(0.6, 1, (len(angles), 1))
    points = rng.uniform(100, 380, 2) + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
    runs = rng.integers(1, 400, 600).tolist()
    rle = {"counts": [*runs, 480 * 640 - sum(runs)], "size": [480, 640]}
    fields = {
        "segmentation": rle if is_crowd else [points.round(2).ravel().tolist()],
        "area": float(np.ptp(points, axis=0).prod() / 2),
        "iscrowd": int(is_crowd),
        "bbox": np.r_[points.min(0), np.ptp(points, axis=0)].round(2).tolist(),
        "category_id": int(rng.integers(1, 81)),
    }
    return _compact(fields)[1:-1]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def measure(library: str, path: Path) -> str:
    """One row of the table."""
    before, start = mebibytes("VmRSS"), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        opened = COCO(path) if library == "pycocotools" else jdi.open_source(path)
    seconds = time.process_time() - start
    gc.collect()
    held, peak = mebibytes("VmRSS") - before, mebibytes("VmHWM") - before
    del opened
    return f"{library:<12} {seconds:6.1f} CPU s {held:7,.0f} MiB held {peak:7,.0f} MiB at the peak"


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--objects", type=int, default=860_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = write_dataset(Path(folder), args.images, args.objects)
        size = path.stat().st_size / 2**20
        print(f"{args.images:,} images, {args.objects:,} objects, {size:,.0f} MiB of JSON")
        for library in ("pycocotools", "open_source"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(measure, (library, path)))


if __name__ == "__main__":
    main()
