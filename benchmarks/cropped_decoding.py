"""Prints what decoding only a crop's window would save, for each config's own crops.

simplejpeg cannot crop, so this runs in the environment of peer_tf_data.py, whose TensorFlow also
decodes with libjpeg-turbo. It reads the folder that prepare.py wrote.
"""

import argparse
import statistics
import time
from typing import Any

import peer
import tensorflow as tf
from peer_tf_data import FEATURES, any_crop_window, scaled_window
from suite import CONFIGS, Folder

IMAGES, TURNS = 250, 5


def windows(job: peer.Job, record: Any) -> dict[str, Any]:
    """The JPEG, and three windows of it."""
    features = tf.io.parse_single_example(record, FEATURES)
    jpeg = features[peer.IMAGE_FEATURE]
    shape = tf.image.extract_jpeg_shape(jpeg)
    boxes = tf.clip_by_value(tf.stack([features[name] for name in peer.BOX_FEATURES], 1), 0, 1)
    if job.scale:
        start, extent, _ = scaled_window(job.scale, job.size, shape[:2])
    else:
        start, extent, _ = any_crop_window(job, shape, boxes)
    return {
        "jpeg": jpeg,
        "all": tf.stack([0, 0, shape[0], shape[1]]),
        "rows": tf.stack([start[0], 0, extent[0], shape[1]]),
        "window": tf.concat([start, extent], 0),
    }


def cpu_seconds(examples: list[dict[str, Any]], window: str) -> float:
    start = time.process_time()
    for each in examples:
        tf.io.decode_and_crop_jpeg(each["jpeg"], each[window], 3, dct_method="INTEGER_FAST")
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Folder.at)
    folder = parser.parse_args().folder
    print(f"\nCPU time of a cropped decode over a full one, median and range of {TURNS} turns")
    print(f"{'':32}{'the rows':>22}{'the window':>22}")
    for config in CONFIGS:
        job = peer.Job.load(str(folder.job(config)))
        records = tf.data.TFRecordDataset([*map(str, folder.shards)]).take(IMAGES)
        examples = list(records.map(lambda record, job=job: windows(job, record)))
        names = ("all", "rows", "window")
        turns = [{name: cpu_seconds(examples, name) for name in names} for _ in range(TURNS)]
        cells = []
        for name in names[1:]:
            shares = sorted(turn[name] / turn["all"] for turn in turns)
            cells.append(f"{statistics.median(shares):.2f} ({shares[0]:.2f} to {shares[-1]:.2f})")
        print(f"{config:32}{cells[0]:>22}{cells[1]:>22}", flush=True)


if __name__ == "__main__":
    main()
