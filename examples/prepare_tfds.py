"""Writes a source as a prepared TFDS dataset, for `train_tfds.py`. It needs no network."""

import argparse
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

import jaxdet_input as jdi


def prepare(data: str, label_map: str, folder: str) -> None:
    """Writes every record to the split `train`."""
    source, features = jdi.open_source(data, label_map=label_map), tfds.features
    assert source.label_map
    objects = {
        "bbox": features.BBoxFeature(),
        "label": features.ClassLabel(names=source.label_map.names),
    }
    Path(folder).mkdir(parents=True)
    info = tfds.core.DatasetInfo(
        builder=tfds.core.DatasetIdentity("shapes", tfds.core.Version("1.0.0"), folder, __name__),
        features=features.FeaturesDict(
            {"image": features.Image(), "id": np.int64, "objects": features.Sequence(objects)}
        ),
    )
    writer = tfds.core.SequentialWriter(info, 1000, file_format="array_record")
    writer.initialize_splits(["train"])
    for index in range(len(source)):
        example = source[index]
        found = {"bbox": example.boxes, "label": example.labels}
        record = {"image": example.image, "id": index, "objects": found}
        writer.add_examples({"train": [record]})
    writer.close_all()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a file, a folder or a pattern")
    parser.add_argument("label_map", help="a .pbtxt file")
    parser.add_argument("folder", help="a new folder")
    prepare(**vars(parser.parse_args()))
