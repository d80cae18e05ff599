"""Tools for the tests of `convert`."""

import dataclasses
import shlex
from unittest import mock

import numpy as np
from helpers import encode, main, painted

import jaxdet_input as jdi
from jaxdet_input._src.sources.formats.records.tf_features import Features
from jaxdet_input._src.tools.convert import reading

LABEL_MAP = jdi.LabelMap(
    ("red", 'gr"e\\en\n', "", "blé", ""),
    aliases={"/m/1": 0},
    keypoint_names=("top", "bottom"),
    ancestors={0: (3,)},
    descendants={3: (0,)},
    ids=(0, 7, -1, "x", 9),
)


class Listed(list):
    def locate(self, index):
        return f"record {index}"


def full(index=0, size=(40, 60)):
    """An example with every field. Each mask is its object's rectangle, but the last has none."""
    plain = painted(index, size)
    masks = [plain.image[..., 0], encode(plain.image[..., 1]), None]
    return dataclasses.replace(
        plain,
        image=encode(plain.image),
        labels=[0, 1, 3],
        weights=[1, 0.5, 0],
        is_crowd=[0, 1, 0],
        difficult=[1, 0, 0],
        group_of=[0, 0, 1],
        area=[100, 200, 300],
        masks=masks,
        mask_weights=[1, 0.25, 0],
        keypoints=[[[np.nan] * 2] * 2, [[0.25, 0.5], [np.nan] * 2], [[0, 1], [0.5, 0.75]]],
        keypoint_visibility=[[0, 0], [1, 0], [2, 2]],
        keypoint_names=("top", "bottom"),
        scores=np.eye(5)[[0, 1, 3]] / 2,
        additional_channels=plain.image[..., :2],
        image_labels=[0, 3],
        image_confidences=[1, 0],
        negative_labels=[1],
        not_exhaustive_labels=[3],
        object_extras={"distance": [1.5, 2, 3], "image/object/truncated": [0, 1, 0]},
        image_extras={"camera": [2**40], "image/height": [7]},
    )


def convert(command, examples=None, label_map=LABEL_MAP):
    """Runs the command, on `examples` in place of SRC if they are given."""
    if examples is None:
        return main(["convert", *shlex.split(command)])
    source = Listed(examples)
    source.label_map = label_map
    with mock.patch.object(reading, "open_for_one_pass", return_value=source):
        return convert(f"source {command}")


def features(record):
    """A serialized tf.Example as a dict of kinds and values."""
    found = Features(record)
    return {key: (found.kind(key), found.values(key, found.kind(key))) for key in found.by_key}


def stored(path):
    """The records of a source, as by `features`."""
    shards = jdi.open_source(path)._shards
    return [features(shard.read(index)) for shard in shards for index in range(len(shard))]
