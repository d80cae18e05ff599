"""A pipeline that asks the host half for all it can do, on records with every kind of fault."""

import dataclasses

import jax
import numpy as np
from helpers import encode, over, small_pipeline, take
from mixing import Named

from jaxdet_input import ops
from jaxdet_input._src.tools.contract.paint import annotated


def demanding(**arguments):
    source = []
    for index in range(12):
        example = annotated(index)
        repeated = np.arange((0, 3, 11)[index % 3]) % 3  # None, one or two planes of masks.
        fields = ("boxes", "labels", "weights", "masks", "mask_weights", "keypoints")
        source.append(
            dataclasses.replace(
                example,
                image=encode(example.image, "JPEG"),
                source_id=f"image-{index}",
                additional_channels=example.image[..., :1],
                image_labels=[index % 3],
                object_extras={"channel": repeated},
                **{name: np.asarray(getattr(example, name))[repeated] for name in fields},
            )
        )
    source[1].boxes[0, 0] = -0.01
    source[4] = dataclasses.replace(source[4], image=source[4].image[:700])
    defaults = {
        "augment": [ops.MixUp()],
        "canvas": (56, 56),
        "max_boxes": 11,
        "num_classes": 3,
        "num_epochs": 3,
        "masks": True,
        "keypoints": True,
        "image_labels": True,
        "num_additional_channels": 1,
        "extras": {"channel": jax.ShapeDtypeStruct((), np.int32)},
        "on_error": "skip",
        "max_skipped_share": 1,
    }
    return small_pipeline(Named(source), **defaults | arguments)


def everything(pipeline, state=None):
    """The raw batches up to the end, the counts, and the last state."""
    with pipeline.host_batches(over(1)) as batches:
        batches.set_state(state or batches.get_state())
        return take(batches, None), batches.counts, batches.get_state()
