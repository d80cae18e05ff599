"""Times TFOD's target assigner for `matching.py`. It runs in TFOD's environment.

For each line `FILE FORM` on its input, it prints the CPU seconds of one batch and its matches.
"""

import functools
import sys
import time
from typing import Any

import numpy as np
import tensorflow as tf
from object_detection.box_coders.faster_rcnn_box_coder import FasterRcnnBoxCoder
from object_detection.core.box_list import BoxList
from object_detection.core.region_similarity_calculator import IouSimilarity
from object_detection.core.target_assigner import TargetAssigner, batch_assign
from object_detection.matchers.argmax_matcher import ArgMaxMatcher


@functools.cache
def prepared(path: str, form: str) -> Any:
    """Returns a traced call. Its class targets are single numbers, like ours, and not one-hot."""
    data = np.load(path)
    kept = data["valid"] | (form == "padded")
    matcher = ArgMaxMatcher(0.5, 0.4, force_match_for_each_row=True)
    assigner = TargetAssigner(IouSimilarity(), matcher, FasterRcnnBoxCoder([10.0, 10.0, 5.0, 5.0]))

    @tf.function
    def assign(anchors: Any, boxes: Any, classes: Any, weights: Any) -> Any:
        lists = [BoxList(each) for each in boxes]
        return batch_assign(assigner, BoxList(anchors), lists, classes, tf.zeros(1), weights)

    columns = data["boxes"], data["labels"][..., None], data["valid"]
    rows = [
        [tf.constant(values[row, own]) for row, own in enumerate(kept)]
        for values in (each.astype(np.float32) for each in columns)
    ]
    call = functools.partial(assign, tf.constant(data["anchors"]), *rows)
    call()
    return call


def main() -> None:
    for line in sys.stdin:
        call = prepared(*line.rsplit(maxsplit=1))
        start = time.process_time()
        _, weights, _, _, matches = (each.numpy() for each in call())
        seconds = time.process_time() - start
        print(seconds, ((matches >= 0) & (weights[..., 0] > 0)).sum(), flush=True)


if __name__ == "__main__":
    main()
